"""Tables as people save them: lines, CSV, JSON Lines, Parquet, or Seed-TTS-eval's `meta.lst`. Rows come one by one."""

import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, brief, first_line
from ..files import unreadable, user_path
from .delimited import SEPARATORS, cells_of, has_columns, is_column_name, is_sentence, only_cell, records_of
from .text_file import read_lines

MOST_TITLE_LINES = 10  # above a header
SPREADSHEET_SUFFIXES = (".csv", ".tsv")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet", ".pq")
PARQUET_ROWS = 1024  # that are read at once
SEED_TTS_LINE = re.compile(r"[^|]*\|[^|]*\|[^|]*\.(wav|flac|mp3)\s*\|.*", re.IGNORECASE)
SEED_TTS_FIELDS = {2: ("id", "text"), 4: ("id", "ref_text", "ref_audio", "text")}  # a fifth is the true recording


class BadRow(NamedTuple):
    """A row that can't be read, in a table whose other rows can."""

    fault: str  # it goes on from "It", and ends with the remedy


Line = tuple[int, str]  # with its number
Row = Mapping[str, Any] | BadRow
Rows = Iterator[tuple[int, Row]]  # with their lines' numbers


class Header(NamedTuple):
    """The place of a table's header, and the separator of its columns."""

    line: int
    separator: str


def column_key(name: str) -> str:
    """A column's name, however it was typed."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


@dataclass(frozen=True)
class Table:
    """`key` names the file. A header is known by one of the `text_columns`; with none, a line is a row's `text`."""

    key: str
    name: str | Path
    text_columns: Collection[str] = ("text",)

    @property
    def path(self) -> Path:
        return user_path(self.key, self.name)

    @property
    def unit(self) -> str:
        """What a row's number counts."""
        return "row" if self.path.suffix.lower() in PARQUET_SUFFIXES else "line"

    def fault(self, number: int, fault: str) -> InputError:
        return InputError(f"{self.key} is '{self.name}', whose {self.unit} {number} {fault}.")

    def rows(self) -> Iterator[tuple[int, Mapping[str, Any]]]:
        """Yield each row with its number, and refuse the table at the first that can't be read."""
        for number, row in self.rows_and_faults():
            if isinstance(row, BadRow):
                raise self.fault(number, row.fault)
            yield number, row

    def rows_and_faults(self) -> Rows:
        suffix = self.path.suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            return enumerate(self._parquet_rows(), 1)
        opening, lines = _peek(enumerate(read_lines(self.key, self.name), 1))
        if not opening:
            return iter(())
        first_number, first = opening[0]
        filled = ((number, line.strip()) for number, line in lines if line.strip())
        is_spreadsheet = suffix in SPREADSHEET_SUFFIXES
        if suffix in JSON_SUFFIXES or re.match(r'\{\s*"', first):
            return ((number, _json_row(line)) for number, line in filled)
        if header := self._find_header(opening, is_spreadsheet):
            return self._csv_rows((line for number, line in lines if number >= header.line), header)
        if SEED_TTS_LINE.fullmatch(first[:10_000]) or (suffix == ".lst" and "|" in first):
            return ((number, _seed_tts_row(line)) for number, line in filled)
        if has_columns([line for _, line in opening], is_spreadsheet):
            raise self.fault(first_number, f"is {brief(first)}, and names no column `text`. Give the table that header")
        return ((number, {"text": only_cell(line) if is_spreadsheet else line}) for number, line in filled)

    def _find_header(self, opening: list[Line], is_spreadsheet: bool) -> Header | None:
        """A sentence may have the word "text" between commas, and a later row may have it as a cell."""
        for index, (number, line) in enumerate(opening):
            for separator in sorted(SEPARATORS, key=line.count, reverse=True):
                cells = cells_of(line, separator)
                if not any(column_key(cell) in self.text_columns for cell in cells):
                    continue
                above = [cells_of(title, separator) for _, title in opening[:index] if not title.startswith("sep=")]
                if len(cells) == 1:
                    is_below_titles = not above or (is_spreadsheet and not any(map(is_sentence, chain(*above))))
                else:
                    is_below_titles = all(sum(map(bool, title)) < len(cells) for title in above)
                if is_below_titles and (is_spreadsheet or all(map(is_column_name, cells))):
                    is_lone_tsv_column = len(cells) == 1 and self.path.suffix.lower() == ".tsv"
                    return Header(number, "\t" if is_lone_tsv_column else separator)
        return None

    def _csv_rows(self, lines: Iterator[str], header: Header) -> Rows:
        records = records_of(lines, header.separator)
        number = header.line
        try:
            names, line_count = next(records)
            keys = [column_key(name) for name in names]
            if twice := next((key for key, count in Counter(keys).items() if key and count > 1), None):
                raise self.fault(number, f"has two columns `{twice}`. Rename one")
            number += line_count
            for cells, line_count in records:
                if any(cell.strip() for cell in cells[len(names) :]):
                    remedy = f"Put text with {header.separator!r} in quotes"
                    yield number, BadRow(f"has more cells than its header. {remedy}")
                elif any(map(str.strip, cells)) and cells != names:
                    yield number, _row_of(names, cells)
                number += line_count
        except csv.Error as error:
            raise self.fault(number, f"is not valid CSV ({error}). Close its quotes, and double any inside") from None

    def _parquet_rows(self) -> Iterator[Mapping[str, Any]]:
        import pyarrow
        from pyarrow.parquet import ParquetFile

        try:
            with self.path.open("rb") as file:
                for batch in ParquetFile(file).iter_batches(PARQUET_ROWS):
                    yield from batch.to_pylist()
        except pyarrow.ArrowException as error:
            fault = f"is damaged, or no Parquet file ({first_line(error)})"
            raise InputError(f"{self.key} is '{self.name}', which {fault}. Save it again.") from None
        except OSError as error:
            raise unreadable(self.key, self.name, error) from None


def _json_row(line: str) -> Row:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        return BadRow(f'is {brief(line)}. Give one JSON object a line, as in {{"text": "Hello."}}')
    return row


def _seed_tts_row(line: str) -> Row:
    cells = line.split("|")
    if len(cells) not in (2, 4, 5):
        return BadRow(f"has {len(cells)} fields. Give name|transcript|recording|text")
    return dict(zip(SEED_TTS_FIELDS[min(len(cells), 4)], cells, strict=False))


def _peek(lines: Iterator[Line]) -> tuple[list[Line], Iterator[Line]]:
    """Returns the first few lines that are not blank, stripped, and all the lines from the first of those on."""
    read = []
    opening = []
    for number, line in lines:
        if line.strip():
            opening.append((number, line.strip()))
        if opening:
            read.append((number, line))
        if len(opening) == MOST_TITLE_LINES:
            break
    return opening, chain(read, lines)


def _row_of(names: list[str], cells: list[str]) -> dict[str, str]:
    """A column with no name is kept, under its number, in the rows that have something in it."""
    row = {}
    for number, (name, cell) in enumerate(zip_longest(names, cells[: len(names)], fillvalue=""), 1):
        if name.strip() or cell:
            row[name.strip() or f"column_{number}"] = cell
    return row
