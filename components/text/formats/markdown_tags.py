"""Telling the HTML in a Markdown file from text that only looks like it, such as `<laugh>`, `<Enter>` or `a<b`.

Markdown passes anything in angle brackets to the browser, which hides it, and with an unclosed `<style>` or `<!--`
hides all that follows. So each `<` that begins no real markup is disguised while the file is parsed.
"""

import re

from .html import BLOCK_ELEMENTS
from .html_parser import VOID_ELEMENTS
from .html_roles import NOT_TEXT, REASONS_BY_TAG

DISGUISE = "\x03"  # `plain` has removed the control characters, so no text has it
HIDING_ELEMENTS = {*NOT_TEXT, *REASONS_BY_TAG} - {"del", "rp", "rt"}  # whose content is lost with them
OPTIONAL_END_ELEMENTS = {"dd", "dt", "li", "p", "rp", "rt", "td", "th", "tr"}
ELEMENTS = {
    *VOID_ELEMENTS,
    *HIDING_ELEMENTS,
    *OPTIONAL_END_ELEMENTS,
    *BLOCK_ELEMENTS,
    *("a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "colgroup", "del", "dfn", "em", "font", "html", "i"),
    *("ins", "kbd", "label", "mark", "picture", "q", "ruby", "s", "samp", "small", "span", "strike", "strong", "sub"),
    *("sup", "tbody", "tfoot", "thead", "time", "tt", "u", "var"),
}
BARE_VOID_ELEMENTS = ("br", "hr", "wbr")  # the others mean nothing without attributes
ATTRIBUTE = (
    r"""[\w:.-]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++)"""
    r"|(?:allowfullscreen|async|autoplay|controls|defer|hidden|loop|markdown|muted|open|reversed)\b"
)
OPENING_BRACKET = re.compile(
    r"(?P<link>(?<=\]\()<|(?<=\]: )<|<(?=[A-Za-z][\w+.-]{1,31}+:[^\s<>]*+>|[\w.+-]++@[\w.-]++>))"
    r"|(?P<comment><!--)"
    rf"|<(?P<slash>/)?(?P<name>[A-Za-z][\w-]*+)(?P<attributes>(?:\s++(?:{ATTRIBUTE}))*+)\s*+/?>"
    r"|\\?<"
)
END_TAG = re.compile(r"</([A-Za-z][\w-]*+)\s*+>")
LONGEST_INDENT = 40  # characters


def disguise_false_tags(text: str) -> str:
    return _Disguiser(text).run()


def reveal_false_tags(page: str) -> str:
    """Puts the brackets back as text, in the HTML that the Markdown has become."""
    return page.replace(DISGUISE, "&lt;")


class _Disguiser:
    """A disguiser goes through one text from its start, and judges each opening angle bracket."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._last_end_tags = {tag[1].lower(): tag.start() for tag in END_TAG.finditer(text)}
        self._last_comment_end = text.rfind("-->")
        self._opened: set[str] = set()  # the elements whose start tags have been taken for markup

    def run(self) -> str:
        return OPENING_BRACKET.sub(self._replacement, self._text)

    def _replacement(self, found: re.Match[str]) -> str:
        return found[0] if self._is_markup(found) else DISGUISE + found[0].partition("<")[2]

    def _is_markup(self, found: re.Match[str]) -> bool:
        if found["link"]:
            return True
        if found["comment"]:
            return found.start() < self._last_comment_end
        name = (found["name"] or "").lower()
        if found["slash"]:
            return name in self._opened
        is_markup = self._is_start_tag(name, found)
        if is_markup:
            self._opened.add(name)
        return is_markup

    def _is_start_tag(self, name: str, tag: re.Match[str]) -> bool:
        has_attributes = bool(tag["attributes"])
        is_closed = tag.start() < self._last_end_tags.get(name, -1)
        if name not in ELEMENTS:
            return False
        if name == "sub" and not is_closed:  # with an alias, it would replace the rest of its paragraph
            return False
        if name in HIDING_ELEMENTS:
            return is_closed and (has_attributes or self._stands_apart(tag))
        if name in OPTIONAL_END_ELEMENTS and self._stands_apart(tag):
            return True
        return is_closed or has_attributes or name in BARE_VOID_ELEMENTS

    def _stands_apart(self, tag: re.Match[str]) -> bool:
        """Says whether the tag begins its line or touches another tag, as a word in a sentence would not."""
        before = self._text[max(tag.start() - LONGEST_INDENT, 0) : tag.start()].rstrip(" \t")
        return before[-1:] in ("", "\n", ">") or self._text.startswith("<", tag.end())
