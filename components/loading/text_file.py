"""Text files as people save them."""

import codecs
import os

from ..errors import InputError
from ..files import read_user_file

MAX_BYTES = 2**24
MARKS = (  # UTF-32's little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text_file(key: str, path: str | os.PathLike, *, margins: bool = False) -> str:
    """The text, with no blanks at a line's end and, unless `margins`, none around it. `key` names the file."""
    text = "\n".join(line.rstrip() for line in read_exact_text(key, path).split("\n"))
    return text if margins else text.strip()


def read_exact_text(key: str, path: str | os.PathLike) -> str:
    """With plain line ends, and nothing else changed."""
    data = read_user_file(key, path, MAX_BYTES)
    encoding = next((name for mark, name in MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"{key} is '{path}', which is neither UTF-8 nor UTF-16 with a BOM. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
