"""How one sequence's steps make frames.

Step `s` gives codebook `c` its code of frame `s + first_frames[c]`, and `delay` is the steps less the whole frames.
`known` holds the codes that come before those, `[frames, codebooks]`. A step runs the backbone `passes` times, and so
takes as many positions of the cache.
"""

from collections.abc import Sequence

import numpy as np


class Parallel:
    """The pattern in which each step draws all the codes of one frame. It is the default."""

    delay = first_frames = 0
    known = None
    passes = 1


class Flattened(Parallel):
    """The pattern in which a frame's codes are tokens of one stream, so that the backbone runs once for each.

    Give the network `is_flattened=True`, and a head for each of the `codebooks`. A step still makes a whole frame. So
    all rows of a batch are at the same code, and a head reads only its own rows of the output matrix.
    """

    def __init__(self, codebooks: int) -> None:
        self.passes = codebooks


class Delayed:
    """The pattern in which codebook `c` lags by `delays[c]` steps, so that step `t` reads its frame `t - delays[c]`.

    A codebook reads the id `blank` until its first frame. An end id ends the output at the frame in which it falls. The
    engine runs on until all earlier frames are whole, and in later frames each codebook reads its own end id. No end id
    is drawn in the first `min_frames + max(delays)` steps.

    A sequence that goes on from codes of its own has `Delayed(delays, read)`. `read` is `[steps, codebooks]`: what the
    prompt read from the step of the first frame on, up to the first step that draws. By default that is nothing, and
    the first step draws the first frame's codes of delay 0.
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
    """Lay out a recording's `[frames, codebooks]` as the first `steps` steps of a `Delayed` pattern read it.

    The result is int64 `[steps, codebooks]`, with `blank` where a codebook's first frame has not come.
    """
    delayed = np.full((steps, len(delays)), blank, np.int64)
    for codebook, delay in enumerate(delays):
        delayed[delay:, codebook] = frames[: max(steps - delay, 0), codebook]
    return delayed
