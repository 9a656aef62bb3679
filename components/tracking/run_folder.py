"""A run's files. Each appears whole or not at all, and `result.json` comes last, so it marks a complete run."""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from stepgraph.components.audio.wav import encode_wav
from stepgraph.components.errors import StepgraphError

FORMAT_VERSION = 1
AUDIO, CODES, RESULT = "audio.wav", "codes.npy", "result.json"


def unwritable(path: object, error: OSError) -> StepgraphError:
    return StepgraphError(
        f"Can't write to {path}: {error.strerror or error}. "
        "Free some space or fix its permissions, or choose another folder with hydra.run.dir=DIR."
    )


class RunFolder:
    """Making one checks that it can be written to, so that no work is done for nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._staged({RESULT: b"{}"}):
            pass

    def save(self, audio: np.ndarray, sample_rate: int, codes: np.ndarray, result: Mapping[str, Any]) -> None:
        codes_file = io.BytesIO()
        np.save(codes_file, codes)
        record = json.dumps({"format_version": FORMAT_VERSION, **result}, indent=2, allow_nan=False) + "\n"
        files = {AUDIO: encode_wav(audio, sample_rate), CODES: codes_file.getvalue(), RESULT: record.encode()}
        with self._staged(files) as drafts:
            (self.path / RESULT).unlink(missing_ok=True)  # an earlier run's must not describe the new sound
            for name, draft in drafts.items():
                draft.replace(self.path / name)

    @contextmanager
    def _staged(self, files: Mapping[str, bytes]) -> Iterator[dict[str, Path]]:
        """Put every file on the disk under a draft name, before any takes an earlier run's place."""
        drafts = {name: self.path / f".{name}.{os.getpid()}.draft" for name in files}
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                with drafts[name].open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())  # a full disk may show only here
            yield drafts
        except OSError as error:
            raise unwritable(self.path, error) from None
        finally:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()
