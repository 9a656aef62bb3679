"""A step and a policy become something to run, or to time stage by stage."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

import torch

from ..runtime.streams import CudaStream
from .capture import Graph, capture
from .step import GraphPolicy, Segment, Step, joined_runs

BuiltT = TypeVar("BuiltT")

_waiting: ContextVar["list[Runner] | None"] = ContextVar("waiting", default=None)
_rehearsing = ContextVar("rehearsing", default=False)


def is_rehearsing() -> bool:
    """Whether a step runs only to show which kernels it needs. Those that need compiling are then not launched."""
    return _rehearsing.get()


def build_together(build: Callable[[], BuiltT], compiling: AbstractContextManager[None]) -> BuiltT:
    """The runners that `build` makes on a GPU are rehearsed inside `compiling`, and captured after it."""
    runners: list[Runner] = []

    def rehearse() -> BuiltT:
        _waiting.set(runners)
        with compiling:
            return build()

    built = copy_context().run(rehearse)  # so nothing that is set in there outlasts an error
    for runner in runners:
        runner.capture()
    return built


class Runner:
    """Runs a step under a policy. Build it and call it inside `stream.active()`.

    Building runs the step, so its rows must be idle or padding then: those change no state.
    """

    def __init__(self, step: Step, policy: GraphPolicy, stream: CudaStream) -> None:
        self.step = step  # keeps alive every tensor that the graphs address
        self.graphs: list[Graph] = []
        self._policy, self._stream = policy, stream
        self._calls = [_with_weights(segment.run, [segment]) for segment in step.segments]
        waiting = None if stream.handle is None else _waiting.get()
        if stream.handle is not None:
            token = _rehearsing.set(waiting is not None)
            try:
                self()  # compiles kernels and makes this stream's workspaces
            finally:
                _rehearsing.reset(token)
        if waiting is None:
            self.capture()
        else:
            waiting.append(self)

    def capture(self) -> None:
        pieces, stream = self._policy.cut(self.step), self._stream
        if pieces is None:
            return
        with stream.active():
            self.graphs = [capture(self.step.name, partial(_run_segments, piece), stream) for piece in pieces]
            self._calls = [_with_weights(graph.replay, piece) for graph, piece in zip(self.graphs, pieces, strict=True)]
            if stream.handle is not None:
                self()  # a graph's first replay uploads it, which no request should pay for

    def __call__(self) -> None:
        for call in self._calls:
            call()

    def release(self) -> None:
        """Free the graphs, then what they address. The device must have finished with them."""
        for graph in self.graphs:
            graph.release()
        self.graphs, self._calls, self.step = [], [], Step(self.step.name, [])


def _run_segments(segments: Sequence[Segment]) -> tuple[()]:
    for run in joined_runs(segments):
        run()
    return ()


def _with_weights(call: Callable[[], object], segments: Sequence[Segment]) -> Callable[[], object]:
    """Uploads happen between graphs. Only `per_layer` streams weights, so a streamed segment is always alone."""
    streamed = segments[0].streamed
    return call if streamed is None else partial(streamed.run, call)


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
