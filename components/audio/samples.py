"""Copying short runs of samples while other threads are busy."""

from collections.abc import Sequence

import numpy as np


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """As `np.concatenate`, for contiguous parts of one dtype.

    NumPy gives up Python's lock for each part, and getting it back takes far longer than copying a chunk.
    """
    samples = np.frombuffer(bytearray().join(parts), parts[0].dtype)  # type: ignore[arg-type]
    return samples.reshape(-1, *parts[0].shape[1:]) if parts[0].ndim > 1 else samples
