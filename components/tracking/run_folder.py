"""A run's files. Each appears whole or not at all, and `result.json` comes last, so it marks a complete run."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import StepgraphError
from ..files import discard, draft_of, fragment_tag, make_durable, tagged

FORMAT_VERSION = 1  # of result.json, failure.json and sweep.json
AUDIO, TEXT, CODES, FRAME_TIMES, TRACE = "audio.wav", "text.txt", "codes.npy", "frame_ms.npy", "trace.json"
SCHEDULE_VERSION = 1
SUBTITLES, SCHEDULE, SCORE, RESULT, FAILURE = "words.srt", "schedule.json", "score.abc", "result.json", "failure.json"

UTTERANCES = "utterances.json"
PROSE, CUES, PIECES = "prose.txt", "speech.srt", "pieces"
ADOPTION = "sweep.json"  # the `sweep` and `name` of a later sweep that took the run as its own job
RUN_FILES = (
    *(RESULT, AUDIO, TEXT, CODES, FRAME_TIMES, SUBTITLES, SCHEDULE, SCORE, TRACE, UTTERANCES, ADOPTION),
    *(PROSE, CUES),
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


class RunFolder:
    """Making one checks that it can be written to, so that no work is done for nothing."""

    def __init__(self, path: Path) -> None:
        self.path, self.tag = path, ""
        with self._staged({RESULT: b"{}"}):
            pass

    def file(self, name: str) -> Path:
        return tagged(self.path / name, self.tag)

    def keep_earlier_run(self) -> None:
        """For a run that did not finish. If the folder holds a run, this one's files go beside it, under a `tag`."""
        self.tag = fragment_tag(*(self.path / name for name in RUN_FILES))

    def save(self, files: Mapping[str, bytes | Path], result: Mapping[str, Any]) -> None:
        """A path among `files` is a draft in this folder that is already written."""
        with self._staged({**files, RESULT: _encode_record(result)}) as drafts:
            # An earlier run's must not pass for this one's.
            for name in (*RUN_FILES, FAILURE):
                self.file(name).unlink(missing_ok=True)
            self._publish(drafts)

    def save_failure(self, failure: Mapping[str, Any]) -> None:
        """An earlier run's files in the folder stay as they are."""
        self.write({FAILURE: _encode_record(failure)})

    def adopt(self, sweep: str | None, name: str | None) -> None:
        self.write({ADOPTION: _encode_record({"sweep": sweep, "name": name})})

    def write(self, files: Mapping[str, bytes | Path]) -> None:
        with self._staged(files) as drafts:
            self._publish(drafts)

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


def _encode_record(record: Mapping[str, Any]) -> bytes:
    return (json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2, allow_nan=False) + "\n").encode()
