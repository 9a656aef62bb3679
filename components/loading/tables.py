"""Tables as people save them: lines, CSV, JSON Lines, Parquet, or Seed-TTS-eval's `meta.lst`. Rows come one by one."""

import csv
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import InputError, brief, first_line
from ..files import unreadable, user_path
from .text_file import read_lines

SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 10  # above a header
COLUMN_NAME = re.compile(r"[^.!?…。]{0,40}")
SEED_TTS_LINE = re.compile(r"[^|]*\|[^|]*\|[^|]*\.(wav|flac|mp3)\s*\|.*", re.IGNORECASE)
SEED_TTS_FIELDS = {2: ("id", "text"), 4: ("id", "ref_text", "ref_audio", "text")}  # a fifth is the true recording
PARQUET_SUFFIXES, PARQUET_ROWS = (".parquet", ".pq"), 1024  # the second is how many are read at once

Line = tuple[int, str]  # with its number
Rows = Iterator[tuple[int, Mapping[str, Any]]]  # with their lines' numbers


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

    def rows(self) -> Rows:
        suffix, head, opening = self.path.suffix.lower(), list[Line](), list[Line]()
        if suffix in PARQUET_SUFFIXES:
            return enumerate(self._parquet_rows(), 1)
        rest = enumerate(read_lines(self.key, self.name), 1)
        for number, line in rest:
            head.append((number, line))
            opening += [(number, line.strip())] if line.strip() else []
            if len(opening) == MOST_TITLE_LINES:
                break
        first, lines = opening[0][1] if opening else "", chain(head, rest)
        filled = ((number, line.strip()) for number, line in lines if line.strip())
        if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\{\s*"', first):
            return ((number, self._json_row(number, line)) for number, line in filled)
        if header := self._find_header(opening, suffix in (".csv", ".tsv")):
            return self._csv_rows((line for number, line in lines if number >= header[0]), *header)
        if SEED_TTS_LINE.fullmatch(first[:10_000]) or (suffix == ".lst" and "|" in first):
            return ((number, self._seed_tts_row(number, line)) for number, line in filled)
        if suffix in (".csv", ".tsv"):
            for separator in SEPARATORS:
                if opening and all(len(_cells(line, separator)) > 1 for _, line in opening):
                    raise self.fault(opening[0][0], f"is {brief(first)}, and names no column `text`. Add that header")
            return ((number, {"text": _only_cell(line)}) for number, line in filled)
        return ((number, {"text": line}) for number, line in filled)

    def _find_header(self, opening: list[Line], is_table: bool) -> tuple[int, str] | None:
        """Its line and its separator. Unless the file's name says `is_table`, a sentence is not taken for one."""
        for number, line in opening:
            for separator in sorted(SEPARATORS, key=line.count, reverse=True):
                cells = _cells(line, separator)
                is_plausible = all(map(COLUMN_NAME.fullmatch, cells)) and (len(cells) > 1 or number == opening[0][0])
                if any(column_key(cell) in self.text_columns for cell in cells) and (is_table or is_plausible):
                    return number, separator
        return None

    def _csv_rows(self, lines: Iterator[str], header_line: int, separator: str) -> Rows:
        newest = ""
        ended = (f"{(newest := line)}\n" for line in lines)
        reader, number = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True), header_line
        try:
            header = next(reader)
            keys = [column_key(name) for name in header]
            if twice := next((key for key in keys if key and keys.count(key) > 1), None):
                raise self.fault(number, f"has two columns `{twice}`. Rename one")
            names, number = (
                [name.strip() or f"column_{n}" for n, name in enumerate(header, 1)],
                number + reader.line_num,
            )
            for cells in reader:
                if len(header) == 1 and len(cells) > 1:  # a lone column needs no quotes
                    cells = [newest]
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise self.fault(number, f"has more cells than its header. Put text with {separator!r} in quotes")
                if any(map(str.strip, cells)) and cells != header:
                    cells += [""] * (len(header) - len(cells))
                    yield (
                        number,
                        {name: cell for name, key, cell in zip(names, keys, cells, strict=False) if key or cell},
                    )
                number = header_line + reader.line_num
        except csv.Error as error:
            raise self.fault(number, f"is not valid CSV ({error}). Close its quotes, and double any inside") from None

    def _json_row(self, number: int, line: str) -> Mapping[str, Any]:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise self.fault(number, f'is {brief(line)}. Give one JSON object a line, as in {{"text": "Hello."}}')
        return row

    def _seed_tts_row(self, number: int, line: str) -> Mapping[str, Any]:
        cells = line.split("|")
        if len(cells) not in (2, 4, 5):
            raise self.fault(number, f"has {len(cells)} fields. Give name|transcript|recording|text")
        return dict(zip(SEED_TTS_FIELDS[min(len(cells), 4)], cells, strict=False))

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


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _only_cell(line: str) -> str:
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', line) else line
