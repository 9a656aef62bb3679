"""Cutting text into pieces of whole sentences.

A break is where the next part begins, and is decided by the text up to that character. So text that is still
arriving is cut in the same places however it comes.
"""

import re
import unicodedata
from enum import IntEnum, auto

from .scripts import UNSPACED

CLOSERS = "\"'”’»›)\\]}）］」』】〉》〕*_"
# Each pattern takes a run of marks or blanks whole and gives none of it back, so that time stays linear.
SENTENCE_END = re.compile(
    rf"(?<![.!?…।؟])(?P<mark>[.!?…।؟]++)(?P<closed>(?:[{CLOSERS}]|\s»)*+)(?:\s++|(?=[{UNSPACED}]))"
    rf"|(?P<wide>[。！？｡]|(?<![0-9０-９])．)++(?P<quoted>[{CLOSERS}]*+)\s*+|\n\s*+"
)
CLAUSE_END = re.compile(rf"[,;:][{CLOSERS}]*+\s++|[，、；：—–]++\s*+|\n\s*+")
WORD_END = re.compile(r"\s++")
SENTENCE_START = re.compile(r"[^.!?…。！？｡,，、;；:：]")
CLAUSE_START = re.compile(rf"[^{CLOSERS}.!?…。！？｡．,，、;；:：]")
# A full stop after these ends no sentence. One that was missed only makes a longer sentence.
ABBREVIATIONS = re.compile(
    r"(?<![\w'’])(?:[^\W\d_]|mrs?|ms|mx|drs?|dra|prof|sra?|srta|jr|st|mt|ft|messrs|mme|mlle|mm|sig|dott|ing|avv|hr|fr"
    r"|gen|col|capt|lt|sgt|rev|hon|sen|rep|gov|pres|vs|etc|cf|al|approx|ca|inc|ltd|co|corp|dept|ave|blvd|rd|nr|fig|vol"
    r"|pp|ch|bzw|vgl|usw|ggf|ud|uds|ул|им|тов|проф)$",
    re.IGNORECASE,
)
BEFORE_NUMBERS = re.compile(r"\b(?:no|nos|art|sec|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)$", re.IGNORECASE)
NUMBER = re.compile(r"(?<![\w.,:])(?:\d{1,3}|\d\d?\.\d\d?|[IVX]{2,5})$|(?<=\.[-–/])\d\d?$")  # it may be an ordinal
ORDINAL = re.compile(
    r"(?:^\s*|\n\s*|[:.!?]\s+|\b(?:a[mb]|ans|bis|beim|d(?:e[mnrs]|ie|as)|im|ins|seit|vom|zu[mr]|und|oder"
    r"|(?:[dkms]?ein|ihr|unser|jed)(?:e[mnrs]?)?)\s+)\d{1,3}$",
    re.IGNORECASE,
)
LOOK_BEHIND = 16  # characters; more than any of those patterns needs
WORD_CHARACTER = re.compile(r"[^\W_]")
INSIDE_WORDS, INSIDE_NUMBERS = "'’-", ".,:/，．："


class Break(IntEnum):
    """The kinds of place at which a piece may end. A greater one is a better place."""

    AFTER_ABBREVIATION = auto()
    """The place follows the full stop of an abbreviation or an ordinal."""

    WORD = auto()
    """The place is between two words."""

    AFTER_NUMBER = auto()
    """The place follows a number and a full stop, which may mark an ordinal, as in German."""

    CLAUSE = auto()
    """The place follows a comma, a colon, a semicolon or a dash."""

    BEFORE_LOWERCASE = auto()
    """The place follows a sentence's mark but precedes a small letter, as in a text with no capitals."""

    SENTENCE = auto()
    """The place is the end of a sentence."""


def has_speech(text: str) -> bool:
    """Return whether a text has any visible character."""
    return any(character.isprintable() and not character.isspace() for character in text)


def has_words(text: str) -> bool:
    """Return whether a text has a letter or a digit."""
    return WORD_CHARACTER.search(text) is not None


def last_word_end(text: str) -> int:
    """Return the length of live text without any last word or number that may yet grow, such as `don'` or `1,`."""
    for end in range(len(text), 0, -1):
        last = text[end - 1]
        may_go_on = last in INSIDE_WORDS or (last in INSIDE_NUMBERS and text[end - 2 : end - 1].isdigit())
        if last.isspace() or (unicodedata.category(last).startswith("P") and not may_go_on):
            return end
    return 0


def breaks_in(text: str) -> dict[int, Break]:
    """Return the offsets at which a piece of this text may end, each with its kind of `Break`."""
    breaks = {found.end(): Break.WORD for found in WORD_END.finditer(text) if found.end() < len(text)}
    breaks |= {
        found.end(): Break.CLAUSE for found in CLAUSE_END.finditer(text) if CLAUSE_START.match(text, found.end())
    }
    for found in SENTENCE_END.finditer(text):
        if SENTENCE_START.match(text, found.end()) and (kind := _kind_of(text, found)):
            breaks[found.end()] = kind
    return breaks


def _kind_of(text: str, found: re.Match[str]) -> Break | None:
    following, start = text[found.end()], found.start()
    if found[0].count("\n") > 1:
        return Break.SENTENCE
    if found["mark"] is None:
        goes_on = not found["wide"] or (found["quoted"] and following in "とっ")  # as in 「はい。」と言った
        return None if goes_on else Break.SENTENCE
    if found["mark"] == ".":
        behind = max(start - LOOK_BEHIND, 0)
        patterns = [ABBREVIATIONS, ORDINAL, *([BEFORE_NUMBERS] if following.isdigit() else [])]
        if any(pattern.search(text, behind, start) for pattern in patterns):
            return Break.AFTER_ABBREVIATION
        if not found["closed"] and NUMBER.search(text, behind, start):
            return Break.AFTER_NUMBER
    if not following.islower():
        return Break.SENTENCE
    return Break.CLAUSE if found["closed"] or found["mark"].endswith(("..", "…")) else Break.BEFORE_LOWERCASE


def piece_end(text: str, start: int, longest: int, shortest: int, is_closed: bool) -> int | None:
    """Return where the piece that begins at `start` ends, with its blanks, or None if that is not yet known.

    A piece has at most `longest` characters, and ends after its last whole sentence, or else at a clause, or else
    between words. None but the last is shorter than `shortest`, so that much of a piece is known before its end is.
    If the text `is_closed`, no more of it will come.
    """
    window = text[start : start + 2 * longest]
    if len(window.rstrip()) > longest or len(window) == 2 * longest:
        return start + _best_break(window, longest, shortest)
    return len(text) if is_closed and window else None


def sure_opening(text: str, longest: int, shortest: int) -> str:
    """Return what a piece that begins with `text` holds whatever is added to that, and one character more."""
    window = text[: 2 * longest]
    sure = window[: _best_break(window, longest, shortest)].rstrip()
    return window[: len(sure) + 1] if has_words(sure) else ""


def _best_break(text: str, longest: int, shortest: int) -> int:
    if len(text.rstrip()) <= shortest:
        return len(text)
    blanks = WORD_END.match(text, longest)  # those at a piece's end do not count
    searched = text[: (blanks.end() if blanks else longest) + 1]
    for cut, _ in sorted(breaks_in(searched).items(), key=_merit):
        if len(text[:cut].rstrip()) >= shortest:
            return cut
    cut = min(len(text) - 1, longest)
    return next((place for place in range(cut, shortest - 1, -1) if _begins_character(text, place)), cut)


def _merit(found: tuple[int, Break]) -> tuple[int, int]:
    """For sorting: the best kind first, and of each the last."""
    return -found[1], -found[0]


def _begins_character(text: str, index: int) -> bool:
    return not unicodedata.category(text[index]).startswith("M") and "\u200d" not in text[index - 1 : index + 1]
