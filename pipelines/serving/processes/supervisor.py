"""The process that the user starts. It owns the port, takes the signals, and looks after all the other processes."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ....components.errors import InputError
from ....components.terminal import say
from ....components.wording import counted
from ...contract.sequence import UNBOUNDED
from ..card import ModelSource
from ..keys import API_KEY_VARIABLE, read_keys
from ..settings import WATCH_SECONDS, Settings, is_loopback
from .board import Board, write_fault
from .engines import Engines
from .workers import HAS_PROCESSES, Worker, Workers, end_worker

log = logging.getLogger(__name__)

MOST_FRONT_ENDS = 8  # by default; so many encode all the MP3 that one GPU speaks
BACKLOG = 2048
ENDING_SECONDS = 2.0  # for a front end to close its connections, when the server can't wait for its streams
OVERTIME_SECONDS = 10  # past a drain's end, after which a front end is killed


class Supervisor:
    """Making it checks every setting, and starts the engines. With threads in place of processes it has one front end.

    `exit` ends this process where a thread can't be waited for.
    """

    def __init__(
        self,
        sources: Sequence[ModelSource],
        settings: Settings,
        as_processes: bool = HAS_PROCESSES,
        exit: Callable[[int], object] = os._exit,
    ) -> None:
        self._settings = settings
        self._exit = exit
        self._workers = Workers(as_processes)
        has_key = bool(read_keys())
        count = _count_of_front_ends(settings, len(sources), as_processes)
        self._listeners = self._workers.listeners = _listen(settings, count)
        port = self._listeners[0].getsockname()[1]
        self.url = f"http://[{settings.host}]:{port}" if ":" in settings.host else f"http://{settings.host}:{port}"
        self.board = Board(len(sources), count)
        self.engines = Engines(sources, settings, self.board, self._workers)
        try:
            from ..app import Service  # only now, so that the web libraries are imported while the engines start
            from .front_end import FrontEnd

            self._cards = self.engines.describe()
            doorways = [engine.doorway for engine in self.engines.members]
            self.front_ends = [
                FrontEnd(Service(self._cards, doorways, settings, self.board, number), listener)
                for number, listener in enumerate(self._listeners)
            ]
        except BaseException:
            self._close()
            raise
        self._running: dict[int, Worker] = {}  # the front ends, by their numbers
        if not is_loopback(settings.host) and not has_key:
            message = "Anyone who can reach %s can use this server. Set %s to ask for a key."
            log.warning(message, self.url, API_KEY_VARIABLE)

    def run_to_end(self) -> None:
        """Serve until a drain is over. It raises the error of a model that can't be loaded."""
        say(f"loading; {self.url}/ready answers 200 once every graph is captured")
        try:
            with _signals_to(self.drain):
                for number in range(len(self.front_ends)):
                    self._start_front_end(number)
                self._supervise()
        finally:
            self.board.orders.signals = 2
            self.board.orders.drains_at = 0.0
            for worker in self._running.values():
                end_worker(worker, ENDING_SECONDS)
            have_ended = self._close()
        fault = self.board.fault
        if fault is not None:
            say(f"error: {fault}", sys.stderr)
        if fault is not None or not have_ended:
            self._exit(int(fault is not None))

    def drain(self) -> None:
        """Begin to stop, as the first signal does. A second call breaks off the streams that are still open."""
        orders = self.board.orders
        orders.drains_at = time.monotonic() + (0 if orders.signals else self._settings.unready_s)
        orders.signals += 1

    def _supervise(self) -> None:
        board = self.board
        is_announced = False
        deadline = None
        while self._running and (deadline is None or time.monotonic() < deadline):
            time.sleep(WATCH_SECONDS if is_announced else WATCH_SECONDS / 10)
            self.engines.look()
            is_ending = board.orders.signals or board.fault is not None
            if is_ending and deadline is None:
                waits = 0 if board.fault else self._settings.unready_s + self._settings.drain_s
                deadline = time.monotonic() + waits + OVERTIME_SECONDS
            for number, worker in list(self._running.items()):
                if not worker.is_alive():
                    self._replace_front_end(number, is_ending)
            has_limits = all(engine.limits is not None for engine in self.engines.members)
            if not is_announced and has_limits and all(each.is_listening for each in board.front_ends):
                say(self._ready_line())
                is_announced = True

    def _start_front_end(self, number: int) -> None:
        work = self.front_ends[number].run_to_end
        self._running[number] = self._workers.start(f"stepgraph front end {number}", work, self._listeners[number])

    def _replace_front_end(self, number: int, is_ending: bool) -> None:
        """Its socket stays open here, so the callers who come meanwhile wait for the new one."""
        had_started = self.board.front_ends[number].is_listening
        self.board.clear_calls(number)
        del self._running[number]
        if is_ending:
            self._listeners[number].close()
        elif had_started and self._workers.as_processes:
            log.warning("A front end has died, and its callers' connections with it. Another takes its place.")
            self._start_front_end(number)
        else:
            write_fault(self.board.orders, "A front end has failed. Its traceback is above.")

    def _ready_line(self) -> str:
        parts = []
        for card, engine in zip(self._cards, self.engines.members, strict=True):
            assert engine.limits is not None
            name = f"{card.name} has " if len(self._cards) > 1 else ""
            limits = counted(engine.limits.rows, "row")
            if engine.limits.streams != UNBOUNDED:
                limits += f", {counted(engine.limits.streams, 'stream')} in real time"
            parts.append(name + limits)
        processes = counted(len(self.front_ends), "front end") if self._workers.as_processes else "all in one process"
        return f"ready at {self.url} on {self.engines.members[0].device_name}: {'; '.join([*parts, processes])}"

    def _close(self) -> bool:
        for listener in self._listeners:
            listener.close()
        return self.engines.stop()


def _count_of_front_ends(settings: Settings, engines: int, as_processes: bool) -> int:
    if as_processes:
        spare_cores = len(os.sched_getaffinity(0)) - engines
        return settings.front_ends or min(max(spare_cores, 1), MOST_FRONT_ENDS)
    if (settings.front_ends or 1) > 1:
        raise InputError(f"serve.front_ends is {settings.front_ends}, and only Linux has more than 1. Leave it out.")
    return 1


def _listen(settings: Settings, count: int) -> list[socket.socket]:
    """Return a socket for each front end, all on one port. The kernel then deals the connections out evenly."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listeners = [socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)]
        if count > 1:  # that socket was to find a port in use, which ones that share theirs would not
            address = listeners[0].getsockname()
            listeners[0].close()
            listeners = [
                socket.create_server(address, family=family, backlog=BACKLOG, reuse_port=True) for _ in range(count)
            ]
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"Can't listen on serve.host={settings.host} serve.port={settings.port}: {error}. Choose another."
        ) from None
    for listener in listeners:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit these
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # closing waits for unsent bytes, which a stalled reader never takes
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2000 * settings.idle_s))
    return listeners


@contextmanager
def _signals_to(handle: Callable[[], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: handle()))
        yield
