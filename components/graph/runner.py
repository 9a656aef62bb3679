"""The one capture mechanism: a step and a policy become something to run."""

from collections.abc import Callable, Sequence
from functools import partial

from stepgraph.components.graph.cuda_graph import CudaGraph
from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.graph.recording import Recording
from stepgraph.components.graph.step import Segment, Step
from stepgraph.components.runtime.lane import Lane


class Runner:
    """Runs a step under a policy. Build it and call it inside `lane.active()`.

    Building runs the step, so its rows must be idle or padding then: those change no state.
    """

    def __init__(self, step: Step, policy: GraphPolicy, lane: Lane) -> None:
        self._step: Step | None = step  # keeps alive every tensor that the graphs address
        self._graphs: list[CudaGraph | Recording] = []
        self._calls: list[Callable[[], None]] = [segment.run for segment in step.segments]
        if lane.stream is not None:
            self()  # compiles kernels and makes this stream's workspaces
        pieces = policy.cut(step)
        if pieces is None:
            return
        for piece in pieces:
            run = partial(_run_segments, piece)
            self._graphs.append(Recording(step.name, run) if lane.stream is None else CudaGraph(step.name, run, lane))
        self._calls = [graph.replay for graph in self._graphs]
        if lane.stream is not None:
            self()  # a graph's first replay uploads it, which no request should pay for

    def __call__(self) -> None:
        for call in self._calls:
            call()

    def release(self) -> None:
        """Free the graphs, then what they address. The device must have finished with them."""
        for graph in self._graphs:
            graph.release()
        self._graphs, self._calls, self._step = [], [], None


def _run_segments(segments: Sequence[Segment]) -> None:
    for segment in segments:
        segment.run()
