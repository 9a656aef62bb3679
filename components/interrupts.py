"""Ctrl-C, SIGTERM and a closed terminal. The command imports this before anything slow."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

INTERRUPTED = 130  # the exit status
RETRY_SECONDS = 0.05
STOPS: list[int] = [signal.SIGINT, signal.SIGTERM]

Handle = Callable[[int, FrameType | None], object]


class _Handler(partial):
    """One of ours."""


@contextmanager
def _handling(numbers: list[int], handle: Handle, *others: Any) -> Iterator[None]:
    """It replaces our own handlers, Python's, and `others`. A host's stays, and so does what `nohup` ignores."""
    with ExitStack() as restoring:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            before = signal.getsignal(number)
            if isinstance(before, _Handler) or before in (signal.default_int_handler, *others):
                restoring.callback(signal.signal, number, before)
                signal.signal(number, _Handler(handle))
        yield


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """All three raise `KeyboardInterrupt`, but never inside an import, which would crash or print a traceback."""
    retry: threading.Timer | None = None

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal retry
        while frame is not None and "importlib._bootstrap" not in frame.f_code.co_filename:
            frame = frame.f_back
        if frame is None:
            if retry is not None:
                retry.cancel()
            raise KeyboardInterrupt
        if retry is not None and not retry.finished.is_set():  # a second one: no output is open during an import
            os._exit(INTERRUPTED)
        retry = threading.Timer(RETRY_SECONDS, again)
        retry.start()

    def again() -> None:
        assert retry is not None
        retry.finished.set()
        signal.raise_signal(signal.SIGTERM)

    def hang_up(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the terminal sends one, and the shell another
        signal.raise_signal(signal.SIGTERM)

    hangups: list[int] = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []
    with _handling(STOPS, interrupt, signal.SIG_DFL), _handling(hangups, hang_up, signal.SIG_DFL):
        try:
            yield
        finally:
            if retry is not None:
                retry.cancel()


@contextmanager
def on_first_interrupt(handle: Callable[[], object]) -> Iterator[None]:
    """The first calls `handle`, and later ones do what they did before."""
    with ExitStack() as stack:

        def first(number: int, frame: FrameType | None) -> None:
            stack.close()
            handle()

        stack.enter_context(_handling(STOPS, first))
        yield


@contextmanager
def one_interrupt() -> Iterator[None]:
    """The first raises and later ones do nothing, so that clean-up inside the block is never cut short."""
    seen = []

    def once(number: int, frame: FrameType | None) -> None:
        seen.append(True)
        if len(seen) == 1:
            raise KeyboardInterrupt

    with _handling(STOPS, once):
        yield


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """An interrupt takes effect only when the block ends, or calls the function that it is given."""
    pending: list[int] = []

    def raise_pending() -> None:
        if pending:
            raise KeyboardInterrupt

    with _handling(STOPS, lambda number, frame: pending.append(number)):
        yield raise_pending
    for number in pending:
        signal.raise_signal(number)
