"""Getting a stream's sound to a caller who may be slow, or gone."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from ...components.audio.encoding import Encoder
from .admission import Call
from .errors import APIError

MessageT = TypeVar("MessageT")

_ENCODING = ThreadPoolExecutor(4, "stepgraph encoding")  # apart from the threads that start requests


async def encoded(call: Call, encoder: Encoder) -> AsyncIterator[bytes]:
    """The first item comes with the first sound, even if the encoder still holds all of that back."""
    in_thread = partial(asyncio.get_running_loop().run_in_executor, _ENCODING)
    async for chunk in call:
        yield encoder.write(chunk.audio) if encoder.is_quick else await in_thread(encoder.write, chunk.audio)
    yield encoder.finish() if encoder.is_quick else await in_thread(encoder.finish)


def impatient(send: Callable[[MessageT], Awaitable[None]], seconds: float) -> Callable[[MessageT], Awaitable[None]]:
    async def sending(message: MessageT) -> None:
        try:
            async with asyncio.timeout(seconds):
                await send(message)
        except TimeoutError:
            raise APIError(408, "timeout", f"The caller read nothing for {seconds:g} s.") from None

    return sending


async def first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Run them side by side until one ends, cancel the others, and raise what that one did."""
    tasks = list(map(asyncio.create_task, work))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
