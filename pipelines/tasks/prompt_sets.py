"""`task.prompts_file`: lines, CSV, JSON Lines, or Seed-TTS-eval's `meta.lst`."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...components.errors import InputError, brief
from ...components.files import user_path
from ...components.loading.text_file import read_text_file
from ...components.text.wrapping import plain

KEY = "task.prompts_file"
MOST_PROMPTS = 10_000
OWN_SETS = {path.stem: path for path in sorted(Path(__file__).with_name("prompts").glob("*.txt"))}
COLUMNS = ("text", "ref_audio", "ref_text", "speaker", "language", "instruct")  # keys of `input`
SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 10  # above a header
COLUMN_NAME = re.compile(r"[^.!?…。]{0,40}")
SEED_TTS_LINE = re.compile(r"[^|]*\|[^|]*\|[^|]*\.(wav|flac|mp3)\s*\|.*", re.IGNORECASE)
SEED_TTS_FIELDS = {2: ("id", "text"), 4: ("id", "ref_text", "ref_audio", "text")}  # a fifth is the true recording

Prompts = Mapping[str, Mapping[str, Any]]  # each one's keys of `input`, by where it comes from
Rows = Iterator[tuple[int, Mapping[str, Any]]]  # with their lines' numbers


def read_prompts(name: str) -> Prompts:
    """`name` is a path, or one of `OWN_SETS`. A recording's path is from the file's folder."""
    path = OWN_SETS.get(name) or user_path(KEY, name)
    lines, prompts = read_text_file(KEY, OWN_SETS.get(name, name), margins=True).split("\n"), {}
    for number, row in _rows(name, lines, path.suffix.lower()):
        fields = {_column(key): value.strip() if isinstance(value, str) else value for key, value in row.items()}
        fields = {key: value for key, value in fields.items() if key in COLUMNS and value not in (None, "")}
        if not isinstance(fields.get("text"), str):
            raise _fault(name, number, "has no text. Give it one, or remove the line")
        fields |= {key: plain(str(fields[key])) for key in ("text", "ref_text") if key in fields}
        if "ref_audio" in fields:
            fields["ref_audio"] = str(path.parent / user_path(f"ref_audio in line {number}", fields["ref_audio"]))
        prompts[f"line {number} of '{name}'"] = fields
        if len(prompts) > MOST_PROMPTS:
            raise InputError(f"{KEY} is '{name}', which has over {MOST_PROMPTS} prompts. Split it.")
    if not prompts:
        raise InputError(f"{KEY} is '{name}', which has 0 prompts. Give 1 to {MOST_PROMPTS}, one a line.")
    return prompts


def _rows(name: str, lines: list[str], suffix: str) -> Rows:
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    first = filled[0][1] if filled else ""
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'\{\s*"', first):
        return ((number, _json_row(name, number, line)) for number, line in filled)
    if header := _find_header(filled, suffix in (".csv", ".tsv")):
        return _table_rows(name, lines, *header)
    if SEED_TTS_LINE.fullmatch(first[:10_000]) or (suffix == ".lst" and "|" in first):
        return ((number, _seed_tts_row(name, number, line)) for number, line in filled)
    if suffix in (".csv", ".tsv"):
        for separator in SEPARATORS:
            if filled and all(len(_cells(line, separator)) > 1 for _, line in filled[:MOST_TITLE_LINES]):
                raise _fault(name, filled[0][0], f"is {brief(first)}, and names no column `text`. Add that header")
        return ((number, {"text": _only_cell(line)}) for number, line in filled)
    return ((number, {"text": line}) for number, line in filled)


def _column(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _only_cell(line: str) -> str:
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', line) else line


def _find_header(filled: list[tuple[int, str]], is_table: bool) -> tuple[int, str] | None:
    """Its line and its separator. Unless the file's name says `is_table`, a sentence is not taken for one."""
    for number, line in filled[:MOST_TITLE_LINES]:
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            cells = _cells(line, separator)
            is_plausible = all(map(COLUMN_NAME.fullmatch, cells)) and (len(cells) > 1 or number == filled[0][0])
            if "text" in map(_column, cells) and (is_table or is_plausible):
                return number, separator
    return None


def _table_rows(name: str, lines: list[str], header_line: int, separator: str) -> Rows:
    text = io.StringIO("\n".join(lines[header_line - 1 :]))
    reader, number = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True), header_line
    try:
        header = next(reader)
        if list(map(_column, header)).count("text") > 1:
            raise _fault(name, number, "has two columns `text`. Rename one")
        number = header_line + reader.line_num
        for cells in reader:
            if len(header) == 1 and len(cells) > 1:  # a lone column needs no quotes
                cells = [lines[number - 1]]
            if any(cell.strip() for cell in cells[len(header) :]):
                raise _fault(name, number, f"has more cells than its header. Put text with {separator!r} in quotes")
            if any(map(str.strip, cells)) and cells != header:
                yield number, dict(zip(header, cells, strict=False))
            number = header_line + reader.line_num
    except csv.Error as error:
        raise _fault(name, number, f"is not valid CSV ({error}). Close its quotes, and double any inside") from None


def _json_row(name: str, number: int, line: str) -> Mapping[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise _fault(name, number, f'is {brief(line)}. Give one JSON object a line, as in {{"text": "Hello."}}')
    return row


def _seed_tts_row(name: str, number: int, line: str) -> Mapping[str, Any]:
    cells = line.split("|")
    if len(cells) not in (2, 4, 5):
        raise _fault(name, number, f"has {len(cells)} fields. Give name|transcript|recording|text")
    return dict(zip(SEED_TTS_FIELDS[min(len(cells), 4)], cells, strict=False))


def _fault(name: str, number: int, fault: str) -> InputError:
    return InputError(f"{KEY} is '{name}', whose line {number} {fault}.")
