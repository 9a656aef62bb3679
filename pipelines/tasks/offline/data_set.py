"""A data set: the rows that a table wants, and the store that holds those which have been made.

The table's rows wait in a temporary SQLite database, so that memory is the same for any number of them.
"""

import json
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ....components.errors import InputError
from .columns import as_json
from .lists import Lists, check_lists_are_ours
from .row_file import RowFile, WantedRow
from .rows import stem_of
from .splits import FILES, sort_into_splits
from .standards import Standards
from .store import Store, StoreEntry, Upgrade

PAGE_ROWS = 1024
WANTED = """
CREATE TABLE wanted (line INTEGER PRIMARY KEY, id TEXT UNIQUE, row BLOB, columns TEXT, is_made INTEGER, error TEXT);
CREATE TABLE skipped (line INTEGER PRIMARY KEY, id TEXT, error TEXT);
CREATE TABLE repeats (hash TEXT PRIMARY KEY, count INTEGER);
"""


Adopt = Callable[[StoreEntry, WantedRow, Mapping[str, Any]], StoreEntry | None]  # is also given the request's fields


class Totals(NamedTuple):
    """The sums over those of the table's rows that have their files."""

    rows: int = 0
    expected_frames: float = 0.0
    seconds: float = 0.0


class DataSet:
    """Rows are added first. The folder is not touched until it is `opened`, and `suffix` ends its files' names."""

    def __init__(self, folder: Path, suffix: str, standards: Standards) -> None:
        self.folder = folder
        self.store = Store(folder, folder / FILES, "task.output_dir")
        self.totals = Totals()
        self.skipped = 0  # rows that were refused
        self.listened = 0  # rows whose earlier files this run has listened to, and kept
        self.made_seconds = 0.0  # of the sound that this run has made
        self._suffix = suffix
        self._standards = standards
        self._unchecked = 0  # rows that had files to listen to when it was opened
        self._wanted = sqlite3.connect("")
        self._wanted.executescript(WANTED)

    def close(self) -> None:
        self._wanted.close()

    def repeats_of(self, hashed: str) -> int:
        """Return how many rows with no id have had this content, with this one."""
        counting = "INSERT INTO repeats VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count"
        return self._wanted.execute(counting, [hashed]).fetchall()[0][0]

    def add(self, row: WantedRow, fields: Mapping[str, Any], columns: Mapping[str, Any]) -> None:
        """Add a row, with the `fields` of its request and the `columns` of its metadata."""
        other = self._wanted.execute("SELECT line FROM wanted WHERE id = ?", [row.id]).fetchone()
        if other is not None:
            raise InputError(f"Its id, {row.id!r}, is also that of an earlier one ({other[0]}). Give each row its own.")
        values = row.line, row.id, pickle.dumps((row, fields)), json.dumps(as_json(columns))
        self._wanted.execute("INSERT INTO wanted VALUES (?, ?, ?, ?, 0, NULL)", values)

    def skip(self, line: int, row_id: str | None, error: str) -> None:
        """Note a row that can't be made, for the list of failures."""
        texts = (text and text.encode(errors="replace").decode() for text in (row_id, error))  # SQLite takes no others
        self._wanted.execute("INSERT INTO skipped VALUES (?, ?, ?)", [line, *texts])
        self.skipped += 1

    @contextmanager
    def opened(self, upgrade: Upgrade, adopt: Adopt) -> Iterator[None]:
        """Find the rows that are made, and claim the others' files. `adopt` may take up an entry with other keys.

        At the end, and also after an error or an interrupt, the lists are written of what is there.
        """
        check_lists_are_ours(self.folder, self.store.exists)
        with self.store.opened(upgrade), closing(Lists(self.store)) as lists:
            self._find_made(adopt)
            self.store.claim(self._file_name(row.id) for row, _ in self.missing())
            try:
                yield
            finally:
                self.store.settle_claims()
                try:
                    sort_into_splits(self.store)
                finally:
                    lists.write(self._entries, self.failures())

    def missing(self) -> Iterator[tuple[WantedRow, dict[str, Any]]]:
        """Yield each row that has no file, or one that is yet to be listened to, with the fields of its request."""
        return ((row, fields) for row, fields, _ in self._rows("AND NOT is_made"))

    def unchecked_entry(self, row: WantedRow) -> StoreEntry | None:
        """Return the entry of a missing row that has its file, and lacks only Whisper's word on it."""
        return self.store.find(row.id, row.keys) if self._unchecked else None

    def rejected_attempts(self, row: WantedRow) -> int:
        """Return how many attempts were bad before a good one, if only the row's format or effects have changed."""
        earlier = self.store.get(row.id)
        if earlier is None or earlier.notes["fault"] or earlier.notes.get("speech_key") != row.speech_key:
            return 0
        return earlier.notes["attempts"] - 1

    def write(self, made: RowFile) -> RowFile:
        """Write a row's file, from any thread. Then `note` it."""
        if made.data is not None:
            self.store.write(self._file_name(made.row.id), made.data)
        return made

    def note(self, made: RowFile) -> None:
        row = made.row
        if made.data is None and not made.is_kept:
            self._wanted.execute("UPDATE wanted SET error = ? WHERE line = ?", [made.fault, row.line])
            return
        (columns,) = self._wanted.execute("SELECT columns FROM wanted WHERE line = ?", [row.line]).fetchone()
        earlier = self.store.get(row.id)
        notes = {
            "line": row.line,
            "columns": json.loads(columns),
            "duration": made.duration,
            "seed": made.seed,
            "finish_reason": made.finish_reason,
            "fault": made.fault,
            "attempts": made.attempts,
            "speech_key": row.speech_key,
            "check": self._standards.check_of(made.hearing),
        }
        key = row.keys.good if made.fault is None else row.keys.bad
        if made.data is None:
            assert earlier is not None
            entry = earlier._replace(key=key, notes=notes | {"duration": earlier.notes["duration"]})
            self.listened += 1
        else:
            entry = StoreEntry(row.id, key, self._file_name(row.id), len(made.data), notes)
            self.made_seconds += made.duration or 0.0
            if earlier is not None and _is_in_other_folder(earlier.file_name, entry.file_name):
                self.store.delete(earlier.file_name)  # the new file replaces it, and is sorted into its split later
        self.store.put(entry)
        self._count(row, entry.notes["duration"])

    def prune(self) -> int:
        """Delete the rows that the table does not have, and files in other formats. Return the number of files."""
        self.store.settle_claims()
        self._wanted.execute("CREATE INDEX IF NOT EXISTS skipped_ids ON skipped (id)")
        return self.store.prune(lambda row_id: self._is_wanted(row_id) or self._is_skipped(row_id))

    def failures(self) -> Iterator[dict[str, Any]]:
        """Yield the rows that failed. One that has a `file_name` stayed bad, and the others gave no output."""
        errors = "SELECT line, id, error FROM wanted WHERE error IS NOT NULL UNION SELECT * FROM skipped ORDER BY line"
        for line, row_id, error in self._wanted.execute(errors):
            yield {"line": line, "id": row_id, "file_name": None, "fault": error}
        for entry in self._entries():
            if entry.notes["fault"]:
                yield {
                    "line": entry.notes["line"],
                    "id": entry.id,
                    "file_name": entry.file_name,
                    "fault": entry.notes["fault"],
                }

    def _rows(self, condition: str = "") -> Iterator[tuple[WantedRow, dict[str, Any], str]]:
        """Yield rows with their fields and columns. It reads a page at a time, so the rows may change meanwhile."""
        query = f"SELECT line, row, columns FROM wanted WHERE line > ? {condition} ORDER BY line LIMIT {PAGE_ROWS}"
        line = 0
        while page := self._wanted.execute(query, [line]).fetchall():
            line = page[-1][0]
            yield from ((*pickle.loads(row), columns) for _, row, columns in page)

    def _find_made(self, adopt: Adopt) -> None:
        for row, fields, columns in self._rows():
            stored = self.store.get(row.id)
            if stored is None or not self.store.is_intact(stored):
                continue
            entry = stored if stored.key in row.keys else adopt(stored, row, fields)
            if entry is not None:
                entry = entry._replace(notes=entry.notes | {"line": row.line, "columns": json.loads(columns)})
                if entry != stored:
                    self.store.put(entry)
                if self._standards.wants_to_check(entry.notes.get("check"), entry.notes["fault"]):
                    self._unchecked += 1
                else:
                    self._count(row, entry.notes["duration"])

    def _count(self, row: WantedRow, seconds: float | None) -> None:
        self._wanted.execute("UPDATE wanted SET is_made = 1 WHERE line = ?", [row.line])
        rows, frames, total = self.totals
        self.totals = Totals(rows + 1, frames + row.expected_frames, total + (seconds or 0.0))

    def _is_wanted(self, row_id: str) -> bool:
        return self._wanted.execute("SELECT 1 FROM wanted WHERE id = ?", [row_id]).fetchone() is not None

    def _is_skipped(self, row_id: str) -> bool:
        return self._wanted.execute("SELECT 1 FROM skipped WHERE id = ?", [row_id]).fetchone() is not None

    def _entries(self) -> Iterator[StoreEntry]:
        """Yield the entries that have their files: those of earlier tables, and then this table's in its order."""
        earlier = (entry for entry in self.store.entries() if not self._is_wanted(entry.id))
        wanted = (self.store.get(row_id) for (row_id,) in self._wanted.execute("SELECT id FROM wanted ORDER BY line"))
        return (entry for entry in chain(earlier, wanted) if entry is not None and self.store.is_intact(entry))

    def _file_name(self, row_id: str) -> str:
        return f"{FILES}/{stem_of(row_id)}{self._suffix}"


def _is_in_other_folder(file_name: str, other: str) -> bool:
    return file_name != other and PurePosixPath(file_name).name == PurePosixPath(other).name
