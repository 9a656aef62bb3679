"""Which elements of a page are surely not prose.

A tag or a role says what an element is. A class is only a name for a style sheet, so `page-break` may be on a whole
chapter. An element is therefore left out for its class only if its content agrees.
"""

import re
from collections.abc import Iterable

from turbohtml import Element, Text

from ..omissions import Reason

HEADINGS = {f"h{level}": level for level in range(1, 7)}
NOT_TEXT = ("head", "script", "style", "template", "title")  # nobody sees these, so they are not reported
REASONS_BY_TAG = {
    **dict.fromkeys(("audio", "canvas", "iframe", "noembed", "noscript", "object", "video"), Reason.FALLBACK),
    **dict.fromkeys(("button", "select", "textarea"), Reason.CONTROL),
    **dict.fromkeys(("rp", "rt"), Reason.RUBY),
    "del": Reason.DELETED,
    "math": Reason.FORMULA,
    "svg": Reason.PICTURE,
}

NAVIGATION_ROLES = {"toc", "landmarks", "page-list", "pagelist", "navigation"}
NOTE_ROLES = {"footnote", "footnotes", "endnote", "endnotes", "rearnote", "rearnotes"}
NOTE_CLASSES = {"footnote", "footnotes", "endnotes"}
NOTE_MARK_NAMES = {"noteref", "note-ref", "footnote-ref", "fnanchor", "backlink", "headerlink"}
NUMBERING_CLASSES = {"pagenum", "pageno", "page-number", "linenum", "lineno", "lnum", "line-number"}
PAGE_BREAK_NAMES = {"pagebreak", "page-break"}
PUBLISHERS_PAGES = {  # by the names that EPUB 3, ARIA and EPUB 2's guide have for them
    "imprint": "Imprint",
    "colophon": "Colophon",
    "copyright-page": "Copyright page",
    "copyright": "Copyright page",
    "license": "Licence",
    "licence": "Licence",
}
SITE_ROLES = {"banner", "contentinfo"}

NUMBERING = re.compile(r"\W*+(?i:(?:page|pg|p)\b\W*+)?(?:\d++|[ivxlc]++|[IVXLC]{2,}+)?\W*+")
NOTE_MARK = re.compile(
    r"(?=.{0,24}$)\W*+(?:(?:(?i:note|fn)\W*+)?\d{1,4}[a-z]?\b\W*+)*+|\W{0,3}(?:[A-Za-z]|[ivx]{2,5})\W{0,3}"
)
SET_OFF_MARK = re.compile(r"\[.+\]|[*†‡§¶↩↑\ufe0e\ufe0f⁰¹²³⁴-⁹]+")  # it looks like a mark even when it is not raised
WORD_END = re.compile(r"""(?:[A-Za-zÀ-ԯ]{3}|\d{4})[.,;:!?]?["'”’»)]?$|[.,;:!?]["'”’»]$|[\d。，！？」]$""")
CLAUSE_END = re.compile(r"""[.,;:!?。，；！？]["'”’»)」]?$""")
HIDDEN_STYLE = re.compile(r"(?<![\w-])display\s*+:\s*+none", re.IGNORECASE)
RAISED_STYLE = re.compile(r"vertical-align\s*+:\s*+super", re.IGNORECASE)
MOST_LABEL_CHARACTERS = 60  # that navigation may have outside its links, as for "Contents" or "You are here"
TAIL = 8  # characters before a mark that say what it follows


def reason_to_leave_out(element: Element, is_site: bool) -> Reason | None:
    """Returns None for prose. `is_site` says that the page is a web site's, which has a frame around its text."""
    if element.tag in ("html", "body"):
        return None
    if element.tag in REASONS_BY_TAG:
        return REASONS_BY_TAG[element.tag]
    if element.tag == "pre" and _is_all_code(element):
        return Reason.CODE
    if _is_hidden(element):
        return Reason.HIDDEN

    roles = roles_of(element)
    classes = set(attribute(element, "class").lower().split())
    if "pg-boilerplate" in classes:
        return Reason.GUTENBERG
    if element.tag in HEADINGS:
        return None
    if _is_numbering(element, roles, classes):
        return Reason.NUMBERING
    if _is_note_mark(element, roles | classes):
        return Reason.NOTE_MARK
    if _is_note(element, roles, classes):
        return Reason.NOTE
    if _is_navigation(element, roles, classes):
        return Reason.NAVIGATION
    if element.tag == "header" and element.find(list(HEADINGS)):  # it has the text's title
        return None
    if roles & SITE_ROLES or (is_site and _frames_the_site(element)):
        return Reason.SITE
    return None


def attribute(element: Element, name: str) -> str:
    """Returns an empty string for an attribute that is absent."""
    return element.attr(name) or ""


def roles_of(element: Element) -> set[str]:
    """Returns the names in its `epub:type` and its `role`. ARIA's have the same names, with a prefix."""
    names = f"{attribute(element, 'epub:type')} {attribute(element, 'role')}".lower().split()
    return {name.removeprefix("doc-") for name in names}


def matter_among(roles: Iterable[str]) -> str | None:
    """Returns the kind of publisher's page that one of these roles marks, if one does."""
    return next((PUBLISHERS_PAGES[role] for role in sorted(roles) if role in PUBLISHERS_PAGES), None)


def is_inner_link(element: Element) -> bool:
    """Says whether it is a link to another place in the same book or site."""
    target = element.attr("href")
    return element.tag == "a" and target is not None and not re.match(r"[A-Za-z][\w+.-]*:|//", target)


def is_raised(element: Element) -> bool:
    return element.tag == "sup" or (element.tag == "span" and bool(RAISED_STYLE.search(attribute(element, "style"))))


def text_before(element: Element) -> str:
    """Returns the last few characters of what comes just before it, inside the same parent."""
    sibling = element.previous_sibling
    return sibling.text[-TAIL:] if isinstance(sibling, Text | Element) else ""


def _is_all_code(element: Element) -> bool:
    code = element.find("code")
    return code is not None and code.text.strip() == element.text.strip()


def _is_hidden(element: Element) -> bool:
    if HIDDEN_STYLE.search(attribute(element, "style")):
        return True
    return element.attr("hidden") not in (None, "until-found")


def _is_numbering(element: Element, roles: set[str], classes: set[str]) -> bool:
    is_marked = roles & PAGE_BREAK_NAMES or classes & NUMBERING_CLASSES
    may_be_marked = element.tag in ("span", "a") and classes & PAGE_BREAK_NAMES
    return bool(is_marked or may_be_marked) and bool(NUMBERING.fullmatch(element.text))


def _is_note_mark(element: Element, names: set[str]) -> bool:
    """A mark is a number or a symbol that is named as one, leads to a note, or is raised after punctuation."""
    is_named = bool(names & NOTE_MARK_NAMES)
    leads_to_note = _leads_to_fragment(element)
    if not (is_named or leads_to_note or is_raised(element)):
        return False
    text = element.text.strip()
    if not text or not NOTE_MARK.fullmatch(text):
        return False
    if is_named:
        return True
    if leads_to_note:
        is_set_off = SET_OFF_MARK.fullmatch(text) or any(map(is_raised, element.iter_elements()))
        return bool(is_set_off or (text.isdecimal() and WORD_END.search(text_before(element))))
    if text.startswith("[") or any(map(_leads_to_fragment, element.iter_elements("a"))):
        return True
    return not text.isalpha() and bool(CLAUSE_END.search(text_before(element)))


def _leads_to_fragment(element: Element) -> bool:
    return is_inner_link(element) and "#" in attribute(element, "href")


def _is_note(element: Element, roles: set[str], classes: set[str]) -> bool:
    if element.tag == "a":  # a link to a note often has the note's class
        return False
    if roles & NOTE_ROLES:
        return True
    # Notes have one heading at most. With more, the element was never closed and has taken in what follows.
    most_headings = 0 if "footnote" in classes else 1
    return bool(classes & NOTE_CLASSES) and len(element.find_all(list(HEADINGS), limit=2)) <= most_headings


def _is_navigation(element: Element, roles: set[str], classes: set[str]) -> bool:
    is_marked = element.tag == "nav" or bool(roles & NAVIGATION_ROLES)
    if not is_marked and not classes & NAVIGATION_ROLES:
        return False
    links = [link for link in element.iter_elements("a") if is_marked or is_inner_link(link)]
    in_links = sum(_characters_of(link) for link in links if link.attr("href") is not None)
    outside_links = _characters_of(element) - in_links
    return outside_links <= (max(in_links, MOST_LABEL_CHARACTERS) if is_marked else in_links // 2)


def _characters_of(element: Element) -> int:
    return len("".join(element.text.split()))


def _frames_the_site(element: Element) -> bool:
    """Inside an article or a section, a header or a footer belongs to the text."""
    return element.tag in ("header", "footer", "aside") and not element.closest("article, blockquote, main, section")
