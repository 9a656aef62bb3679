"""What a reader left out of a document, and why."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from ..errors import brief


class Reason(StrEnum):
    """The kinds of text that are not read aloud. The values are written for the user."""

    ADDRESS = "web addresses"
    AUXILIARY_PAGE = "pages outside the reading order"
    CODE = "code blocks"
    CONTROL = "buttons and form fields"
    DELETED = "deleted text"
    FALLBACK = "stand-ins for media and scripts"
    FORMULA = "formulas"
    FRONT_MATTER = "front matter"
    GUTENBERG = "Project Gutenberg's header and licence"
    HIDDEN = "hidden text"
    NAVIGATION = "tables of contents and navigation"
    NOTE = "footnotes"
    NOTE_MARK = "note marks"
    NUMBERING = "page and line numbers"
    PICTURE = "descriptions of pictures"
    RUBY = "ruby annotations"
    SITE = "the site's header, footer and sidebars"


class Omission(NamedTuple):
    """A passage of a document that is not read aloud."""

    reason: Reason
    text: str


def summary_of(omissions: Iterable[Omission]) -> str:
    """Returns a line for each reason, the largest first, with its size and the opening of its longest passage."""
    passages: dict[Reason, list[str]] = defaultdict(list)
    for omission in omissions:
        passages[omission.reason].append(omission.text)
    sizes = {reason: sum(map(len, texts)) for reason, texts in passages.items()}
    lines = []
    for reason in sorted(sizes, key=sizes.__getitem__, reverse=True):
        longest = max(passages[reason], key=len)
        lines.append(f"  {sizes[reason]:,} of {reason}, such as {brief(longest)}")
    return "\n".join(lines)
