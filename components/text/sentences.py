"""Cutting text into pieces of whole sentences.

A break is where the next part begins, and is decided by the text up to that character. So text that is still
arriving is cut in the same places however it comes.
"""

import re
import unicodedata
from collections.abc import Iterator

from .scripts import UNSPACED

CLOSERS = "\"'”’»›)\\]}）］」』】〉》〕*_"
_AFTER_MARK = rf"(?=[^\s{CLOSERS}.!?…。！？｡．,，、;；:：])"
SENTENCE_END = re.compile(
    rf"(?:(?P<mark>[.!?…।؟]+)(?:[{CLOSERS}]|\s»)*+(?:\s+|(?=[{UNSPACED}]))"
    rf"|(?:[。！？｡]|(?<![0-9０-９])．)+(?P<quoted>[{CLOSERS}]*+)\s*|\n\s*\n\s*)(?=[^\s.!?…。！？｡,，、;；:：])"
)
CLAUSE_END = re.compile(rf"(?:[,;:][{CLOSERS}]*+\s+|[，、；：—–]+\s*|\n\s*){_AFTER_MARK}")
WORD_END = re.compile(r"\s+(?=\S)")
# A full stop after these ends no sentence. One that was missed only makes a longer sentence.
ABBREVIATIONS = re.compile(
    r"(?<![\w'’])(?:[^\W\d_]|mrs?|ms|mx|drs?|dra|prof|sra?|srta|jr|st|mt|ft|messrs|mme|mlle|mm|sig|dott|ing|avv|hr|fr"
    r"|gen|col|capt|lt|sgt|rev|hon|sen|rep|gov|pres|vs|etc|cf|al|approx|ca|inc|ltd|co|corp|dept|ave|blvd|rd|nr|fig|vol"
    r"|pp|ch|bzw|vgl|usw|ggf|ud|uds|ул|им|тов|проф)$",
    re.IGNORECASE,
)
BEFORE_NUMBERS = re.compile(r"\b(?:no|nos|art|sec|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)$", re.IGNORECASE)
ORDINAL = re.compile(r"(?:^\s*|\n\s*|[:.!?]\s+|\b(?:am|der|den|dem|des|die|das|im|vom|zum)\s)\d{1,2}$", re.IGNORECASE)
LOOK_BEHIND = 16  # characters; more than any of those patterns needs


def has_speech(text: str) -> bool:
    return any(character.isprintable() and not character.isspace() for character in text)


def sentence_breaks(text: str) -> Iterator[int]:
    return (found.end() for found in SENTENCE_END.finditer(text) if _ends_sentence(text, found))


def _ends_sentence(text: str, found: re.Match[str]) -> bool:
    following, start = text[found.end()], found.start()
    if found[0].count("\n") > 1:
        return True
    if found["mark"] is None:
        return not (found["quoted"] and following in "とっ")  # as in 「はい。」と言った
    if following.islower():
        return False
    if found["mark"] != ".":
        return True
    behind = max(start - LOOK_BEHIND, 0)
    patterns = [ABBREVIATIONS, ORDINAL, *([BEFORE_NUMBERS] if following.isdigit() else [])]
    return not any(pattern.search(text, behind, start) for pattern in patterns)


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
        """The next piece, if its end is known. Blank ones are left out."""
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
            if has_speech(piece):
                return piece
        return None

    def known(self) -> str:
        """After `pop` gave None: text with which the next piece begins, whatever is added, and one character more."""
        text = self._window()
        return text[: len(text[: self._best_break(text)].rstrip()) + 1]

    def _window(self) -> str:
        return self._text[self._start : self._start + 2 * self._longest]

    def _best_break(self, text: str) -> int:
        if len(text.rstrip()) <= self._shortest:
            return len(text)
        others = ((found.end() for found in pattern.finditer(text)) for pattern in (CLAUSE_END, WORD_END))
        for breaks in (sentence_breaks(text), *others):
            if fitting := [cut for cut in breaks if self._shortest <= len(text[:cut].rstrip()) <= self._longest]:
                return fitting[-1]
        cut = min(len(text) - 1, self._longest)
        return next((n for n in range(cut, self._shortest - 1, -1) if _begins_character(text, n)), cut)


def _begins_character(text: str, index: int) -> bool:
    return not unicodedata.category(text[index]).startswith("M") and "\u200d" not in text[index - 1 : index + 1]


def split(text: str, longest: int) -> list[str]:
    splitter = Splitter(longest)
    splitter.add(text)
    splitter.end()
    return list(iter(splitter.pop, None))
