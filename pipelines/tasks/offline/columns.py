"""A table's columns as JSON that `datasets` can read. It wants one type in each, which it takes from the first rows."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

FIRST_CHARACTERS = 2**21  # of the rows that set the types; `datasets` reads 10 MiB, with the columns that are added


class ColumnTypes:
    """Must `see` every row before any is made `uniform`. A column with no one type in the first rows becomes text."""

    def __init__(self) -> None:
        self._kinds: dict[str, set[str]] = defaultdict(set)
        self._late: set[str] = set()  # columns that have no value in the first rows
        self._characters = 0

    def see(self, row: Mapping[str, Any]) -> None:
        """Note the types of a row that JSON can hold."""
        for name, value in row.items():
            kinds = _kinds_of(value)
            if kinds and not self._kinds[name] and self._characters > FIRST_CHARACTERS:
                self._late.add(name)
            self._kinds[name] |= kinds
        if self._characters <= FIRST_CHARACTERS:
            self._characters += len(json.dumps(row))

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
