"""The few figures that all of a server's processes share, in shared memory.

Each figure has one writer, and is read with no lock. So a process that is killed can block no other.
"""

import ctypes
import time
from multiprocessing.sharedctypes import RawArray, RawValue

MOST_MODELS = 32
MOST_TALLIES = 128  # of one front end; their names are the server's own, and are far fewer
FAULT_BYTES = 512


class Orders(ctypes.Structure):
    """What the supervisor tells the others."""

    _fields_ = (
        ("signals", ctypes.c_int),  # the first drains the server, and the second cuts that short
        ("drains_at", ctypes.c_double),  # by `time.monotonic`: from then on, new requests are refused
        ("stops_engines", ctypes.c_bool),
        ("fault", ctypes.c_char * FAULT_BYTES),  # why the server must exit
    )


class EngineStatus(ctypes.Structure):
    """What one model's engine tells the others."""

    _fields_ = (
        ("pid", ctypes.c_int),
        ("has_loaded", ctypes.c_bool),  # it stays true while the model is unloaded
        ("is_loaded", ctypes.c_bool),
        ("rows", ctypes.c_int),
        ("timed_streams", ctypes.c_int),  # that play in real time, if the model has the device to itself
        ("streams", ctypes.c_int),  # its share of those just now
        ("rows_in_use", ctypes.c_int),
        ("is_crowded", ctypes.c_bool),  # a request waits for a row
        ("gpu_bytes", ctypes.c_int64),
        ("seen_at", ctypes.c_double),  # by `time.monotonic`: when it last showed that it runs
        ("fault", ctypes.c_char * FAULT_BYTES),
    )


class CallCounts(ctypes.Structure):
    """One front end's calls to one model."""

    _fields_ = (
        ("streams", ctypes.c_int),  # that are open, but for those that only wait for more text
        ("waiting", ctypes.c_int),  # those that have had no row yet
        ("used_at", ctypes.c_double),  # by `time.monotonic`
    )


class Tally(ctypes.Structure):
    """A sum behind one of the metrics."""

    _fields_ = (("name", ctypes.c_char * 64), ("value", ctypes.c_double))


class FrontEndStatus(ctypes.Structure):
    """What one front end tells the others."""

    _fields_ = (
        ("pid", ctypes.c_int),
        ("is_listening", ctypes.c_bool),
        ("is_busy", ctypes.c_bool),
        ("calls", CallCounts * MOST_MODELS),
        ("tallies", Tally * MOST_TALLIES),
    )


class Board:
    """It is made before any process is started. Models and front ends are known by their numbers."""

    def __init__(self, models: int, front_ends: int) -> None:
        self.made_at = time.time()
        self.orders = RawValue(Orders)
        self.engines: list[EngineStatus] = list(RawArray(EngineStatus, models))
        self.front_ends: list[FrontEndStatus] = list(RawArray(FrontEndStatus, front_ends))
        self._calls = [[each.calls[model] for each in self.front_ends] for model in range(models)]

    @property
    def has_loaded(self) -> bool:
        return all(engine.has_loaded for engine in self.engines)

    @property
    def fault(self) -> str | None:
        """Why the server must exit, if it must."""
        faults = (each.fault for each in (*self.engines, self.orders))
        return next((fault.decode(errors="ignore") for fault in faults if fault), None)

    def streams(self, model: int) -> int:
        return sum(counts.streams for counts in self._calls[model])

    def waiting(self, model: int) -> int:
        return sum(counts.waiting for counts in self._calls[model])

    def used_at(self, model: int) -> float:
        return max(counts.used_at for counts in self._calls[model])

    def clear_calls(self, front_end: int) -> None:
        """Forget the calls of a front end that has died. Its tallies stay, for the one that takes its place."""
        status = self.front_ends[front_end]
        status.is_listening = status.is_busy = False
        for counts in status.calls:
            counts.streams = counts.waiting = 0


def write_fault(owner: Orders | EngineStatus, fault: str) -> None:
    """Note a fault, unless there is an earlier one."""
    owner.fault = owner.fault or fault.encode(errors="replace")[: FAULT_BYTES - 1]
