"""How one sequence's steps make frames.

Step `s` gives codebook `c` its code of frame `s + first_frames[c]`, and `delay` is the steps less the whole frames.
`known` holds the codes that come before those, `[frames, codebooks]`. A step runs the backbone `passes` times, and so
takes as many positions of the cache.
"""

from collections.abc import Sequence

import numpy as np


class Parallel:
    """A step is a frame."""

    delay = first_frames = 0
    known = None
    passes = 1


class Flattened(Parallel):
    """A frame's codes are tokens of one stream: the backbone reads each before the next is drawn.

    A step still makes a whole frame. So all rows of a batch are at the same code, and a head reads only its own rows.
    """

    def __init__(self, codebooks: int) -> None:
        self.passes = codebooks


class Delayed:
    """Step `t` reads, in codebook `c`, the code of frame `t - delays[c]`.

    `read` is what was read from the step of the first frame on, `[steps, codebooks]`, up to the first that draws.
    By default that is nothing, and the first step draws the first frame's codes of delay 0.

    As a model's `pattern`, it also makes the engine go on after a head's end id until every earlier frame is whole,
    and give a codebook the id `blank` while its first frame has not come.
    """

    passes = 1

    def __init__(self, delays: Sequence[int], read: np.ndarray | None = None, *, blank: int | None = None) -> None:
        read = np.zeros((0, len(delays)), np.int64) if read is None else read
        self.blank = blank
        self.delay = max(delays) - len(read)
        self.first_frames = len(read) - np.array(delays)
        self.known = np.zeros_like(read)
        for codebook, delay in enumerate(delays):
            self.known[: max(len(read) - delay, 0), codebook] = read[delay:, codebook]


def delay_frames(frames: np.ndarray, delays: Sequence[int], steps: int, blank: int) -> np.ndarray:
    """What the first `steps` steps read of `frames`, as `[steps, codebooks]`."""
    delayed = np.full((steps, len(delays)), blank, np.int64)
    for codebook, delay in enumerate(delays):
        delayed[delay:, codebook] = frames[: max(steps - delay, 0), codebook]
    return delayed
