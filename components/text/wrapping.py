"""Undoing the layout of a text file, so that it says what the same words say when typed."""

import re
import unicodedata

from .scripts import UNSPACED
from .sentences import CLOSERS

IS_UNSPACED = re.compile(f"[{UNSPACED}]")
BROKEN_WORD = re.compile(r"\w(?:-|--|—)$")
PUNCTUATED = re.compile(f"[.!?…。！？｡．,，、;；:：][{CLOSERS}]*$")
NO_BREAK_SPACES = str.maketrans("\u00a0\u202f", "  ")
TAIL = 8  # characters of a line that say how it ends


def unwrap(text: str) -> str:
    """Join the lines. A blank line stays only after a heading, where no punctuation marks the pause."""
    parts: list[str] = []
    after_blank = False
    for line in map(str.strip, text.translate(NO_BREAK_SPACES).splitlines()):
        if line:
            parts += [_joint(parts[-1][-TAIL:], line, after_blank), line] if parts else [line]
        after_blank = not line
    return "".join(parts)


def _joint(tail: str, line: str, after_blank: bool) -> str:
    if after_blank and not (PUNCTUATED.search(tail) or line[0].islower()):
        return "\n\n"
    unspaced = any(IS_UNSPACED.match(character) for character in (tail[-1], line[0]))
    return "" if unspaced or BROKEN_WORD.search(tail) or unicodedata.category(line[0]).startswith("M") else " "
