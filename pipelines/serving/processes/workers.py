"""The two ways to run a server's parts: as processes, or as threads of one process."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

Worker = BaseProcess | threading.Thread

HAS_PROCESSES = sys.platform == "linux"  # elsewhere, a fork is unsafe or does not exist


class Doorway:
    """Where front ends get their sockets to one engine. It has no address, so no other program can reach it.

    It outlasts the engine. A socket that is asked for while the model is unloaded waits here, which wakes the model.
    """

    def __init__(self, between_processes: bool) -> None:
        self._passed: deque[socket.socket] | None = None if between_processes else deque()
        self._outside, self.bell = socket.socketpair()  # it has a byte to read for each socket that waits
        self.bell.setblocking(False)

    def connect(self) -> socket.socket:
        """Return a front end's end of a new connection."""
        ours, theirs = socket.socketpair()
        if self._passed is None:
            with theirs:
                socket.send_fds(self._outside, [b"."], [theirs.fileno()])
        else:
            self._passed.append(theirs)
            self._outside.send(b".")
        return ours

    def accept(self) -> socket.socket | None:
        """Return the engine's end of a connection, if one waits."""
        with suppress(BlockingIOError):
            if self._passed is None:
                _, (descriptor,), _, _ = socket.recv_fds(self.bell, 1, 1)
                return socket.socket(fileno=descriptor)
            self.bell.recv(1)
            return self._passed.popleft()
        return None

    @property
    def has_caller(self) -> bool:
        return bool(wait([self.bell], timeout=0))

    def turn_away(self) -> None:
        """Close the connections that wait."""
        while (connection := self.accept()) is not None:
            connection.close()

    def close(self) -> None:
        self.turn_away()
        self._outside.close()
        self.bell.close()


class Workers:
    """Starts workers. A process is a fork, so it needs no imports of its own, and its parent never touches CUDA."""

    def __init__(self, as_processes: bool) -> None:
        self.as_processes = as_processes
        self.listeners: list[socket.socket] = []  # of which a process keeps only its own

    def start(self, name: str, work: Callable[[], None], listener: socket.socket | None = None) -> Worker:
        worker: Worker
        if self.as_processes:
            others = [each for each in self.listeners if each is not listener]
            worker = multiprocessing.get_context("fork").Process(target=_as_child, args=(work, others), name=name)
        else:
            worker = threading.Thread(target=work, name=name, daemon=True)
        worker.start()
        return worker


def end_worker(worker: Worker, seconds: float) -> bool:
    """Give a worker so long to end, and then kill it. Return whether it has ended, which a thread may not have."""
    worker.join(seconds)
    if isinstance(worker, BaseProcess):
        worker.kill()
        worker.join()
    return not worker.is_alive()


def _as_child(work: Callable[[], None], unused: list[socket.socket]) -> None:
    """A terminal or a service manager signals every process, and only the supervisor knows in which order to stop."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    for listener in unused:
        listener.close()
    threading.Thread(target=_end_with_parent, name="stepgraph parent", daemon=True).start()
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # a thread that is stuck on the device or on a full pipe must not hold the process


def _end_with_parent() -> None:
    """So a supervisor that is killed leaves no orphan on the GPU."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
