"""The file that `input.lexicon` names: lines, two columns, a YAML mapping or a JSON object."""

import csv
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import InputError, brief, first_line
from ..loading.text_file import read_text_file
from .wrapping import plain

KEY = "input.lexicon"
MOST_ENTRIES, LONGEST_ENTRY = 10_000, 200  # the second is in characters
SEPARATORS = ("\t", "=>", "->", "→", "=", ":", ";", ",")  # a line's is the first of these that it has
HEADER = re.compile(  # a spreadsheet's
    r"(?:word|name|term|phrase|text|original|written|grapheme|from)s?\t"
    r"(?:(?:re)?spelling|pronunciation|replacement|alias|phoneme|phonetic|spoken|say(?: as)?|sounds like|to)s?",
    re.IGNORECASE,
)


def read_lexicon(path: str | os.PathLike) -> dict[str, str]:
    """Returns each word or phrase of the file with its spelling."""
    text = read_text_file(KEY, path, margins=True)
    if not text.strip():
        raise InputError(f"{KEY} is '{path}', which is empty. Give it lines such as 'Siobhan: Shivawn'.")
    if Path(path).suffix.lower() in (".json", ".yaml", ".yml") or text.lstrip().startswith("{"):
        return checked_entries(_read_mapping(path, text))
    entries: dict[str, str] = {}
    for number, word, spelling in _read_lines(path, text):
        if entries.setdefault(word, spelling) != spelling:
            raise InputError(f"{KEY} is '{path}', whose line {number} respells {brief(word)} again. Keep one.")
    return checked_entries(entries)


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


def checked_entries(entries: object) -> dict[str, str]:
    if not isinstance(entries, Mapping):
        raise InputError(f"{KEY} holds {brief(entries)}. Give words and their spellings, as in 'Siobhan: Shivawn'.")
    if len(entries) > MOST_ENTRIES:
        raise InputError(f"{KEY} has {len(entries)} entries, over the limit of {MOST_ENTRIES}. Remove some.")
    for entry in entries.items():
        if not all(isinstance(side, str) and 0 < len(plain(side).strip()) <= LONGEST_ENTRY for side in entry):
            raise InputError(f"{KEY} has the entry {brief(entry)}. Give each side 1 to {LONGEST_ENTRY} characters.")
    return dict(entries)
