"""Waking a thread from anywhere."""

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
