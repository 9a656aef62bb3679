"""Copying short runs of samples while other threads are busy."""

from collections.abc import Sequence

import numpy as np


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """As `np.concatenate`, for contiguous parts of one dtype.

    NumPy gives up Python's lock for each part, and getting it back takes far longer than copying a chunk.
    """
    samples = np.frombuffer(bytearray().join(parts), parts[0].dtype)  # type: ignore[arg-type]
    return samples.reshape(-1, *parts[0].shape[1:]) if parts[0].ndim > 1 else samples


class GrowingSound:
    """Samples that come in parts and are wanted as one array. It begins with `room` for so many of them.

    Writing to new memory is most of a copy's cost, so room that stays unused costs almost nothing.
    """

    def __init__(self, first: np.ndarray, room: int) -> None:
        self._samples = np.empty((room, *first.shape[1:]), np.float32)
        self._length = 0
        self.add(first)

    def add(self, part: np.ndarray) -> None:
        """Append one or more samples."""
        end = self._length + len(part)
        if end > len(self._samples):
            self._resize(2 * end)
        place = self._samples[self._length : end]
        place.data.cast("B")[:] = np.ascontiguousarray(part, np.float32).data.cast("B")  # it keeps Python's lock
        self._length = end

    def finish(self) -> np.ndarray:
        """Return all the samples. No more may be added."""
        self._resize(self._length)
        return self._samples

    def _resize(self, length: int) -> None:
        self._samples.resize((length, *self._samples.shape[1:]), refcheck=False)  # no view of it is kept


def rounded(audio: np.ndarray) -> np.ndarray:
    """Return the samples as little-endian int16. Floats are clipped, and not normalised."""
    if audio.dtype.kind == "f":
        audio = audio * 32768
        np.rint(audio, out=audio)
        audio.clip(-32768, 32767, out=audio)
    return audio.astype("<i2", copy=False)


def pcm16(audio: np.ndarray) -> bytes:
    """Return the bytes of the samples as `rounded` gives them."""
    return rounded(audio).tobytes()
