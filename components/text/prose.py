"""What is read aloud of a document: its paragraphs, and the chapters that its headings make."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .breaks import BREAK
from .sentences import has_words

CHAPTER_LEVELS = 2  # the highest that a document has, as for parts and their chapters
PARAGRAPH_END, PARAGRAPH_BREAK = "\n\n", re.compile(r"\n[^\S\n]*+\n\s*+")  # as it is written, and as typed


class Block(NamedTuple):
    """A paragraph, or with a `level` a heading. One with no text is not spoken, and only begins a chapter."""

    text: str
    level: int = 0
    title: str | None = None  # of its chapter, in place of the text


class Heading(NamedTuple):
    offset: int  # in the text
    title: str


@dataclass(frozen=True)
class Prose:
    text: str  # with a blank line between paragraphs
    chapters: tuple[Heading, ...] = ()
    title: str | None = None
    author: str | None = None
    cover: bytes | None = None
    unwrapped: str | None = None  # of plain text: the same, with its paragraphs joined

    @property
    def running_text(self) -> str:
        """For a request."""
        return self.text if self.unwrapped is None else self.unwrapped


def typed_prose(text: str) -> Prose:
    """It is left exactly as it is."""
    return Prose(text, unwrapped=text)


def prose_of(
    blocks: Iterable[Block], title: str | None = None, author: str | None = None, cover: bytes | None = None
) -> Prose:
    """Headings with no words between them, such as a number and a name, begin one chapter."""
    blocks = [block for block in blocks if has_words(block.title or block.text)]
    levels = [block.level for block in blocks if block.level]
    if not title and levels and blocks[0].level == min(levels) and levels.count(min(levels)) == 1:
        title = _title_of(blocks[0])
    chapter_levels, offset, is_open = sorted(set(levels))[:CHAPTER_LEVELS], 0, False
    chapters: list[tuple[int, list[str]]] = []
    for block in blocks:
        if block.level in chapter_levels:
            chapters += [] if is_open else [(offset, [])]
            chapters[-1][1].append(_title_of(block))
        is_open = block.level in chapter_levels or (is_open and not has_words(BREAK.sub("", block.text)))
        offset += len(block.text) + len(PARAGRAPH_END) if block.text else 0
    text = PARAGRAPH_END.join(block.text for block in blocks if block.text)
    named = (Heading(at, ": ".join(name for name in names if name != title) or names[0]) for at, names in chapters)
    return Prose(text, tuple(named), title, author, cover)


def _title_of(block: Block) -> str:
    return " ".join(BREAK.sub(" ", block.title or block.text).split())
