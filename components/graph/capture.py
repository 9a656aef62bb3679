"""The one capture mechanism: a CUDA graph on a GPU, and a recording elsewhere."""

import gc
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import torch

from ..errors import CaptureError
from ..runtime.streams import CudaStream
from .recording import RecordedGraph

CAPTURING = threading.RLock()  # CUDA allows one capture at a time, and no device-wide wait beside it


class CudaGraph:
    """The launches of `run`, captured on the stream's stream, which must be current and warmed up."""

    def __init__(self, name: str, run: Callable[[], Sequence[torch.Tensor]], stream: CudaStream) -> None:
        self._graph = torch.cuda.CUDAGraph()
        collecting = gc.isenabled()
        gc.disable()  # a collection could unload a Triton kernel in mid-capture
        try:
            self._capture(run, stream)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, UserWarning) as error:
            raise CaptureError(f"Step {name!r} can't be captured: {error}") from error
        finally:
            if collecting:
                gc.enable()

    def _capture(self, run: Callable[[], Sequence[torch.Tensor]], stream: CudaStream) -> None:
        self._graph.capture_begin(pool=stream.pool, capture_error_mode="thread_local")
        try:
            self._results = run()
        except BaseException:
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):  # report the first error alone
                self._graph.capture_end()
            raise
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*CUDA Graph is empty")
            self._graph.capture_end()

    def replay(self) -> Sequence[torch.Tensor]:
        self._graph.replay()
        return self._results

    def release(self) -> None:
        self._results = ()
        self._graph.reset()


class Graph(Protocol):
    def replay(self) -> Sequence[torch.Tensor]:
        """Returns the tensors that the captured function did, valid until the stream's next replay."""

    def release(self) -> None: ...


def capture(name: str, run: Callable[[], Sequence[torch.Tensor]], stream: CudaStream) -> Graph:
    """Call inside `stream.active()`, after a warm-up there. A recording executes `run`, and a CUDA graph does not."""
    with CAPTURING:
        return RecordedGraph(name, run) if stream.handle is None else CudaGraph(name, run, stream)
