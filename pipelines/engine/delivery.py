"""Which frames go to the codec, and its sound to their sequences."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...components.codecs.output import LONG_CHUNK, Chunks, Launch, Output, SlotOutput
from ..contract.results import Chunk
from ..contract.sequence import UNBOUNDED, Sequence
from .failures import not_finite
from .progress import indices_of
from .scheduler import Scheduler, Slot

LONG_CHUNKS_HEARD = 3  # a listener who has had so much sound can wait for a long chunk, even on a full server
LONG_WAIT = 3  # steps, for which a long chunk waits for others to fill its pass


class DueChunks(NamedTuple):
    """The slots that have a chunk for the codec. Those with `long` ones fill a whole number of passes."""

    usual: np.ndarray
    long: np.ndarray


@dataclass(frozen=True)
class CodecPass:
    """One launch of the codec, whose sound has not been collected."""

    launch: Launch
    chunks: Chunks
    slots: list[Slot]
    times: np.ndarray  # [slots, frames]: when each frame's codes reached the host


class Delivery:
    """Spends Python on each chunk, and none on a frame. `silent_frames` open each of the codec's streams.

    `explain` turns what a hook raised into the error that its request gets.
    """

    def __init__(
        self,
        output: Output,
        scheduler: Scheduler,
        sample_rate: int,
        silent_frames: int,
        explain: Callable[[Exception], Exception],
    ) -> None:
        self.frames_decoded = 0
        self.in_flight: deque[CodecPass] = deque()
        self._newest = 0  # of those, the ones launched since a step was last read
        self._output = output
        self._scheduler = scheduler
        self._slots = scheduler.slots
        self._progress = scheduler.progress
        self._sample_rate = sample_rate
        self._silent_frames = silent_frames
        self._explain = explain
        self._no_slots = np.zeros(0, np.int64)
        self._lags = _lags_of(len(self._progress.queued), output)

    def note_step(self) -> None:
        """Note that the host has read another step, since which the codec has had time for its earlier passes."""
        self._newest = 0

    def due(self) -> DueChunks | None:
        """Return the slots that have a chunk for the codec, or None if none has.

        A chunk is never longer than the sound before it, so a player that keeps up once never runs dry. Work in bulk
        saves the codec those short passes. A slot with a lag waits that much longer, up to half of the sound that it
        has had.
        """
        progress = self._progress
        whole = self._longest_chunks()
        lengths = np.minimum(np.maximum(progress.launched, progress.first_chunk), whole)
        if self._lags is not None:
            lengths += np.minimum(self._lags, progress.launched // 2) * progress.may_lag
        at_rest = progress.halted | (progress.steps >= progress.fed_steps) | progress.renders
        waiting = (progress.ready - progress.launched) * (progress.running | progress.halted)  # frames
        long = self._no_slots
        can_wait = self._listeners_who_can_wait()
        if can_wait is not None:
            long = self._long_chunks(waiting * can_wait)
            lengths[can_wait] = LONG_CHUNK * self._output.chunk_frames + LONG_WAIT
            waiting[long] = 0
        usual = indices_of(waiting >= np.where(at_rest, 1, np.minimum(lengths, progress.run_ahead)))
        return DueChunks(usual, long) if len(usual) or len(long) else None

    def launch(self, due: DueChunks) -> None:
        """Send these chunks to the codec. Short passes go first, since they are first sounds."""
        progress = self._progress
        numbers = due.usual
        waiting = progress.ready - progress.launched
        counts = np.minimum(waiting, self._longest_chunks())[numbers]
        ends = np.where(progress.halted, progress.frames, UNBOUNDED)
        lengths = self._output.lengths(numbers, counts, ends[numbers])
        if len(due.long):
            long_frames = LONG_CHUNK * self._output.chunk_frames
            numbers = np.concatenate([numbers, due.long])
            counts = np.concatenate([counts, np.minimum(waiting[due.long], long_frames)])
            lengths = np.concatenate([lengths, np.full_like(due.long, long_frames)])
        ends = ends[numbers]
        for length in sorted(set(lengths.tolist())):
            chosen = indices_of(lengths == length)
            most = self._output.most_rows(length)
            for first in range(0, len(chosen), most):
                rows = chosen[first : first + most]
                self._launch(numbers[rows], counts[rows], ends[rows], length)

    def collect(self, everything: bool) -> bool:
        """Take the sound of the passes that are due, or of `everything`. Return whether there were any."""
        due = len(self.in_flight) if everything else self._passes_due()
        for _ in range(due):
            self._collect_oldest()
        return due > 0

    def collect_ready(self) -> bool:
        """Take the sound of the oldest pass if it has finished, and return whether it had."""
        is_ready = bool(self.in_flight) and self.in_flight[0].launch.is_ready
        if is_ready:
            self._collect_oldest()
        return is_ready

    def render(self) -> bool:
        """Run a slice of each sequence that renders itself, so that a cancel is seen soon. Return whether any ran."""
        progress = self._progress
        numbers = indices_of(progress.renders & progress.halted & (progress.decoded < progress.frames)).tolist()
        for number in numbers:
            slot = self._slots[number]
            assert slot.sequence.rendering is not None
            self._scheduler.note_output(slot.request)  # its phases have gone on
            try:
                made = next(slot.sequence.rendering)
            except Exception as error:
                self.fail(number, self._explain(error))
                continue
            if made is not None:
                codes, audio = made
                self._deliver(number, codes, audio.clip(-1, 1) if np.isfinite(audio).all() else None)
        return bool(numbers)

    def fail(self, number: int, error: Exception, after_launched: bool = False) -> None:
        """End a slot's sequence with an error. It gives nothing more, or only what is already with the codec."""
        progress = self._progress
        self._slots[number].sequence.error = error
        progress.halt(number)
        if not after_launched or progress.renders[number]:
            progress.launched[number] = progress.decoded[number] = UNBOUNDED
        progress.frames[number] = min(progress.frames[number], progress.launched[number])

    def _longest_chunks(self) -> np.ndarray | int:
        """Return the most frames that each slot's chunks may have."""
        if self._output.streams_single_frames:
            return np.where(self._progress.has_reader, 1, self._output.chunk_frames)
        return self._output.chunk_frames

    def _listeners_who_can_wait(self) -> np.ndarray | None:
        """Return a mask of the slots whose listeners have sound in hand, if they are enough to fill long passes.

        Each chunk costs the host the same, and on a busy server that is most of its work.
        """
        output = self._output
        if not output.long_rows:
            return None
        progress = self._progress
        long_frames = LONG_CHUNK * output.chunk_frames
        can_wait = progress.is_real_time & ~progress.is_strict & (progress.launched >= LONG_CHUNKS_HEARD * long_frames)
        fills_in_time = np.count_nonzero(can_wait) * LONG_WAIT >= output.long_rows * long_frames
        return can_wait if fills_in_time else None

    def _long_chunks(self, waiting: np.ndarray) -> np.ndarray:
        """Return as many of the slots with so many frames `waiting` as fill long passes. The most urgent go first."""
        progress = self._progress
        chunk_frames = self._output.chunk_frames
        numbers = indices_of(waiting >= np.where(progress.halted, chunk_frames + 1, LONG_CHUNK * chunk_frames))
        by_urgency = numbers[np.lexsort((-waiting[numbers], ~progress.halted[numbers]))]
        return by_urgency[: len(numbers) - len(numbers) % self._output.long_rows]

    def _launch(self, numbers: np.ndarray, counts: np.ndarray, ends: np.ndarray, length: int) -> None:
        if len(self.in_flight) == self._output.most_launches:
            self._collect_oldest()
        starts = self._progress.launched[numbers]
        slots = list(map(self._slots.__getitem__, numbers.tolist()))
        frames = length if self._output.long_rows else min(length, self._output.chunk_frames)  # a window is longer
        codes, times = self._progress.frames_from(numbers, starts, frames)
        chunks = Chunks(numbers, starts, counts, codes, length, ends)
        self.in_flight.append(CodecPass(self._output.launch(chunks), chunks, slots, times))
        self._newest += 1
        self._progress.launched[numbers] += counts

    def _passes_due(self) -> int:
        """Return how many of the oldest passes to collect now, waiting for them if need be.

        A reader gets its sound when that is ready, and is waited for only if it has none or runs close ahead. But a
        job's batches must not depend on how fast the codec is, or its sound would vary in bfloat16. So a stream's last
        chunk is waited for too, and sound with no reader is taken exactly one step later. A server's vary anyway.
        """
        progress = self._progress
        for age, codec_pass in enumerate(reversed(self.in_flight)):
            slots = codec_pass.chunks.slots
            has_reader = progress.has_reader[slots]
            readers = np.count_nonzero(has_reader)
            is_due = readers < len(slots) and age >= self._newest
            if readers and not is_due:
                # A compressing encoder gives its first bytes only with a served stream's second frame.
                is_first = codec_pass.chunks.starts <= self._silent_frames + progress.is_real_time[slots]
                is_urgent = progress.is_strict | (progress.halted & ~progress.is_real_time)
                is_due = (
                    bool(np.count_nonzero(has_reader & (is_first | is_urgent[slots]))) or codec_pass.launch.is_ready
                )
            if is_due:  # then so are those before it
                return len(self.in_flight) - age
        return 0

    def _collect_oldest(self) -> None:
        oldest = self.in_flight.popleft()
        chunks = oldest.chunks
        outputs = iter(oldest.launch.wait())
        rows = zip(chunks.slots.tolist(), oldest.slots, chunks.counts.tolist(), oldest.times.tolist(), strict=True)
        for row, (number, slot, frames, times) in enumerate(rows):
            output = next(outputs, None)
            if self._slots.get(number) is slot and self._progress.decoded[number] != UNBOUNDED:
                slot.request.frame_times += times[:frames]
                if slot.sequence.rendering is None:
                    self._deliver(number, chunks.codes[row, :frames].copy(), output)

    def _deliver(self, number: int, codes: np.ndarray, output: SlotOutput) -> None:
        slot = self._slots[number]
        sequence = slot.sequence
        first_frame = int(self._progress.decoded[number])
        if output is None or isinstance(output, Exception):
            self.fail(number, not_finite("codec", first_frame) if output is None else self._explain(output))
            return
        try:
            sequence.hooks.after_chunk(sequence, codes)
        except Exception as error:
            self.fail(number, self._explain(error))
            return

        if isinstance(output, str):
            chunk = Chunk(np.zeros(0, np.float32), codes, self._sample_rate, output)
        else:
            chunk = Chunk(output, codes, self._sample_rate)
        if sequence.words or sequence.changes:
            chunk = _annotated(chunk, sequence, first_frame + len(codes))
        request = slot.request
        request.outbox.add_chunk(sequence, chunk)
        if sequence.kept_chunks is not None:  # the reader may change its own arrays
            sequence.kept_chunks.append(replace(chunk, audio=chunk.audio.copy(), codes=codes.copy()))

        self._progress.decoded[number] = first_frame + len(codes)
        self.frames_decoded += len(codes)
        request.first_sound_at = request.first_sound_at or time.perf_counter()
        request.sounded_frames += len(codes)
        if request.pacing.has_reader:
            self._scheduler.note_output(request)


def _lags_of(slots: int, output: Output) -> np.ndarray | None:
    """Return the frames by which each slot's chunks are put off, or None if none are.

    Rows that begin together would all have a chunk after the same step, and none after the next few. With these lags
    the codec's full passes are spread over the steps. Rows that fit in one pass have none.

    A server's rows and a job's come at all times, so they don't lag. A listener has no sound to spare, and a job's row
    would only come free later.
    """
    if not output.reads_device:
        return None
    whole = output.chunk_frames
    passes = np.arange(slots) // output.most_rows(output.window or whole)
    lags = passes % whole
    return lags if lags.any() else None


def _annotated(chunk: Chunk, sequence: Sequence, end_frame: int) -> Chunk:
    """Return a chunk with the sequence's words and changes that come before this frame."""
    words = []
    while sequence.words and sequence.words[0].frame < end_frame:
        words.append(sequence.words.popleft())
    changes = []
    while sequence.changes and sequence.changes[0]["frame"] < end_frame:
        changes.append(sequence.changes.popleft())
    frame_samples = len(chunk.audio) // len(chunk.codes)
    return replace(
        chunk,
        timestamps=tuple((word.text, word.frame * frame_samples / chunk.sample_rate) for word in words),
        word_spans=tuple(word.span for word in words),
        changes=tuple(changes),
    )
