"""How one sequence's steps make frames.

`frames` gives those that one more step's codes complete, and `delay` is the steps less the frames, once frames come.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Parallel:
    """A step is a frame."""

    offset: int = 0  # added to each draw
    delay = 0

    def frames(self, codes: np.ndarray) -> list[np.ndarray]:
        return [codes + self.offset]


class Delayed:
    """Step `t` reads, in codebook `c`, the code of frame `t - delays[c]`.

    `known` is what was read from the step of the first frame on, `[steps, codebooks]`, up to the first that draws.
    """

    def __init__(self, delays: Sequence[int], known: np.ndarray) -> None:
        self.delay = max(delays) - len(known)
        self._spread = max(delays) + 1  # steps, of one frame
        self._places = np.array(delays), np.arange(len(delays))
        self._steps = list(known)

    def frames(self, codes: np.ndarray) -> list[np.ndarray]:
        self._steps.append(codes)
        frames = []
        while len(self._steps) >= self._spread:
            frames.append(np.stack(self._steps[: self._spread])[self._places])
            del self._steps[0]
        return frames


def delay_frames(frames: np.ndarray, delays: Sequence[int], steps: int, blank: int) -> np.ndarray:
    """What the first `steps` steps read of `frames`, as `[steps, codebooks]`."""
    delayed = np.full((steps, len(delays)), blank, np.int64)
    for codebook, delay in enumerate(delays):
        delayed[delay:, codebook] = frames[: max(steps - delay, 0), codebook]
    return delayed
