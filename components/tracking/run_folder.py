"""A run's files. Each appears whole or not at all, and `result.json` comes last, so it marks a complete run."""

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import StepgraphError
from ..files import check_is_free, discard, draft_of, fragment_tag, make_durable, tagged

FORMAT_VERSION = 1  # of result.json, failure.json and sweep.json
AUDIO, TEXT, CODES, FRAME_TIMES, TRACE = "audio.wav", "text.txt", "codes.npy", "frame_ms.npy", "trace.json"
SCHEDULE_VERSION = 1
SUBTITLES, SCHEDULE, SCORE, RESULT, FAILURE = "words.srt", "schedule.json", "score.abc", "result.json", "failure.json"

UTTERANCES = "utterances.json"
PROSE, CUES, PIECES = "prose.txt", "speech.srt", "pieces"
WEB_SUBTITLES = "words.vtt"
ADOPTION = "sweep.json"  # the `sweep` and `name` of a later sweep that took the run as its own job
WINNER = "winner.yaml"  # in a sweep's folder
RUN_FILES = (
    *(RESULT, AUDIO, TEXT, CODES, FRAME_TIMES, SUBTITLES, SCHEDULE, SCORE, TRACE, UTTERANCES, ADOPTION),
    *(PROSE, CUES, WEB_SUBTITLES),
)


def unwritable(path: object, error: OSError) -> StepgraphError:
    return StepgraphError(
        f"Can't write to {path}: {error.strerror or error}. "
        "Free some space or fix its permissions, or choose another folder with hydra.run.dir=DIR."
    )


def encode_array(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


FilesOfRun = Callable[[Mapping[str, Any]], Mapping[str, int | None]]  # from its result: their sizes, where known


class RunFolder:
    """Making one checks that it can be written to, so that no work is done for nothing.

    A run replaces or deletes only the files that `files_of_run` finds in the folder's `result.json`.
    """

    def __init__(self, path: Path, files_of_run: FilesOfRun = lambda result: result.get("files", {})) -> None:
        self.path = path
        self.tag = ""
        self._files_of_run = files_of_run
        with self._staged({RESULT: b"{}"}):
            pass

    def file(self, name: str) -> Path:
        return tagged(self.path / name, self.tag)

    def refuse_others_files(self, names: Iterable[str]) -> None:
        """Refuse to start a run that would write these files, if one is there that no earlier run wrote."""
        for name in {*names, RESULT} - self._own_files():
            check_is_free(self.path / name, "hydra.run.dir")

    def keep_earlier_run(self, has_record: bool = True) -> None:
        """Put the files of a run that did not finish under a `tag`, unless it has a record and the folder no run."""
        self.tag = fragment_tag(*(self.path / name for name in RUN_FILES), may_be_empty=has_record)

    def save(self, files: Mapping[str, bytes | Path], result: Mapping[str, Any]) -> None:
        """Save a run. A path among `files` is a draft in this folder that is already written."""
        sizes = {name: len(file) if isinstance(file, bytes) else file.stat().st_size for name, file in files.items()}
        with self._staged({**files, RESULT: _encode_record({**result, "files": sizes})}) as drafts:
            if not self.tag:
                own = self._own_files()
                if any(os.path.lexists(self.path / name) for name in drafts.keys() - own):  # it came during the run
                    self.keep_earlier_run(has_record=False)
                for name in sorted(own, key=RESULT.__ne__) if not self.tag else ():  # none may pass for this run's
                    self.file(name).unlink(missing_ok=True)
            self._publish(drafts)

    def save_failure(self, failure: Mapping[str, Any]) -> None:
        """An earlier run's files in the folder stay as they are."""
        self._write_record(FAILURE, failure)

    def adopt(self, sweep: str | None, name: str | None) -> None:
        self._write_record(ADOPTION, {"sweep": sweep, "name": name})

    def write(self, files: Mapping[str, bytes | Path]) -> None:
        with self._staged(files) as drafts:
            self._publish(drafts)

    def _write_record(self, name: str, record: Mapping[str, Any]) -> None:
        if name not in self._own_files():
            check_is_free(self.path / name, "hydra.run.dir")
        self.write({name: _encode_record(record)})

    def _own_files(self) -> set[str]:
        """Return the names of the records in the folder, and of the files that its run wrote and nobody has changed."""
        records = {name: read_record(self.path / name) for name in (RESULT, FAILURE, ADOPTION)}
        own = {name for name, record in records.items() if record is not None}
        result = records[RESULT]
        for name, size in ({} if result is None else self._files_of_run(result)).items():
            path = self.path / name
            if name in RUN_FILES and path.is_file() and size in (None, path.stat().st_size):
                own.add(name)
        return own

    def _publish(self, drafts: Mapping[str, Path]) -> None:
        for name, draft in drafts.items():
            draft.replace(self.file(name))

    @contextmanager
    def _staged(self, files: Mapping[str, bytes | Path]) -> Iterator[dict[str, Path]]:
        """Put every file on the disk under a draft name, before any takes an earlier run's place."""
        drafts = {name: file if isinstance(file, Path) else draft_of(self.path / name) for name, file in files.items()}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                if isinstance(content, bytes):
                    drafts[name].write_bytes(content)
                make_durable(drafts[name])
            yield drafts
        except OSError as error:
            raise unwritable(self.path, error) from None
        finally:
            for draft in drafts.values():
                discard(draft)


def read_record(path: Path) -> dict[str, Any] | None:
    """Return what a JSON file of ours holds, or None if the file is missing or somebody else's."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and isinstance(record.get("format_version"), int) else None


def _encode_record(record: Mapping[str, Any]) -> bytes:
    return (json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2, allow_nan=False) + "\n").encode()
