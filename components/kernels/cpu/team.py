"""The threads that run the machine code. `native/scheduling.py` has their rules."""

import ctypes
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .machine_code import MachineCode
from .operations import SCRATCH_BYTES, TEAM_WORDS, YIELD_WORD

CACHE_LINE = 128  # bytes; the longest that processors have


@dataclass
class _Helper:
    scratch: int  # an address
    helping: Future[None] | None = None


class Team:
    """Whichever thread launches is the leader, and `threads - 1` helpers join it while there is work.

    A helper's thread starts with the first launch that has tasks to share, and ends when the team is collected.
    """

    def __init__(self, code: MachineCode, threads: int) -> None:
        self.threads = threads
        self.processor = code.processor
        self._code = code
        self._memory = np.zeros(CACHE_LINE + threads * SCRATCH_BYTES + 8 * TEAM_WORDS, np.uint8)
        self._scratch = -(-self._memory.ctypes.data // CACHE_LINE) * CACHE_LINE
        self._shared = self._scratch + threads * SCRATCH_BYTES
        ctypes.c_int64.from_address(self._shared + 8 * YIELD_WORD).value = _address_of_yield()
        self._helpers = [_Helper(self._scratch + number * SCRATCH_BYTES) for number in range(1, threads)]
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="stepgraph kernels")
        self._leading = threading.Lock()

    def run(self, first: int, end: int, is_shared: bool) -> None:
        """Run the operations between two addresses. They are shared if any of them has several tasks."""
        with self._leading:
            if is_shared:
                self._wake_helpers()
            self._code.lead(self._shared, self._scratch, first, end)

    def _wake_helpers(self) -> None:
        for helper in self._helpers:
            if helper.helping is None or helper.helping.done():
                with suppress(RuntimeError):  # no thread can start, as when Python is exiting; the leader needs none
                    helper.helping = self._pool.submit(self._help_out, helper)

    def _help_out(self, helper: _Helper) -> None:
        """This is a method, so that the team's memory outlives the call."""
        self._code.help_out(self._shared, helper.scratch)


def _address_of_yield() -> int:
    """Return the address of the system's function that lets another thread have the core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    address = ctypes.cast(function, ctypes.c_void_p).value
    assert address is not None
    return address
