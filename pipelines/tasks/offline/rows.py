"""The rows of `task.requests_file` as requests, and the names of their files."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_origin

from ....components.errors import InputError, brief
from ....components.files import user_path
from ....components.loading.tables import Table, column_key
from ....components.text.wrapping import plain
from ...request import Mark, Request
from .fingerprints import digest

KEY = "task.requests_file"
OWN_COLUMNS = re.compile(r"audio|duration|finish_reason|fault|format_version|(?:.*_)?file_names?")  # or `datasets`'
LONGEST_ID, LONGEST_STEM = 1000, 64
# `datasets` would take a file with one of these words in its name for a split, and Windows the others for a device.
UNFIT_STEM = re.compile(
    r"(?<![a-z])(?:train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval(?:uation)?)(?![a-z])"
    r"|^(?:con|prn|aux|nul|com\d|lpt\d)$",
    re.IGNORECASE,
)


class Row(NamedTuple):
    id: str | None
    content: str  # a hash of its request's cells, which stands in for an id
    fields: dict[str, Any]  # of its request, as the command takes them
    columns: dict[str, Any]  # that go into the metadata


class RowReader:
    """A column `text` stands for the pipeline's first input. A path is from the table's folder."""

    def __init__(self, name: str, kind: type[Request]) -> None:
        self._marks = {_field_of(key): marks for key, marks in kind.command_keys().items() if key != "sampler"}
        self.text_field = next((name for name, marks in self._marks.items() if Mark.TEXT in marks), "text")
        self.table = Table(KEY, name, {"text", "text_file", self.text_field})
        self._folder = self.table.path.absolute().parent

    def read(self, cells: Mapping[str, Any]) -> Row:
        identity, given, columns = None, dict[str, Any](), {}
        for name, cell in cells.items():
            key = _field_of(column_key(name))
            value = cell.strip() if isinstance(cell, str) else cell
            is_given = value not in (None, "") and value == value  # pandas writes NaN for an empty cell
            if key == "id":
                identity = _checked_id(value) if is_given else None
            elif (field := self.text_field if key == "text" else key) in self._marks:
                if is_given and field in given:
                    raise InputError(f"Two columns give its {field}. Remove one.")
                given |= {field: self._typed(field, value)} if is_given else {}
                columns[key] = given.get(field)
            else:
                columns[f"{name}_given" if OWN_COLUMNS.fullmatch(name) else name] = cell
        if not given or (self.text_field == "text" and not given.keys() & {"text", "text_file"}):
            raise InputError("It has no text. Give it one, or remove it.")
        paths = [field for field, value in given.items() if Mark.FILE in self._marks[field] and isinstance(value, str)]
        fields = given | {field: str(self._folder / user_path(field, given[field])) for field in paths}
        return Row(identity, digest(sorted(given.items()))[:12], fields, columns)

    def _typed(self, field: str, value: Any) -> Any:
        """A spreadsheet's cells are all text, and pandas makes floats of whole numbers beside an empty cell."""
        marks = self._marks[field]
        if Mark.TEXT in marks:
            return plain(str(value)) if isinstance(value, str | int | float) else value
        if isinstance(value, str) and str not in marks and not any(get_origin(mark) is Literal for mark in marks):
            with suppress(ValueError, RecursionError):
                value = json.loads(value if value[0] in "[{" else re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", value.lower()))
        if bool in marks and value in (0, 1):
            return bool(value)
        return int(value) if int in marks and isinstance(value, float) and value.is_integer() else value


def _field_of(key: str) -> str:
    """Of a request, from the command's key for it."""
    return key.removeprefix("input.").removeprefix("output.").replace(".", "_")


def _checked_id(value: object) -> str:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(value, list | dict | bytes) or len(text) > LONGEST_ID or not text.isprintable():
        raise InputError(
            f"Its id is {brief(value)}. Give a number, or text of up to {LONGEST_ID} printable characters."
        )
    return text


def stem_of(identity: str) -> str:
    """Of a file's name. No two ids share one, whatever the file system, and none is a path."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", identity)[:LONGEST_STEM].lstrip("-_")
    if not stem or UNFIT_STEM.search(stem):
        stem = "row"
    return stem if stem == identity == identity.lower() else f"{stem}.{digest(identity)[:12]}"
