"""Keeping weights within a budget on the device: the layers beyond it stream from pinned host memory.

A graph records addresses, not contents. So a streamed layer's matrices are views into one of a few fixed buffers, and
its bytes are copied there, on a stream of their own, while earlier layers compute. The host never waits.
"""

import logging
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from ..runtime.device import GIGABYTE
from ..runtime.streams import CudaStream

BUFFERS = 2  # one computes while the other fills
ALIGNMENT = 512  # bytes, as the allocator's own: libraries pick their kernels, and so their rounding, by it

LayerT = TypeVar("LayerT")

log = logging.getLogger(__name__)


class _Buffer:
    def __init__(self, size: int, stream: CudaStream) -> None:
        self.memory = torch.zeros(size, dtype=torch.uint8, device=stream.device)
        self.stream = stream
        self.layers: list[torch.Tensor] = []  # in host memory, in the order in which they run
        self.holds: int | None = None  # once the queued copies are done
        self._filled = None
        if stream.handle is not None:
            self.memory.record_stream(stream.handle)
            self._filled = torch.cuda.Event()

    def fill(self, turn: int) -> None:
        """Queue a layer's upload behind all that the current stream has queued, which may still read the buffer."""
        if self.holds == turn:
            return
        self.holds, handle = None, self.stream.handle
        if handle is None or self._filled is None:
            self.memory.copy_(self.layers[turn])
        else:
            handle.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(handle):
                self.memory.copy_(self.layers[turn], non_blocking=True)
            self._filled.record(handle)
        self.holds = turn

    def wait(self) -> None:
        if self._filled is not None:
            self._filled.wait()


class StreamedLayer:
    """The home of one layer whose matrices stay in host memory, and are uploaded just before it runs.

    `DecoderConfig.load` handles these itself. To load a layer by hand, put its matrices into what `allocate` gives, and
    call `store` before going on to the next layer.
    """

    def __init__(self, buffer: _Buffer, host: torch.Tensor) -> None:
        self._buffer, self._host, self._turn, self._used = buffer, host, len(buffer.layers), 0
        buffer.layers.append(host)

    def allocate(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """Return a tensor on the device for one of the layer's matrices, in a buffer that other layers share."""
        size = math.prod(shape) * dtype.itemsize
        start, self._used = self._used, self._used + _aligned(size)
        return self._buffer.memory[start : start + size].view(dtype).view(*shape)

    def store(self) -> None:
        """Copy the matrices that have been filled in to host memory."""
        self._host.copy_(self._buffer.memory)
        self._buffer.holds = self._turn

    def run(self, call: Callable[[], object]) -> None:
        buffer = self._buffer
        buffer.fill(self._turn)  # already under way, unless the last pass was broken off
        buffer.wait()
        call()
        buffer.fill((self._turn + 1) % len(buffer.layers))


class Placement:
    """The record of which weights stay on the device under `graph.resident_gb`.

    Only the backbone's layers can be streamed. Everything else stays, and is counted first.
    """

    def __init__(self, device: torch.device, resident_gb: float | None = None) -> None:
        self._device, self._resident_gb = device, resident_gb
        self.resident_bytes = 0  # buffers included
        self.streamed_bytes = 0
        self.uploaded_bytes = 0  # in one pass of the backbone
        self.notices: list[str] = []

    def log_notices(self) -> None:
        """Say where the budget could not be kept."""
        for notice in self.notices:
            log.warning(notice)

    def keep(self, size: int) -> None:
        """Count bytes that can't be streamed: tables, heads, norms, a codec, and stacks that run many times a frame."""
        self.resident_bytes += size

    def place(self, layers: Sequence[Sequence[int]]) -> list[StreamedLayer | None]:
        """Given the bytes of each layer's matrices, return a `StreamedLayer` for each layer, or None if it stays."""
        budget = math.inf if self._resident_gb is None else self._resident_gb * GIGABYTE
        sizes, room = [sum(map(_aligned, matrices)) for matrices in layers], budget - self.resident_bytes
        buffer_size, buffer_count, resident = max(sizes), min(BUFFERS, len(sizes) - 1), len(sizes)
        if sum(sizes) > room and buffer_count:
            left = room - buffer_count * buffer_size
            resident = max((n for n in range(resident) if sum(sizes[:n]) <= left), default=0)
        streamed: list[StreamedLayer] = []
        if resident < len(sizes):
            stream = CudaStream(self._device)
            buffers = [_Buffer(buffer_size, stream) for _ in range(buffer_count)]
            hosts = _host_memory(len(sizes) - resident, buffer_size, pinned=stream.handle is not None)
            streamed = [StreamedLayer(buffers[n % buffer_count], host) for n, host in enumerate(hosts)]
            self.keep(buffer_count * buffer_size)
            self.streamed_bytes = len(hosts) * buffer_size
            self.uploaded_bytes = sum(len(buffer.layers) * buffer_size for buffer in buffers if len(buffer.layers) > 1)
        self.keep(sum(map(sum, layers[:resident])))
        if self.resident_bytes > budget:
            self.notices.append(
                f"graph.resident_gb is {self._resident_gb:g}, but {self.resident_bytes / GIGABYTE:.3g} GB of weights "
                "stay on the device with every layer streamed: tables, heads, stacks that run many times a frame, "
                "any codec, and the buffers."
            )
        return [*[None] * resident, *streamed]


def load_layers(
    homes: Sequence[StreamedLayer | None], read: Callable[[int, StreamedLayer | None], LayerT]
) -> list[LayerT]:
    """`read(number, home)` puts a streamed layer's matrices into what its home allocates."""
    layers = []
    for number, home in enumerate(homes):
        layers.append(read(number, home))
        if home is not None:
            home.store()
    return layers


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _host_memory(count: int, size: int, pinned: bool) -> list[torch.Tensor]:
    """Torch rounds a pinned request up to a power of two, so the pieces are carved from a few such blocks."""
    pieces: list[torch.Tensor] = []
    while len(pieces) < count:
        block = 1 << ((count - len(pieces)) * size).bit_length() - 1
        fitting = max(block // size, 1)
        pieces += torch.empty(fitting * size, dtype=torch.uint8, pin_memory=pinned).split(size)
    return pieces
