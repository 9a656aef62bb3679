"""The pipeline as a service: whom it takes, for how long they may wait, and whether it is well."""

import asyncio
import gc
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from ...components.runtime.memory import free_unused_memory
from ..contract.live_text import LiveText
from ..contract.request import Request
from ..contract.sequence import UNBOUNDED
from ..engine.messages import CountHeldBytes, FindFault, Limits, Pacing, SetLimits, Status
from ..pipeline import Pipeline
from .call import ServedCall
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


class Admission:
    """Takes or refuses each call. `load` blocks, so give it a thread; all else is for the event loop's."""

    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        self.pipeline = pipeline
        self.settings = settings
        self.metrics = ServerMetrics()
        self.state: State = "loading"
        self.fault: str | None = None
        self.limits = Limits(0, streams=0)
        self.calls: set[ServedCall] = set()
        self.uploads = 0  # being received or encoded
        self.utterances = 0  # being spoken; one has no call until its first word has come
        self.is_crowded = False  # a call waits for room
        self.most_seconds_ahead: float | None = None  # of real time, for a server whose `send` waits for no reader
        self.stopping = asyncio.Event()
        self._newcomers: set[ServedCall] = set()  # that may not have had a row yet
        self._live_calls: set[ServedCall] = set()  # whose text is still being written
        self._is_loaded = False
        self._usual_switch = sys.getswitchinterval()
        self._add_gauges()

    @property
    def keeps_time(self) -> bool:
        """Whether the device is fast enough for the server to promise real time."""
        return self.limits.streams != UNBOUNDED

    @property
    def is_busy(self) -> bool:
        return bool(self.calls or self.uploads or self.utterances)

    def load(self, sample: Request) -> None:
        """Capture every graph, and time `sample` in every batch size."""
        self.pipeline.load()
        free_unused_memory()
        self.limits = measure_limits(self.pipeline, sample, self.settings.max_streams)
        self.pipeline.client.call(SetLimits(self.limits))
        gc.freeze()  # a full collection over torch's modules would hold up every stream
        sys.setswitchinterval(SWITCH_SECONDS)
        self._is_loaded = True
        if self.state == "loading":
            self.state = "ready"

    def release(self) -> None:
        self.pipeline.close()
        gc.unfreeze()
        sys.setswitchinterval(self._usual_switch)

    def check_ready(self) -> None:
        if self.state != "ready":
            raise APIError(503, self.state, NOT_READY[self.state])

    @asynccontextmanager
    async def call(
        self, request: Request, pacing: Pacing = Pacing.REAL_TIME, is_timed: bool = True
    ) -> AsyncIterator[ServedCall]:
        """Take a place in the queue, or refuse at once. A call that has had a row is never refused later."""
        self.check_ready()
        self._check_room()
        call = ServedCall(self.pipeline.astream(request, pacing), self.metrics, is_timed)
        self.calls.add(call)
        self._newcomers.add(call)
        if isinstance(getattr(request, "text", None), LiveText):
            self._live_calls.add(call)
        outcome = "cancelled"
        try:
            yield call
            outcome = call.finish_reason
        except Exception:
            outcome = "failed" if call.frames else "refused"
            raise
        finally:
            for calls in (self.calls, self._newcomers, self._live_calls):
                calls.discard(call)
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
        """Look after the engine and the queue, for as long as the server runs."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if not self._is_loaded or self.fault is not None:
                continue
            fault = self.pipeline.client.call(FindFault(self.settings.stall_s))
            if fault is None:
                self._watch_queue()
                continue
            self.state = "failed"
            self.fault = f"The generation loop has failed: {fault}."
            self.stopping.set()
            self.abort_all()

    def _add_gauges(self) -> None:
        client = self.pipeline.client
        watch = self.metrics.watch
        watch("ready", "1 while requests are taken", lambda: self.state == "ready")
        watch("streams", "Open streams, waiting ones included", self.count_streams)
        watch("streams_waiting", "Those that have had no row yet", self._waiting)
        watch("streams_limit", "What plays in real time", lambda: self.limits.streams * self.keeps_time)
        watch("rows", "Rows of the batch", lambda: self.limits.rows)
        watch("rows_in_use", "Those that hold a request", lambda: client.mailroom.counters.rows_in_use)
        if self.pipeline.device.type == "cuda":
            watch("gpu_memory_bytes", "All that torch holds", lambda: client.call(CountHeldBytes()))

    def count_streams(self) -> int:
        """Count the calls, but for those that only wait for more text."""
        return len(self.calls) - sum(call.latest.status is Status.AWAITING_TEXT for call in list(self._live_calls))

    def _waiting(self) -> int:
        """Count the calls that wait for their first row."""
        self._newcomers = {call for call in self._newcomers if call.latest.started_at is None}
        return sum(call.latest.status is not Status.AWAITING_TEXT for call in self._newcomers)

    def _check_room(self) -> None:
        limits = self.limits
        streams = self.count_streams()
        waiting = self._waiting()
        if self.pipeline.model.is_endless:
            is_full = streams >= min(limits.rows, limits.streams)
        else:
            free_rows = limits.rows - self.pipeline.client.mailroom.counters.rows_in_use
            free = min(free_rows, limits.streams - (streams - waiting))
            is_full = waiting >= self.settings.max_queue + max(free, 0)
        if is_full:
            busy = f"The server is full, with {streams} streams, of which {waiting} wait. Try again shortly."
            raise APIError(429, "server_busy", busy)

    def _watch_queue(self) -> None:
        longest = self.settings.max_wait_s
        now = time.perf_counter()
        self.is_crowded = self.pipeline.client.mailroom.counters.is_crowded
        for call in list(self._newcomers):
            latest = call.latest
            if latest.status is not Status.QUEUED or latest.ready_at is None:
                continue
            waited = now - latest.ready_at
            self.is_crowded |= waited > WATCH_SECONDS
            if waited > longest and self.keeps_time:
                busy = f"The server plays all that it can in real time, and had no room for {longest:g} s. Try again."
                call.abort(APIError(429, "server_busy", busy))
