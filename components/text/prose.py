"""What is read aloud of a document: its paragraphs, and where its chapters begin."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from .omissions import Omission
from .sentences import has_words
from .ssml import without_tags

CHAPTER_LEVELS = 2  # so many of a document's highest levels of heading make chapters, as for parts and their chapters
PARAGRAPH_END = "\n\n"  # as `Prose.text` has it
PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*+\n\s*+")  # as a user may type it
SCENE_BREAK = re.compile(r"^[^\S\n]*+(?:[*#~_=+§•·∗⁂❦❧◆◇■□●○★☆＊—–-][^\S\n]*+)++$", re.MULTILINE)  # a line of ornaments
UNTITLED = "Opening"  # what comes before the first heading


class Paragraph(NamedTuple):
    """A paragraph or a heading of a document."""

    text: str
    level: int = 0  # 1 to 6 for a heading
    is_link: bool = False  # whether it only leads to another place in the document, as a line of the contents does
    matter: str | None = None  # the kind of publisher's page that the book marks it as part of, such as "Colophon"


class ContentsEntry(NamedTuple):
    """An entry of a book's own table of contents, at the place where it leads. It is not spoken."""

    title: str
    depth: int  # 1 for an entry that is inside no other


Block = Paragraph | ContentsEntry


class Heading(NamedTuple):
    """The start of a chapter."""

    offset: int  # in characters of `Prose.text`
    title: str


@dataclass(frozen=True)
class Prose:
    """The text to read aloud, with what is known about the document that it came from."""

    text: str  # with a blank line between paragraphs
    chapters: tuple[Heading, ...] = ()
    title: str | None = None
    author: str | None = None
    cover: bytes | None = None
    unwrapped: str | None = None  # only for plain text: the same words, with the paragraphs joined
    left_out: tuple[Omission, ...] = ()
    scene_starts: frozenset[int] = frozenset()  # the offsets of the paragraphs that follow a scene break
    publishers_pages: frozenset[int] = frozenset()  # the offsets of the chapters that are an imprint or the like

    @property
    def running_text(self) -> str:
        """All of the text, as a single request takes it."""
        return self.text if self.unwrapped is None else self.unwrapped


def typed_prose(text: str) -> Prose:
    """Returns text that was typed, exactly as it is."""
    return Prose(text, unwrapped=text)


def prose_of(
    blocks: Iterable[Block], title: str | None = None, author: str | None = None, cover: bytes | None = None
) -> Prose:
    """Joins the paragraphs. The chapters are those of the contents, or else those that the headings make."""
    blocks = list(blocks)
    kept = [block for block in blocks if isinstance(block, ContentsEntry) or has_words(block.text)]
    paragraphs = [block for block in kept if isinstance(block, Paragraph)]
    title = title or _lone_top_heading(paragraphs)
    chapters = _chapters_of_contents(kept)
    if len(chapters) < 2:  # converters write a single entry, such as "Start", when they know no chapters
        chapters = _chapters_of_headings(paragraphs, title) or chapters
    text = PARAGRAPH_END.join(paragraph.text for paragraph in paragraphs)
    chapters, publishers_pages = _with_publishers_pages(chapters, paragraphs, title)
    return Prose(
        text,
        tuple(chapters),
        title or None,
        author or None,
        cover,
        scene_starts=_scene_starts(blocks),
        publishers_pages=publishers_pages,
    )


def _scene_starts(blocks: Iterable[Block]) -> frozenset[int]:
    starts = set()
    offset = 0
    for block in blocks:
        if isinstance(block, Paragraph) and has_words(block.text):
            offset += _length_of(block)
        elif isinstance(block, Paragraph) and SCENE_BREAK.search(block.text):
            starts.add(offset)
    return frozenset(starts)


def _with_publishers_pages(
    chapters: Sequence[Heading], paragraphs: Sequence[Paragraph], book_title: str | None
) -> tuple[list[Heading], frozenset[int]]:
    """Makes a chapter of each of the publisher's pages, so that it can be left out whole. Returns their offsets too."""
    titles = dict(chapters)
    pages = set()
    interrupted_title = book_title or UNTITLED  # of the chapter that goes on after such a page
    matter = None
    for paragraph, offset in zip(paragraphs, accumulate(map(_length_of, paragraphs), initial=0), strict=False):
        if paragraph.matter != matter:
            titles.setdefault(offset, paragraph.matter or interrupted_title)
        matter = paragraph.matter
        if offset in titles and matter:
            pages.add(offset)
        elif offset in titles:
            interrupted_title = titles[offset]
    return [Heading(*each) for each in sorted(titles.items())], frozenset(pages)


def _lone_top_heading(paragraphs: Sequence[Paragraph]) -> str | None:
    """A document that opens with its only heading of the highest level has that heading as its title."""
    levels = [paragraph.level for paragraph in paragraphs if paragraph.level]
    if levels and paragraphs[0].level == min(levels) and levels.count(min(levels)) == 1:
        return _title_of(paragraphs[0])
    return None


def _chapters_of_contents(blocks: Sequence[Block]) -> list[Heading]:
    """An entry with no text of its own, such as a cover, makes no chapter. A part's joins that of its first chapter."""
    chapters = []
    waiting: list[ContentsEntry] = []
    offset = 0
    for block in blocks:
        if isinstance(block, ContentsEntry):
            waiting = [outer for outer in waiting if outer.depth < block.depth] + [block]
            continue
        if waiting:
            chapters.append(Heading(offset, ": ".join(entry.title for entry in waiting)))
            waiting = []
        offset += _length_of(block)
    return chapters


def _chapters_of_headings(paragraphs: Sequence[Paragraph], title: str | None) -> list[Heading]:
    """Headings with no words between them, such as a number and a name, begin one chapter."""
    levels = sorted({paragraph.level for paragraph in paragraphs if paragraph.level})[:CHAPTER_LEVELS]
    offsets = accumulate(map(_length_of, paragraphs), initial=0)
    openings: list[tuple[int, list[str]]] = []  # each chapter's offset and headings
    follows_heading = False
    for paragraph, offset in zip(paragraphs, offsets, strict=False):
        if paragraph.level in levels:
            if not follows_heading:
                openings.append((offset, []))
            openings[-1][1].append(_title_of(paragraph))
            follows_heading = True
        elif has_words(without_tags(paragraph.text)):
            follows_heading = False
    return [Heading(at, _joined([name for name in names if name != title] or names[:1])) for at, names in openings]


def _joined(names: Sequence[str]) -> str:
    return ": ".join([*(name.rstrip(".:") for name in names[:-1]), names[-1]])


def _length_of(paragraph: Paragraph) -> int:
    return len(paragraph.text) + len(PARAGRAPH_END)


def _title_of(heading: Paragraph) -> str:
    return " ".join(without_tags(heading.text).split())
