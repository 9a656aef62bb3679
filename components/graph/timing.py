"""The time that each stage of a step takes on the device."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..runtime.streams import CudaStream
from .policy import GraphPolicy
from .runner import Runner
from .step import Step


class StageTimer:
    def __init__(self) -> None:
        self._marks: list[tuple[str, Any, Any]] = []  # events on a GPU, and seconds on a CPU

    @contextmanager
    def timing(self, name: str, stream: CudaStream) -> Iterator[None]:
        start = _mark(stream)
        yield
        self._marks.append((name, start, _mark(stream)))

    def milliseconds(self) -> dict[str, list[float]]:
        """Of each run of each stage, in the order of their first runs."""
        times = defaultdict(list)
        for name, start, end in self._marks:
            if isinstance(end, float):
                times[name].append(1e3 * (end - start))
            else:
                end.synchronize()
                times[name].append(start.elapsed_time(end))
        return dict(times)


class TimedRunner:
    """A `Runner` for each stage under the same policy, since a graph can't be timed from inside."""

    def __init__(self, step: Step, policy: GraphPolicy, stream: CudaStream, timer: StageTimer) -> None:
        self._runners = [Runner(Step(stage.name, [stage]), policy, stream) for stage in step.stages]
        self._stream, self._timer = stream, timer

    def __call__(self) -> None:
        for runner in self._runners:
            with self._timer.timing(runner.step.name, self._stream):
                runner()

    def release(self) -> None:
        for runner in self._runners:
            runner.release()


def _mark(stream: CudaStream) -> torch.cuda.Event | float:
    if stream.handle is None:
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record(stream.handle)
    return event
