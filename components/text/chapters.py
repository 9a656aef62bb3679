"""A document's numbered chapters, and `input.chapters`, which chooses among them."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import InputError, brief
from ..wording import counted
from .prose import UNTITLED, Heading, Prose
from .sentences import has_words
from .ssml import without_tags

log = logging.getLogger(__name__)

KEY = "input.chapters"
ALL = "all"
RANGE = re.compile(r"(?P<first>\d{1,9})(?:\s*+(?P<dash>[-–])\s*+(?P<last>\d{1,9})?)?")


class BookChapter(NamedTuple):
    """A stretch of a document that can be chosen. One with no headings is a single chapter."""

    number: int  # from 1
    title: str
    start: int  # characters, in `Prose.text`
    end: int
    is_publishers: bool  # it is an imprint or the like, and is read only if it is chosen


def chapters_of(prose: Prose) -> list[BookChapter]:
    """Return the chapters, which cover all of the text. A stretch with no word is part of the chapter after it."""
    headings = [Heading(0, prose.title or UNTITLED), *prose.chapters]
    ends = [*(heading.offset for heading in prose.chapters), len(prose.text)]
    chapters: list[BookChapter] = []
    start = 0
    for heading, end in zip(headings, ends, strict=True):
        if _has_spoken_words(prose.text[heading.offset : end]):
            is_publishers = heading.offset in prose.publishers_pages
            chapters.append(BookChapter(len(chapters) + 1, heading.title, start, end, is_publishers))
            start = end
    if not chapters:
        return [BookChapter(1, headings[0].title, 0, len(prose.text), is_publishers=False)]
    return [*chapters[:-1], chapters[-1]._replace(end=len(prose.text))]


def chosen_chapters(chapters: Sequence[BookChapter], choice: object) -> list[BookChapter]:
    """Return the chapters that `input.chapters` names, in the book's order. With no choice, all but the publisher's."""
    if choice is None:
        return [chapter for chapter in chapters if not chapter.is_publishers] or list(chapters)
    typed = str(choice).strip("[]() ")
    if typed.lower() == ALL:
        return list(chapters)
    numbers: set[int] = set()
    for part in typed.split(","):
        found = RANGE.fullmatch(part.strip(" '"))
        first = int(found["first"]) if found else 0
        last = int(found["last"] or len(chapters)) if found and found["dash"] else first
        if 1 <= last < first <= len(chapters):
            raise InputError(f"{KEY} has the range {first}-{last}, which runs backwards. Give {last}-{first}.")
        if not 1 <= first <= last <= len(chapters):
            raise InputError(
                f"{KEY} is {brief(choice)}, and the text has {counted(len(chapters), 'chapter')}. "
                f"Give numbers from 1 to {len(chapters)}, as in 2-5,8, or {ALL}. task=info lists them."
            )
        numbers.update(range(first, last + 1))
    return [chapter for chapter in chapters if chapter.number in numbers]


def chapters_to_read(chapters: Sequence[BookChapter], choice: object) -> list[BookChapter]:
    """Return the chosen chapters, and log those that are left out although the user did not choose."""
    chosen = chosen_chapters(chapters, choice)
    if choice is None and len(chosen) < len(chapters):
        listed = ", ".join(f"chapter {each.number} ({brief(each.title)})" for each in chapters if each.is_publishers)
        log.warning("The publisher's own pages are left out: %s. Add %s=%s to read them too.", listed, KEY, ALL)
    return chosen


def running_text_of(prose: Prose, choice: object) -> str:
    """Return the chapters to read as the text of a single request."""
    chapters = chapters_of(prose)
    chosen = chapters_to_read(chapters, choice)
    if len(chosen) == len(chapters):
        return prose.running_text
    return "".join(prose.text[chapter.start : chapter.end] for chapter in chosen).strip()


def _has_spoken_words(text: str) -> bool:
    opening = text[:1000]  # nearly always, that is enough to tell
    return has_words(opening.partition("<")[0]) or has_words(without_tags(text))
