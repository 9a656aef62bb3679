"""A data set's folder: a file for each row, `metadata.jsonl`, and the record from which a later run goes on.

The rows and the record are in SQLite, so that memory is the same for any number of them.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ....components.errors import InputError, StepgraphError
from ....components.files import claimed, discard, replacing, write_whole
from .columns import Columns, as_json
from .rows import stem_of

FORMAT_VERSION = 1  # of the record, and of each line of the two lists
METADATA, FAILURES, FILES, RECORD = "metadata.jsonl", "failures.jsonl", "files", ".record.sqlite"
COMMIT_SECONDS = 1.0  # what was made since the last is made again after a kill
PAGE_ROWS = 1024

WANTED = """
CREATE TABLE wanted (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, good TEXT, bad TEXT, frames REAL, fields TEXT, columns TEXT, error TEXT
);
CREATE TABLE repeats (hash TEXT PRIMARY KEY, count INTEGER);
"""
MADE = """
CREATE TABLE IF NOT EXISTS record.made (
    id TEXT PRIMARY KEY, key TEXT, file_name TEXT, bytes INTEGER, duration REAL,
    seed TEXT, finish_reason TEXT, fault TEXT
)
"""


class Wanted(NamedTuple):
    number: int  # of its line
    id: str
    good: str  # as in `Keys`
    bad: str
    frames: float  # that it is expected to make


class Made(NamedTuple):
    """What became of a row. One that failed has a `fault` and no `data`."""

    row: Wanted
    data: bytes | None
    duration: float | None = None  # seconds
    seed: int = 0
    finish_reason: str | None = None
    fault: str | None = None


class DataSet:
    """Rows are added first, to a temporary database. The folder is not touched until it is `opened`."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder, self._suffix = folder, suffix
        self._db = sqlite3.connect("")
        self._db.executescript(WANTED)
        self._columns = Columns()
        self._committed = 0.0

    def close(self) -> None:
        self._db.close()

    def repeats_of(self, hashed: str) -> int:
        """How many times it has been asked for, with this one."""
        counting = "INSERT INTO repeats VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1 RETURNING count"
        return self._db.execute(counting, [hashed]).fetchall()[0][0]

    def add(self, row: Wanted, fields: Mapping[str, Any], columns: Mapping[str, Any]) -> None:
        if other := self._db.execute("SELECT number FROM wanted WHERE id = ?", [row.id]).fetchone():
            raise InputError(f"Its id, {row.id!r}, is also that of an earlier one ({other[0]}). Give each row its own.")
        encoded = json.dumps(as_json(fields)), self._columns.seen(columns)
        self._db.execute("INSERT INTO wanted VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", [*row, *encoded])

    @contextmanager
    def opened(self) -> Iterator[None]:
        """At the end, and also after an error or an interrupt, the lists are written of what is there."""
        if (self.folder / METADATA).exists() and not (self.folder / RECORD).exists():
            raise InputError(
                f"task.output_dir is '{self.folder}', which has another's {METADATA}. Choose a new folder."
            )
        try:
            with claimed(self.folder, self.folder / FILES), ExitStack() as stack:
                self._open_record()
                stack.callback(self._write_lists)
                self._forget_outdated()
                yield
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise StepgraphError(
                f"Can't write to {self.folder}: {reason}. Free some space or fix its permissions, and run again."
            ) from None

    def missing(self) -> Iterator[tuple[Wanted, dict[str, Any]]]:
        """Each with the fields of its request."""
        query = (
            "SELECT number, id, good, bad, frames, fields FROM wanted "
            f"WHERE number > ? AND id NOT IN (SELECT id FROM made) ORDER BY number LIMIT {PAGE_ROWS}"
        )
        number = 0
        while page := self._db.execute(query, [number]).fetchall():
            number = page[-1][0]
            yield from ((Wanted(*row[:-1]), json.loads(row[-1])) for row in page)

    def write(self, made: Made) -> Made:
        """Its file, from any thread. Then `note` it."""
        if made.data is not None:
            write_whole(self.folder / self._file_name(made.row.id), made.data)
        return made

    def note(self, rows: Iterable[Made]) -> None:
        """Call it often, also with none."""
        for made in rows:
            self._note(made)
        if time.monotonic() - self._committed > COMMIT_SECONDS:
            self._db.commit()
            self._committed = time.monotonic()

    def _note(self, made: Made) -> None:
        if made.data is None:
            self._db.execute("UPDATE wanted SET error = ? WHERE number = ?", [made.fault, made.row.number])
            return
        key, name = made.row.good if made.fault is None else made.row.bad, self._file_name(made.row.id)
        values = made.row.id, key, name, len(made.data), made.duration, str(made.seed), made.finish_reason, made.fault
        self._db.execute("INSERT OR REPLACE INTO made VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)

    def totals(self) -> tuple[int, float, float]:
        """Of the rows that have their files: how many, their expected frames, and their seconds."""
        query = "SELECT count(*), total(frames), total(duration) FROM wanted JOIN made USING (id)"
        return self._db.execute(query).fetchone()

    def failures(self) -> Iterator[dict[str, Any]]:
        """One that has a `file_name` stayed bad, and the others have no output."""
        query = (
            "SELECT number, id, file_name, coalesce(error, fault) AS why FROM wanted LEFT JOIN made USING (id) "
            "WHERE why IS NOT NULL ORDER BY number"
        )
        return (dict(zip(("line", "id", "file_name", "fault"), row, strict=True)) for row in self._db.execute(query))

    def _file_name(self, identity: str) -> str:
        return f"{FILES}/{stem_of(identity)}{self._suffix}"

    def _open_record(self) -> None:
        self._db.commit()
        try:
            self._db.execute("ATTACH ? AS record", [str(self.folder.absolute() / RECORD)])
            (version,) = self._db.execute("PRAGMA record.user_version").fetchone()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.folder / RECORD} is damaged ({error}). Choose a new task.output_dir.") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade stepgraph."
            )
        self._db.executescript(f"{MADE}; PRAGMA record.user_version = {FORMAT_VERSION}")

    def _forget_outdated(self) -> None:
        """Rows that have changed, or lost their file. Those that have left the table are kept, but not listed."""

        def is_intact(name: str, size: int) -> bool:
            return (path := self.folder / name).is_file() and path.stat().st_size == size

        self._db.create_function("is_intact", 2, is_intact)
        outdated = (
            "SELECT id FROM wanted JOIN made USING (id) WHERE key NOT IN (good, bad) OR NOT is_intact(file_name, bytes)"
        )
        if self._db.execute(f"DELETE FROM made WHERE id IN ({outdated})").rowcount:
            discard(self.folder / METADATA)  # it would describe files that are about to be replaced
        self._db.commit()

    def _write_lists(self) -> None:
        self._db.commit()
        for name, lines in ((METADATA, self._metadata()), (FAILURES, self.failures())):
            with replacing(self.folder / name) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
                for line in lines:
                    file.write(json.dumps(line | {"format_version": FORMAT_VERSION}, ensure_ascii=False) + "\n")
            if name == FAILURES and not (self.folder / name).stat().st_size:
                discard(self.folder / name)

    def _metadata(self) -> Iterator[dict[str, Any]]:
        """In the table's order."""
        query = (
            "SELECT file_name, id, columns, duration, seed, finish_reason, fault FROM wanted JOIN made USING (id) "
            "ORDER BY number"
        )
        for file_name, identity, encoded, duration, seed, reason, fault in self._db.execute(query):
            own = {"duration": duration, "seed": int(seed), "finish_reason": reason, "fault": fault or ""}
            yield {"file_name": file_name, "id": identity, "text": None} | self._columns.uniform(encoded) | own
