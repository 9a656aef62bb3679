"""The prose of HTML, through Beautiful Soup, and of Markdown, which markdown-it turns into HTML."""

import html
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from .breaks import LIKE_BREAK
from .prose import Block, Prose, prose_of
from .wrapping import joined, plain

HEADINGS = {f"h{level}": level for level in range(1, 7)}
BLOCKS = {
    *HEADINGS,
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details", "div", "dl", "dt"),
    *("figcaption", "figure", "footer", "header", "hr", "li", "main", "ol", "p", "pre", "section", "summary", "table"),
    *("tr", "ul"),
}
UNSPOKEN = {
    *("audio", "button", "canvas", "iframe", "math", "nav", "noscript", "object", "rp", "rt", "script", "select"),
    *("style", "svg", "template", "textarea", "title", "video"),
}
UNSPOKEN_ROLES = re.compile(  # in `epub:type`, `role` or `class`
    r"(?:doc-)?(?:toc|landmarks|page-?break|page-list|pagenum|note-?ref|backlink|(?:foot|end|rear)notes?(?:-ref)?)"
    r"|navigation|contentinfo|fnanchor|headerlink|pg-boilerplate"
)
LINE_END, CELL = "\0", "\1"  # stand for `<br>` and for a cell's start; any other line end is the source's wrapping
OWN_HEADERS = ["article", "blockquote", "main", "section"]
HIDDEN = re.compile(r"display\s*:\s*none")
NOTE_MARK = re.compile(r"\W*\d*\W*")  # a raised link with this text leads to a footnote
URL = re.compile(r"\s?(?:\((?:https?://|www\.)[^\s()]++\)|\b(?:https?://|www\.)[^\s<>]*[^\s<>.,;:!?)\]'\"”’])")


def read_html(markup: str | bytes) -> Prose:
    """Bytes are in the encoding that they declare."""
    page = parse_html(markup)
    title, author = page.find("title"), page.find("meta", attrs={"name": re.compile("^author$", re.IGNORECASE)})
    blocks = blocks_of(page.find("main") or page)
    return prose_of(blocks, title and _line(title.get_text()), author and _line(author.get("content", "")))


def read_markdown(text: str) -> Prose:
    """Its front matter may give a `title` and an `author`."""
    import yaml
    from markdown_it import MarkdownIt
    from mdit_py_plugins.footnote import footnote_plugin
    from mdit_py_plugins.front_matter import front_matter_plugin

    parser = MarkdownIt().enable(["table", "strikethrough"]).use(front_matter_plugin).use(footnote_plugin)
    text, notes = LIKE_BREAK.sub(lambda tag: html.escape(tag[0]), plain(text)), dict[str, Any]()  # a break stays text
    tokens, matter = parser.parse(text, notes), None
    if tokens and tokens[0].type == "front_matter":
        try:
            matter = yaml.load(tokens[0].content, yaml.BaseLoader)  # every value is text
        except yaml.YAMLError:
            matter = {} if re.match(r"\s*[\w-]+:", tokens[0].content) else None
        if not isinstance(matter, dict) and tokens[0].content.strip():  # prose between two rules
            tokens = parser.disable("front_matter").parse(text, notes := {})
    fields = {key.lower(): value for key, value in matter.items()} if isinstance(matter, dict) else {}
    page = parse_html(parser.renderer.render(tokens, parser.options, notes))
    return prose_of(blocks_of(page), _names(fields.get("title")), _names(fields.get("author", fields.get("authors"))))


def parse_html(markup: str | bytes) -> Any:
    from bs4 import BeautifulSoup

    with warnings.catch_warnings(action="ignore"):  # it has advice on XHTML, which this parser reads well
        return BeautifulSoup(markup, "html.parser")


def blocks_of(root: Any, titles: Mapping[str, str] | None = None) -> Iterator[Block]:
    """`titles` are those of a table of contents, by the ids at which they begin."""
    parts: list[str] = []
    level, pending = 0, [root]  # a stack, since tags that are never closed nest deeper than Python can call
    while pending:
        node = pending.pop()
        if isinstance(node, int):  # a block's edge, with the level from there on
            if text := _paragraph(parts):
                yield Block(text, level)
            parts, level = [], node
        elif isinstance(node, str):
            if type(node).__name__ in ("str", "NavigableString"):  # not a comment or a declaration
                parts.append(node)
        elif not _is_unspoken(node):
            if titles and node.get("id", node.get("name")) in titles:
                yield Block("", 1, titles[node.get("id", node.get("name"))])
            before, after = _edges_of(node, level)
            pending += [after, *reversed(node.contents), before]
    if text := _paragraph(parts):
        yield Block(text, level)


def _edges_of(tag: Any, level: int) -> tuple[int | str, int | str]:
    """What stands before its contents, and after them."""
    if tag.name in BLOCKS:
        return HEADINGS.get(tag.name, level), level
    if tag.name == "break":
        return f' <break time="{tag.get("time", "")}"/> ', ""
    return {"br": LINE_END, "td": CELL, "th": CELL}.get(tag.name, ""), ""


def _is_unspoken(tag: Any) -> bool:
    roles = " ".join([tag.get("epub:type", ""), tag.get("role", ""), *tag.get("class", ())]).lower().split()
    if tag.name in UNSPOKEN or tag.has_attr("hidden") or HIDDEN.search(tag.get("style", "")):
        return True
    if tag.name == "pre" or tag.name == "sup":
        return bool(tag.code) if tag.name == "pre" else bool(tag.a and NOTE_MARK.fullmatch(tag.get_text()[:20]))
    if tag.name in ("header", "footer") and not tag.find_parent(OWN_HEADERS) and not tag.find(list(HEADINGS)):
        return True  # the site's, and not the text's
    return any(map(UNSPOKEN_ROLES.fullmatch, roles))


def _paragraph(parts: list[str]) -> str:
    text = ", ".join(filter(None, map(str.strip, "".join(parts).split(CELL))))
    lines = (joined([*filter(None, map(_line, part.split("\n")))]) for part in text.split(LINE_END))
    return "\n".join(filter(None, (URL.sub("", line).strip() for line in lines)))


def _line(text: str) -> str:
    return " ".join(plain(text).split())


def _names(value: object) -> str | None:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_names, value)))
    return _line(value) if isinstance(value, str) else None
