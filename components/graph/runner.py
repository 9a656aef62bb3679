"""A step and a policy become something to run."""

from collections.abc import Callable, Sequence
from functools import partial

from ..runtime.streams import CudaStream
from .capture import Graph, capture
from .policy import GraphPolicy
from .step import Segment, Step


class Runner:
    """Runs a step under a policy. Build it and call it inside `stream.active()`.

    Building runs the step, so its rows must be idle or padding then: those change no state.
    """

    def __init__(self, step: Step, policy: GraphPolicy, stream: CudaStream) -> None:
        self.step = step  # keeps alive every tensor that the graphs address
        self.graphs: list[Graph] = []
        self._calls = [_with_weights(segment.run, [segment]) for segment in step.segments]
        if stream.handle is not None:
            self()  # compiles kernels and makes this stream's workspaces
        pieces = policy.cut(step)
        if pieces is None:
            return
        self.graphs = [capture(step.name, partial(_run_segments, piece), stream) for piece in pieces]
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
    for segment in segments:
        segment.run()
    return ()


def _with_weights(call: Callable[[], object], segments: Sequence[Segment]) -> Callable[[], object]:
    """Uploads happen between graphs. Only `per_layer` streams weights, so a streamed segment is always alone."""
    streamed = segments[0].streamed
    return call if streamed is None else partial(streamed.run, call)
