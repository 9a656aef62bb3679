"""The engine's loop: schedule, run, collect.

It has a thread of its own, so it works while a caller plays a chunk, and nothing that befalls a caller lands in the
middle of a turn. Each turn moves every running sequence on by a step. The host stays ahead of the device, so the next
step is already queued when a step's codes are read and sent to the codec.
"""

import threading
import time
import traceback
from collections import abc, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from ...components.codecs.streaming import Output
from ...components.errors import GenerationError, StepgraphError
from ...components.graph.runner import StageTimer
from ...components.runtime.rows import Halt
from ...components.runtime.streams import CudaStream, Readback
from ..model import Setup
from ..request import Chunk
from .request_state import RequestState, WakeUp
from .runner import ModelRunner
from .scheduler import Limits, Scheduler, Slot
from .sequence import UNBOUNDED

RUN_AHEAD_FRAMES = 16  # or two chunks, if that is more
MOST_FAILURES = 3  # with no sound between them, before the loop counts as broken
CLOSED = "The pipeline was closed before this request finished."


class Engine:
    """`explain` turns what a turn raised into the error that its requests get."""

    def __init__(
        self, setup: Setup, runner: ModelRunner, output: Output, explain: Callable[[Exception], Exception]
    ) -> None:
        self.runner = runner
        self.output = output
        self.stream = runner.stream
        limits = Limits(runner.slots, max(RUN_AHEAD_FRAMES, 2 * output.chunk_frames))
        self.scheduler = Scheduler(limits, setup.pool_blocks)
        # Where launching a frame is what takes the time, a second one in the queue only delays the first's sound.
        self.frames_ahead = 2 if runner.are_graphs else 1
        self.wake_up = WakeUp()
        self._slots = self.scheduler.slots
        self._codebooks = setup.model.codebooks
        self._sample_rate = setup.codec.sample_rate if setup.opened_codec else 0
        self._frames_to_sound = 1 + (setup.codec.lookahead if setup.opened_codec else 0)
        self._explain = explain
        self._in_flight: deque[tuple[Readback, dict[int, Slot]]] = deque()
        self._readbacks = deque(Readback(runner.rows.report) for _ in range(2))
        self._turn = threading.Lock()
        self._turn_began: float | None = None  # None between turns
        self._failures = 0
        self._lost_device = self._stopping = False
        self._thread = threading.Thread(target=self._run, name="stepgraph loop", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def submit(self, requests: abc.Sequence[RequestState]) -> None:
        """From any thread, but not beside `release`."""
        self.scheduler.submit(requests)
        self.wake_up.set()

    def settle(self) -> None:
        """From any other thread: return once a turn has found nothing to do without news from a caller."""
        while self._take_turn():
            pass

    def fault(self, stall_seconds: float) -> str | None:
        """Why no request can count on it, if that is so. For any thread."""
        began = self._turn_began
        if not self._thread.is_alive():
            return "its thread has died"
        if self._lost_device or self._failures >= MOST_FAILURES:
            return "the device keeps failing"
        if began is not None and time.perf_counter() - began > stall_seconds:
            return f"one frame has taken over {stall_seconds:g} s"
        return None

    def stop(self) -> None:
        """End the thread, and with it every request. Safe to repeat, and from the garbage collector."""
        self._stopping = True
        self.wake_up.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def release(self) -> None:
        self.stop()
        self.runner.release()
        self.output.release()

    @contextmanager
    def timing_stages(self) -> Iterator[StageTimer]:
        """Time the prefill, each stage of a frame and the codec. Enter it and leave it with no request open."""
        timer = StageTimer()
        self.settle()
        with self._turn, self.stream.active():
            self.runner.time_with(timer)
        try:
            yield timer
        finally:
            with self._turn:
                self.stream.synchronize()
                self.runner.time_with(None)

    def _timing(self, name: str, stream: CudaStream) -> AbstractContextManager[None]:
        return nullcontext() if self.runner.timer is None else self.runner.timer.timing(name, stream)

    def _run(self) -> None:
        while not self._stopping:
            if not self._take_turn():
                self.wake_up.wait()
        with self._turn:
            self._abandon_all(GenerationError(CLOSED))

    def _take_turn(self) -> bool:
        with self._turn:
            self._turn_began = time.perf_counter()
            try:
                with self.stream.active():
                    busy = self._advance()
            except Exception as error:
                self._abandon_all(self._noted(error))
                busy = False
            self._turn_began = None
        return busy

    def _noted(self, error: Exception) -> Exception:
        """Count a failure, and return the error that its requests get."""
        self._failures += 1
        traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
        return self._explain(error)

    def _advance(self) -> bool:
        """One turn. Returns whether another may have work without news from a caller."""
        self._retire_finished()
        busy = self._admit_and_update()
        self._queue_frames()
        if self._in_flight:
            busy = True
            self._read_frame()
        due = {number: np.stack(frames) for number, slot in self._slots.items() if (frames := self._due_frames(slot))}
        if due:
            with self._timing("codec", self.output.stream) if self._sample_rate else nullcontext():
                self.output.launch(due)
        if self._depth() > 1:
            if self.scheduler.has_arrivals:  # so that they wait behind one frame, not two
                self._admit_and_update()
            self._queue_frames()
        for number, output in self.output.collect().items():
            self._deliver(self._slots[number], due[number], output)
        busy |= self._render_halted()
        return self._retire_finished() or busy or bool(self._in_flight or due)

    def _admit_and_update(self) -> bool:
        """Returns whether a sequence was given a slot."""
        admitted = {number: self._slots[number] for number in self.scheduler.admit()}
        if admitted:
            self._start(admitted)
        for number, slot in self._slots.items():
            if slot.prompt is not slot.sequence.prompt:
                slot.prompt = slot.sequence.prompt
                self.runner.state.feed(number, slot.prompt)
            if slot.max_steps != slot.sequence.max_steps:
                slot.max_steps = slot.sequence.max_steps
                self.runner.rows.limit(number, slot.max_steps)
        return bool(admitted)

    def _start(self, admitted: dict[int, Slot]) -> None:
        """If they fail together, each is tried alone. If the device is at fault, the rest of the turn fails too."""
        sequences = {number: slot.sequence for number, slot in admitted.items()}
        try:
            for sequence in sequences.values():
                sequence.hooks.on_start(sequence, self)
            self.runner.capture_steps()  # a model that moves its weights has released them
            with self._timing("prefill", self.stream):
                self.runner.start(sequences, {number: slot.blocks for number, slot in admitted.items()})
            for number, sequence in sequences.items():
                self.output.reset(number, sequence.prompt.codec_context)
        except Exception as error:
            for number, slot in admitted.items():
                if len(admitted) > 1:
                    self._start({number: slot})
                else:
                    slot.sequence.error = self._noted(error)
                    self._retire(number)

    def _depth(self) -> int:
        """How many frames to keep queued. A lone request's first sound comes sooner if the codec has the card."""
        if len(self._slots) == 1:
            (slot,) = self._slots.values()
            queued_frames = slot.sequence.queued - slot.sequence.pattern.delay
            if slot.request.sounded_frames < self._frames_to_sound == queued_frames:
                return 1
        return self.frames_ahead

    def _queue_frames(self) -> None:
        while len(self._in_flight) < self._depth():
            batch = {}
            for number, slot in self._slots.items():
                sequence, paused = slot.sequence, not self.scheduler.may_run(slot)
                if paused != slot.paused:
                    slot.paused = paused
                    self.runner.rows.pause(number, paused)
                if not (paused or sequence.halt_reason) and sequence.queued < sequence.max_steps:
                    batch[number] = slot
            if not batch:
                return
            for number, slot in batch.items():
                if (update := slot.sequence.hooks.before_step(slot.sequence)) is not None:
                    self.runner.update(number, update)
            self.runner.decode({number: slot.sequence for number, slot in batch.items()})
            self._readbacks.rotate()
            self._readbacks[0].request()
            self._in_flight.append((self._readbacks[0], batch))
            for slot in batch.values():
                slot.sequence.queued += 1

    def _read_frame(self) -> None:
        readback, batch = self._in_flight.popleft()
        report = readback.wait()
        now, moved = time.perf_counter(), set()
        for number, slot in batch.items():
            sequence = slot.sequence
            if sequence.done or sequence.halt_reason:  # the step was queued past its stop
                continue
            halt, steps = report[:2, number].tolist()
            if steps > sequence.steps:
                sequence.steps = steps
                outputs = report[2:, number].copy()
                sequence.hooks.after_step(sequence, outputs)
                if not sequence.is_first_stage and (frames := sequence.pattern.frames(outputs[: self._codebooks])):
                    sequence.frames += len(frames)
                    sequence.undecoded += frames
                    moved.add(slot.request)
            if halt & Halt.FAULT:
                sequence.error = _not_finite("model", sequence.frames)
            elif halt & (Halt.END | Halt.LIMIT):
                sequence.halt_reason = "end" if halt & Halt.END else sequence.limit.reason
        for request in moved:
            request.frame_times.append(now)

    def _due_frames(self, slot: Slot) -> list[np.ndarray]:
        """A chunk is never longer than the sound before it, so a player that keeps up once never runs dry."""
        sequence = slot.sequence
        if sequence.rendering is not None:
            return []
        decoded = sequence.frames - len(sequence.undecoded)
        at_rest = sequence.halt_reason or (sequence.lacks_text and sequence.steps == sequence.queued)
        length = 1 if at_rest else min(max(decoded, 1), self.output.chunk_frames, sequence.run_ahead or UNBOUNDED)
        is_due = sequence.error is None and len(sequence.undecoded) >= length
        return sequence.undecoded[: self.output.chunk_frames] if is_due else []

    def _render_halted(self) -> bool:
        """A slice of each sequence that renders itself, so that a cancel is seen soon. Returns whether any did."""
        halted = [(slot, slot.sequence.rendering) for slot in self._slots.values() if slot.sequence.halt_reason]
        renderings = [(slot, rendering) for slot, rendering in halted if rendering is not None]
        for slot, rendering in renderings:
            if not slot.sequence.undecoded:
                continue
            try:
                if made := next(rendering):
                    self._deliver(slot, *made)
            except StepgraphError as error:
                traceback.clear_frames(error.__traceback__)
                slot.sequence.error = error
        return bool(renderings)

    def _deliver(self, slot: Slot, codes: np.ndarray, output: np.ndarray | str) -> None:
        sequence = slot.sequence
        if isinstance(output, str):
            sequence.chunks.append(Chunk(np.zeros(0, np.float32), codes, self._sample_rate, output))
        elif np.isfinite(output).all():
            sequence.chunks.append(Chunk(output.clip(-1, 1), codes, self._sample_rate))
        else:
            sequence.error = _not_finite("codec", sequence.frames - len(sequence.undecoded))
        del sequence.undecoded[: len(codes)]
        self._failures = 0
        slot.request.note_sound(len(codes))

    def _retire_finished(self) -> bool:
        """Returns whether a row came free."""
        before = len(self._slots)
        for number, slot in list(self._slots.items()):
            is_heard = slot.sequence.halt_reason and not slot.sequence.undecoded
            if is_heard or slot.sequence.error or slot.request.cancelled:
                self._retire(number)
        return len(self._slots) < before

    def _retire(self, number: int) -> None:
        self.runner.rows.stop(number)
        self.scheduler.release(number).request.wake_reader()

    def _abandon_all(self, error: Exception) -> None:
        """Fail every request and go back to idle, from any state."""
        self.scheduler.fail_all(error)
        self._in_flight.clear()
        try:
            self.output.collect()
            with self.stream.active():
                for number in range(self.runner.rows.slots):
                    self.runner.rows.stop(number)
            self.stream.synchronize()
            self.output.stream.synchronize()
        except RuntimeError:  # a fault on the device fails every later call, and has been reported
            self._lost_device = True


def _not_finite(part: str, frame: int) -> GenerationError:
    return GenerationError(
        f"The {part} produced NaN or infinity at frame {frame}. "
        "Check that its checkpoint is intact; if it is, try dtype=float32."
    )
