"""Ctrl-C, SIGTERM and a closed terminal. The command imports this before anything slow."""

import os
import signal
import threading
import weakref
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
    """A signal handler that this module installed."""


@contextmanager
def _handling(numbers: list[int], handle: Handle, *others: Any) -> Iterator[None]:
    """Install `handle` for the block, in place of this module's handlers, Python's default and `others`.

    A handler of the program that embeds stepgraph stays, and so does a signal that `nohup` ignores.
    """
    with ExitStack() as restoring:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            before = signal.getsignal(number)
            if isinstance(before, _Handler) or before in (signal.default_int_handler, *others):
                restoring.callback(signal.signal, number, before)
                signal.signal(number, _Handler(handle))
        yield


class _Interrupt(KeyboardInterrupt):
    """A `KeyboardInterrupt` whose end can be watched. The built-in one takes no weak reference."""


class _Interrupter:
    """Turns a signal into a `KeyboardInterrupt`, and tries again until that exception has stopped the command.

    An exception inside an import would crash or print a traceback, so the interrupt waits for the import to end.
    A library can also drop the exception: Hydra does so if it comes while a config file is being opened.
    """

    def __init__(self) -> None:
        self.has_raised = False
        self._is_closed = False
        self._retry: threading.Timer | None = None

    def handle(self, number: int, frame: FrameType | None) -> None:
        if not _is_importing(frame):
            self._cancel_retry()
            raise self._watched_interrupt()
        if self._retry is not None:  # this is the user's second signal, and no output is open during an import
            os._exit(INTERRUPTED)
        self._retry_soon()

    def close(self) -> None:
        self._is_closed = True
        self._cancel_retry()

    def _watched_interrupt(self) -> KeyboardInterrupt:
        self.has_raised = True
        interrupt = _Interrupt()
        weakref.finalize(interrupt, self._retry_soon)  # if it is freed before `close`, a library has dropped it
        return interrupt

    def _retry_soon(self) -> None:
        if not self._is_closed and self._retry is None:
            self._retry = threading.Timer(RETRY_SECONDS, self._signal_again)
            self._retry.start()

    def _signal_again(self) -> None:
        self._retry = None
        if not self._is_closed:
            signal.raise_signal(signal.SIGTERM)

    def _cancel_retry(self) -> None:
        retry = self._retry
        self._retry = None
        if retry is not None:
            retry.cancel()


def _is_importing(frame: FrameType | None) -> bool:
    while frame is not None and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def _hang_up(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the terminal sends one, and the shell another
    signal.raise_signal(signal.SIGTERM)


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Make Ctrl-C, SIGTERM and a closed terminal end the block with a `KeyboardInterrupt`."""
    interrupter = _Interrupter()
    hangups: list[int] = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []
    with _handling(STOPS, interrupter.handle, signal.SIG_DFL), _handling(hangups, _hang_up, signal.SIG_DFL):
        try:
            yield
        finally:
            interrupter.close()
            if interrupter.has_raised:  # a library's clean-up may have put an error of its own in the interrupt's place
                raise KeyboardInterrupt


@contextmanager
def on_first_interrupt(handle: Callable[[], object]) -> Iterator[None]:
    """Have the first interrupt in the block call `handle`. Later interrupts do what they did before."""
    with ExitStack() as stack:

        def first(number: int, frame: FrameType | None) -> None:
            stack.close()
            handle()

        stack.enter_context(_handling(STOPS, first))
        yield


@contextmanager
def one_interrupt() -> Iterator[None]:
    """Have only the first interrupt in the block raise, so that the block's clean-up is never cut short."""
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
