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


class Break(IntEnum):
    """The places at which a piece may end, from the worst to the best."""

    AFTER_ABBREVIATION = auto()  # or an ordinal
    WORD = auto()
    AFTER_NUMBER = auto()  # a full stop there may mark an ordinal, as in German
    CLAUSE = auto()
    BEFORE_LOWERCASE = auto()  # a sentence's end, if the text has no capitals
    SENTENCE = auto()


def has_speech(text: str) -> bool:
    return any(character.isprintable() and not character.isspace() for character in text)


def has_words(text: str) -> bool:
    """Whether it has a letter or a digit."""
    return WORD_CHARACTER.search(text) is not None


def breaks_in(text: str) -> dict[int, Break]:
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


class Splitter:
    """Packs text into pieces of at most `longest` characters. Text that fits in one is left exactly as it is.

    A piece ends after its last whole sentence, or else at a clause, or else between words. None but the last is
    shorter than `shortest`, so that much of a piece is known before its end is.
    """

    def __init__(self, longest: int, shortest: int = 1) -> None:
        self._longest, self._shortest = longest, shortest
        self._text, self._start, self._added, self.ended = "", 0, 0, False

    def add(self, text: str) -> None:
        self._text, self._start = self._text[self._start :] + text, 0
        self._added += len(text)

    def end(self) -> None:
        self.ended = True

    @property
    def waiting(self) -> int:
        """Characters that are in no finished piece."""
        return len(self._text) - self._start

    def pop(self) -> str | None:
        """The next piece, if its end is known. One with no letter or digit, such as `* * *`, is left out."""
        while self.waiting:
            text = self._window()
            if len(text.rstrip()) > self._longest or len(text) == 2 * self._longest:
                cut = self._best_break(text)
                piece = text[:cut].rstrip()
            elif self.ended:
                cut, piece = len(text), text if len(text) == self._added <= self._longest else text.rstrip()
            else:
                return None
            self._start += cut
            if has_words(piece):
                return piece
        return None

    def known(self) -> str:
        """After `pop` gave None: text with which the next piece begins, whatever is added, and one character more."""
        text = self._window()
        sure = text[: self._best_break(text)].rstrip()
        return text[: len(sure) + 1] if has_words(sure) else ""

    def _window(self) -> str:
        return self._text[self._start : self._start + 2 * self._longest]

    def _best_break(self, text: str) -> int:
        if len(text.rstrip()) <= self._shortest:
            return len(text)
        latest = WORD_END.match(text, self._longest)  # blanks at a piece's end do not count
        for cut, _ in sorted(breaks_in(text[: (latest.end() if latest else self._longest) + 1]).items(), key=_merit):
            if len(text[:cut].rstrip()) >= self._shortest:
                return cut
        cut = min(len(text) - 1, self._longest)
        return next((n for n in range(cut, self._shortest - 1, -1) if _begins_character(text, n)), cut)


def _merit(found: tuple[int, Break]) -> tuple[int, int]:
    """For sorting: the best kind first, and of each the last."""
    return -found[1], -found[0]


def _begins_character(text: str, index: int) -> bool:
    return not unicodedata.category(text[index]).startswith("M") and "\u200d" not in text[index - 1 : index + 1]


def split(text: str, longest: int) -> list[str]:
    splitter = Splitter(longest)
    splitter.add(text)
    splitter.end()
    return list(iter(splitter.pop, None))
