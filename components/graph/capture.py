"""The one capture mechanism: a CUDA graph on a GPU, and a recording elsewhere."""

import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import torch

from ..runtime.streams import CudaStream
from .cuda_graph import CudaGraph
from .recording import RecordedGraph

CAPTURING = threading.RLock()  # CUDA allows one capture at a time, and no device-wide wait beside it


class Graph(Protocol):
    def replay(self) -> Sequence[torch.Tensor]:
        """Returns the tensors that the captured function did, valid until the stream's next replay."""

    def release(self) -> None: ...


def capture(name: str, run: Callable[[], Sequence[torch.Tensor]], stream: CudaStream) -> Graph:
    """Call inside `stream.active()`, after a warm-up there. A recording executes `run`, and a CUDA graph does not."""
    with CAPTURING:
        return RecordedGraph(name, run) if stream.handle is None else CudaGraph(name, run, stream)
