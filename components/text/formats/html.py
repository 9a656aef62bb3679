"""The prose of an HTML page, or of a page of an EPUB."""

import html
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from turbohtml import Document, Element, Node, Text

from ..omissions import Reason
from ..prose import Block, ContentsEntry, Prose, prose_of
from ..ssml import with_tags_as_words
from ..wrapping import one_line
from .html_parser import HtmlParser
from .html_roles import (
    HEADINGS,
    NOT_TEXT,
    attribute,
    is_inner_link,
    is_raised,
    matter_among,
    reason_to_leave_out,
    roles_of,
    text_before,
)
from .paragraph_writer import ParagraphWriter
from .printed_contents import without_linked_contents
from .source import Source

BLOCK_ELEMENTS = {
    *HEADINGS,
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details", "dialog", "dir"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hgroup", "hr", "legend"),
    *("li", "main", "menu", "nav", "ol", "p", "pre", "search", "section", "summary", "table", "tr", "ul"),
}
INITIAL = re.compile(r"""["'“‘«]?[A-ZÀ-ÞΑ-ΩА-Я]""")  # the `alt` of a picture that is a chapter's first letter
EXPONENT = re.compile(r"[-+−]?(?:\d++|n)")
SUPERSCRIPTS = str.maketrans("0123456789+-−n", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻ⁿ")
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
SPEECH_ELEMENTS = ("voice", "prosody", "emphasis", "say-as", "phoneme", "lang")  # of SSML; they stay in the prose
LIST_NUMBER = re.compile(r"\d{1,9}")

EntriesById = Mapping[str, Sequence[ContentsEntry]]  # of a table of contents, by the id of the element they lead to


def read_html(source: Source, page: bytes) -> Prose:
    document = HtmlParser(source).parse_bytes(page)
    title = document.select_one("title:not(svg title)")
    author = document.select_one("meta[name=author i]")
    is_site = document.select_one("main, article, nav") is not None
    return prose_of(
        without_linked_contents(source, blocks_of(source, document, is_site=is_site)),
        title=one_line(title.text) if title else None,
        author=one_line(attribute(author, "content")) if author else None,
    )


def blocks_of(
    source: Source,
    document: Document,
    entries: EntriesById | None = None,
    is_site: bool = False,
    matter_by_id: Mapping[str, str] | None = None,
) -> list[Block]:
    """Returns the page's paragraphs and headings, with the `entries` of the contents at their places.

    `matter_by_id` has the elements that the book lists elsewhere as its publisher's pages. The id "" is the body's.
    """
    return _PageWalk(source, entries or {}, is_site, matter_by_id or {}).blocks_of(document)


def ids_of(element: Element) -> list[str]:
    """Returns the names by which a link can lead to it."""
    names = [element.attr("id"), element.attr("name") if element.tag == "a" else None]
    return [name for name in names if name]


class _PageWalk:
    """A walk through one page in reading order. It keeps a stack, since unclosed tags nest too deep for recursion."""

    def __init__(self, source: Source, entries: EntriesById, is_site: bool, matter_by_id: Mapping[str, str]) -> None:
        self._source = source
        self._entries = dict(entries)
        self._is_site = is_site
        self._matter_by_id = matter_by_id
        self._writer = ParagraphWriter(source)
        self._stack: list[Node | Callable[[], None]] = []  # nodes to visit, and what to do at an element's end
        self._list_numbers: dict[Element, int] = {}  # of each ordered list's latest item
        self._heading_has_no_text = False  # of the latest heading

    def blocks_of(self, document: Document) -> list[Block]:
        self._stack.extend(reversed(document.children))
        while self._stack:
            step = self._stack.pop()
            if isinstance(step, Text):
                self._writer.write(_words_of(step))
            elif isinstance(step, Element):
                self._visit(step)
            elif callable(step):
                step()
        self._writer.end_paragraph()
        return self._writer.blocks

    def _visit(self, element: Element) -> None:
        if element.tag in NOT_TEXT:
            return
        self._place_entries(element)
        reason = reason_to_leave_out(element, self._is_site)
        if reason:
            self._leave_out(element, reason)
        elif element.tag == "img":
            self._visit_picture(element)
        elif off_the_line := _raised_or_lowered(element):
            self._writer.write(off_the_line)
        else:
            self._open(element)
            self._stack.extend(reversed(element.children))

    def _open(self, element: Element) -> None:
        writer = self._writer
        if element.tag in BLOCK_ELEMENTS:
            self._open_matter(element)
            self._stack.append(partial(writer.begin_paragraph, writer.level))
            writer.begin_paragraph(_level_of(element) or writer.level)
            if element.tag in HEADINGS:
                self._heading_has_no_text = not any(element.stripped_strings)
            if element.tag == "li":
                self._number_item(element)
            if element.tag == "hr":
                writer.break_scene()
        elif element.tag == "br":
            writer.end_line()
        elif element.tag in ("td", "th"):
            writer.end_cell()
        elif element.tag == "break":
            writer.write(f' <break time="{attribute(element, "time")}"/> ')
        elif element.tag in SPEECH_ELEMENTS or _has_alias(element):
            attributes = "".join(f' {name}="{html.escape(attribute(element, name))}"' for name in element.attrs)
            if attributes or element.tag == "emphasis":
                self._stack.append(partial(writer.write, f"</{element.tag}>"))
                writer.write(f"<{element.tag}{attributes}>")
        elif is_inner_link(element):
            self._stack.append(writer.end_link)
            writer.begin_link()

    def _open_matter(self, element: Element) -> None:
        names = ["", *ids_of(element)] if element.tag == "body" else ids_of(element)
        listed = (self._matter_by_id[name] for name in names if name in self._matter_by_id)
        matter = matter_among(roles_of(element)) or next(listed, None)
        if matter is not None:
            self._stack.append(partial(self._writer.begin_matter, self._writer.matter))
            self._writer.begin_matter(matter)

    def _place_entries(self, element: Element) -> None:
        if self._entries:
            for name in ids_of(element):
                self._writer.place(self._entries.pop(name, ()))

    def _leave_out(self, element: Element, reason: Reason) -> None:
        self._source.leave_out(reason, element.text)
        if element.tag in BLOCK_ELEMENTS:
            self._writer.end_paragraph()
            if reason is Reason.NAVIGATION:
                self._writer.mark_navigation()
        for inner in element.iter_elements():
            self._place_entries(inner)

    def _visit_picture(self, picture: Element) -> None:
        """A picture's description is read where the picture is text: a decorated initial, or a whole heading."""
        description = attribute(picture, "alt").strip()
        if INITIAL.fullmatch(description) or (self._writer.level and self._heading_has_no_text):
            self._writer.write(description)
        else:
            self._source.leave_out(Reason.PICTURE, description)

    def _number_item(self, item: Element) -> None:
        """An item of an ordered list is read with the number that a browser shows, since the text may refer to it."""
        listing = item.parent
        if not isinstance(listing, Element) or listing.tag != "ol":
            return
        if listing.attr("type", "1") != "1" or listing.attr("reversed") is not None:
            return
        if "list-style" in attribute(listing, "style"):
            return
        previous = self._list_numbers.get(listing, _number_in(listing, "start", 1) - 1)
        self._list_numbers[listing] = _number_in(item, "value", previous + 1)
        self._writer.label = f"{self._list_numbers[listing]}. "
        self._stack.append(self._writer.drop_label)


def _words_of(text: Text) -> str:
    """A tag in a sample of code is something to read, and no instruction to the reader."""
    parent = text.parent
    is_code = "<" in text.data and isinstance(parent, Element) and parent.closest("code, pre") is not None
    return with_tags_as_words(text.data) if is_code else text.data


def _has_alias(element: Element) -> bool:
    """SSML's `<sub>` has one, and HTML's, which is a subscript, has none."""
    return element.tag == "sub" and element.attr("alias") is not None


def _level_of(element: Element) -> int:
    """All of an `hgroup` is its heading, since the paragraphs in it are subtitles."""
    heading = element.find(list(HEADINGS)) if element.tag == "hgroup" else element
    return HEADINGS.get(heading.tag, 0) if heading else 0


def _number_in(element: Element, name: str, default: int) -> int:
    value = attribute(element, name).strip()
    return int(value) if LIST_NUMBER.fullmatch(value) else default


def _raised_or_lowered(element: Element) -> str | None:
    """Returns a number off the line in a form that can't fuse with the number before it, as 10 and 6 would to 106."""
    is_lowered = element.tag == "sub" and not _has_alias(element)
    if not is_lowered and not is_raised(element):
        return None
    text = element.text
    follows_digit = text_before(element)[-1:].isdecimal()
    if is_lowered:
        return text.translate(SUBSCRIPTS) if follows_digit and text.isdecimal() else None
    following = element.next_sibling
    if isinstance(following, Text) and following.data.startswith(("⁄", "/")):  # a fraction's numerator
        return f" {text}"
    if EXPONENT.fullmatch(text.strip()):
        return text.translate(SUPERSCRIPTS)
    return f"^{text}" if follows_digit and text[:1].isdecimal() else None
