"""A data set's two lists: `metadata.jsonl`, of the rows to train on, and `failures.jsonl`, of those that failed.

Each split's folder also has a `metadata.jsonl`, with its own rows, since that is where `datasets` looks.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ....components.errors import InputError
from ....components.files import discard, replacing
from .columns import ColumnTypes
from .splits import SPLIT_FOLDERS, folder_of
from .store import Store, StoreEntry

LIST_VERSION = 1  # of each line
METADATA, FAILURES = "metadata.jsonl", "failures.jsonl"
NOTED_KEYS = ("duration", "seed", "finish_reason")  # of a line, from its entry's notes
OWN_KEYS = ("file_name", "id", *NOTED_KEYS, "fault", "format_version")
DERIVED_KEYS = ("checkpoint", "transcript", "word_error_rate")  # the user may have added keys of these names too
FAILURE_KEYS = {"line", "id", "file_name", "fault", "format_version"}


def check_lists_are_ours(folder: Path, has_record: bool) -> None:
    """Refuse a folder that has a file of the user's under the name of a list."""
    for name in (METADATA, FAILURES, *(f"{split}/{METADATA}" for split in SPLIT_FOLDERS)):
        if (folder / name).exists() and not (has_record and _is_our_list(folder, name)):
            remedy = "Move it, or choose a new folder."
            raise InputError(f"task.output_dir is '{folder}', which has another's {name}. {remedy}")


def _is_our_list(folder: Path, name: str) -> bool:
    """The folder has a record, and so has had our metadata. It need not have had failures or splits."""
    lines = _lines_of(folder / name)
    if name == FAILURES:
        return all(line.keys() == FAILURE_KEYS for line in lines)
    return name == METADATA or any("format_version" in line for line in lines)


class Lists:
    """Making it reads what the user has added to the metadata: keys in our lines, and lines of their own.

    The keys of a row that is about to leave the metadata are kept in its entry's notes, for when it comes back.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_hand = sqlite3.connect("")
        self._by_hand.executescript(
            "CREATE TABLE keys (id TEXT PRIMARY KEY, added TEXT); CREATE TABLE lines (file_name TEXT UNIQUE, line TEXT)"
        )
        for entry in store.entries():
            if entry.notes.get("added"):
                self._keep(entry.id, entry.notes["added"])
        for folder in ("", *SPLIT_FOLDERS):
            if (store.folder / folder / METADATA).exists():
                for line in _lines_of(store.folder / folder / METADATA):
                    self._read(line, folder)

    def close(self) -> None:
        self._by_hand.close()

    def write(self, entries: Callable[[], Iterable[StoreEntry]], failures: Iterable[dict[str, Any]]) -> None:
        """Write both lists. `entries` is called twice, since every line gets every column in one type."""
        columns = ColumnTypes()
        split_columns = ColumnTypes()
        for line in self._metadata(entries()):
            columns.see(line)
            if _split_folder_of(line) is not None:
                split_columns.see(line, folder_of(line["file_name"]))
        self._write_metadata(self._metadata(entries()), columns, split_columns)
        path = self._store.folder / FAILURES
        with _line_writer(path) as write:
            for failure in failures:
                write(failure | {"format_version": LIST_VERSION})
        if not path.stat().st_size:
            discard(path)

    def _write_metadata(
        self, lines: Iterable[dict[str, Any]], columns: ColumnTypes, split_columns: ColumnTypes
    ) -> None:
        """A split with no row has no list, since `datasets` refuses an empty one."""
        root = self._store.folder
        writers = {}  # by the splits' folders
        with _line_writer(root / METADATA) as write, ExitStack() as stack:
            for line in lines:
                write(columns.uniform(line))
                folder = _split_folder_of(line)
                if folder is None:
                    continue
                if folder not in writers:
                    writers[folder] = stack.enter_context(_line_writer(root / folder / METADATA))
                writers[folder](split_columns.uniform(line) | {"file_name": line["file_name"][len(folder) + 1 :]})
        for folder in set(SPLIT_FOLDERS) - writers.keys():
            discard(root / folder / METADATA)
            with suppress(OSError):
                (root / folder).rmdir()

    def _read(self, line: dict[str, Any], folder: str) -> None:
        """Read a line of the metadata in this folder. What a split's list adds counts too, but outranks nothing."""
        if folder:
            line["file_name"] = f"{folder}/{line.get('file_name')}"
        entry = self._store.get(str(line.get("id")))
        if entry is None:
            is_gone = line.get("format_version") == LIST_VERSION and not self._has_file(line)
            if not is_gone:
                in_split = line["file_name"] if _split_folder_of(line) else None  # two lists have such a line
                self._by_hand.execute("INSERT OR IGNORE INTO lines VALUES (?, ?)", [in_split, json.dumps(line)])
            return
        derived = _derived_keys(entry)
        ours = {*OWN_KEYS, *entry.notes["columns"]} - set(DERIVED_KEYS)
        added = {
            key: value
            for key, value in line.items()
            if key not in ours and value not in (None, "") and not (key in derived and str(value) == str(derived[key]))
        }
        self._keep(entry.id, added | self._added_to(entry.id) if folder else added)

    def _added_to(self, row_id: str) -> dict[str, Any]:
        found = self._by_hand.execute("SELECT added FROM keys WHERE id = ?", [row_id]).fetchone()
        return {} if found is None else json.loads(found[0])

    def _has_file(self, line: Mapping[str, Any]) -> bool:
        return (self._store.folder / str(line.get("file_name"))).is_file()

    def _keep(self, row_id: str, added: Mapping[str, Any]) -> None:
        self._by_hand.execute("INSERT OR REPLACE INTO keys VALUES (?, ?)", [row_id, json.dumps(added)])

    def _metadata(self, entries: Iterable[StoreEntry]) -> Iterator[dict[str, Any]]:
        for entry in entries:
            added = self._added_to(entry.id)
            notes = entry.notes
            if notes["fault"]:
                if added != notes.get("added", {}):
                    self._store.put(entry._replace(notes=notes | {"added": added}))
                continue
            line = {"file_name": entry.file_name, "id": entry.id, "text": None} | notes["columns"]
            derived = _derived_keys(entry)
            line |= derived
            renamed = {f"{key}_given" if key in derived else key: value for key, value in added.items()}
            line |= {key: value for key, value in renamed.items() if line.get(key) is None}
            yield line | {key: notes[key] for key in NOTED_KEYS} | {"fault": "", "format_version": LIST_VERSION}
        yield from (json.loads(line) for (line,) in self._by_hand.execute("SELECT line FROM lines ORDER BY rowid"))


def _derived_keys(entry: StoreEntry) -> dict[str, Any]:
    """Return those of `DERIVED_KEYS` that an entry has, with their values."""
    keys = {key: value for key, value in entry.notes["columns"].items() if key in DERIVED_KEYS}
    check = entry.notes.get("check")
    if check is not None:
        keys |= {"transcript": check["transcript"], "word_error_rate": round(check["errors"] / check["words"], 4)}
    return keys


def _split_folder_of(line: Mapping[str, Any]) -> str | None:
    folder = folder_of(str(line.get("file_name")))
    return folder if folder in SPLIT_FOLDERS else None


def _lines_of(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(file, 1):
            if not text.strip():
                continue
            try:
                line = json.loads(text)
            except (ValueError, RecursionError):
                line = None
            if not isinstance(line, dict):
                raise InputError(
                    f"Line {number} of {path} is no JSON object, and would be lost. Mend or move the file."
                )
            yield line


@contextmanager
def _line_writer(path: Path) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        yield lambda line: file.write(json.dumps(line, ensure_ascii=False) + "\n")
