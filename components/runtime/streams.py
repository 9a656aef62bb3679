"""CUDA streams: ordered queues of device work, and transfers that don't stall them."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .device import dtype_name
from .precision import without_tf32

# cuBLAS keeps a workspace for every stream it has seen, so a finished stream hands its stream on.
_idle_streams: dict[tuple[torch.device, bool], list[torch.cuda.Stream]] = defaultdict(list)


class CudaStream:
    """A CUDA stream, with the memory pool of the graphs that run on it. On other devices, work simply runs in order.

    Graphs of one stream never overlap in time, so they can share scratch memory. Graphs of two streams can't.
    """

    def __init__(self, device: torch.device, *, urgent: bool = False) -> None:
        self.device = device
        self.handle: torch.cuda.Stream | None = None
        self.pool = None
        self.exact_products = without_tf32 if device.type == "cuda" else nullcontext()
        if device.type == "cuda":
            idle = _idle_streams[device, urgent]
            try:
                self.handle = idle.pop()
            except IndexError:
                self.handle = torch.cuda.Stream(device, priority=-1 if urgent else 0)
            weakref.finalize(self, idle.append, self.handle)
            self.pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Return a context in which work is queued on this stream, in inference mode and without TF32.

        The device, the stream and inference mode belong to a thread, so every entry sets them.
        """
        with torch.inference_mode():
            if self.handle is None:
                yield
            else:
                with torch.cuda.device(self.device), torch.cuda.stream(self.handle), without_tf32:
                    yield

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Queue work here as if on the caller's own stream, in order with it and under the caller's precision."""
        with torch.inference_mode():
            if self.handle is None:
                yield
                return
            callers = torch.cuda.current_stream(self.device)
            self.handle.wait_stream(callers)
            try:
                with torch.cuda.device(self.device), torch.cuda.stream(self.handle):
                    yield
            finally:
                callers.wait_stream(self.handle)

    def renew_pool(self) -> None:
        """Call once all its graphs are released: torch can't capture into a pool that has been left empty."""
        if self.handle is not None:
            self.pool = torch.cuda.graph_pool_handle()

    def synchronize(self) -> None:
        """Wait until all the work on this stream is done."""
        if self.handle is not None:
            self.handle.synchronize()
        elif self.device.type == "mps":
            torch.mps.synchronize()


def upload(target: torch.Tensor, values: np.ndarray) -> None:
    """Queue a small copy from a NumPy array to a tensor on the device, without waiting for the device.

    CUDA stages unpinned memory at once, so `values` may be reused.
    """
    target.copy_(torch.from_numpy(values), non_blocking=target.is_cuda)


def to_device(values: ArrayLike, device: torch.device, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """As `upload`, into a new tensor."""
    return torch.from_numpy(np.array(values, dtype_name(dtype))).to(device, non_blocking=device.type == "cuda")


def scatter(table: torch.Tensor, slots: Iterable[int], values: ArrayLike) -> None:
    """Queue `values`, `[slots, fields]`, into those columns of `table`, `[fields, all slots]`."""
    table.index_copy_(1, to_device(list(slots), table.device), to_device(values, table.device, table.dtype).T)


class Readback:
    """A pinned copy of a device tensor, as it stood when `request` was queued."""

    def __init__(self, source: torch.Tensor) -> None:
        self._source = source
        self._host = torch.empty(source.shape, dtype=source.dtype, pin_memory=source.is_cuda)
        self._values = self._host.numpy()
        self._copied = torch.Event(source.device) if source.is_cuda else None  # quicker to record than torch.cuda's

    def request(self, length: int | None = None) -> None:
        """Of all of it, or of its first `length` items."""
        host, source = (self._host, self._source) if length is None else (self._host[:length], self._source[:length])
        host.copy_(source, non_blocking=self._copied is not None)
        if self._copied is not None:
            self._copied.record()

    @property
    def is_ready(self) -> bool:
        return self._copied is None or self._copied.query()

    def wait(self) -> np.ndarray:
        """The values, valid until the next `request`."""
        if self._copied is not None:
            self._copied.synchronize()
        return self._values


class OnDemand:
    """Models that only some requests need. They run in their caller's thread, one at a time, on their own stream."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.loaded: dict[Callable, Any] = {}  # by what loads them
        self._stream: CudaStream | None = None
        self._lock = threading.Lock()

    @contextmanager
    def use(self, load: Callable[[torch.device], Any]) -> Iterator[Any]:
        with self._lock:
            self._stream = self._stream or CudaStream(self.device)
            with self._stream.active():
                if load not in self.loaded:
                    self.loaded[load] = load(self.device)
                yield self.loaded[load]

    def release(self) -> None:
        with self._lock:
            self.loaded, self._stream = {}, None
