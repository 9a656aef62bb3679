"""16-bit PCM, and a WAV file that is written as its samples come."""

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
        self._bytes += self._file.write(pcm16(audio))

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
        return wav_header(self._sample_rate, self._channels, self._bytes)


def pcm16(audio: np.ndarray) -> bytes:
    return np.rint(audio * 32768).clip(-32768, 32767).astype("<i2").tobytes()


def wav_header(rate: int, channels: int, size: int | None) -> bytes:
    """For `size` bytes of samples, or for a stream, whose length nobody knows yet."""
    unknown, block = 2**32 - 1, 2 * channels
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, channels, rate, block * rate, block, 16)
    if size is None or size <= MOST_BYTES:
        whole, data = (unknown, unknown) if size is None else (36 + size, size)
        return struct.pack("<4sI4s24s4sI", b"RIFF", whole, b"WAVE", layout, b"data", data)
    sizes = struct.pack("<4sIQQQI", b"ds64", 28, 72 + size, size, size // block, 0)
    return struct.pack("<4sI4s36s24s4sI", b"RF64", unknown, b"WAVE", sizes, layout, b"data", unknown)
