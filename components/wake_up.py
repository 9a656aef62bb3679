"""Waking a thread from anywhere."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue


class WakeUp:
    """Wakes one waiter. Unlike an `Event` it can be set from a signal handler and from the garbage collector."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        if self._calls.empty():
            self._calls.put(None)

    def wait(self, seconds: float | None = None) -> None:
        with suppress(Empty):
            self._calls.get(timeout=seconds)


class LoopCaller:
    """Has the event loop on which it was made call a function. From that loop's own thread it needs no system call."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        is_own_thread = threading.get_ident() == self._thread
        with suppress(RuntimeError):  # the event loop is closed, so nobody waits
            if is_own_thread:
                self._loop.call_soon(function, *arguments)
            else:
                self._loop.call_soon_threadsafe(function, *arguments)
