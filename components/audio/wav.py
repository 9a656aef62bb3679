"""A WAV file that is written as its samples come."""

import struct
from pathlib import Path

import numpy as np

HEADER_BYTES = 44
MOST_BYTES = 2**32 - 1 - HEADER_BYTES  # of samples; a longer file becomes RF64
MOVED_AT_ONCE = 2**24  # bytes


class WavWriter:
    """16-bit PCM, clipped and not normalised. libsndfile would have to be told up front whether to write RF64."""

    def __init__(self, path: Path, sample_rate: int, channels: int = 1) -> None:
        self._file, self._sample_rate, self._channels, self._bytes = path.open("w+b"), sample_rate, channels, 0
        self._file.write(self._header())

    def write(self, audio: np.ndarray) -> None:
        self._bytes += self._file.write(np.rint(audio * 32768).clip(-32768, 32767).astype("<i2").tobytes())

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file as file:
            header = self._header()
            if growth := len(header) - HEADER_BYTES:
                for start in reversed(range(0, self._bytes, MOVED_AT_ONCE)):
                    file.seek(HEADER_BYTES + start)
                    block = file.read(min(MOVED_AT_ONCE, self._bytes - start))
                    file.seek(HEADER_BYTES + growth + start)
                    file.write(block)
            file.seek(0)
            file.write(header)

    def _header(self) -> bytes:
        size, unknown, rate, block = self._bytes, 2**32 - 1, self._sample_rate, 2 * self._channels
        layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, self._channels, rate, block * rate, block, 16)
        if size <= MOST_BYTES:
            return struct.pack("<4sI4s24s4sI", b"RIFF", 36 + size, b"WAVE", layout, b"data", size)
        sizes = struct.pack("<4sIQQQI", b"ds64", 28, 72 + size, size, size // block, 0)
        return struct.pack("<4sI4s36s24s4sI", b"RF64", unknown, b"WAVE", sizes, layout, b"data", unknown)
