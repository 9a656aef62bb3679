"""The one capture mechanism: a CUDA graph on a GPU, and a recording elsewhere."""

import threading
from collections.abc import Callable, Sequence
from typing import Protocol

import torch

from stepgraph.components.graph.cuda_graph import CudaGraph
from stepgraph.components.graph.recording import Recording
from stepgraph.components.runtime.lane import Lane

CAPTURING = threading.RLock()  # CUDA allows one capture at a time, and no device-wide wait beside it


class Graph(Protocol):
    def replay(self) -> Sequence[torch.Tensor]:
        """Returns the tensors that the captured function did, valid until the lane's next replay."""

    def release(self) -> None: ...


def capture(name: str, run: Callable[[], Sequence[torch.Tensor]], lane: Lane) -> Graph:
    """Call inside `lane.active()`, after a warm-up there. A recording executes `run`, and a CUDA graph does not."""
    with CAPTURING:
        return Recording(name, run) if lane.stream is None else CudaGraph(name, run, lane)
