"""Stopping speech whose end token never comes."""

from collections import deque

import numpy as np

from ..engine.sequence import Hooks, Sequence

SLOWEST_PACE = 2.5  # times as long as ordinary speech
SPARE_SECONDS = 3.0  # for the silence before and after
LOOP_FRAMES, LONGEST_CYCLE = 50, 8  # 4 s: longer than any pause, in which one code may rightly repeat


def budget_seconds(ordinary_seconds: float) -> float:
    return SLOWEST_PACE * ordinary_seconds + SPARE_SECONDS


class LoopGuard(Hooks):
    """Halts a sequence whose newest `LOOP_FRAMES` first codes are one short cycle. It can keep the `frames`."""

    def __init__(self, keeps_frames: bool = False) -> None:
        self.frames: list[np.ndarray] | None = [] if keeps_frames else None
        self._recent: deque[int] = deque(maxlen=LONGEST_CYCLE)  # newest first
        self._repeats = [0] * LONGEST_CYCLE  # how many codes running equal the one 1, 2, ... frames before

    def after_step(self, sequence: Sequence, outputs: np.ndarray) -> None:
        if self.frames is not None:
            self.frames.append(outputs)
        if self(int(outputs[0])) and sequence.steps >= sequence.min_frames:
            sequence.halt_reason = "loop"

    def __call__(self, code: int) -> bool:
        for age, earlier in enumerate(self._recent):
            self._repeats[age] = self._repeats[age] + 1 if code == earlier else 0
        self._recent.appendleft(code)
        return any(repeats + cycle >= LOOP_FRAMES for cycle, repeats in enumerate(self._repeats, 1))
