"""The ZIP archive of an EPUB, and the links between its files."""

import io
import posixpath
import unicodedata
import zipfile
from typing import NamedTuple
from urllib.parse import unquote

from ...loading.text_file import MAX_BYTES
from .source import Source

CONTAINER = "META-INF/container.xml"
MOST_UNPACKED_BYTES = 4 * MAX_BYTES  # of the files that are read
UTF8_NAME_FLAG = 0x800


def is_epub(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and CONTAINER.encode() in data


class Target(NamedTuple):
    """The place that a link leads to."""

    path: str  # in the archive
    fragment: str  # the id of an element, or empty for the start of the file


def target_of(link: str, base: str) -> Target:
    """Resolves a link that stands in the file `base`."""
    relative, _, fragment = link.strip().partition("#")
    path = posixpath.join(posixpath.dirname(base), unquote(relative)) if relative else base
    return Target(posixpath.normpath(path).lstrip("/"), unquote(fragment))


class Archive:
    """An archive finds a file however its name was stored, and refuses a book that unpacks to too much."""

    def __init__(self, source: Source, data: bytes) -> None:
        self._source = source
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._unpacked_bytes = 0
        self._members = {_name_of(member): member for member in self._zip.infolist()}
        self._members_by_likeness = {_likeness_of(name): member for name, member in self._members.items()}

    def __contains__(self, path: str) -> bool:
        return self._find(path) is not None

    def read(self, path: str) -> bytes:
        member = self._find(path)
        if member is None:
            raise zipfile.BadZipFile(f"it lacks {path}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(f"{path} is compressed in a way that EPUB does not allow")
        self._unpacked_bytes += member.file_size
        if self._unpacked_bytes > MOST_UNPACKED_BYTES:
            raise self._source.error(f"unpacks to over the limit of {MOST_UNPACKED_BYTES >> 20} MiB. Split it")
        with self._zip.open(member) as file:
            return file.read(member.file_size + 1)  # with no size, it would unpack up to 1 GiB before it checks

    def _find(self, path: str) -> zipfile.ZipInfo | None:
        return self._members.get(path) or self._members_by_likeness.get(_likeness_of(path))


def _name_of(member: zipfile.ZipInfo) -> str:
    """EPUB's names are always UTF-8, but `zipfile` reads them as code page 437 unless a flag says so."""
    if member.flag_bits & UTF8_NAME_FLAG or member.filename != member.orig_filename:
        return member.filename
    return member.filename.encode("cp437").decode("utf-8", "replace")


def _likeness_of(path: str) -> str:
    """A book that was made on Windows or macOS may link to a file in another letter case or Unicode form."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
