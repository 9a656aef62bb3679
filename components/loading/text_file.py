"""Text files as people save them."""

import io
import json
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from ..errors import InputError
from ..files import read_user_file, unreadable, user_path

MAX_BYTES = 2**24
COLOUR_CODES = re.compile(r"\x1b\[[\d;]*+m")  # in what a program wrote for a terminal
DOCUMENTS = {  # by a pattern for their first bytes
    rb"(\xef\xbb\xbf)?\s*+\{\\rtf": "an RTF document",
    rb"\s*+%PDF-": "a PDF document",
    rb"(?s)PK\x03\x04.*word/document": "a DOCX document",
    rb"PK\x03\x04": "a ZIP archive, as DOCX, ODT, EPUB and XLSX files are",
    rb"\xd0\xcf\x11\xe0": "a DOC or XLS document",
}


def read_text_file(key: str, path: str | os.PathLike, *, margins: bool = False) -> str:
    """Return a user's text file with no blanks at its lines' ends and, unless `margins` is set, none around it."""
    text = "\n".join(line.rstrip() for line in read_exact_text(key, path).split("\n"))
    return text if margins else text.strip()


def read_exact_text(key: str, path: str | os.PathLike) -> str:
    """Return a user's text file with plain line ends and no colour codes, and with nothing else changed."""
    return decoded(key, path, read_user_file(key, path, MAX_BYTES))


def decoded(key: str, path: object, data: bytes) -> str:
    """As `read_exact_text`, of a file's bytes."""
    return "".join(_lines(key, path, io.BytesIO(data), data))


def read_lines(key: str, path: str | os.PathLike) -> Iterator[str]:
    """Of a file of any length, with no blanks at their ends."""
    try:
        with (
            io.BytesIO(read_user_file(key, path, MAX_BYTES)) if path == "-" else user_path(key, path).open("rb") as file
        ):
            buffered = io.BufferedReader(file)
            yield from map(str.rstrip, _lines(key, path, buffered, buffered.peek()))
    except OSError as error:
        raise unreadable(key, path, error) from None


def _lines(key: str, path: object, file: BinaryIO, opening: bytes) -> Iterator[str]:
    name = f"{key} is '{path}', which"
    if document := next((kind for pattern, kind in DOCUMENTS.items() if re.match(pattern, opening)), None):
        raise InputError(f"{name} is {document}. Save it as plain text, in UTF-8.")
    text = io.TextIOWrapper(file, json.detect_encoding(opening))  # UTF-8, 16 or 32; others could only be guessed at
    try:
        while line := text.readline(MAX_BYTES + 1):
            if "\0" in line:
                raise InputError(f"{name} has NUL characters, as no text does. Save it as UTF-8 text.")
            if len(line) > MAX_BYTES:
                raise InputError(f"{name} has a line over the limit of {MAX_BYTES // 2**20} MiB. Split it.")
            yield COLOUR_CODES.sub("", line)
    except UnicodeError:
        raise InputError(f"{name} is not in UTF-8, UTF-16 or UTF-32. Save it as UTF-8 text.") from None
