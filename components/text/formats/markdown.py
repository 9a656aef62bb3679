"""The prose of a Markdown file, which markdown-it turns into HTML.

Writers of prose do not mean all that CommonMark reads into their text. Where a rule would lose words, they are kept.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.footnote import footnote_plugin

from ..prose import Prose, prose_of
from ..wrapping import plain
from .front_matter import split_front_matter
from .html import blocks_of
from .html_parser import HtmlParser
from .markdown_tags import disguise_false_tags, reveal_false_tags
from .printed_contents import without_linked_contents
from .source import Source

MARKS = "\n*_[<>|`~+-"  # each may become a token, which takes about 1 kB
MOST_MARKS = 500_000
MOST_NESTING = 100  # a list takes two levels, and a quotation one
LINK_TARGET = re.compile(r"^$|[/#:]|\.\w")  # so that "[Ada]: Hello." defines no link
TIMES_SIGN = re.compile(r"(?<=\d)\*(?=[A-Za-z0-9(])|(?<=[A-Za-z0-9)])\*(?=\d)")
LANGUAGE_NAME = re.compile(r"[a-z][\w+#-]*|\{.*\}")
PROSE_LANGUAGES = ("text", "txt", "plain", "plaintext", "markdown", "md")
CELL_EDGE = re.compile(r"(?<!\\)\|")
NOTE_TAGS = {"footnote_reference_open": '<aside role="doc-footnote">', "footnote_reference_close": "</aside>"}


def read_markdown(source: Source, text: str) -> Prose:
    source.check_size(sum(map(text.count, MARKS)), MOST_MARKS, "lines and Markdown marks")
    front_matter = split_front_matter(source, plain(text))
    page = reveal_false_tags(_html_of(source, disguise_false_tags(front_matter.body)))
    blocks = blocks_of(source, HtmlParser(source).parse(page))
    return prose_of(without_linked_contents(source, blocks), front_matter.title, front_matter.author)


def _parser() -> MarkdownIt:
    parser = MarkdownIt(options_update={"maxNesting": MOST_NESTING})
    parser.enable(["table", "strikethrough"])
    parser.disable("code")  # an indented paragraph is prose
    parser.use(footnote_plugin, inline=False, move_to_end=False, always_match_refs=True)
    parser.inline.ruler.before("emphasis", "times_sign", _times_sign)
    parser.validateLink = lambda url: LINK_TARGET.search(url) is not None  # type: ignore[method-assign]
    return parser


def _html_of(source: Source, text: str) -> str:
    parser = _parser()
    tokens = _tokens_of(source, parser, text)
    parser.disable("fence")
    shown = []
    for token in tokens:
        if token.type == "fence" and not _is_code(token):
            opening = "" if token.info.strip() in PROSE_LANGUAGES else token.info
            rule = "***" if token.markup.startswith("~") and not token.info.strip() else ""  # it parts two scenes
            shown += _tokens_of(source, parser, f"{opening}{rule}\n\n{token.content}\n\n{rule}")
        else:
            shown.append(token)
    return parser.renderer.render(shown, parser.options, {})


def _tokens_of(source: Source, parser: MarkdownIt, text: str) -> list[Token]:
    tokens = parser.parse(f"{text}\n")
    if any(token.nesting > 0 and token.level >= MOST_NESTING - 1 for token in tokens):  # the parser skipped the rest
        raise source.error(
            f"has lists or quotations nested past the limit of {MOST_NESTING // 2 - 1} levels. Flatten them"
        )
    _keep_list_numbers(tokens)
    _keep_extra_cells(parser, tokens, text.split("\n"))
    return [_as_html(token) if token.type in NOTE_TAGS else token for token in tokens]


def _as_html(note_edge: Token) -> Token:
    return Token("html_block", "", 0, content=NOTE_TAGS[note_edge.type])


def _times_sign(state: StateInline, silent: bool) -> bool:
    """This inline rule keeps the asterisks of 2*3*4, which would otherwise be 234 with the 3 in italics."""
    if not TIMES_SIGN.match(state.src, state.pos):
        return False
    if not silent:
        state.pending += "*"
    state.pos += 1
    return True


def _is_code(fence: Token) -> bool:
    """Writers part scenes with a line of tildes. A fence that is never closed would take the rest of the file."""
    first_line, end_line = fence.map or (0, 0)
    is_closed = end_line - first_line == fence.content.count("\n") + 2
    language = fence.info.strip()
    if not is_closed or language in PROSE_LANGUAGES:
        return False
    return fence.markup.startswith("`") or LANGUAGE_NAME.fullmatch(language) is not None


def _keep_list_numbers(tokens: Sequence[Token]) -> None:
    """Gives each item the number that was written, as in "1984. That was the year." Repeats of one number count up."""
    latest: dict[int, str] = {}  # the number of the item before, by the level of its list
    for token in tokens:
        if token.type == "ordered_list_open":
            latest[token.level + 1] = ""
        elif token.type == "list_item_open" and token.info:
            if token.info != latest[token.level]:
                token.attrSet("value", token.info)
            latest[token.level] = token.info


def _keep_extra_cells(parser: MarkdownIt, tokens: Sequence[Token], lines: Sequence[str]) -> None:
    """Adds to a row's last cell those that the parser dropped, since the header has fewer columns."""
    cells: list[Token] = []
    for before, token in pairwise(tokens):
        if before.type == "td_open":
            cells.append(token)
        elif token.type == "tr_close" and cells and cells[-1].map:
            row = lines[cells[-1].map[0]].lstrip(" \t>").removeprefix("|")
            extra = [cell.strip() for cell in CELL_EDGE.split(row)[len(cells) :] if cell.strip()]
            if extra:
                cells[-1].children = parser.parseInline(", ".join([cells[-1].content, *extra]))[0].children
            cells = []
