"""Changing the sample rate, with soxr at the quality that librosa, and so the originals, use."""

import numpy as np


def resample(audio: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """Return a whole clip at `new_rate`. Its length is rounded up, as librosa rounds it."""
    if rate == new_rate:
        return audio
    length, resampled = -(-len(audio) * new_rate // rate), Resampler(rate, new_rate)(audio, last=True)
    return np.pad(resampled[:length], (0, max(length - len(resampled), 0)))


class Resampler:
    """Chunks of float32 samples join to the result of one pass. It holds some back until the `last`."""

    def __init__(self, rate: int, new_rate: int, channels: int = 1) -> None:
        import soxr

        self._stream = soxr.ResampleStream(rate, new_rate, channels, quality="HQ")

    def __call__(self, audio: np.ndarray, last: bool = False) -> np.ndarray:
        return self._stream.resample_chunk(np.ascontiguousarray(audio), last)
