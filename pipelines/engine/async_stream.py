"""A `Stream` for asyncio."""

import asyncio
from collections.abc import AsyncIterable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from ...components.errors import InputError
from ..request import Chunk, FinishReason, Phase
from .live_text import LiveText
from .request_state import RequestState
from .stream import FinishedPiece, Stream


class AsyncStream:
    """An async iterator of `Chunk`s. It starts when it is first read, and stops when the reading task is cancelled.

    `start` checks the request and may load the model, so it runs in a thread.
    """

    def __init__(self, start: Callable[[], tuple[Stream, LiveText | None]]) -> None:
        self._start = start
        self._closed = self._has_gathered = False
        self._stream: Stream | None = None
        self._text: LiveText | None = None
        self._changed = asyncio.Event()
        self._clean_ups: list[Callable[[], object]] = []

    @property
    def finish_reason(self) -> FinishReason | None:
        if self._stream is not None:
            return self._stream.finish_reason
        return "cancelled" if self._closed else None

    @property
    def phases(self) -> tuple[Phase, ...]:
        return () if self._stream is None else self._stream.phases

    @property
    def state(self) -> RequestState | None:
        return None if self._stream is None else self._stream.state

    @property
    def pieces(self) -> Sequence[FinishedPiece]:
        return () if self._stream is None else self._stream.pieces

    @property
    def piece_texts(self) -> Sequence[str]:
        """Of live text, as far as they are known. They are ahead of `pieces`."""
        return () if self._text is None else self._text.pieces

    @property
    def prompt_positions(self) -> int:
        return 0 if self._stream is None else self._stream.prompt_positions

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        try:
            if self._stream is None and not self._closed:
                await self._begin()
            else:
                await asyncio.sleep(0)  # a run of ready chunks must not hold the event loop
            while self._stream is not None and not self._closed:
                self._changed.clear()
                if chunk := self._stream.poll_all() if self._has_gathered else self._stream.poll():
                    self._has_gathered = False
                    return chunk
                if self._stream.state.cancelled:
                    break
                await self._changed.wait()
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopAsyncIteration

    async def gather(self, seconds: float) -> None:
        """Sleep through new chunks for so long, or until a piece ends. The next chunk is then all that has come."""
        if (state := self.state) is None:
            return
        self._has_gathered, state.wakes_for_chunks = True, False
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while state.sequences and not (state.sequences[0].done or state.cancelled):
                        self._changed.clear()
                        await self._changed.wait()
        finally:
            state.wakes_for_chunks = True

    def steer(self, **changes: Any) -> None:
        """As a `Stream`'s. With a prompt it takes a while, so call it through `asyncio.to_thread`."""
        if self._stream is None:
            raise InputError("The stream has not started. Read its first chunk, or put the change in its request.")
        self._stream.steer(**changes)

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    async def _begin(self) -> None:
        self._stream, text = await asyncio.to_thread(self._start)  # if we are cancelled, the dropped stream stops
        loop, request, self._text = asyncio.get_running_loop(), self._stream.state, text
        request.wake_reader = partial(_call_in, loop, self._changed.set)
        if text is not None and isinstance(text.source, AsyncIterable):
            self._clean_ups.append(partial(_call_in, loop, loop.create_task(text.read(request)).cancel))
        elif text is not None:
            text.read_in_thread(request)
        if reader := asyncio.current_task():  # it may be cancelled while it plays a chunk, outside `__anext__`
            on_done = partial(_stop_if_cancelled, request, self._clean_ups)
            reader.add_done_callback(on_done)
            self._clean_ups.append(partial(_call_in, loop, partial(reader.remove_done_callback, on_done)))

    def close(self) -> None:
        self._closed = True
        if self._stream is not None:
            self._stream.close()
        _run_all(self._clean_ups)


def _stop_if_cancelled(request: RequestState, clean_ups: list[Callable[[], object]], task: asyncio.Task) -> None:
    if task.cancelled():
        request.cancel()
        _run_all(clean_ups)


def _run_all(clean_ups: list[Callable[[], object]]) -> None:
    while clean_ups:
        clean_ups.pop()()


def _call_in(loop: asyncio.AbstractEventLoop, call: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # the event loop is closed, so nobody waits
        loop.call_soon_threadsafe(call)
