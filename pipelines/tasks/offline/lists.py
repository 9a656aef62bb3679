"""A data set's two lists: `metadata.jsonl`, of the rows to train on, and `failures.jsonl`, of those that failed."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ....components.errors import InputError
from ....components.files import discard, replacing
from .columns import ColumnTypes
from .store import Store, StoreEntry

LIST_VERSION = 1  # of each line
METADATA, FAILURES = "metadata.jsonl", "failures.jsonl"
NOTED_KEYS = ("duration", "seed", "finish_reason")  # of a line, from its entry's notes
OWN_KEYS = ("file_name", "id", *NOTED_KEYS, "fault", "format_version")
FAILURE_KEYS = {"line", "id", "file_name", "fault", "format_version"}


def check_lists_are_ours(folder: Path, has_record: bool) -> None:
    """Refuse a folder that has a file of the user's under either name."""
    has_metadata = (folder / METADATA).exists() and not has_record
    has_failures = (folder / FAILURES).exists() and (
        not has_record or any(line.keys() != FAILURE_KEYS for line in _lines_of(folder / FAILURES))
    )
    if has_metadata or has_failures:
        name = METADATA if has_metadata else FAILURES
        raise InputError(f"task.output_dir is '{folder}', which has another's {name}. Move it, or choose a new folder.")


class Lists:
    """Making it reads what the user has added to the metadata: keys in our lines, and lines of their own.

    The keys of a row that is about to leave the metadata are kept in its entry's notes, for when it comes back.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_hand = sqlite3.connect("")
        self._by_hand.executescript(
            "CREATE TABLE keys (id TEXT PRIMARY KEY, added TEXT); CREATE TABLE lines (line TEXT)"
        )
        for entry in store.entries():
            if entry.notes.get("added"):
                self._keep(entry.id, entry.notes["added"])
        if (store.folder / METADATA).exists():
            for line in _lines_of(store.folder / METADATA):
                self._read(line)

    def close(self) -> None:
        self._by_hand.close()

    def write(self, entries: Callable[[], Iterable[StoreEntry]], failures: Iterable[dict[str, Any]]) -> None:
        """Write both lists. `entries` is called twice, since every line gets every column in one type."""
        columns = ColumnTypes()
        for line in self._metadata(entries()):
            columns.see(line)
        _write_lines(self._store.folder / METADATA, map(columns.uniform, self._metadata(entries())))
        path = self._store.folder / FAILURES
        _write_lines(path, (failure | {"format_version": LIST_VERSION} for failure in failures))
        if not path.stat().st_size:
            discard(path)

    def _read(self, line: dict[str, Any]) -> None:
        entry = self._store.get(str(line.get("id")))
        if entry is None:
            is_gone = line.get("format_version") == LIST_VERSION and not self._has_file(line)
            if not is_gone:
                self._by_hand.execute("INSERT INTO lines VALUES (?)", [json.dumps(line)])
            return
        ours = {*OWN_KEYS, *entry.notes["columns"]}
        self._keep(entry.id, {key: value for key, value in line.items() if key not in ours and value not in (None, "")})

    def _has_file(self, line: Mapping[str, Any]) -> bool:
        return (self._store.folder / str(line.get("file_name"))).is_file()

    def _keep(self, row_id: str, added: Mapping[str, Any]) -> None:
        self._by_hand.execute("INSERT OR REPLACE INTO keys VALUES (?, ?)", [row_id, json.dumps(added)])

    def _metadata(self, entries: Iterable[StoreEntry]) -> Iterator[dict[str, Any]]:
        for entry in entries:
            found = self._by_hand.execute("SELECT added FROM keys WHERE id = ?", [entry.id]).fetchone()
            added = {} if found is None else json.loads(found[0])
            notes = entry.notes
            if notes["fault"]:
                if added != notes.get("added", {}):
                    self._store.put(entry._replace(notes=notes | {"added": added}))
                continue
            line = {"file_name": entry.file_name, "id": entry.id, "text": None} | notes["columns"]
            line |= {key: value for key, value in added.items() if line.get(key) is None}
            yield line | {key: notes[key] for key in NOTED_KEYS} | {"fault": "", "format_version": LIST_VERSION}
        yield from (json.loads(line) for (line,) in self._by_hand.execute("SELECT line FROM lines"))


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


def _write_lines(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        for line in lines:
            file.write(json.dumps(line, ensure_ascii=False) + "\n")
