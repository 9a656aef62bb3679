"""A table of contents that is printed among a book's paragraphs, with nothing that marks it as one."""

import re
from collections.abc import Sequence
from itertools import groupby

from ..omissions import Reason
from ..prose import Block, ContentsEntry, Paragraph
from .source import Source

CONTENTS_HEADING = re.compile(
    r"\W*+(?:(?:table of )?contents|inhalt(?:sverzeichnis)?|table des matières|sommaire|[ií]ndice|contenido|sommario"
    r"|sumário|inhoud|содержание|оглавление|目\s?[次录錄]|목차|차례)\W*+",
    re.IGNORECASE,
)
PAGE_NUMBER = re.compile(r"(?<![.\s])[.\s]{2,}+\d++$")  # at a line's end, after dots or a gap
COLUMN_WORDS = re.compile(r"^chapter(?:page$)?|^page$")  # a table may have them once, above its numbers
FEWEST_ENTRIES = 2


def without_linked_contents(source: Source, blocks: Sequence[Block]) -> list[Block]:
    """Leaves out each run of links that stands under a heading "Contents", or that only repeats chapters' titles."""
    titles = {_letters_of(block.title) for block in blocks if isinstance(block, ContentsEntry)}
    titles |= {_letters_of(block.text) for block in blocks if isinstance(block, Paragraph) and block.level}
    kept: list[Block] = []
    for are_links, group in groupby(blocks, _is_link):
        run = list(group)
        lines = [block.text for block in run if isinstance(block, Paragraph)]
        previous = kept[-1] if kept else None
        if are_links and isinstance(previous, Paragraph) and CONTENTS_HEADING.fullmatch(previous.text):
            source.leave_out(Reason.NAVIGATION, " ".join([previous.text, *lines]))
            kept.pop()
        elif are_links and len(lines) >= FEWEST_ENTRIES and all(_letters_of(line) in titles for line in lines):
            source.leave_out(Reason.NAVIGATION, " ".join(lines))
        else:
            kept += run
    return kept


def without_typed_contents(source: Source, text: str) -> str:
    """Leaves out a plain text's line "Contents", and the lines under it for as long as they come again further on."""
    lines = text.split("\n")
    heading = next((index for index, line in enumerate(lines) if CONTENTS_HEADING.fullmatch(line)), None)
    if heading is None:
        return text
    end = heading + 1 + _length_of_contents(lines[heading + 1 :])
    if sum(bool(line.strip()) for line in lines[heading + 1 : end]) < FEWEST_ENTRIES:
        return text
    source.leave_out(Reason.NAVIGATION, " ".join(lines[heading:end]))
    return "\n".join(lines[:heading] + lines[end:]).strip()


def _length_of_contents(lines: Sequence[str]) -> int:
    """Returns how many of the first lines are entries. Each must come again, in order, at the start of a later line."""
    entries = [COLUMN_WORDS.sub("", _letters_of(PAGE_NUMBER.sub("", line))) for line in lines]
    later = 0  # the line at which the latest entry came again
    book_start = len(lines)  # the line at which the first entry came again
    for index, entry in enumerate(entries):
        if index >= book_start:
            return index
        if not entry:
            continue
        later = _next_opening(entries, entry, max(later, index) + 1)
        if later == len(entries):
            return index
        book_start = min(book_start, later)
    return 0


def _next_opening(lines: Sequence[str], entry: str, start: int) -> int:
    """Returns the index of the next heading that says `entry`, on one line or as a number above a name."""
    for index in range(start, len(lines)):
        line = lines[index]
        if line and entry.startswith(line):
            name = next(filter(None, lines[index + 1 : index + 4]), "")
            if entry in (line, line + name):
                return index
    return len(lines)


def _is_link(block: Block) -> bool:
    return isinstance(block, Paragraph) and block.is_link and not block.level


def _letters_of(text: str) -> str:
    """Returns its letters and digits, so that two spellings of a title compare as equal."""
    return re.sub(r"[\W_]+", "", text).casefold()
