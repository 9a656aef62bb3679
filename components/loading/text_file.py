"""Text files as people save them."""

import json
import os
import re

from ..errors import InputError
from ..files import read_user_file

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
    """The text, with no blanks at a line's end and, unless `margins`, none around it. `key` names the file."""
    text = "\n".join(line.rstrip() for line in read_exact_text(key, path).split("\n"))
    return text if margins else text.strip()


def read_exact_text(key: str, path: str | os.PathLike) -> str:
    """With plain line ends and no colour codes, and nothing else changed."""
    return decoded(key, path, read_user_file(key, path, MAX_BYTES))


def decoded(key: str, path: object, data: bytes) -> str:
    """As `read_exact_text`, of a file's bytes."""
    if document := next((name for pattern, name in DOCUMENTS.items() if re.match(pattern, data)), None):
        raise InputError(f"{key} is '{path}', which is {document}. Save it as plain text, in UTF-8.")
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, 16 or 32; older encodings could only be guessed at
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        fault = "is not in UTF-8, UTF-16 or UTF-32" if text is None else "has NUL characters, as no text does"
        raise InputError(f"{key} is '{path}', which {fault}. Save it as UTF-8 text.")
    return COLOUR_CODES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
