"""A table's columns as JSON that `datasets` can read. It wants one type in each, which it takes from the first rows."""

import base64
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

FIRST_CHARACTERS = 2**21  # of the rows that set the types; `datasets` reads 10 MiB, with the columns that are added
# Arrow reads a column as times if all its values look like this. A space after one keeps it text.
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d(?::\d\d){0,2}(?:Z|[+-]\d\d(?::?\d\d)?)?)?")


class ColumnTypes:
    """Must `see` every row before any is made `uniform`. A column with no one type in the first rows becomes text.

    That holds for the first rows of each file, since `datasets` wants the same types in every split.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, set[str]] = defaultdict(set)
        self._early: dict[str, set[str]] = defaultdict(set)  # by file: the columns with a value in its first rows
        self._characters = Counter[str]()  # by file
        self._not_dates: set[str] = set()  # the columns with any other value
        self._early_not_dates: dict[str, set[str]] = defaultdict(set)  # by file: those with one in its first rows

    def see(self, row: Mapping[str, Any], file: str = "") -> None:
        """Note the types of a row that JSON can hold, and that goes into the file of this name."""
        kinds = {name: _kinds_of(value) for name, value in row.items()}
        for name, of_value in kinds.items():
            self._kinds[name] |= of_value
        not_dates = {name for name, value in row.items() if value is not None and not _is_date(value)}
        self._not_dates |= not_dates
        if self._characters[file] <= FIRST_CHARACTERS:
            self._early_not_dates[file] |= not_dates
            self._early[file].update(name for name, of_value in kinds.items() if of_value)
            self._characters[file] += len(json.dumps(row))

    @cached_property
    def _late(self) -> set[str]:
        """The columns that have a value somewhere, but none in some file's first rows."""
        filled = {name for name, kinds in self._kinds.items() if kinds}
        return {name for early in self._early.values() for name in filled - early}

    @cached_property
    def _false_dates(self) -> set[str]:
        """The columns that are text, although some file's first rows have only dates in them."""
        only_dates = {name for file, early in self._early.items() for name in early - self._early_not_dates[file]}
        return only_dates & (self._not_dates | self._late)

    def uniform(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row with every column, each in its one type."""
        row = dict.fromkeys(self._kinds) | dict(given)
        for name, kinds in self._kinds.items():
            value = row[name]
            if kinds == {"int", "float"} and name not in self._late:
                row[name] = None if value is None else float(value)
            elif (len(kinds) > 1 or name in self._late) and not isinstance(value, str):
                row[name] = "" if value is None else json.dumps(value, ensure_ascii=False)
            elif name in self._false_dates and _is_date(value):
                row[name] = f"{value} "
        return row


def as_json(value: Any) -> Any:
    """Parquet has dates, decimals and bytes, and any table may have NaN."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if isinstance(value, str | int | None) else str(value)


def _is_date(value: object) -> bool:
    return isinstance(value, str) and DATE.fullmatch(value) is not None


def _kinds_of(value: object) -> set[str]:
    if isinstance(value, list):
        return {f"[{kind}]" for item in value for kind in _kinds_of(item)}
    if isinstance(value, dict):
        return {str({key: sorted(_kinds_of(item)) for key, item in sorted(value.items())})}
    return set() if value is None else {type(value).__name__}
