"""`input.lexicon`: words, and how to spell them so that they are said rightly."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ..files import stamp_of, user_path
from .lexicon_file import KEY, checked_entries, read_lexicon
from .scripts import UNSPACED
from .wrapping import plain

LETTER = f"[^\\W{UNSPACED}]"  # of a script that has spaces between its words
EDGE = re.compile(f"(?:(?<!{LETTER})|(?!{LETTER}))")  # any place that is not inside such a word
SPEAKER_TAGS = tuple(f"[s{number}]" for number in range(10))  # a dialogue's markup, which no entry may change
LONGEST_PHRASE = 400  # characters of text that one entry is taken to match, with all the blanks between its words

LexiconSource = Mapping[str, str] | str | os.PathLike  # the entries, or a file of them


class Respelling(NamedTuple):
    """A stretch of a text, and what the model is given in its place."""

    start: int
    end: int
    spelling: str


class Lexicon:
    """Finds whole words and phrases, the longest first. An entry with a capital leaves small letters alone.

    The texts that it is given must be in Unicode's composed form, NFC.
    """

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        exact = {_form_of(word): plain(spelling) for word, spelling in entries}
        in_capitals = {word.upper(): spelling for word, spelling in exact.items()}  # as a heading has them
        self._spellings = in_capitals | exact
        self._sorted_words = sorted({*(word.lower() for word in exact), *SPEAKER_TAGS})
        self._pattern = _pattern_for({word.lower() for word in exact})

    def respellings(self, text: str) -> Iterator[Respelling]:
        for found in self._pattern.finditer(text):
            form = _form_of(found[0])
            spelling = self._spellings.get(form) or self._spellings.get(form.lower())
            if spelling is not None:
                yield Respelling(found.start(), found.end(), spelling)

    def settled_length(self, text: str) -> int:
        """Return how much of a text is respelled in the same way whatever follows. The text ends with a whole word."""
        match_ends = {found.start(): found.end() for found in self._pattern.finditer(text)}
        place = 0
        while place < len(text):
            is_near_end = len(text) - place <= LONGEST_PHRASE
            if is_near_end and EDGE.match(text, place) and self._may_grow(text[place:]):
                return place
            place = match_ends.get(place, place + 1)
        return len(text)

    def _may_grow(self, text: str) -> bool:
        """Return whether some entry begins with this text, and goes on."""
        opening = re.sub(r"\s+", " ", text).replace("’", "'").lower()
        following = bisect_right(self._sorted_words, opening)
        return following < len(self._sorted_words) and self._sorted_words[following].startswith(opening)


def open_lexicon(source: LexiconSource | None) -> Lexicon | None:
    """Check a request's lexicon. The last few are kept, since every piece of a book has the same one."""
    if source is None:
        return None
    if isinstance(source, Mapping):
        return _lexicon_of(tuple(checked_entries(source).items()))
    return _lexicon_in_file(str(user_path(KEY, source)), stamp_of(source))


@lru_cache(4)
def _lexicon_in_file(path: str, stamp: object) -> Lexicon:
    return Lexicon(read_lexicon(path).items())


@lru_cache(4)
def _lexicon_of(entries: tuple[tuple[str, str], ...]) -> Lexicon:
    return Lexicon(entries)


def _pattern_for(words: Iterable[str]) -> re.Pattern[str]:
    """The words are grouped by their first letters, so that a word of the text is tried against few."""
    ordered = sorted(words, key=lambda word: (word[0], -len(word)))
    choices = [
        f"(?={_pattern_of(initial)})(?:{'|'.join(map(_pattern_of, group))})"
        for initial, group in groupby(ordered, lambda word: word[0])
    ]
    any_word = "|".join(choices) or "(?!)"
    return re.compile(rf"\[S\d\]|{EDGE.pattern}(?:{any_word}){EDGE.pattern}", re.IGNORECASE)


def _form_of(words: str) -> str:
    return " ".join(plain(words).replace("’", "'").split())


def _pattern_of(words: str) -> str:
    return r"\s+".join(map(re.escape, words.split())).replace("'", "['’]")
