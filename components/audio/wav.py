"""A WAV file that is written as its samples come."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..files import discard, draft_of
from .encoding import pcm16

MOST_BYTES = 2**32 - 2**10  # of samples; a longer file becomes RF64, which fewer programs open
BLOCK_SAMPLES = 2**20


class WavWriter:
    """16-bit PCM, clipped and not normalised. A failed write raises `OSError`."""

    def __init__(self, path: Path, sample_rate: int, channels: int = 1) -> None:
        self._path, self._layout, self._bytes = path, (sample_rate, channels), 0
        with self._explained():
            self._file = self._open("WAV")

    def write(self, audio: np.ndarray) -> None:
        data = pcm16(audio)
        with self._explained():
            if self._bytes <= MOST_BYTES < self._bytes + len(data):
                self._become_rf64()
            self._file.buffer_write(data, "int16")
        self._bytes += len(data)

    def close(self) -> None:
        with self._explained():
            self._file.close()

    def _open(self, container: str) -> Any:
        import soundfile

        return soundfile.SoundFile(self._path, "w", *self._layout, "PCM_16", format=container)

    def _become_rf64(self) -> None:
        import soundfile

        self._file.close()
        earlier = self._path.replace(draft_of(self._path))
        try:
            self._file = self._open("RF64")
            for block in soundfile.blocks(earlier, BLOCK_SAMPLES, dtype="int16"):
                self._file.write(block)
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
