"""Which frames go to the codec, and its sound to the readers."""

import traceback
from collections import deque
from dataclasses import dataclass

import numpy as np

from ...components.codecs.output import Chunks, Launch, Output
from ...components.errors import GenerationError, StepgraphError
from ..request import Chunk
from .progress import Progress, indices_of
from .scheduler import Slot
from .sequence import UNBOUNDED


@dataclass(frozen=True)
class _InFlight:
    launch: Launch
    chunks: Chunks
    slots: list[Slot]
    times: np.ndarray


class Delivery:
    """It spends Python on each chunk, and none on a frame. `silent_frames` open each stream."""

    def __init__(
        self, output: Output, slots: dict[int, Slot], progress: Progress, sample_rate: int, silent_frames: int
    ) -> None:
        self.delivered = 0  # chunks
        self.is_live = True  # a job that nobody listens to saves the codec's short passes, and the waits for them
        self.in_flight: deque[_InFlight] = deque()
        self._newest = 0  # of those, the ones launched in this turn
        self._output = output
        self._slots = slots
        self._progress = progress
        self._sample_rate = sample_rate
        self._silent_frames = silent_frames

    def due(self) -> np.ndarray:
        """A chunk is never longer than the sound before it, so a player that keeps up once never runs dry."""
        progress = self._progress
        at_rest = progress.halted | (progress.steps >= progress.fed_steps) | progress.renders
        length: int | np.ndarray = self._output.chunk_frames
        if self.is_live:
            length = np.minimum(np.maximum(progress.launched, 1), length)
        is_due = progress.ready - progress.launched >= np.where(at_rest, 1, np.minimum(length, progress.run_ahead))
        return indices_of(is_due & (progress.running | progress.halted))

    def launch(self, numbers: np.ndarray) -> None:
        """Short passes go first, since they are first sounds."""
        progress, output = self._progress, self._output
        counts = np.minimum((progress.ready - progress.launched)[numbers], output.chunk_frames)
        ends = np.where(progress.halted[numbers], progress.frames[numbers], UNBOUNDED)
        lengths = output.lengths(numbers, counts, ends)
        for length in sorted(set(lengths.tolist())):
            chosen, most = indices_of(lengths == length), output.most_rows(length)
            for rows in (chosen[first : first + most] for first in range(0, len(chosen), most)):
                self._launch(numbers[rows], counts[rows], ends[rows], length)

    def _launch(self, numbers: np.ndarray, counts: np.ndarray, ends: np.ndarray, length: int) -> None:
        if len(self.in_flight) == self._output.most_launches:
            self._collect_oldest()
        starts, slots = self._progress.launched[numbers], list(map(self._slots.__getitem__, numbers.tolist()))
        codes, times = self._progress.frames_from(numbers, starts, min(length, self._output.chunk_frames))
        chunks = Chunks(numbers, starts, counts, codes, length, ends)
        self.in_flight.append(_InFlight(self._output.launch(chunks), chunks, slots, times))
        self._newest += 1
        self._progress.launched[numbers] += counts

    def collect(self, everything: bool, is_served: bool) -> None:
        """Once a turn. Unless it `is_served`, a slot comes free in the same turn however fast the codec is, so that a
        job's batches never vary. With nobody listening that is the next turn, and the device has work meanwhile.
        """
        newest, self._newest = self._newest, 0
        if everything:
            count = len(self.in_flight)
        else:
            count = self._ready_or_urgent(not is_served) if self.is_live else len(self.in_flight) - newest
        for _ in range(count):
            self._collect_oldest()

    def _ready_or_urgent(self, waits_for_last: bool) -> int:
        """How many of the oldest launches. First chunks are urgent, and those of a short run-ahead."""
        count = len(self.in_flight)
        if not count:
            return 0
        is_urgent = (self._progress.halted & waits_for_last) | (self._progress.run_ahead != UNBOUNDED)
        for each in reversed(self.in_flight):
            chunks = each.chunks
            if np.count_nonzero((chunks.starts <= self._silent_frames) | is_urgent[chunks.slots]):
                break
            if each.launch.is_ready:  # then so are those before it
                break
            count -= 1
        return count

    def _collect_oldest(self) -> None:
        oldest = self.in_flight.popleft()
        chunks, outputs = oldest.chunks, iter(oldest.launch.wait())
        rows = zip(chunks.slots.tolist(), oldest.slots, chunks.counts.tolist(), oldest.times.tolist(), strict=True)
        for row, (number, slot, count, times) in enumerate(rows):
            output = next(outputs, None)
            if self._slots.get(number) is slot and self._progress.decoded[number] != UNBOUNDED:
                slot.request.note_frames(times[:count])
                if slot.sequence.rendering is None:
                    self._deliver(number, chunks.codes[row, :count].copy(), output)

    def render(self) -> bool:
        """A slice of each sequence that renders itself, so that a cancel is seen soon. Returns whether any did."""
        progress = self._progress
        numbers = indices_of(progress.renders & progress.halted & (progress.decoded < progress.frames)).tolist()
        for number in numbers:
            sequence = self._slots[number].sequence
            assert sequence.rendering is not None
            try:
                if made := next(sequence.rendering):
                    codes, audio = made
                    self._deliver(number, codes, audio.clip(-1, 1) if np.isfinite(audio).all() else None)
            except StepgraphError as error:
                traceback.clear_frames(error.__traceback__)
                self.fail(number, error)
        return bool(numbers)

    def fail(self, number: int, error: Exception, after_launched: bool = False) -> None:
        """It gives nothing more, or only what is already with the codec."""
        progress, sequence = self._progress, self._slots[number].sequence
        sequence.error = error
        progress.halt(number)
        if not after_launched or progress.renders[number]:
            progress.launched[number] = progress.decoded[number] = UNBOUNDED
        progress.frames[number] = min(progress.frames[number], progress.launched[number])

    def _deliver(self, number: int, codes: np.ndarray, output: np.ndarray | str | None) -> None:
        slot, sequence = self._slots[number], self._slots[number].sequence
        if output is None:
            self.fail(number, not_finite("codec", int(self._progress.decoded[number])))
            return
        if isinstance(output, str):
            sequence.chunks.append(Chunk(np.zeros(0, np.float32), codes, self._sample_rate, output))
        else:
            sequence.chunks.append(Chunk(output, codes, self._sample_rate))
        sequence.hooks.after_chunk(sequence, codes)
        self._progress.decoded[number] += len(codes)
        self.delivered += 1
        slot.request.note_sound(len(codes))


def not_finite(part: str, frame: int) -> GenerationError:
    return GenerationError(
        f"The {part} produced NaN or infinity at frame {frame}. "
        "Check that its checkpoint is intact; if it is, try dtype=float32."
    )
