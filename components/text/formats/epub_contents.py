"""An EPUB's own table of contents: EPUB 3's navigation page, or EPUB 2's NCX file."""

from collections import defaultdict
from collections.abc import Iterator

from turbohtml import Document, Element

from ..prose import ContentsEntry
from ..sentences import has_words
from ..wrapping import one_line
from .epub_archive import Archive, target_of
from .epub_package import Package
from .html_parser import HtmlParser
from .html_roles import attribute, matter_among, roles_of

NCX_TYPE = "application/x-dtbncx+xml"

Contents = dict[str, dict[str, list[ContentsEntry]]]  # by the path, and then by the fragment, that they lead to
Links = Iterator[tuple[str, ContentsEntry]]


def read_contents(archive: Archive, package: Package, parser: HtmlParser) -> Contents:
    """Returns no entries for a book whose contents are absent or unreadable. Its headings then make its chapters."""
    items = [item for item in package.items.values() if item.path in archive]
    listings = [(item.path, _links_of_page) for item in items if "nav" in item.properties]
    listings += [(item.path, _links_of_ncx) for item in items if item.media_type == NCX_TYPE]
    for path, links_of in listings:
        contents: Contents = defaultdict(lambda: defaultdict(list))
        # An NCX goes through the HTML parser too, which reads on past a bare "&" in a title.
        for link, entry in links_of(parser.parse(parser.decode(archive.read(path)))):
            if has_words(entry.title):
                target = target_of(link, path)
                contents[target.path][target.fragment].append(entry)
        if contents:
            return contents
    return {}


def read_publishers_pages(archive: Archive, package: Package, parser: HtmlParser) -> dict[str, dict[str, str]]:
    """Returns the kinds of publisher's page that the book's landmarks list, by the path and then by the fragment."""
    landmarks = [({kind}, target) for kind, target in package.guide()]
    for item in package.items.values():
        if "nav" in item.properties and item.path in archive:
            links = parser.parse(parser.decode(archive.read(item.path))).select("nav a[href]")
            landmarks += [(roles_of(link), target_of(attribute(link, "href"), item.path)) for link in links]
    pages: dict[str, dict[str, str]] = defaultdict(dict)
    for roles, target in landmarks:
        matter = matter_among(roles)
        if matter is not None:
            pages[target.path][target.fragment] = matter
    return pages


def _links_of_page(listing: Document) -> Links:
    """A hidden branch is detail that the book's maker did not want listed."""
    toc = next((nav for nav in listing.iter_elements("nav") if "toc" in roles_of(nav)), None)
    for link in toc.select("a[href]") if toc else ():
        if not link.closest("li ol[hidden]"):
            yield attribute(link, "href"), ContentsEntry(_label_of(link), _depth_of(link, "li"))


def _links_of_ncx(listing: Document) -> Links:
    for point in listing.iter_elements("navpoint"):
        label = point.find("text")
        content = point.find("content")
        if label and content:
            yield attribute(content, "src"), ContentsEntry(_label_of(label), _depth_of(label, "navpoint"))


def _label_of(element: Element) -> str:
    for line_break in element.select("br"):
        line_break.text = " "
    return one_line(element.remove("rp, rt").text)


def _depth_of(element: Element, tag: str) -> int:
    return sum(isinstance(outer, Element) and outer.tag == tag for outer in element.ancestors)
