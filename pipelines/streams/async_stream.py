"""A `Stream` for asyncio."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self

from ...components.errors import InputError
from ...components.wake_up import LoopCaller
from ..contract.results import Chunk, FinishedPiece, FinishReason, Phase
from .stream import Cancellation, Stream, StreamEvent

CleanUps = list[Callable[[], object]]


class AsyncStream:
    """An async iterator of one request's `Chunk`s, as `Pipeline.astream` returns it.

    It checks and starts its request when it is first read. It stops when the reading task is cancelled, or at the end
    of an `async with` block.
    """

    def __init__(self, start: Callable[[], Awaitable[Stream]]) -> None:
        self.started: Stream | None = None  # the stream that it reads, once it has begun
        self._start = start
        self._is_closed = False
        self._has_gathered = False
        self._changed = asyncio.Event()
        self._clean_ups: CleanUps = []

    @property
    def finish_reason(self) -> FinishReason | None:
        """The finish reason says why the stream ended. It is None while the stream runs, and after an error."""
        if self.started is not None:
            return self.started.finish_reason
        return "cancelled" if self._is_closed else None

    @property
    def phases(self) -> tuple[Phase, ...]:
        """A song has a `Phase` for each part of its work, once the stream has started."""
        return () if self.started is None else self.started.phases

    @property
    def pieces(self) -> list[FinishedPiece]:
        """Each piece that has been read to its end has an entry, as in `Generation.pieces`."""
        return [] if self.started is None else self.started.pieces

    @property
    def warnings(self) -> list[str]:
        """These are the request's warnings so far."""
        return [] if self.started is None else self.started.warnings

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        while (event := await self.next_event()) is not None:
            if isinstance(event, Chunk):
                return event
        raise StopAsyncIteration

    async def begin(self) -> Stream:
        """Check the request and start it, unless that has been done."""
        if self.started is not None:
            return self.started
        self.started = stream = await self._start()  # if we are cancelled, the dropped stream stops
        if self._is_closed:
            stream.close()
            return stream
        call_soon = LoopCaller().call_soon
        stream.mailbox.wake_reader = partial(call_soon, self._changed.set)
        if stream.text_feed is not None and isinstance(stream.source, AsyncIterable):
            reading = asyncio.create_task(stream.text_feed.read(stream.source))
            self._clean_ups.append(partial(call_soon, reading.cancel))
        elif stream.text_feed is not None and isinstance(stream.source, Iterable):
            stream.text_feed.read_in_thread(stream.source)
        reader = asyncio.current_task()
        if reader is not None:  # it may be cancelled while it plays a chunk, outside `__anext__`
            on_done = partial(_stop_if_cancelled, stream.cancellation, self._clean_ups)
            reader.add_done_callback(on_done)
            self._clean_ups.append(partial(call_soon, reader.remove_done_callback, on_done))
        return stream

    async def next_event(self) -> StreamEvent | None:
        """Return the next chunk, or whatever else comes before it in the output. None is the stream's end."""
        try:
            if self.started is None and not self._is_closed:
                await self.begin()
            stream = self.started
            has_waited = False
            while stream is not None and not self._is_closed:
                self._changed.clear()
                event = stream.poll_event()
                if isinstance(event, Chunk):
                    chunk = stream.with_ready_chunks(event) if self._has_gathered else event
                    self._has_gathered = False
                    if not has_waited:
                        await asyncio.sleep(0)  # a run of ready chunks must not hold the event loop
                    return chunk
                if event is not None:
                    return event
                if stream.is_closed:
                    break
                await self._changed.wait()
                has_waited = True
        except BaseException:
            self.close()
            raise
        self.close()
        return None

    async def gather(self, seconds: float) -> None:
        """Sleep through new chunks for so long, or until a piece ends. The next chunk is then all that has come."""
        stream = self.started
        if stream is None:
            return
        mailbox = stream.mailbox
        self._has_gathered = True
        mailbox.wakes_for_chunks = False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not stream.is_closed and all(isinstance(event, Chunk) for event in mailbox.events.copy()):
                        self._changed.clear()
                        await self._changed.wait()
        finally:
            mailbox.wakes_for_chunks = True

    def steer(self, **changes: Any) -> None:
        """Change the music as `Stream.steer` does. A prompt takes a while, so give it through `asyncio.to_thread`."""
        if self.started is None:
            raise InputError("The stream has not started. Read its first chunk, or put the change in its request.")
        self.started.steer(**changes)

    def close(self) -> None:
        """Stop the request, and the reading of its live text."""
        self._is_closed = True
        if self.started is not None:
            self.started.close()
        _run_all(self._clean_ups)

    async def aclose(self) -> None:
        """Stop the request, as `close` does."""
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


def _stop_if_cancelled(cancellation: Cancellation, clean_ups: CleanUps, task: asyncio.Task[Any]) -> None:
    if task.cancelled():
        cancellation.set()
        _run_all(clean_ups)


def _run_all(clean_ups: CleanUps) -> None:
    while clean_ups:
        clean_ups.pop()()
