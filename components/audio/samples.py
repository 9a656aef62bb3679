"""Copying short runs of samples while other threads are busy."""

from collections.abc import Sequence

import numpy as np


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """As `np.concatenate`, for contiguous parts of one dtype.

    NumPy gives up Python's lock for each part, and getting it back takes far longer than copying a chunk.
    """
    samples = np.frombuffer(bytearray().join(parts), parts[0].dtype)  # type: ignore[arg-type]
    return samples.reshape(-1, *parts[0].shape[1:]) if parts[0].ndim > 1 else samples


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
