"""Capture on a GPU."""

import gc
import warnings
from collections.abc import Callable
from contextlib import suppress

import torch

from stepgraph.components.errors import CaptureError
from stepgraph.components.runtime.lane import Lane


class CudaGraph:
    """The launches of `run`, captured on the lane's stream, which must be current and warmed up."""

    def __init__(self, name: str, run: Callable[[], None], lane: Lane) -> None:
        self._graph = torch.cuda.CUDAGraph()
        collecting = gc.isenabled()
        gc.disable()  # a collection could unload a Triton kernel in mid-capture
        try:
            self._capture(run, lane)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, UserWarning) as error:
            raise CaptureError(f"Step {name!r} can't be captured: {error}") from error
        finally:
            if collecting:
                gc.enable()

    def _capture(self, run: Callable[[], None], lane: Lane) -> None:
        self._graph.capture_begin(pool=lane.pool, capture_error_mode="thread_local")
        try:
            run()
        except BaseException:
            with suppress(RuntimeError):  # leave capture mode, and report the first error
                self._graph.capture_end()
            raise
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message=".*CUDA Graph is empty")
            self._graph.capture_end()

    def replay(self) -> None:
        self._graph.replay()

    def release(self) -> None:
        self._graph.reset()
