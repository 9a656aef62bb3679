"""`input.lexicon`: words, and how to spell them so that they are said rightly."""

import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import groupby

from ..files import stamp_of, user_path
from .breaks import BREAK
from .lexicon_file import KEY, checked_entries, read_lexicon
from .scripts import UNSPACED
from .wrapping import plain

LETTER = f"[^\\W{UNSPACED}]"  # of a script that has spaces between its words
EDGE = f"(?:(?<!{LETTER})|(?!{LETTER}))"  # any place that is not inside such a word
UNTOUCHED = rf"{BREAK.pattern}|\[S\d\]"  # markup

Lexicon = Mapping[str, str] | str | os.PathLike  # or a file of one
Respell = Callable[[str], str]


def respeller(lexicon: Lexicon | None) -> Respell:
    """It replaces whole words and phrases, the longest first. An entry with a capital leaves small letters alone."""
    if lexicon is None:
        return str
    if isinstance(lexicon, Mapping):
        return _respeller(tuple(checked_entries(lexicon).items()))
    return _of_file(str(user_path(KEY, lexicon)), stamp_of(lexicon))


@lru_cache(4)
def _of_file(path: str, stamp: object) -> Respell:
    return _respeller(tuple(read_lexicon(path).items()))


@lru_cache(4)
def _respeller(entries: tuple[tuple[str, str], ...]) -> Respell:
    exact = {_form_of(word): plain(spelling) for word, spelling in entries}
    spellings = {word.upper(): spelling for word, spelling in exact.items()} | exact  # as a heading has them
    words = sorted({word.lower() for word in exact}, key=lambda word: (word[0], -len(word)))
    groups = groupby(words, lambda word: word[0])  # so that a word of the text is tried against few
    choices = [f"(?={_pattern_of(initial)})(?:{'|'.join(map(_pattern_of, group))})" for initial, group in groups]
    pattern = re.compile(f"{UNTOUCHED}|{EDGE}(?:{'|'.join(choices) or '(?!)'}){EDGE}", re.IGNORECASE)

    def respelled(found: re.Match[str]) -> str:
        form = _form_of(found[0])
        return spellings.get(form) or spellings.get(form.lower(), found[0])

    return lambda text: pattern.sub(respelled, unicodedata.normalize("NFC", text))


def _form_of(words: str) -> str:
    return " ".join(plain(words).replace("’", "'").split())


def _pattern_of(words: str) -> str:
    return r"\s+".join(map(re.escape, words.split())).replace("'", "['’]")
