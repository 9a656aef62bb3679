"""How far each slot has come, in arrays on the host, so that a frame takes no Python for each row."""

import math
from typing import NamedTuple

import numpy as np

from ..contract.sequence import UNBOUNDED, Hooks, Sequence
from .messages import Pacing

LOOP_SECONDS = 4  # longer than any pause, in which one code may rightly repeat
LONGEST_CYCLE = 8  # frames
EVERY_STEP, NO_STEP = -(2**31), -(2**31) + 1  # in place of a watched output


def indices_of(flags: np.ndarray) -> np.ndarray:
    """A turn's time is mostly NumPy's own for each call, and `flatnonzero`, `any` and `clip` each make several."""
    return flags.nonzero()[0]


class Pace(NamedTuple):
    """What its request's pacing means for one sequence."""

    pacing: Pacing
    run_ahead: int = UNBOUNDED  # unread frames at which it pauses
    is_strict: bool = False  # it pauses there even while others wait for its slot


class Progress:
    """Arrays are `[slots]`. Those of a free slot mean nothing, but for the flags, which are false.

    It also has the host's copy of the ring of frames, and when each of those came. The codec needs `lookahead`
    frames after those that it decodes, and reads up to `window` frames before them.
    """

    def __init__(
        self,
        slots: int,
        codebooks: int = 1,
        ring_frames: int = 1,
        lookahead: int = 0,
        window: int = 0,
        code_dtype: str = "int64",
        frames_per_second: float = 0.0,
    ) -> None:
        def integers() -> np.ndarray:
            return np.zeros(slots, np.int64)

        self._counts = np.zeros((3, slots), np.int64)
        self.queued, self.steps, self.frames = self._counts  # as a `Sequence` has them
        self.launched = integers()  # frames sent to the codec
        self.decoded = integers()  # frames that are back from it
        self.read = integers()  # frames, as last heard from the reader
        self.delay = integers()
        self.min_frames = integers()
        self.max_steps = integers()
        self.fed_steps = integers()  # that it has text for
        self.paged_steps = integers()  # that it has blocks for
        self.run_ahead = integers()  # unread frames at which it pauses
        self.first_chunk = integers()  # frames; later chunks double, up to the codec's length
        self.watched = integers()
        self.first_frames = np.zeros((slots, codebooks), np.int64)
        self._newest_frame = integers()  # of `first_frames`

        self._flags = np.zeros((10, slots), bool)
        self.running, self.halted = self._flags[:2]  # a slot that is being prefilled is neither
        self.paused = self._flags[2]  # on the device
        self.has_reader, self.is_real_time, self.is_strict, self.may_lag = self._flags[3:7]  # from its pace
        self.renders, self.steers, self._halts_loops = self._flags[7:]  # from its hooks

        self.ring_frames = ring_frames
        self._lookahead = lookahead
        self._ring_room = ring_frames - window + lookahead  # for frames that are not yet decoded
        self._codes = np.zeros((slots, ring_frames, codebooks), code_dtype)
        self._codebooks = np.arange(codebooks)
        self._times = np.zeros((slots, ring_frames))  # by perf_counter
        self._last_watched = integers()
        self._recent = np.zeros((slots, LONGEST_CYCLE), np.int64)  # first codes, newest first
        self._repeats = np.zeros_like(self._recent)  # how many codes running equal the one 1, 2, ... frames before
        loop_frames = max(math.ceil(LOOP_SECONDS * frames_per_second), 2 * LONGEST_CYCLE)
        self._loop_repeats = loop_frames - np.arange(1, LONGEST_CYCLE + 1)  # that make a loop, by the cycle's length

    def start(self, slot: int, sequence: Sequence, pace: Pace) -> None:
        pattern = sequence.pattern
        hooks = sequence.hooks
        self._counts[:, slot] = self.launched[slot] = self.decoded[slot] = self.read[slot] = 0
        sequence.counts = self._counts[:, slot]
        self.delay[slot] = UNBOUNDED if sequence.is_first_stage else pattern.delay
        self.min_frames[slot] = sequence.min_frames
        self.paged_steps[slot] = UNBOUNDED
        self._set_pace(slot, pace)
        self.steers[slot] = type(hooks).before_step is not Hooks.before_step
        watched = EVERY_STEP if hooks.watched_output is None else hooks.watched_output
        self.watched[slot] = NO_STEP if type(hooks).after_step is Hooks.after_step else watched
        self._halts_loops[slot] = hooks.halts_loops
        self._recent[slot], self._repeats[slot], self._last_watched[slot] = -1, 0, -UNBOUNDED
        self.first_frames[slot], self._newest_frame[slot] = pattern.first_frames, 0
        if pattern.known is not None:
            self._codes[slot, : len(pattern.known)] = pattern.known
            self._times[slot], self._newest_frame[slot] = 0, len(pattern.known)
        self.update(slot, sequence)

    def _set_pace(self, slot: int, pace: Pace) -> None:
        self.has_reader[slot] = pace.pacing.has_reader
        self.is_real_time[slot] = pace.pacing is Pacing.REAL_TIME
        self.is_strict[slot] = pace.is_strict
        self.may_lag[slot] = pace.pacing is Pacing.STREAM or pace.pacing is Pacing.WHOLE
        self.run_ahead[slot] = pace.run_ahead
        self.first_chunk[slot] = UNBOUNDED if pace.pacing is Pacing.BULK else 1

    def update(self, slot: int, sequence: Sequence) -> None:
        """Take in what a sequence's plan or its hooks may have changed."""
        self.max_steps[slot] = sequence.max_steps
        self.fed_steps[slot] = sequence.prompt.fed_steps + 1 if sequence.open else UNBOUNDED

    def halt(self, slot: int) -> None:
        self.running[slot], self.halted[slot] = False, True

    def release(self, slot: int) -> None:
        self._flags[:, slot] = False

    @property
    def ready(self) -> np.ndarray:
        """The frames that the codec can decode."""
        return self.frames - self._lookahead * ~self.halted if self._lookahead else self.frames

    def may_run(self, heeds_readers: bool) -> np.ndarray:
        """Return whether each slot has the text for another step, room in the ring, and a reader near enough."""
        unread = self.ready - self.read + self.queued - self.steps
        is_ahead = unread >= self.run_ahead
        if not heeds_readers:
            is_ahead &= self.is_strict
        is_full = self.queued + self._newest_frame - self.decoded >= self._ring_room
        is_held = is_ahead | (is_full & ~self.renders & (self.delay != UNBOUNDED))
        return self.running & (self.queued < np.minimum(self.max_steps, self.fed_steps)) & ~is_held

    def record(self, slots: np.ndarray, outputs: np.ndarray, now: float) -> None:
        """One more step of these slots has come, with `outputs` of `[slots, outputs]`."""
        steps = self.steps[slots]
        places = (steps[:, None] + self.first_frames.take(slots, 0)) % self.ring_frames
        self._codes[slots[:, None], places, self._codebooks] = outputs[:, : len(self._codebooks)]
        self.steps[slots] = steps = steps + 1
        self.frames[slots] = frames = np.maximum(steps - self.delay[slots], 0)
        self._times[slots, (frames - 1) % self.ring_frames] = now

    def watching(self, slots: np.ndarray, outputs: np.ndarray) -> list[int]:
        """After `record`: the rows of `outputs` whose `after_step` is due."""
        watched = self.watched[slots]
        is_due = watched != NO_STEP
        if np.count_nonzero(is_due):
            values = outputs[np.arange(len(slots)), watched % outputs.shape[1]]
            is_due &= (watched == EVERY_STEP) | (values != self._last_watched[slots])
            self._last_watched[slots] = values
        return indices_of(is_due).tolist()

    def looping(self, slots: np.ndarray, codes: np.ndarray) -> list[int]:
        """After `record`: the slots whose first codes have been one short cycle for `LOOP_SECONDS`."""
        halts = self._halts_loops[slots]
        if not np.count_nonzero(halts):
            return []
        recent = self._recent[slots]
        self._repeats[slots] = repeats = (self._repeats[slots] + 1) * (recent == codes[:, None])
        self._recent[slots] = np.concatenate([codes[:, None], recent[:, :-1]], 1)
        is_cycle = repeats >= self._loop_repeats
        if not np.count_nonzero(is_cycle):
            return []
        return slots[is_cycle.any(1) & halts & (self.steps[slots] >= self.min_frames[slots])].tolist()

    def frames_from(self, slots: np.ndarray, starts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Their codes, `[slots, length, codebooks]`, and their times, which are 0 for those that were known."""
        places = slots[:, None], (starts[:, None] + np.arange(length)) % self.ring_frames
        return self._codes[places], self._times[places]
