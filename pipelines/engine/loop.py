"""The generation loop that every pipeline shares.

It has a thread of its own, so it works while a caller plays a chunk, and nothing that befalls a caller lands in the
middle of a turn. Each turn moves every running job on by a frame. The host stays ahead of the device, so the next frame
is already queued when a frame's codes are read and sent to the codec.
"""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from ...components.errors import GenerationError, StepgraphError
from ...components.graph.policy import GraphPolicy
from ...components.graph.timing import StageTimer
from ...components.runtime.rows import Halt
from ...components.runtime.streams import CudaStream, Readback
from ...components.sampling.noise import noise_key
from ..parts import Parts
from .request_state import RequestState, WakeUp
from .runner import FrameSteps
from .scheduler import Limits, Scheduler, Seat
from .sequence import UNBOUNDED, Chunk, Job

RUN_AHEAD_FRAMES = 16  # or two chunks, if that is more
MOST_FAILURES = 3  # with no sound between them, before the loop counts as broken
CLOSED = "The pipeline was closed before this request finished."


class GenerationLoop:
    """`explain` turns what a turn raised into the error that its requests get. `silent_frames` open every stream."""

    def __init__(
        self,
        parts: Parts,
        policy: GraphPolicy,
        cuda_stream: CudaStream,
        sample_rate: int,
        silent_frames: int,
        explain: Callable[[Exception], Exception],
    ) -> None:
        self._maker, self._renderer, self._rows = parts.maker, parts.renderer, parts.maker.rows
        self.parts, self.cuda_stream, self._sample_rate, self._explain = parts, cuda_stream, sample_rate, explain
        self._frames_to_sound = silent_frames + 1
        shares = Limits(self._rows.slots, max(RUN_AHEAD_FRAMES, 2 * self._renderer.chunk_frames))
        self._seating = Scheduler(shares, self._maker.cache.pool_positions)
        self._seats = self._seating.seats
        self._in_flight: deque[tuple[Readback, dict[int, Seat]]] = deque()
        with cuda_stream.active():
            self._readbacks = deque(Readback(self._rows.report) for _ in range(2))
            self.steps = FrameSteps(self._maker, policy, cuda_stream)
        # Where launching a frame is what takes the time, a second one in the queue only delays the first's sound.
        self.frames_ahead = 2 if self.steps.are_graphs else 1
        self.bell, self._turn, self._stopping = WakeUp(), threading.Lock(), False
        self._turn_began: float | None = None  # None between turns
        self._failures, self._lost_device = 0, False
        self._thread = threading.Thread(target=self._run, name="stepgraph loop", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def submit(self, orders: Sequence[RequestState]) -> None:
        """From any thread, but not beside `release`."""
        self._seating.submit(orders)
        self.bell.ring()

    def share(self, shares: Limits) -> None:
        self._seating.shares = shares

    @property
    def rows_in_use(self) -> int:
        return len(self._seats)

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
        self.bell.ring()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def release(self) -> None:
        self.stop()
        self.steps.release()
        self._maker.release()
        self._renderer.release()

    @contextmanager
    def timing_stages(self) -> Iterator[StageTimer]:
        """Time the prefill, each stage of a frame and the codec. Enter it and leave it with no request open."""
        timer = StageTimer()
        with self._turn, self.cuda_stream.active():
            self._retire_finished()
            self.steps.time_with(timer)
        try:
            yield timer
        finally:
            with self._turn:
                self.cuda_stream.synchronize()
                self.steps.time_with(None)

    def _timing(self, name: str, cuda_stream: CudaStream) -> AbstractContextManager[None]:
        return nullcontext() if self.steps.timer is None else self.steps.timer.timing(name, cuda_stream)

    def _run(self) -> None:
        while not self._stopping:
            with self._turn:
                self._turn_began = time.perf_counter()
                try:
                    with self.cuda_stream.active():
                        busy = self._advance()
                except Exception as error:
                    self._abandon_all(self._noted(error))
                    busy = False
                self._turn_began = None
            if not busy:
                self.bell.wait()
        self._abandon_all(GenerationError(CLOSED))

    def _noted(self, error: Exception) -> Exception:
        """Count a failure, and return the error that its requests get."""
        self._failures += 1
        traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
        return self._explain(error)

    def _advance(self) -> bool:
        """One turn. Returns whether another may have work without news from a caller."""
        self._retire_finished()
        busy = self._admit_and_amend()
        self._queue_frames()
        if self._in_flight:
            busy = True
            self._read_frame()
        due = {slot: np.stack(frames) for slot, seat in self._seats.items() if (frames := self._due_frames(seat.job))}
        if due:
            with self._timing("codec", self._renderer.stream) if self._sample_rate else nullcontext():
                self._renderer.launch(due)
        if self._depth() > 1:
            if self._seating.has_arrivals:  # so that they wait behind one frame, not two
                self._admit_and_amend()
            self._queue_frames()
        for slot, output in self._renderer.collect().items():
            self._deliver(self._seats[slot], due[slot], output)
        busy |= self._render_halted()
        return self._retire_finished() or busy or bool(self._in_flight or due)

    def _admit_and_amend(self) -> bool:
        """Returns whether a job was given a row."""
        seated = self._seating.newly_seated()
        for slot in seated:
            job = self._seats[slot].job
            try:
                self._admit(slot, job)
            except Exception as error:  # if the device is at fault, the rest of the turn fails too
                job.error = self._noted(error)
                self._retire(slot)
        for slot, seat in self._seats.items():
            if seat.prompt is not seat.job.prompt:
                seat.prompt = seat.job.prompt
                self._maker.amend(slot, seat.prompt)
            if seat.max_steps != seat.job.max_steps:
                seat.max_steps = seat.job.max_steps
                self._rows.limit(slot, seat.max_steps)
        return bool(seated)

    def _admit(self, slot: int, job: Job) -> None:
        if extent := self._seats[slot].extent:
            self._maker.cache.place(slot, extent.start)
        with self._timing("prefill", self.cuda_stream):
            position = self._maker.admit(slot, job.prompt)
        self.steps.capture()  # a maker that moves its weights has released them
        self._rows.start(
            slot,
            position=position,
            min_frames=job.min_frames + job.lag,
            max_frames=job.max_steps,
            noise_key=noise_key(job.seed),
        )
        self._renderer.reset(slot, job.context)

    def _depth(self) -> int:
        """How many frames to keep queued. A lone request's first sound comes sooner if the codec has the card."""
        if len(self._seats) == 1:
            (seat,) = self._seats.values()
            if seat.order.sounded_frames < self._frames_to_sound == seat.job.queued - seat.job.lag:
                return 1
        return self.frames_ahead

    def _queue_frames(self) -> None:
        while len(self._in_flight) < self._depth():
            batch = {}
            for slot, seat in self._seats.items():
                job, paused = seat.job, not self._seating.may_run(seat)
                if paused != seat.paused:
                    seat.paused = paused
                    self._rows.pause(slot, paused)
                if not (paused or job.halt_reason) and job.queued < job.max_steps:
                    batch[slot] = seat
            if not batch:
                return
            for slot, seat in batch.items():
                if seat.job.conduct is not None and (prompt := seat.job.conduct(seat.job)) is not None:
                    self._maker.amend(slot, prompt)
            self.steps.run({slot: seat.job for slot, seat in batch.items()})
            self._readbacks.rotate()
            self._readbacks[0].request()
            self._in_flight.append((self._readbacks[0], batch))
            for seat in batch.values():
                seat.job.queued += 1

    def _read_frame(self) -> None:
        readback, batch = self._in_flight.popleft()
        report = readback.wait()
        now, moved = time.perf_counter(), set()
        for slot, seat in batch.items():
            job = seat.job
            if job.done or job.halt_reason:  # the step was queued past its stop
                continue
            halt, steps = report[:2, slot].tolist()
            if steps > job.steps:
                job.steps = steps
                if frames := job.collate(job, report[2:, slot].copy()):
                    job.frames += len(frames)
                    job.undecoded += frames
                    moved.add(seat.order)
            if halt & Halt.FAULT:
                job.error = _not_finite("model", job.frames)
            elif halt & (Halt.END | Halt.LIMIT):
                job.halt_reason = "end" if halt & Halt.END else job.limit_reason
        for order in moved:
            order.frame_times.append(now)

    def _due_frames(self, job: Job) -> list[np.ndarray]:
        """A chunk is never longer than the sound before it, so a player that keeps up once never runs dry."""
        if job.rendering is not None:
            return []
        decoded = job.frames - len(job.undecoded)
        at_rest = job.halt_reason or (job.lacks_text and job.steps == job.queued)
        length = 1 if at_rest else min(max(decoded, 1), self._renderer.chunk_frames, job.run_ahead or UNBOUNDED)
        return (
            job.undecoded[: self._renderer.chunk_frames] if job.error is None and len(job.undecoded) >= length else []
        )

    def _render_halted(self) -> bool:
        """A slice of each job that renders itself, so that a cancel is seen soon. Returns whether there was any."""
        halted = [
            (seat, seat.job.rendering)
            for seat in self._seats.values()
            if seat.job.halt_reason and seat.job.rendering is not None
        ]
        for seat, rendering in halted:
            if not seat.job.undecoded:
                continue
            try:
                if made := next(rendering):
                    self._deliver(seat, *made)
            except StepgraphError as error:
                traceback.clear_frames(error.__traceback__)
                seat.job.error = error
        return bool(halted)

    def _deliver(self, seat: Seat, codes: np.ndarray, output: np.ndarray | str) -> None:
        job = seat.job
        if isinstance(output, str):
            job.chunks.append(Chunk(np.zeros(0, np.float32), codes, self._sample_rate, output))
        elif np.isfinite(output).all():
            job.chunks.append(Chunk(output.clip(-1, 1), codes, self._sample_rate))
        else:
            job.error = _not_finite("codec", job.frames - len(job.undecoded))
        del job.undecoded[: len(codes)]
        self._failures = 0
        seat.order.note_sound(len(codes))

    def _retire_finished(self) -> bool:
        """Returns whether a row came free."""
        before = len(self._seats)
        for slot, seat in list(self._seats.items()):
            if (seat.job.halt_reason and not seat.job.undecoded) or seat.job.error or seat.order.cancelled:
                self._retire(slot)
        return len(self._seats) < before

    def _retire(self, slot: int) -> None:
        self._rows.stop(slot)
        seat = self._seats.pop(slot)
        seat.job.end()
        seat.order.wake_reader()

    def _abandon_all(self, error: Exception) -> None:
        """Fail every request and go back to idle, from any state."""
        self._seating.fail_all(error)
        self._in_flight.clear()
        self.steps.batch = []
        try:
            self._renderer.collect()
            with self.cuda_stream.active():
                for slot in range(self._rows.slots):
                    self._rows.stop(slot)
            self.cuda_stream.synchronize()
            self._renderer.stream.synchronize()
        except RuntimeError:  # a fault on the device fails every later call, and has been reported
            self._lost_device = True


def _not_finite(part: str, frame: int) -> GenerationError:
    return GenerationError(
        f"The {part} produced NaN or infinity at frame {frame}. "
        "Check that its checkpoint is intact; if it is, try dtype=float32."
    )
