"""Stopping speech whose end token never comes."""

import numpy as np

from ..engine.sequence import Hooks, Sequence

SLOWEST_PACE = 2.5  # times as long as ordinary speech
SPARE_SECONDS = 3.0  # for the silence before and after


def budget_seconds(ordinary_seconds: float) -> float:
    return SLOWEST_PACE * ordinary_seconds + SPARE_SECONDS


class LoopGuard(Hooks):
    """Has the engine halt a sequence that is stuck in a loop. It can keep the `frames`."""

    halts_loops = True

    def __init__(self, keeps_frames: bool = False) -> None:
        self.frames: list[np.ndarray] | None = [] if keeps_frames else None

    def after_chunk(self, sequence: Sequence, codes: np.ndarray) -> None:
        if self.frames is not None:
            self.frames += list(codes.copy())  # the reader may change its own
