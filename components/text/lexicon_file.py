"""The file that `input.lexicon` names: lines, a spreadsheet's columns, a YAML mapping or a JSON object."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, brief, first_line
from ..loading.tables import MOST_TITLE_LINES
from ..loading.text_file import read_text_file
from .wrapping import one_line

KEY = "input.lexicon"
MOST_ENTRIES = 10_000
LONGEST_ENTRY = 200  # characters, on each side
LONGEST_LINE = 2000  # characters, with a comment or a spreadsheet's other columns

# A line's separator is the first of these that it has. In a spreadsheet's file, those of columns come first.
SEPARATORS = ("\t", "=>", "->", "→", "=", ":", "：", ";", ",", "|")
COLUMN_SEPARATORS = ("\t", ";", ",", "|")
CELL_END = "\x1f"  # `csv` takes a separator of one character, so this one stands in for the line's
QUOTED = re.compile(r'"[^"]*+"')
COMMENT_START = re.compile(r"(?<=\s)(?:#|//)")

# The words by which a header names its two columns. "Spelling" is either one, according to the other.
WRITTEN = re.compile(
    r"\b(?:(?:word|name|term|phrase|text|grapheme|token|pattern|acronym|abbreviation)s?|original|written|source"
    r"|input|find|search|from|old|before|wort|begriff|mot|nom|terme|palabra|nombre|parola|слово)\b|原文|词|詞|単語|表記",
    re.IGNORECASE,
)
SPOKEN = re.compile(
    r"\b(?:(?:respelling|pronunciation|replacement|phoneme|phonetic|substitution|reading|sound)s?|alias|spoken"
    r"|say|said|read|pronounced?|replace|substitute|target|output|to|new|after|aussprache|ersatz|prononciation"
    r"|pronunciación|pronuncia|произношение)\b|读音|发音|發音|読み",
    re.IGNORECASE,
)
SPELLING = re.compile(r"\bspellings?\b", re.IGNORECASE)
MOST_HEADER_WORDS = 4  # in a column's name


class Entry(NamedTuple):
    """A word and its spelling, with the number of the line that gives them."""

    line: int
    word: str
    spelling: str


class Row(NamedTuple):
    """A line that has been split into its cells."""

    line: int
    text: str
    separator: str
    cells: list[str]


class Columns(NamedTuple):
    """The indices of the two columns that a header names."""

    word: int
    spelling: int


def read_lexicon(path: str | os.PathLike) -> dict[str, str]:
    """Returns each word or phrase of the file with its spelling."""
    text = read_text_file(KEY, path, margins=True)
    if not text.strip():
        raise InputError(f"{KEY} is '{path}', which is empty. Give it lines such as 'Siobhan: Shivawn'.")
    is_mapping = Path(path).suffix.lower() in (".json", ".yaml", ".yml") or text.lstrip().startswith("{")
    spellings: dict[str, str] = {}
    for entry in _entries_of_mapping(path, text) if is_mapping else _entries_of_lines(path, text):
        if spellings.setdefault(entry.word, entry.spelling) != entry.spelling:
            raise _fault(path, entry.line, f"respells {brief(entry.word)} again. Keep one")
        if len(spellings) > MOST_ENTRIES:
            raise InputError(f"{KEY} is '{path}', which has over the limit of {MOST_ENTRIES} entries. Remove some.")
    return checked_entries(spellings)


def checked_entries(entries: Mapping[str, str]) -> dict[str, str]:
    """Refuses a lexicon that is past the limits, whether it came from a file or from Python."""
    if len(entries) > MOST_ENTRIES:
        raise InputError(f"{KEY} has {len(entries)} entries, over the limit of {MOST_ENTRIES}. Remove some.")
    for entry in entries.items():
        if not all(isinstance(side, str) and 0 < len(one_line(side)) <= LONGEST_ENTRY for side in entry):
            raise InputError(f"{KEY} has the entry {brief(entry)}. Give each side 1 to {LONGEST_ENTRY} characters.")
    return dict(entries)


def _entries_of_mapping(path: str | os.PathLike, text: str) -> Iterator[Entry]:
    """Reads the parser's events, so that "No" and "1984" stay text and a word that is given twice is noticed."""
    import yaml

    is_open = False
    word = None
    try:
        for event in yaml.parse(text.replace("\t", " "), yaml.BaseLoader):
            line = event.start_mark.line + 1
            if isinstance(event, yaml.MappingStartEvent) and not is_open:
                is_open = True
            elif isinstance(event, yaml.ScalarEvent) and is_open:
                if word is not None and event.value in ("null", "~") and not event.style:
                    raise _fault(path, line, f"gives {brief(word)} no spelling. Give it one, or remove it")
                # JSON writes a rare character as two escapes, which the parser leaves apart.
                value = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
                if word is not None:
                    yield Entry(line, word, value)
                word = value if word is None else None
            elif isinstance(event, yaml.NodeEvent):
                raise _fault(path, line, "is not a word and its spelling. Write it as 'Siobhan: Shivawn'")
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two are for an escape past Unicode's end
        raise InputError(f"{KEY} is '{path}', which is not valid YAML or JSON ({first_line(error)}).") from None


def _entries_of_lines(path: str | os.PathLike, text: str) -> Iterator[Entry]:
    rows = _rows(path, text)
    opening = list(islice(rows, MOST_TITLE_LINES))
    # A title above the header has one cell, or stands in the first of several.
    first = next((row for row in opening if sum(map(bool, row.cells)) > 1), None)
    columns = _columns_named_by(path, first) if first else None
    header = first if columns else None
    for row in chain(opening, rows):
        if header and (row.line <= header.line or row.cells == header.cells):
            continue
        cells = [cell for cell in row.cells if cell]
        if header and columns and len(cells) <= len(header.cells):
            cells = [row.cells[index] for index in columns if index < len(row.cells) and row.cells[index]]
        if len(cells) != 2:
            raise _fault(path, row.line, f"is {brief(row.text)}. Write it as 'Siobhan: Shivawn'")
        yield Entry(row.line, *cells)


def _rows(path: str | os.PathLike, text: str) -> Iterator[Row]:
    is_spreadsheet = Path(path).suffix.lower() in (".csv", ".tsv")
    separators: tuple[str, ...] = (*COLUMN_SEPARATORS, *SEPARATORS) if is_spreadsheet else SEPARATORS
    for number, line in enumerate(io.StringIO(text), 1):
        line = line.strip(" \n")
        if not line.strip(',; \t"') or line.lstrip().startswith(("#", "//", "sep=")):
            continue
        if len(line) > LONGEST_LINE:
            raise _fault(path, number, f"has {len(line)} characters, over the limit of {LONGEST_LINE}. Shorten it")
        line = _without_comment(line)
        separator = next((each for each in separators if each in _masked(line)), "\t")
        if is_spreadsheet and separator in COLUMN_SEPARATORS and separator in line.strip(separator):
            separators = (separator, *COLUMN_SEPARATORS, *SEPARATORS)  # the next row most likely has the same
        (cells,) = csv.reader([line.replace(separator, CELL_END)], delimiter=CELL_END, skipinitialspace=True)
        yield Row(number, line, separator, [cell.replace(CELL_END, separator).strip() for cell in cells])


def _without_comment(line: str) -> str:
    """A comment comes after the spelling, so "room #5: room five" has none."""
    masked = _masked(line)
    for start in COMMENT_START.finditer(masked):
        before = masked[: start.start()].rstrip()
        if any(separator in before.lstrip()[:-1] for separator in SEPARATORS):
            return line[: len(before)]
    return line


def _masked(line: str) -> str:
    """Hides what is in quotation marks, and keeps the length."""
    return QUOTED.sub(lambda quoted: "x" * len(quoted[0]), line)


def _columns_named_by(path: str | os.PathLike, row: Row) -> Columns | None:
    """Returns None if the row is an entry. A row of a table that names only one of the columns could be either."""
    names = [re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", cell) for cell in row.cells]
    names = [name if len(name.split()) <= MOST_HEADER_WORDS else "" for name in names]
    written = [index for index, name in enumerate(names) if WRITTEN.search(name)]
    spoken = [index for index, name in enumerate(names) if SPOKEN.search(name)]
    either = [index for index, name in enumerate(names) if SPELLING.search(name)]
    # "Word to replace" and "Spoken text" have words of both kinds, so a name with one kind alone decides.
    pairs = [Columns(word, spelling) for word in written + either for spelling in spoken + either if word != spelling]
    if pairs:
        return min(pairs, key=lambda pair: (pair.word in spoken) + (pair.spelling in written))
    names_one_column = any(pattern.fullmatch(name) for name in names for pattern in (WRITTEN, SPOKEN, SPELLING))
    if names_one_column and row.separator in COLUMN_SEPARATORS:
        remedy = "Make 'word,spelling' the first line"
        raise _fault(path, row.line, f"is {brief(row.text)}, which may be a header or an entry. {remedy}")
    return None


def _fault(path: str | os.PathLike, line: int, fault: str) -> InputError:
    return InputError(f"{KEY} is '{path}', whose line {line} {fault}.")
