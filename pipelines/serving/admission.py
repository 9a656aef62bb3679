"""The pipeline as a service: whom it takes, for how long they may wait, and whether it is well."""

import asyncio
import gc
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal, Self

import torch

from ...components.runtime.memory import free_unused_memory
from ..engine.async_stream import AsyncStream
from ..engine.loop import Engine
from ..engine.memory import Budget
from ..engine.scheduler import Limits
from ..engine.sequence import UNBOUNDED
from ..pipeline import Pipeline
from ..request import Chunk, Request
from .capacity import measure_limits
from .errors import APIError
from .metrics import ServerMetrics
from .settings import Settings

WATCH_SECONDS = 0.05
SWITCH_SECONDS = 0.0005  # Python's own 5 ms would let one long request's parsing hold up a frame
State = Literal["loading", "ready", "draining", "failed"]
NOT_READY = {
    "loading": "The model is still loading. Try again once /ready answers 200.",
    "draining": "The server is shutting down. Try again, or another one.",
    "failed": "The server has failed, and is about to exit. Try again after its restart.",
}


class Call:
    """One caller's stream of chunks. `abort` ends it with an error from outside."""

    def __init__(self, stream: AsyncStream, metrics: ServerMetrics, timed: bool, continues: bool) -> None:
        self.stream, self.frames, self.continues = stream, 0, continues
        self.api_error: APIError | None = None
        self._metrics, self._timed = metrics, timed
        self._opened, self._dry_at = time.perf_counter(), 0.0
        self.was_late = False

    @property
    def is_waiting(self) -> bool:
        state = self.stream.state
        return state is None or not (state.begun or state.cancelled)

    def abort(self, api_error: APIError) -> None:
        self.api_error = self.api_error or api_error
        self.stream.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        asked, chunk = time.perf_counter(), await anext(self.stream, None)
        if self.api_error is not None:
            raise self.api_error
        if chunk is None:
            raise StopAsyncIteration
        now, seconds = time.perf_counter(), len(chunk.audio) / chunk.sample_rate
        if self._timed and not self.frames:
            self._metrics.first_audio.observe(now - self._opened)
        self.was_late |= self._timed and asked < self._dry_at < now
        self._dry_at = max(self._dry_at, now) + seconds
        self._metrics.audio.inc(seconds)
        self.frames += len(chunk.codes)
        return chunk


class Admission:
    """`load` blocks, so give it a thread. All else is for the event loop's."""

    def __init__(self, pipeline: Pipeline, settings: Settings, rows: int | None) -> None:
        self.pipeline, self.settings, self.metrics = pipeline, settings, ServerMetrics()
        self.budget = Budget(pipeline.setup, rows, settings.memory_gb)
        self.state: State = "loading"
        self.fault: str | None = None
        self.limits = Limits(0, 0, streams=0)
        self.calls: set[Call] = set()
        self.uploads = 0  # being received or encoded
        self.utterances = 0  # being spoken; between its segments one has no call
        self.is_crowded = False  # a call waits for room
        self.most_seconds_ahead: float | None = None  # of real time, for a server whose `send` waits for no reader
        self.stopping = asyncio.Event()
        self._newcomers: set[Call] = set()  # they may be waiting
        self._engine: Engine | None = None
        self._usual_switch = sys.getswitchinterval()
        watch = self.metrics.watch
        watch("ready", "1 while requests are taken", lambda: self.state == "ready")
        watch("streams", "Open streams, waiting ones included", lambda: len(self.calls))
        watch("streams_waiting", "Those that have had no row yet", self._waiting)
        watch("streams_limit", "What plays in real time", lambda: self.limits.streams * self.keeps_time)
        watch("rows", "Rows of the batch", lambda: self.limits.rows)
        watch(
            "rows_in_use", "Those that hold a request", lambda: len(self._engine.scheduler.slots) if self._engine else 0
        )
        if pipeline.device.type == "cuda":
            watch("gpu_memory_bytes", "All that torch holds", lambda: torch.cuda.memory_reserved(pipeline.device))

    @property
    def keeps_time(self) -> bool:
        return self.limits.streams != UNBOUNDED

    @property
    def is_busy(self) -> bool:
        return bool(self.calls or self.uploads or self.utterances)

    def load(self, sample: Request) -> None:
        """Capture every graph, and time `sample` in every batch size."""
        self.budget.load(self.pipeline.load)
        engine = self.pipeline.engine
        free_unused_memory()
        self.limits = measure_limits(self.pipeline, sample, self.settings.max_streams)
        engine.scheduler.limits = self.limits
        gc.freeze()  # a full collection over torch's modules would hold up every stream
        sys.setswitchinterval(SWITCH_SECONDS)
        self._engine = engine
        if self.state == "loading":
            self.state = "ready"

    def release(self) -> None:
        self.pipeline.close()
        self.budget.lift()
        gc.unfreeze()
        sys.setswitchinterval(self._usual_switch)

    def check_ready(self) -> None:
        if self.state != "ready":
            raise APIError(503, self.state, NOT_READY[self.state])

    @asynccontextmanager
    async def call(self, request: Request, timed: bool = True, continues: bool = False) -> AsyncIterator[Call]:
        """Takes a place in the queue, or refuses at once. `timed` is false where the caller sets the pace.

        One that `continues` an utterance is refused neither by a full queue nor by a drain.
        """
        if not continues or self.state == "failed":
            self.check_ready()
            self._check_room()
        call, outcome = Call(self.pipeline.astream(request), self.metrics, timed, continues), "cancelled"
        self.calls.add(call)
        self._newcomers.add(call)
        try:
            yield call
            outcome = call.stream.finish_reason or outcome
        except Exception:
            outcome = "failed" if call.frames else "refused"
            raise
        finally:
            self.calls.discard(call)
            self._newcomers.discard(call)
            call.stream.close()
            self.metrics.requests.labels(outcome).inc()
            self.metrics.underruns.inc(call.was_late)

    def drain(self) -> None:
        """Take no more requests. Music has no end to wait for, so it stops now."""
        if self.state != "failed":
            self.state = "draining"
        self.stopping.set()
        if self.pipeline.model.is_endless:
            self.abort_all()

    def abort_all(self) -> None:
        for call in list(self.calls):
            call.abort(APIError(503, self.state, NOT_READY[self.state]))

    async def watch(self) -> None:
        """Runs for as long as the server does."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self._engine is None or self.fault is not None:
                continue
            if fault := self._engine.fault(self.settings.stall_s):
                self.state, self.fault = "failed", f"The generation loop has failed: {fault}."
                self.stopping.set()
                self.abort_all()
            else:
                self._watch_queue()

    def _waiting(self) -> int:
        self._newcomers = {call for call in self._newcomers if call.is_waiting}
        return len(self._newcomers)

    def _check_room(self) -> None:
        assert self._engine is not None
        limits, waiting = self.limits, self._waiting()
        if self.pipeline.model.is_endless:
            full = len(self.calls) >= min(limits.rows, limits.streams)
        else:
            free = min(limits.rows - len(self._engine.scheduler.slots), limits.streams - (len(self.calls) - waiting))
            full = waiting >= self.settings.max_queue + max(free, 0)
        if full:
            busy = f"The server is full, with {len(self.calls)} streams, of which {waiting} wait. Try again shortly."
            raise APIError(429, "server_busy", busy)

    def _watch_queue(self) -> None:
        longest, now, self.is_crowded = self.settings.max_wait_s, time.perf_counter(), False
        for call in list(self._newcomers):
            state = call.stream.state
            waited = now - state.ready_since if call.is_waiting and state and state.ready_since else 0.0
            self.is_crowded |= waited > WATCH_SECONDS
            if waited > longest and self.keeps_time and not call.continues:
                busy = f"The server plays all that it can in real time, and had no room for {longest:g} s. Try again."
                call.abort(APIError(429, "server_busy", busy))
