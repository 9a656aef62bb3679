"""Measuring a device's memory: its peak use, and the rates at which it can be read and filled."""

import ctypes
import gc
import logging
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import torch

from .device import MEGABYTE
from .streams import CudaStream

log = logging.getLogger(__name__)

_has_frozen_objects = threading.Event()


def freeze_objects() -> None:
    """Keep the garbage collector off all the objects that exist now, until `free_unused_memory` is next called.

    A full collection over a loaded pipeline's graphs and kernels would hold up every stream for a third of a second.
    """
    gc.freeze()
    _has_frozen_objects.set()


def free_unused_memory() -> None:
    """Hand back the memory of tensors that are gone, such as those of a `Whisper` that has been deleted."""
    if _has_frozen_objects.is_set():
        _has_frozen_objects.clear()
        gc.unfreeze()
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        with suppress(AttributeError):
            torch._C._host_emptyCache()  # pinned memory
    trim_heap()


def trim_heap() -> None:
    """Hand back the gaps that large temporaries have left between the tensors that stay on the host."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # not every C library has it
            ctypes.CDLL(None).malloc_trim(0)


def free_workspaces() -> None:
    """Free cuBLAS's too. Only where no graph is alive in the process, since one may address them."""
    if torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()
    free_unused_memory()


class PeakMemory:
    """The peak from now on, whatever ran in the process before.

    On a CPU, earlier jobs leave libraries behind, such as those that scored their speech. What the process has gained
    since its first job is therefore left out, and every job is measured as if it were the first.
    """

    _first_heap: ClassVar[int | None] = None  # bytes, when the process's first job began
    _first_mapped: ClassVar[int | None] = None  # bytes of files, mostly of libraries' code, when that job was measured

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._before = 0
        if device.type == "cuda":
            torch.cuda.init()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(device)
            self._before = torch.cuda.memory_reserved(device)
            return
        trim_heap()
        heap = _status_bytes("RssAnon")
        PeakMemory._first_heap = PeakMemory._first_heap or heap
        self._left_on_heap = heap - PeakMemory._first_heap
        try:
            Path("/proc/self/clear_refs").write_text("5")
        except OSError:
            self._before = _resident_peak()

    def megabytes(self) -> float | None:
        """On a GPU, return all that torch reserved. On a CPU, return the process's resident peak, if it is known."""
        if self._device.type == "cuda":
            return (torch.cuda.max_memory_reserved(self._device) - self._before) / MEGABYTE
        peak = _resident_peak()
        if peak <= self._before:  # where the peak can't be reset, it may be an earlier job's
            return None
        mapped = _status_bytes("RssFile")
        PeakMemory._first_mapped = PeakMemory._first_mapped or mapped
        return (peak - self._left_on_heap - (mapped - PeakMemory._first_mapped)) / MEGABYTE


def _status_bytes(name: str) -> int:
    """Return one of Linux's figures for this process, or 0 on another system."""
    with suppress(OSError):
        if found := re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(found[1]) * 1024
    return 0


def _resident_peak() -> int:
    if peak := _status_bytes("VmHWM"):
        return peak
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_bandwidth(stream: CudaStream) -> float | None:
    """Bytes a second, read plus written, in copies far larger than any cache."""
    rate = _copy_rate(stream, 2**29, stream.device)
    return rate and 2 * rate


def measure_link(stream: CudaStream) -> float | None:
    """Bytes a second from pinned host memory to the device."""
    return _copy_rate(stream, 2**28, torch.device("cpu"))


def _copy_rate(stream: CudaStream, size: int, origin: torch.device) -> float | None:
    """Give it the pipeline's own stream. Once a process has used a second stream, all its later launches are a little
    slower, which would favour a sweep's first job."""
    on_gpu, copies, best = stream.handle is not None, 8, float("inf")
    with stream.active():
        try:
            target = torch.empty(size if on_gpu else 2**26, dtype=torch.uint8, device=stream.device)
            pinned = on_gpu and origin.type == "cpu"
            source = torch.ones(len(target), dtype=torch.uint8, device=origin, pin_memory=pinned)
        except torch.OutOfMemoryError:  # a model that only just fits must not lose its run to this
            log.warning("%s has no room to time a large copy, so figures that need one are left out.", stream.device)
            return None
        for _ in range(3):
            stream.synchronize()
            start = time.perf_counter()
            for _ in range(copies):
                target.copy_(source, non_blocking=True)
            stream.synchronize()
            best = min(best, time.perf_counter() - start)
    return copies * source.nbytes / best
