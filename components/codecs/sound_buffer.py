"""Where a codec's passes write their sound, and its way to the host."""

import math
from collections import deque

import numpy as np
import torch

from ..audio.samples import joined
from ..graph.step import Segment, Stage
from ..runtime.streams import Readback
from .output import Launch

MOST_LAUNCHES = 6  # that have not been waited for


class SoundBuffer:
    """For passes of up to `rows` rows, and `frames` frames in all. It holds each row's sum, and then the samples."""

    def __init__(self, rows: int, frames: int, samples_per_frame: int, channels: int, device: torch.device) -> None:
        self._first = -(-rows // 16) * 16  # of the samples, aligned
        self._samples_per_frame = samples_per_frame
        self._channels = channels
        self._values = torch.zeros(
            self._first + frames * samples_per_frame * channels, dtype=torch.float32, device=device
        )
        self._readbacks = deque(Readback(self._values) for _ in range(MOST_LAUNCHES))

    def audio(self, rows: int, frames: int) -> torch.Tensor:
        """`[rows, samples, channels]`, for a pass to write."""
        shape = (rows, frames * self._samples_per_frame, self._channels)
        return self._values[self._first :][: math.prod(shape)].view(shape)

    def finish(self, audio: torch.Tensor) -> Stage:
        """The last stage of a pass: the sums show what is not finite, and the sound is clipped to full scale."""
        sums = self._values[: len(audio)]

        def run() -> None:
            torch.sum(audio, (1, 2), out=sums)
            audio.clamp_(-1, 1)

        return Stage("finish", [Segment(run)])

    def read(self, counts: np.ndarray, frames: int) -> Launch:
        """After a pass of `frames` frames, on its stream: of its first rows, so many frames each."""
        shape = (len(counts), frames * self._samples_per_frame, self._channels)[: 2 + (self._channels > 1)]
        self._readbacks.rotate()
        self._readbacks[0].request(self._first + math.prod(shape))
        return _Sound(self._readbacks[0], self._first, shape, (counts * self._samples_per_frame).tolist())


class _Sound(Launch):
    def __init__(self, readback: Readback, first: int, shape: tuple[int, ...], lengths: list[int]) -> None:
        self._readback = readback
        self._first = first
        self._shape = shape
        self._lengths = lengths  # samples

    @property
    def is_ready(self) -> bool:
        return self._readback.is_ready

    def wait(self) -> list[np.ndarray | None]:
        values, rows = self._readback.wait(), self._shape[0]
        audio = values[self._first :][: math.prod(self._shape)].reshape(self._shape)
        each = zip(audio, self._lengths, np.isfinite(values[:rows]).tolist(), strict=True)
        return [joined([samples[:length]]) if is_finite else None for samples, length, is_finite in each]
