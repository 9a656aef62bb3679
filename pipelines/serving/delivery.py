"""Getting a stream's sound to a caller who may be slow, or gone."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import numpy as np

from ...components.audio.encoding import Encoder
from .errors import APIError

MessageT = TypeVar("MessageT")

ENCODED_AT_ONCE = 2**12  # samples: about half a millisecond of an encoder's work


class Playback:
    """A listener who plays sound as it comes. No more than `most_seconds` of it are sent ahead."""

    def __init__(self, most_seconds: float | None) -> None:
        self._most_seconds = most_seconds
        self._ends_at = 0.0

    @property
    def seconds_ahead(self) -> float:
        return max(self._ends_at - time.perf_counter(), 0.0)

    async def add(self, seconds: float) -> None:
        now = time.perf_counter()
        self._ends_at = max(self._ends_at, now) + seconds
        if self._most_seconds is not None and (early := self._ends_at - now - self._most_seconds) > 0:
            await asyncio.sleep(early)

    def clear(self) -> None:
        self._ends_at = 0.0


async def encode(encoder: Encoder, audio: np.ndarray) -> bytes:
    """Encode sound in slices, between which the event loop serves other callers.

    Threads would be slower: FFmpeg gives up Python's lock several times for each packet, and each time they would all
    fight for it. The cores are used by having several front ends.
    """
    if encoder.is_quick:
        return encoder.write(audio)
    parts = []
    for start in range(0, len(audio), ENCODED_AT_ONCE):
        if start:
            await asyncio.sleep(0)
        parts.append(encoder.write(audio[start : start + ENCODED_AT_ONCE]))
    return b"".join(parts)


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
