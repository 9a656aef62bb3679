"""One caller's request, from when the server takes it until its last sound."""

import time

from ..contract.results import Chunk, FinishReason
from ..engine.messages import RequestOutput, Status
from ..streams.async_stream import AsyncStream
from ..streams.stream import StreamEvent
from .errors import APIError
from .metrics import ServerMetrics

NOT_STARTED = RequestOutput(id=-1)


class ServedCall:
    """Reads a caller's stream, and keeps the server's figures of it. `abort` ends it with an error from outside.

    Unless it `is_timed`, its caller sets its pace, so its first sound and its gaps say nothing of the server.
    """

    def __init__(self, stream: AsyncStream, metrics: ServerMetrics, is_timed: bool) -> None:
        self.stream = stream
        self.frames = 0
        self.was_late = False  # a listener who played its sound as it came would have run dry
        self._api_error: APIError | None = None
        self._metrics = metrics
        self._is_timed = is_timed
        self._opened_at = time.perf_counter()
        self._first_audio_seconds: float | None = None
        self._audio_seconds = 0.0
        self._dry_at = 0.0  # when that listener will have played all the sound so far

    @property
    def latest(self) -> RequestOutput:
        """What the engine last said of the request."""
        started = self.stream.started
        return NOT_STARTED if started is None else started.mailbox.latest

    @property
    def awaits_text(self) -> bool:
        return self.latest.status is Status.AWAITING_TEXT

    @property
    def finish_reason(self) -> FinishReason:
        return self.stream.finish_reason or "cancelled"

    @property
    def prompt_positions(self) -> int:
        return sum(piece.prompt_positions for piece in self.stream.pieces)

    def figures(self) -> dict[str, float | None]:
        """Return its timings so far, for the log."""
        latest = self.latest
        queued = latest.started_at - latest.ready_at if latest.started_at and latest.ready_at else None
        times = {"queue_ms": queued, "first_audio_ms": self._first_audio_seconds}
        times["total_ms"] = time.perf_counter() - self._opened_at
        milliseconds = {name: None if seconds is None else round(1e3 * seconds, 1) for name, seconds in times.items()}
        return milliseconds | {"audio_s": round(self._audio_seconds, 2)}

    def abort(self, api_error: APIError) -> None:
        self._api_error = self._api_error or api_error
        self.stream.close()

    async def next_event(self) -> StreamEvent | None:
        """Return the stream's next event, or None at its end."""
        asked_at = time.perf_counter()
        event = await self.stream.next_event()
        if self._api_error is not None:
            raise self._api_error
        if isinstance(event, Chunk):
            self._count(event, asked_at)
        return event

    def _count(self, chunk: Chunk, asked_at: float) -> None:
        now = time.perf_counter()
        seconds = len(chunk.audio) / chunk.sample_rate
        if self._first_audio_seconds is None:
            self._first_audio_seconds = now - self._opened_at
            if self._is_timed:
                self._metrics.count_first_audio(self._first_audio_seconds)
        self.was_late |= self._is_timed and asked_at < self._dry_at < now
        self._dry_at = max(self._dry_at, now) + seconds
        self._metrics.count_sound(seconds)
        self._audio_seconds += seconds
        self.frames += len(chunk.codes)
