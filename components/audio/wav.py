"""A WAV file of any length, which is written as its samples come."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..files import discard, draft_of
from .formats import Layout
from .sinks import LibsndfileSink, SoundSink

MOST_BYTES = 2**32 - 2**10  # of samples; a longer file becomes RF64, which fewer programs open
BLOCK_SAMPLES = 2**20  # that are read from a file at a time


class WavFile(SoundSink):
    """Writes 16-bit samples to a path. A failed write raises `OSError`."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path = path
        self._layout = layout
        self._bytes = 0
        with self._explained():
            self._sink = LibsndfileSink(path, "WAV", "PCM_16", layout)

    def write(self, block: np.ndarray) -> None:
        total = self._bytes + 2 * block.size
        with self._explained():
            if self._bytes <= MOST_BYTES < total:
                self._become_rf64()
            self._sink.write(block)
        self._bytes = total

    def finish(self) -> None:
        with self._explained():
            self._sink.finish()

    def _become_rf64(self) -> None:
        import soundfile

        self._sink.finish()
        earlier = self._path.replace(draft_of(self._path))
        try:
            self._sink = LibsndfileSink(self._path, "RF64", "PCM_16", self._layout)
            for block in soundfile.blocks(earlier, BLOCK_SAMPLES, dtype="int16"):
                self._sink.write(block)
        finally:
            discard(earlier)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import soundfile

        try:
            yield
        except soundfile.LibsndfileError as error:
            with self._path.open("ab") as file:  # libsndfile says only "System error", and this raises the cause
                file.write(bytes(2**16))
            raise OSError(errno.EIO, error.error_string) from None
