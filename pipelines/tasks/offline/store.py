"""What a job has made: a file for each entry, and a record of them in SQLite, from which a later run goes on.

The store replaces and deletes only files that it wrote. So a job claims each file's name before it starts, and a claim
outlasts a kill: the next run then knows which unrecorded files are its own.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ....components.errors import InputError, StepgraphError
from ....components.files import check_is_free, claimed, discard, stamp_of, write_whole
from .keys import Keys

RECORD_VERSION = 2
RECORD = ".record.sqlite"
COMMIT_SECONDS = 1.0  # what was made since the last commit is made again after a kill
SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (id TEXT PRIMARY KEY, key TEXT, file_name TEXT, size INTEGER, notes TEXT);
CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, claimed_as TEXT);
CREATE TABLE IF NOT EXISTS moves (old_name TEXT PRIMARY KEY, new_name TEXT);
CREATE INDEX IF NOT EXISTS entries_by_file ON entries (file_name);
"""

Upgrade = Callable[[sqlite3.Connection, int], None]  # fills the tables from those of a record of this earlier version


class StoreEntry(NamedTuple):
    """One finished output."""

    id: str
    key: str
    file_name: str  # from the store's folder
    size: int  # bytes
    notes: dict[str, Any]  # whatever its job wants to know of it, as JSON can hold it


Recover = Callable[[Path], StoreEntry | None]  # makes the entry of a file that was written, and never recorded


class Store:
    """The record is in `folder`, and the files are in `files_folder`, which is that folder or one inside it.

    `folder_key` is the setting that chooses the folder, for messages. Only `write` is for other threads.
    """

    def __init__(self, folder: Path, files_folder: Path, folder_key: str, recover: Recover | None = None) -> None:
        self.folder = folder
        self._recover = recover
        self._files_folder = files_folder
        self._folder_key = folder_key
        self._committed_at = 0.0

    @property
    def exists(self) -> bool:
        return (self.folder / RECORD).exists()

    @contextmanager
    def opened(self, upgrade: Upgrade | None = None) -> Iterator[None]:
        """Hold the store for this process alone. A failure to write becomes an error with a remedy."""
        try:
            with claimed(self.folder, self._files_folder), closing(sqlite3.connect(self.folder / RECORD)) as record:
                self._record = record
                self._bring_up_to_date(upgrade)
                self._finish_moves()
                self.settle_claims()
                try:
                    yield
                finally:
                    self.settle_claims()
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise StepgraphError(
                f"Can't write to {self.folder}: {reason}. Free some space or fix its permissions, and run again."
            ) from None

    def get(self, entry_id: str) -> StoreEntry | None:
        row = self._record.execute("SELECT * FROM entries WHERE id = ?", [entry_id]).fetchone()
        return None if row is None else _entry_of(row)

    def find(self, entry_id: str, keys: Keys) -> StoreEntry | None:
        """Return the entry with this id, if it was made under one of these keys and still has its file."""
        entry = self.get(entry_id)
        return entry if entry is not None and entry.key in keys and self.is_intact(entry) else None

    def has_entry_for(self, file_name: str) -> bool:
        return self._record.execute("SELECT 1 FROM entries WHERE file_name = ?", [file_name]).fetchone() is not None

    def entries(self) -> Iterator[StoreEntry]:
        """Yield all the entries, oldest first."""
        return map(_entry_of, self._record.execute("SELECT * FROM entries ORDER BY rowid"))

    def is_intact(self, entry: StoreEntry) -> bool:
        path = self.folder / entry.file_name
        return path.is_file() and path.stat().st_size == entry.size

    def claim(self, file_names: Iterable[str]) -> None:
        """Reserve the names of the files that are about to be written, or refuse if one is somebody else's."""
        for name in file_names:
            self._check_may_replace(name)
            self._record.execute("INSERT OR REPLACE INTO files VALUES (?, ?)", [name, _state_of(self.folder / name)])
        self._record.commit()

    def move(self, moves: Iterable[tuple[str, str]]) -> None:
        """Give entries' files new names, as pairs of the old and the new. The next run finishes what a kill leaves."""
        for old_name, new_name in moves:
            self._check_may_replace(new_name)
            self._record.execute("INSERT OR REPLACE INTO moves VALUES (?, ?)", [old_name, new_name])
        self._record.commit()
        self._finish_moves()

    def delete(self, file_name: str) -> None:
        """Delete a file of ours whose entry now has another."""
        discard(self.folder / file_name)
        self._record.execute("DELETE FROM files WHERE name = ?", [file_name])

    def write(self, file_name: str, data: bytes | memoryview) -> None:
        """Write a claimed file. Its entry is then `put` by the thread that opened the store."""
        write_whole(self.folder / file_name, data)

    def put(self, entry: StoreEntry) -> None:
        """Record an entry whose file is there, in place of any with its id."""
        saving = (
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET key = excluded.key, file_name = excluded.file_name, size = excluded.size, notes = excluded.notes"
        )
        self._record.execute(saving, [*entry[:-1], json.dumps(entry.notes)])
        self._record.execute("INSERT OR REPLACE INTO files VALUES (?, NULL)", [entry.file_name])

    def commit_if_due(self) -> None:
        """Call this often, also when nothing has been put."""
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self._record.commit()
            self._committed_at = time.monotonic()

    def settle_claims(self) -> None:
        """End all claims. An unrecorded file is recovered, or else it goes, with any entry that it had replaced."""
        for name, state in self._record.execute("SELECT * FROM files WHERE claimed_as IS NOT NULL").fetchall():
            path = self.folder / name
            if _state_of(path) != state:
                entry = None if self._recover is None else self._recover(path)
                if entry is None:
                    discard(path)
                else:
                    self.put(entry)
            if not os.path.lexists(path):
                self._record.execute("DELETE FROM entries WHERE file_name = ?", [name])
                self._record.execute("DELETE FROM files WHERE name = ?", [name])
        self._record.execute("UPDATE files SET claimed_as = NULL WHERE claimed_as IS NOT NULL")
        self._record.commit()

    def prune(self, is_wanted: Callable[[str], bool]) -> int:
        """Delete the entries whose ids are not wanted, and every file of ours with no entry. Count the files."""
        self._record.create_function("is_wanted", 1, is_wanted)
        self._record.execute("DELETE FROM entries WHERE NOT is_wanted(id)")
        unused = "FROM files WHERE name NOT IN (SELECT file_name FROM entries)"
        for (name,) in self._record.execute(f"SELECT name {unused}"):
            discard(self.folder / name)
        deleted = self._record.execute(f"DELETE {unused}").rowcount
        self._record.commit()
        return deleted

    def _check_may_replace(self, file_name: str) -> None:
        if not self._record.execute("SELECT 1 FROM files WHERE name = ?", [file_name]).fetchone():
            check_is_free(self.folder / file_name, self._folder_key)

    def _finish_moves(self) -> None:
        for old_name, new_name in self._record.execute("SELECT * FROM moves"):
            if (self.folder / old_name).exists():
                (self.folder / new_name).parent.mkdir(exist_ok=True)
                (self.folder / old_name).replace(self.folder / new_name)
            self._record.execute("UPDATE entries SET file_name = ? WHERE file_name = ?", [new_name, old_name])
            self._record.execute("UPDATE OR REPLACE files SET name = ? WHERE name = ?", [new_name, old_name])
        self._record.execute("DELETE FROM moves")
        self._record.commit()

    def _bring_up_to_date(self, upgrade: Upgrade | None) -> None:
        try:
            (version,) = self._record.execute("PRAGMA user_version").fetchone()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            message = f"{self.folder / RECORD} is damaged ({error}). Choose a new folder with {self._folder_key}."
            raise InputError(message) from None
        if version > RECORD_VERSION:
            raise InputError(
                f"{self.folder} has format {version}, and this release reads up to {RECORD_VERSION}. Upgrade stepgraph."
            )
        self._record.executescript(f"BEGIN; {SCHEMA}")
        if version < RECORD_VERSION:
            if upgrade is not None:
                upgrade(self._record, version)
            self._record.execute(f"PRAGMA user_version = {RECORD_VERSION}")
        self._record.commit()


def _entry_of(row: tuple[str, str, str, int, str]) -> StoreEntry:
    return StoreEntry(*row[:-1], notes=json.loads(row[-1]))


def _state_of(path: Path) -> str:
    """Return a text that changes whenever the file is replaced."""
    stamp = stamp_of(path)
    return "absent" if stamp is None else f"{stamp[1]} bytes at {stamp[2]}"
