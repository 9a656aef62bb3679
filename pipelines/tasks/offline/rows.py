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
from ...contract.request import Mark, Request
from ...speech.cast import is_typed_cast
from . import splits
from .keys import digest

KEY = "task.requests_file"
OWN_COLUMNS = re.compile(  # of the metadata, or of `datasets`
    r"audio|duration|finish_reason|fault|format_version|checkpoint|transcript|word_error_rate|(?:.*_)?file_names?"
)
EFFECT_FIELDS = ("speed", "loudness")
OTHER_MARKS: dict[str, list[Any]] = {  # the types of the sampler's settings, which a row can have too
    **{name: [float] for name in ("temperature", "top_p", "repetition_penalty")},
    **{name: [int] for name in ("top_k", "penalty_window")},
}
BARE_SETTINGS = ("bitrate", "sampler", "dtype", "quantize")
LONGEST_ID, LONGEST_STEM = 1000, 64
# `datasets` would take a file with one of these words in its name for a split, and Windows the others for a device.
UNFIT_STEM = re.compile(
    r"(?<![a-z])(?:train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval(?:uation)?)(?![a-z])"
    r"|^(?:con|prn|aux|nul|com\d|lpt\d)$",
    re.IGNORECASE,
)


class TableRow(NamedTuple):
    """One line of the table."""

    id: str | None
    content: str  # a hash of its request's cells, which stands in for an id
    fields: dict[str, Any]  # of its request, as the command takes them; `sampler` has the sampler's values
    effects: dict[str, Any]  # on its sound
    columns: dict[str, Any]  # that go into the metadata


class RowReader:
    """A column `text` stands for the pipeline's first input, and a path is from the table's folder.

    A column that names a setting in the command's `config` is applied to its row, or else refused. A column
    `seconds` is a setting only for a model that `is_endless`.
    """

    def __init__(self, name: str, kind: type[Request], config: Mapping[str, Any], is_endless: bool) -> None:
        self._marks = {_field_of(key): marks for key, marks in kind.command_keys().items() if key != "sampler"}
        self.text_field = next((name for name, marks in self._marks.items() if Mark.TEXT in marks), "text")
        self._marks |= {name: marks for name, marks in OTHER_MARKS.items() if name not in self._marks}
        self._effect_fields = (*EFFECT_FIELDS, "seconds") if is_endless else EFFECT_FIELDS
        self._marks = {name: [float] for name in self._effect_fields} | self._marks
        self._own_fields = {_field_of(key) for key in kind.command_keys()}
        self._config = config
        self.table = Table(KEY, name, {"text", "text_file", self.text_field})
        self._folder = self.table.path.absolute().parent

    def read(self, cells: Mapping[str, Any]) -> TableRow:
        row_id = None
        given: dict[str, Any] = {}
        columns = {}
        for name, cell in cells.items():
            key = _field_of(column_key(name))
            field = self.text_field if key == "text" else key
            value = cell.strip() if isinstance(cell, str) else cell
            is_given = value not in (None, "") and value == value  # pandas writes NaN for an empty cell
            if key == "id":
                row_id = _checked_id(value) if is_given else None
            elif key == splits.COLUMN:
                columns[key] = splits.checked_split(value) if is_given else None
            elif field in self._marks:
                if is_given and field in given:
                    raise InputError(f"Two columns give its {field}. Remove one.")
                if is_given:
                    given[field] = self._typed(field, value)
                columns[key] = given.get(field)
            elif is_given and self._is_setting(column_key(name)):
                raise InputError(
                    f"Its column {brief(name)} names a setting that is the same for all rows. "
                    "Give that on the command line, and remove or rename the column."
                )
            else:
                columns[f"{name}_given" if OWN_COLUMNS.fullmatch(name) else name] = cell
        if not given.keys() & self._own_fields or (
            self.text_field == "text" and not given.keys() & {"text", "text_file"}
        ):
            raise InputError("It has no text. Give it one, or remove it.")
        effects = {field: given[field] for field in self._effect_fields if field in given.keys() - self._own_fields}
        return TableRow(row_id, digest(sorted(given.items()))[:12], self._request_fields(given), effects, columns)

    def _request_fields(self, given: Mapping[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for field, value in given.items():
            if field in self._own_fields:
                is_path = Mark.FILE in self._marks[field] and isinstance(value, str) and not is_typed_cast(value)
                fields[field] = str(self._folder / user_path(field, value)) if is_path else value
            elif field not in self._effect_fields:
                fields.setdefault("sampler", {})[field] = value
        return fields

    def _is_setting(self, key: str) -> bool:
        """A bare word such as `model` or `title` is taken for the user's own note, unless it is only ever a key."""
        group, dot, _ = key.partition(".")
        return key in BARE_SETTINGS or (bool(dot) and isinstance(self._config.get(group), Mapping))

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


def id_among(cells: Mapping[str, Any]) -> str | None:
    """Return the id of a row that may be bad in any way, if it has one."""
    cell = next((cell for name, cell in cells.items() if column_key(name) == "id"), None)
    return None if cell in (None, "") else str(cell).strip()[:LONGEST_ID]


def _field_of(key: str) -> str:
    """Return the name of a field, given the command's key for it."""
    return re.sub(r"^(?:input|output|sampler)\.", "", key).replace(".", "_")


def _checked_id(value: object) -> str:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if isinstance(value, list | dict | bytes) or len(text) > LONGEST_ID or not text.isprintable():
        raise InputError(
            f"Its id is {brief(value)}. Give a number, or text of up to {LONGEST_ID} printable characters."
        )
    return text


def stem_of(identity: str) -> str:
    """Return the stem of a row's file. No two ids share one, whatever the file system, and none is a path."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", identity)[:LONGEST_STEM].lstrip("-_")
    if not stem or UNFIT_STEM.search(stem):
        stem = "row"
    return stem if stem == identity == identity.lower() else f"{stem}.{digest(identity)[:12]}"
