"""`input.lexicon`: words, and how to spell them so that they are said rightly."""

import csv
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from ..errors import InputError, brief, first_line
from ..files import stamp_of, user_path
from ..loading.text_file import read_text_file
from .breaks import BREAK
from .scripts import UNSPACED
from .wrapping import plain

KEY = "input.lexicon"
MOST_ENTRIES, LONGEST_ENTRY = 10_000, 200  # the second is in characters
SEPARATORS = ("\t", "=>", "->", "→", "=", ":", ";", ",")  # a line's is the first of these that it has
LETTER = f"[^\\W{UNSPACED}]"  # of a script that has spaces between its words
EDGE = f"(?:(?<!{LETTER})|(?!{LETTER}))"  # any place that is not inside such a word
HEADER = re.compile(  # a spreadsheet's
    r"(?:word|name|term|phrase|text|original|written|grapheme|from)s?\t"
    r"(?:(?:re)?spelling|pronunciation|replacement|alias|phoneme|phonetic|spoken|say(?: as)?|sounds like|to)s?",
    re.IGNORECASE,
)
UNTOUCHED = rf"{BREAK.pattern}|\[S\d\]"  # markup

Lexicon = Mapping[str, str] | str | os.PathLike  # or a file of one
Respell = Callable[[str], str]


def respeller(lexicon: Lexicon | None) -> Respell:
    """It replaces whole words and phrases, the longest first. An entry with a capital leaves small letters alone."""
    if lexicon is None:
        return str
    if isinstance(lexicon, Mapping):
        return _respeller(_checked(lexicon))
    return _of_file(str(user_path(KEY, lexicon)), stamp_of(lexicon))


@lru_cache(4)
def _of_file(path: str, stamp: object) -> Respell:
    text = read_text_file(KEY, path, margins=True)
    if not text.strip():
        raise InputError(f"{KEY} is '{path}', which is empty. Give it lines such as 'Siobhan: Shivawn'.")
    if Path(path).suffix.lower() in (".json", ".yaml", ".yml") or text.lstrip().startswith("{"):
        return _respeller(_checked(_read_mapping(path, text)))
    entries: dict[str, str] = {}
    for number, word, spelling in _read_lines(path, text):
        if entries.setdefault(word, spelling) != spelling:
            raise InputError(f"{KEY} is '{path}', whose line {number} respells {brief(word)} again. Keep one.")
    return _respeller(_checked(entries))


def _read_mapping(path: object, text: str) -> object:
    import yaml

    try:
        return yaml.load(text.replace("\t", " "), yaml.BaseLoader) or {}  # so that "No" and "1984" stay text
    except yaml.YAMLError as error:
        raise InputError(f"{KEY} is '{path}', which is not valid YAML or JSON ({first_line(error)}).") from None


def _read_lines(path: object, text: str) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line.strip(",; \t") or line.startswith(("#", "sep=")):
            continue
        separator = next((each for each in SEPARATORS if each in re.sub('"[^"]*"', "", line)), "\t")
        (cells,) = csv.reader(
            [line[: 4 * LONGEST_ENTRY].replace(separator, "\t")], delimiter="\t", skipinitialspace=True
        )
        if len(cells := [cell.strip().replace("\t", separator) for cell in cells if cell.strip()]) != 2:
            raise InputError(
                f"{KEY} is '{path}', whose line {number} is {brief(line)}. Write it as 'Siobhan: Shivawn'."
            )
        if not HEADER.fullmatch("\t".join(cells)):
            yield number, cells[0], cells[1]


def _checked(entries: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(entries, Mapping):
        raise InputError(f"{KEY} holds {brief(entries)}. Give words and their spellings, as in 'Siobhan: Shivawn'.")
    if len(entries) > MOST_ENTRIES:
        raise InputError(f"{KEY} has {len(entries)} entries, over the limit of {MOST_ENTRIES}. Remove some.")
    for entry in entries.items():
        if not all(isinstance(side, str) and 0 < len(_form_of(side)) <= LONGEST_ENTRY for side in entry):
            raise InputError(f"{KEY} has the entry {brief(entry)}. Give each side 1 to {LONGEST_ENTRY} characters.")
    return tuple(entries.items())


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
