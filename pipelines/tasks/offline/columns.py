"""A table's columns as JSON that `datasets` can read. It wants one type in each, which it takes from the first rows."""

import base64
import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

FIRST_CHARACTERS = 2**21  # of the rows that set the types; `datasets` reads 10 MiB, with the columns that are added


class ColumnTypes:
    """Must `see` every row before any is made `uniform`. A column with no one type in the first rows becomes text.

    That holds for the first rows of each file, since `datasets` wants the same types in every split.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, set[str]] = defaultdict(set)
        self._early: dict[str, set[str]] = defaultdict(set)  # by file: the columns with a value in its first rows
        self._characters = Counter[str]()  # by file

    def see(self, row: Mapping[str, Any], file: str = "") -> None:
        """Note the types of a row that JSON can hold, and that goes into the file of this name."""
        kinds = {name: _kinds_of(value) for name, value in row.items()}
        for name, of_value in kinds.items():
            self._kinds[name] |= of_value
        if self._characters[file] <= FIRST_CHARACTERS:
            self._early[file].update(name for name, of_value in kinds.items() if of_value)
            self._characters[file] += len(json.dumps(row))

    @cached_property
    def _late(self) -> set[str]:
        """The columns that have a value somewhere, but none in some file's first rows."""
        filled = {name for name, kinds in self._kinds.items() if kinds}
        return {name for early in self._early.values() for name in filled - early}

    def uniform(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a row with every column, each in its one type."""
        row = dict.fromkeys(self._kinds) | dict(given)
        for name, kinds in self._kinds.items():
            value = row[name]
            if kinds == {"int", "float"} and name not in self._late:
                row[name] = None if value is None else float(value)
            elif (len(kinds) > 1 or name in self._late) and not isinstance(value, str):
                row[name] = "" if value is None else json.dumps(value, ensure_ascii=False)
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


def _kinds_of(value: object) -> set[str]:
    if isinstance(value, list):
        return {f"[{kind}]" for item in value for kind in _kinds_of(item)}
    if isinstance(value, dict):
        return {str({key: sorted(_kinds_of(item)) for key, item in sorted(value.items())})}
    return set() if value is None else {type(value).__name__}
