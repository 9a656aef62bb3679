"""The time that each stage of a step takes on the device."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.graph.runner import Runner
from stepgraph.components.graph.step import Step
from stepgraph.components.runtime.lane import Lane


class StageTimer:
    def __init__(self) -> None:
        self._marks: list[tuple[str, Any, Any]] = []  # events on a GPU, and seconds on a CPU

    @contextmanager
    def timing(self, name: str, lane: Lane) -> Iterator[None]:
        start = _mark(lane)
        yield
        self._marks.append((name, start, _mark(lane)))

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

    def __init__(self, step: Step, policy: GraphPolicy, lane: Lane, timer: StageTimer) -> None:
        self._runners = [Runner(Step(stage.name, [stage]), policy, lane) for stage in step.stages]
        self._lane, self._timer = lane, timer

    def __call__(self) -> None:
        for runner in self._runners:
            with self._timer.timing(runner.step.name, self._lane):
                runner()

    def release(self) -> None:
        for runner in self._runners:
            runner.release()


def _mark(lane: Lane) -> torch.cuda.Event | float:
    if lane.stream is None:
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record(lane.stream)
    return event
