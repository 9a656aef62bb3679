"""An EPUB's package file, which lists its files, their reading order, its title, its authors and its cover."""

from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from ..wrapping import one_line
from .epub_archive import CONTAINER, Archive, Target, target_of
from .html_parser import HtmlParser

ENCRYPTION = "META-INF/encryption.xml"
AUTHOR_ROLES = {"aut", "author", "cre"}  # MARC's codes for relators, and the word that some books have instead
EDITOR_ROLES = {"edt", "editor", "com"}


class Item(NamedTuple):
    """A file that the manifest lists."""

    id: str
    path: str
    media_type: str
    properties: list[str]


class SpineItem(NamedTuple):
    """A page in the reading order."""

    item: Item
    is_linear: bool  # false for a page that is only reached by links


class Package:
    """A package reads the book's XML files. It raises `LookupError` where they lack what EPUB requires."""

    def __init__(self, archive: Archive, parser: HtmlParser) -> None:
        self._archive = archive
        self._parser = parser
        self._path = self._xml(CONTAINER).findall(".//{*}rootfile")[0].attrib["full-path"]
        self._root = self._xml(self._path)
        items = map(self._item_of, self._root.iterfind("{*}manifest/{*}item"))
        self.items = {item.id: item for item in items}

    def spine(self) -> list[SpineItem]:
        references = self._root.iterfind("{*}spine/{*}itemref")
        return [SpineItem(self.items[each.attrib["idref"]], each.get("linear") != "no") for each in references]

    def title(self) -> str | None:
        return next(filter(None, map(_text_of, self._metadata("title"))), None)

    def author(self) -> str | None:
        """Returns the creators who wrote the book, or else those who edited it, but no translator or illustrator."""
        refined_roles = defaultdict(set)  # EPUB 3 gives them apart, by the creator's id
        for meta in self._metadata("meta"):
            if meta.get("property") == "role":
                refined_roles[meta.get("refines", "").removeprefix("#")].add(_text_of(meta).lower())
        authors = []
        editors = []
        for creator in filter(_text_of, self._metadata("creator")):
            roles = {value.lower() for name, value in creator.items() if name.rpartition("}")[2] == "role" and value}
            roles |= refined_roles.get(creator.get("id", "#"), set())
            if not roles or roles & AUTHOR_ROLES:
                authors.append(_text_of(creator))
            elif roles & EDITOR_ROLES:
                editors.append(_text_of(creator))
        return ", ".join(authors or editors) or None

    def cover_paths(self) -> list[str]:
        """Returns the pictures and the pages that may be the cover, the surest first."""
        names = {meta.get("content") for meta in self._metadata("meta") if meta.get("name") == "cover"}
        items = self.items.values()
        paths = [item.path for item in items if "cover-image" in item.properties]
        paths += [item.path for item in items if item.id in names]
        paths += [self._resolved(name) for name in names if name]  # some books give the path in place of the id
        paths += [self._resolved(each.get("href", "")) for each in self._root.iterfind("{*}guide/*[@type='cover']")]
        paths += [item.path for item in items if "cover" in (item.id.lower(), PurePosixPath(item.path).stem.lower())]
        return paths

    def guide(self) -> list[tuple[str, Target]]:
        """Returns EPUB 2's list of the book's landmarks: the type of each, and where it is."""
        references = self._root.iterfind("{*}guide/{*}reference")
        return [(each.get("type", "").lower(), target_of(each.get("href", ""), self._path)) for each in references]

    def locked_paths(self) -> set[str]:
        """Returns the files that are encrypted. Fonts may be among them in a book that is free to read."""
        if ENCRYPTION not in self._archive:
            return set()
        return {unquote(each.get("URI", "")) for each in self._xml(ENCRYPTION).iterfind(".//{*}CipherReference")}

    def _item_of(self, element: ElementTree.Element) -> Item:
        path = self._resolved(element.get("href", ""))
        return Item(element.get("id", ""), path, element.get("media-type", ""), element.get("properties", "").split())

    def _resolved(self, link: str) -> str:
        return target_of(link, self._path).path

    def _metadata(self, name: str) -> list[ElementTree.Element]:
        return self._root.findall(f"{{*}}metadata//{{*}}{name}")

    def _xml(self, path: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._parser.decode(self._archive.read(path)).lstrip())


def _text_of(element: ElementTree.Element) -> str:
    return one_line(element.text or "")
