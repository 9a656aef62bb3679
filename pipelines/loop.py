"""The generation loop that every pipeline shares.

It has no thread: whoever wants a chunk advances it, and that moves every running request on by a frame. The host stays
ahead of the device, so the next frame is already queued when a frame's codes are read and sent to the codec.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np

from stepgraph.components.cache.storage import KVCache
from stepgraph.components.errors import GenerationError
from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.graph.runner import Runner
from stepgraph.components.graph.step import Step
from stepgraph.components.graph.timing import StageTimer, TimedRunner
from stepgraph.components.runtime.lane import Lane, Readback
from stepgraph.components.runtime.rows import Halt, HostSpan, RowState, Span, bucket_for, buckets
from stepgraph.components.sampling.noise import noise_key
from stepgraph.pipelines.job import Chunk, Job

log = logging.getLogger(__name__)

UNREAD_CHUNKS = 4  # a request with this many waits for its reader


class FrameMaker(Protocol):
    """The model's side of a pipeline. The loop calls it inside the decoder's lane."""

    rows: RowState
    cache: KVCache

    def step(self, span: Span) -> Step:
        """One frame for the slots of `span`. It changes nothing in a halted slot."""

    def admit(self, slot: int, prompt: Any) -> int:
        """Prepare a slot, and return the position of the first frame's pass."""

    def release(self) -> None:
        """Free the graphs."""


class Renderer(Protocol):
    """What turns codes into output, a chunk at a time: a codec, or a tokenizer."""

    lane: Lane
    chunk_frames: int

    @property
    def bytes_per_frame(self) -> float: ...

    def reset(self, slot: int) -> None: ...

    def launch(self, chunks: Mapping[int, np.ndarray]) -> None:
        """Start on each slot's next codes, `[frames, codebooks]`."""

    def collect(self) -> Mapping[int, np.ndarray | str]:
        """Wait for the last launch, and return each slot's samples or text."""

    def release(self) -> None: ...


class GenerationLoop:
    def __init__(
        self, maker: FrameMaker, renderer: Renderer, policy: GraphPolicy, lane: Lane, sample_rate: int
    ) -> None:
        self._maker, self._renderer, self.lane, self._sample_rate = maker, renderer, lane, sample_rate
        self._rows, self._policy = maker.rows, policy
        self._timer: StageTimer | None = None
        self._timed_runners: dict[int, TimedRunner] = {}
        self._lock = threading.Lock()
        self._waiting: deque[Job] = deque()
        self._running: dict[int, Job] = {}  # by slot
        self._in_flight: deque[tuple[Readback, dict[int, Job]]] = deque()
        self._batch: list[int] = []
        self._batch_sizes = buckets(1, self._rows.slots)
        self._steps: dict[int, tuple[HostSpan, Runner]] = {}
        with lane.active():
            self._readbacks = deque(Readback(self._rows.report) for _ in range(2))
            for size in reversed(self._batch_sizes):  # largest first, so the others fit in its scratch memory
                span = HostSpan(size, lane.device)
                step = maker.step(span)
                self._steps[size] = span, Runner(step, policy, lane)
        self.bytes_per_frame = step.bytes_read + renderer.bytes_per_frame  # of weights
        # Where launching a frame is what takes the time, a second one in the queue only delays the first's sound.
        self.frames_ahead = 2 if lane.stream is not None and policy.cut(step) is not None else 1

    def submit(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)

    def run_until_ready(self, job: Job) -> None:
        """Advance until `job` has a chunk, or will have no more."""
        while not job.chunks and not job.done:
            with self._lock:
                if job.chunks or job.done:
                    break
                try:
                    self._advance(job)
                except BaseException as error:  # Ctrl-C too: it can land between any two statements
                    self._abandon_all(f"Generation was interrupted by {type(error).__name__}. Send the request again.")
                    raise

    @contextmanager
    def timing_stages(self) -> Iterator[StageTimer]:
        """Time the prefill, each stage of a frame and the codec. Enter it and leave it with no request running."""
        timer = StageTimer()
        with self._lock, self.lane.active():
            self._timed_runners = {
                size: TimedRunner(runner.step, self._policy, self.lane, timer)
                for size, (_, runner) in self._steps.items()
            }
            self._timer = timer
        try:
            yield timer
        finally:
            with self._lock:
                self.lane.synchronize()
                for runner in self._timed_runners.values():
                    runner.release()
                self._timer, self._timed_runners = None, {}

    def _timing(self, name: str, lane: Lane) -> AbstractContextManager[None]:
        return nullcontext() if self._timer is None else self._timer.timing(name, lane)

    def release(self) -> None:
        with self._lock:
            self._abandon_all("The pipeline was closed before this request finished.")
            for _, runner in self._steps.values():
                runner.release()
            self._steps = {}
            self._maker.release()
            self._renderer.release()

    def _advance(self, wanted: Job) -> None:
        with self.lane.active():
            self._seat_jobs(wanted)
            self._queue_frames()
            if self._in_flight:
                self._read_frame()
            due = {slot: np.stack(job.undecoded) for slot, job in self._running.items() if self._chunk_is_due(job)}
            if due:
                with self._timing("codec", self._renderer.lane) if self._sample_rate else nullcontext():
                    self._renderer.launch(due)
            if self.frames_ahead > 1:
                self._queue_frames()
            for slot, output in self._renderer.collect().items():
                self._deliver(self._running[slot], due[slot], output)
            for job in list(self._running.values()):
                if job.halt_reason or job.error:
                    self._retire(job)

    def _seat_jobs(self, wanted: Job) -> None:
        """Free the slots of cancelled jobs, admit waiting ones, and pause those whose readers have fallen behind."""
        for job in [job for job in (*self._running.values(), *self._waiting) if job.cancelled]:
            self._retire(job)
        free = [slot for slot in range(self._rows.slots) if slot not in self._running]
        for slot in free[: len(self._waiting)]:
            job = self._running[slot] = self._waiting[0]
            job.slot = slot
            self._waiting.popleft()
            with self._timing("prefill", self.lane):
                position = self._maker.admit(slot, job.prompt)
            self._rows.start(
                slot,
                position=position,
                min_frames=job.min_frames,
                max_frames=job.max_frames,
                noise_key=noise_key(job.seed),
            )
            self._renderer.reset(slot)
        for slot, job in self._running.items():
            # While the job that drives the loop has no slot, others must run to their end, or it would never get one.
            pause = len(job.chunks) >= UNREAD_CHUNKS and wanted.slot is not None
            if pause != job.paused:
                job.paused = pause
                self._rows.pause(slot, pause)

    def _queue_frames(self) -> None:
        while len(self._in_flight) < self.frames_ahead:
            jobs = {
                slot: job
                for slot, job in self._running.items()
                if not (job.paused or job.halt_reason or job.error) and job.queued < job.max_frames
            }
            if not jobs:
                return
            size = bucket_for(len(jobs), self._batch_sizes)
            span, runner = self._steps[size]
            if list(jobs) != self._batch:
                self._batch = list(jobs)
                span.assign(dict.fromkeys(jobs, (0, 0)))  # the step finds each row's start and count itself
            self._timed_runners.get(size, runner)()
            self._readbacks.rotate()
            self._readbacks[0].request()
            self._in_flight.append((self._readbacks[0], jobs))
            for job in jobs.values():
                job.queued += 1

    def _read_frame(self) -> None:
        readback, jobs = self._in_flight.popleft()
        report = readback.wait()
        now = time.perf_counter()
        for slot, job in jobs.items():
            if job.done:  # the frame was queued past its stop
                continue
            halt, frames = report[:2, slot].tolist()
            if frames > job.frames:
                job.frames = frames
                job.frame_times.append(now)
                job.undecoded.append(report[2:, slot].copy())
            if halt & Halt.FAULT:
                job.error = _not_finite("model", frames)
            elif halt & (Halt.END | Halt.LIMIT):
                job.halt_reason = "end" if halt & Halt.END else job.limit_reason

    def _chunk_is_due(self, job: Job) -> bool:
        """A chunk is never longer than the sound before it, so a player that keeps up once never runs dry."""
        decoded = job.frames - len(job.undecoded)
        length = 1 if job.halt_reason else min(max(decoded, 1), self._renderer.chunk_frames)
        return job.error is None and len(job.undecoded) >= length

    def _deliver(self, job: Job, codes: np.ndarray, output: np.ndarray | str) -> None:
        if isinstance(output, str):
            job.chunks.append(Chunk(np.zeros(0, np.float32), codes, self._sample_rate, output))
        elif np.isfinite(output).all():
            job.chunks.append(Chunk(output.clip(-1, 1), codes, self._sample_rate))
        else:
            job.error = _not_finite("codec", job.frames - len(codes))
        job.undecoded.clear()

    def _retire(self, job: Job) -> None:
        if job.slot is None:
            self._waiting.remove(job)
        else:
            self._rows.stop(job.slot)
            del self._running[job.slot]
        if job.limit_warning and job.halt_reason == job.limit_reason:
            log.warning(job.limit_warning)
        job.done = True

    def _abandon_all(self, reason: str) -> None:
        """Fail every job and go back to idle, from any state."""
        for job in (*self._running.values(), *self._waiting):
            job.error, job.done = GenerationError(reason), True
        self._running.clear()
        self._waiting.clear()
        self._in_flight.clear()
        self._batch = []
        self._renderer.collect()
        with self.lane.active():
            for slot in range(self._rows.slots):
                self._rows.stop(slot)
        self.lane.synchronize()


def _not_finite(part: str, frame: int) -> GenerationError:
    return GenerationError(
        f"The {part} produced NaN or infinity at frame {frame}. "
        "Check that its checkpoint is intact; if it is, try dtype=float32."
    )
