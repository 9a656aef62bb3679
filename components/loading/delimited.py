"""Lines of cells with commas, semicolons, tabs or bars between them."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

SEPARATORS = ",;\t|"
RARE_SEPARATORS = "\t|"  # text seldom has these, so a file with them may use no quoting at all
LONGEST_COLUMN_NAME = 40  # characters
SENTENCE_MARK = re.compile(r"[.!?…。！？]")
SENTENCE_END = re.compile(r"""[.!?…。！？]["'”’」]?$""")
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
TIGHT_SEPARATOR = re.compile(r"[;|]\S|,(?!\s|$|\d{3}\b)")  # prose has a space after these, except inside 1,000
COMMON_COLUMN_NAME = re.compile(
    r"(?:id|sentence|prompt|transcript(?:ion)?|line|utterance|phrase|content|input|script)s?"
)


class Record(NamedTuple):
    """A row's cells, and how many lines of the file it takes."""

    cells: list[str]
    line_count: int


def records_of(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """Yields the header and then each row. It raises `csv.Error` for quoting that is malformed.

    A spreadsheet quotes a tab-separated file as it does CSV, but people and scripts write quotation marks there as
    plain text. Only the whole file shows which it is, so it is read twice, from a copy since it may be a pipe.
    """
    ended = (f"{line}\n" for line in lines)
    if separator not in RARE_SEPARATORS:
        yield from _quoted_records(ended, separator)
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as copy:
        copy.writelines(ended)
        copy.seek(0)
        is_quoted = _is_quoted(copy, separator)
        copy.seek(0)
        if is_quoted:
            yield from _quoted_records(copy, separator)
        else:
            yield from (Record(line.removesuffix("\n").split(separator), 1) for line in copy)


def cells_of(line: str, separator: str) -> list[str]:
    """Splits one line, and forgives malformed quoting."""
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def only_cell(line: str) -> str:
    """Returns the text of a line in a table that has one column."""
    return line[1:-1].replace('""', '"') if QUOTED_CELL.fullmatch(line) else line


def is_column_name(cell: str) -> bool:
    return len(cell) <= LONGEST_COLUMN_NAME and not SENTENCE_MARK.search(cell)


def is_sentence(cell: str) -> bool:
    return SENTENCE_END.search(cell) is not None


def has_columns(lines: Sequence[str], is_spreadsheet: bool) -> bool:
    """Says whether a file's first lines have columns or a header, so that they must not be spoken as they stand."""
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return True
    if not is_spreadsheet:
        return False
    if any(all(len(cells_of(line, separator)) > 1 for line in lines) for separator in SEPARATORS):
        return True
    are_rows = ["\t" in line or bool(TIGHT_SEPARATOR.search(QUOTED_CELL.sub("x", line))) for line in lines]
    if are_rows[0] or 2 * sum(are_rows) >= len(lines):
        return True
    first, *others = map(only_cell, lines)
    is_names = all(re.fullmatch(r"\s*+\w++\s*+", name) for name in re.split("[,;]", first))
    return bool(COMMON_COLUMN_NAME.fullmatch(first.lower()) or (is_names and others and is_sentence(others[0])))


def _quoted_records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    record_lines: list[str] = []

    def noted(line: str) -> str:
        record_lines.append(line)
        return line

    columns = 0
    for cells in csv.reader(map(noted, lines), delimiter=separator, skipinitialspace=True, strict=True):
        columns = columns or len(cells)
        if columns == 1 and len(cells) > 1:  # a lone column needs no quotes around its separators
            cells = ["".join(record_lines).removesuffix("\n")]
        yield Record(cells, len(record_lines))
        record_lines.clear()


def _is_quoted(lines: Iterable[str], separator: str) -> bool:
    """Says whether the quotation marks are a spreadsheet's, which are well formed and join no rows."""
    try:
        return not any(_joins_rows(record, separator) for record in _quoted_records(lines, separator))
    except csv.Error:
        return False


def _joins_rows(record: Record, separator: str) -> bool:
    """A cell of several lines is a quotation that stayed open if those lines could be rows of their own."""
    return any("\n" in cell and (separator in cell or len(record.cells) == 1) for cell in record.cells)
