"""The prose of an EPUB 2 or 3: a ZIP of XHTML pages, with their order, title, author and cover in a package file."""

import io
import posixpath
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from urllib.parse import unquote
from xml.etree import ElementTree

from ..errors import InputError, first_line
from ..loading.text_file import MAX_BYTES
from .markup import blocks_of, parse_html
from .prose import Block, Prose, prose_of

CONTAINER, ENCRYPTION = "META-INF/container.xml", "META-INF/encryption.xml"
MOST_UNPACKED_BYTES = 4 * MAX_BYTES  # of the files that are read
COVER_TYPES = ("image/jpeg", "image/png")  # that M4B and MP3 can hold


def is_epub(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04") and CONTAINER.encode() in data


def read_epub(name: str, data: bytes) -> Prose:
    """`name` begins a message."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return _Package(name, archive).prose()
    except (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, LookupError, RuntimeError, EOFError) as error:
        raise InputError(f"{name} is a damaged EPUB ({first_line(error)}). Download or export it again.") from None


class _Package:
    def __init__(self, name: str, archive: zipfile.ZipFile) -> None:
        self._name, self._archive, self._unpacked = name, archive, 0
        self._path = self._xml(CONTAINER).findall(".//{*}rootfile")[0].attrib["full-path"]
        self._root = self._xml(self._path)
        self._items = {item.attrib["id"]: item.attrib for item in self._root.iterfind("{*}manifest/{*}item")}

    def prose(self) -> Prose:
        title, authors = self._texts("title")[:1], self._texts("creator")
        return prose_of(self._blocks(), "".join(title) or None, ", ".join(authors) or None, self._cover())

    def _blocks(self) -> Iterator[Block]:
        """A page with no heading has its chapters from the table of contents."""
        contents, locked = defaultdict[str, dict[str, str]](dict), self._locked()
        for base, link, title in self._contents():
            contents[_resolved(base, link)].setdefault(unquote(link.partition("#")[2]), " ".join(title.split()))
        listings = self._root.iterfind("{*}guide/{*}reference[@type='toc']")
        unspoken = {_resolved(self._path, link) for each in listings if "#" not in (link := each.attrib["href"])}
        for entry in self._root.iterfind("{*}spine/{*}itemref"):
            item = self._items[entry.attrib["idref"]]
            path, is_listing = _resolved(self._path, item["href"]), "nav" in item.get("properties", "").split()
            if path in locked:
                raise InputError(f"{self._name} is locked by DRM. Give a copy without it.")
            if entry.get("linear") == "no" or is_listing or path in unspoken or "html" not in item["media-type"]:
                continue
            page, titles = parse_html(self._read(path)), contents[path]
            blocks = list(blocks_of(page))
            if blocks and not any(block.level for block in blocks):
                blocks = [*([Block("", 1, titles[""])] if "" in titles else ()), *blocks_of(page, titles)]
            yield from blocks

    def _contents(self) -> Iterable[tuple[str, str, str]]:
        """Each entry's file, link and title, from EPUB 3's page or else from EPUB 2's NCX."""
        if path := self._find("properties", "nav"):
            listing = parse_html(self._read(path)).find("nav", attrs={"epub:type": "toc"})
            return [(path, link["href"], link.get_text()) for link in (listing("a", href=True) if listing else ())]
        if path := self._find("media-type", "application/x-dtbncx+xml"):
            points = self._xml(path).iterfind(".//{*}navPoint")
            return [(path, p.findall("{*}content")[0].attrib["src"], p.findtext("*/{*}text", "")) for p in points]
        return []

    def _cover(self) -> bytes | None:
        named = [meta.get("content") for meta in self._root.iterfind(".//{*}meta[@name='cover']")]
        for key, item in self._items.items():
            is_cover = "cover-image" in item.get("properties", "").split() or key in named
            path = _resolved(self._path, item["href"])
            if is_cover and item.get("media-type") in COVER_TYPES and path in self._archive.namelist():
                return self._read(path)
        return None

    def _locked(self) -> set[str]:
        """Fonts may be among them in a book that is free to read."""
        if ENCRYPTION not in self._archive.namelist():
            return set()
        return {unquote(each.get("URI", "")) for each in self._xml(ENCRYPTION).iterfind(".//{*}CipherReference")}

    def _find(self, attribute: str, value: str) -> str | None:
        found = (item for item in self._items.values() if value in item.get(attribute, "").split())
        return next((_resolved(self._path, item["href"]) for item in found), None)

    def _texts(self, field: str) -> list[str]:
        texts = (" ".join((each.text or "").split()) for each in self._root.iterfind(f"{{*}}metadata//{{*}}{field}"))
        return list(filter(None, texts))

    def _xml(self, path: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._read(path).lstrip())

    def _read(self, path: str) -> bytes:
        self._unpacked += self._archive.getinfo(path).file_size
        if self._unpacked > MOST_UNPACKED_BYTES:
            raise InputError(f"{self._name} unpacks to over the limit of {MOST_UNPACKED_BYTES >> 20} MiB. Split it.")
        return self._archive.read(path)


def _resolved(base: str, link: str) -> str:
    """The archive's name for the file that `base` links to."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(base), unquote(link.partition("#")[0])))
