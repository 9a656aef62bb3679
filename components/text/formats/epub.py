"""The prose of an EPUB 2 or 3, which is a ZIP archive of XHTML pages."""

import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from turbohtml import Document

from ...errors import InputError, first_line
from ..omissions import Reason
from ..prose import Block, ContentsEntry, Prose, prose_of
from .epub_archive import Archive, target_of
from .epub_contents import read_contents, read_publishers_pages
from .epub_package import Package
from .html import blocks_of, ids_of
from .html_parser import HtmlParser, body_text
from .html_roles import attribute
from .printed_contents import without_linked_contents
from .source import Source

COVER_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")  # JPEG and PNG, which M4B and MP3 files can hold
LONGEST_IMPRINT = 5000  # characters; a landmark that leads to a longer page marks only where that begins
# `zipfile` raises all of these but the parser's error for one damaged archive or another.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    ElementTree.ParseError,
    LookupError,
    RuntimeError,
    ValueError,
    EOFError,
    OverflowError,
)


def read_epub(source: Source, data: bytes) -> Prose:
    try:
        return _Book(source, data).prose()
    except InputError:
        raise
    except DAMAGE as error:
        raise source.error(f"is a damaged EPUB ({first_line(error)}). Download or export it again") from None


class _Book:
    """A book that is being read from its archive."""

    def __init__(self, source: Source, data: bytes) -> None:
        self._source = source
        self._archive = Archive(source, data)
        self._parser = HtmlParser(source)
        self._package = Package(self._archive, self._parser)
        self._locked_paths = self._package.locked_paths()

    def prose(self) -> Prose:
        blocks = without_linked_contents(self._source, self._blocks())
        return prose_of(blocks, self._package.title(), self._package.author(), self._cover())

    def _blocks(self) -> list[Block]:
        spine = self._package.spine()
        if any(item.path in self._locked_paths for item, _ in spine):
            raise self._source.error("is locked by DRM. Give a copy without it")
        contents = read_contents(self._archive, self._package, self._parser)
        publishers_pages = read_publishers_pages(self._archive, self._package, self._parser)
        spine = [each for each in spine if not _is_bitmap(each.item.media_type)]
        # Parsing is quick and walking is slow, so a book past the limits is refused before any page is walked.
        pages = [self._page(item.path) for item, _ in spine]
        blocks = []
        for (item, is_linear), page in zip(spine, pages, strict=True):
            if is_linear or item.path in contents:
                blocks += self._blocks_of_page(page, contents.get(item.path, {}), publishers_pages.get(item.path, {}))
            else:
                self._source.leave_out(Reason.AUXILIARY_PAGE, body_text(page))
        return blocks

    def _blocks_of_page(
        self, page: Document, entries: Mapping[str, Sequence[ContentsEntry]], matter_by_id: Mapping[str, str]
    ) -> list[Block]:
        """The page's first entry leads to its start if the element that the entry names is absent."""
        opening = entries.get("", ())
        if entries and not opening:
            first_id = next(iter(entries))
            if not any(first_id in ids_of(element) for element in page.iter_elements()):
                opening = entries[first_id]
        if sum(map(len, entries.values())) > 1 or len(body_text(page) if matter_by_id else "") > LONGEST_IMPRINT:
            matter_by_id = {name: matter for name, matter in matter_by_id.items() if name}  # it holds more than that
        return [*opening, *blocks_of(self._source, page, entries, matter_by_id=matter_by_id)]

    def _cover(self) -> bytes | None:
        """A book may name a page as its cover. The cover is then the first picture on that page."""
        for path in dict.fromkeys(self._package.cover_paths()):
            if path.lower().endswith(("html", ".htm", ".xml", ".svg")) and self._is_readable(path):
                path = self._first_picture_on(path)
            if self._is_readable(path):
                picture = self._archive.read(path)
                if picture.startswith(COVER_SIGNATURES):
                    return picture
        return None

    def _first_picture_on(self, path: str) -> str:
        for picture in self._page(path).iter_elements(("img", "image")):  # the second is SVG's
            link = attribute(picture, "src") or attribute(picture, "xlink:href") or attribute(picture, "href")
            return target_of(link, path).path
        return ""

    def _is_readable(self, path: str) -> bool:
        return path in self._archive and path not in self._locked_paths

    def _page(self, path: str) -> Document:
        return self._parser.parse_bytes(self._archive.read(path))


def _is_bitmap(media_type: str) -> bool:
    return media_type.startswith("image/") and "svg" not in media_type
