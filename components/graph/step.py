"""A step as data, and the policies that cut it into graphs. All policies give the same tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import torch

from ..validation import between, part, validated
from .placement import StreamedLayer

MAX_RESIDENT_GB = 100_000


@dataclass(frozen=True)
class Segment:
    """Tensor code with no host sync. It hands results on through buffers that outlive it, never by returning them."""

    run: Callable[[], None]
    weights: Sequence[torch.Tensor] = ()  # those it reads in full; a table lookup reads next to nothing
    streamed: StreamedLayer | None = None  # where its matrices must be uploaded first


class Program(Protocol):
    """A list of operations of which one launch can run any range, with the same result however the list is cut."""

    def launch(self, first: int, end: int) -> None: ...


@dataclass(frozen=True)
class Span:
    """A segment's `run` that is a range of a program. Spans that follow one another in one graph share a launch."""

    program: Program
    first: int
    end: int

    def __call__(self) -> None:
        self.program.launch(self.first, self.end)


def joined_runs(segments: Sequence[Segment]) -> list[Callable[[], None]]:
    """The calls that run these segments, with one call for each unbroken range of a program."""
    runs: list[Callable[[], None]] = []
    for segment in segments:
        run = segment.run
        last = runs[-1] if runs else None
        if isinstance(last, Span) and isinstance(run, Span) and last.program is run.program and last.end == run.first:
            runs[-1] = Span(run.program, last.first, run.end)
        else:
            runs.append(run)
    return runs


@dataclass(frozen=True)
class Stage:
    name: str
    segments: Sequence[Segment]


@dataclass(frozen=True)
class Step:
    name: str
    stages: Sequence[Stage]

    @property
    def segments(self) -> list[Segment]:
        return [segment for stage in self.stages for segment in stage.segments]

    @property
    def bytes_read(self) -> int:
        """The weights that one run reads, each counted as often as it is used."""
        return sum(weight.nbytes for segment in self.segments for weight in segment.weights)


class GraphPolicy(Protocol):
    name: str

    def cut(self, step: Step) -> Sequence[Sequence[Segment]] | None:
        """The segments of each graph, in order, or None to capture nothing."""


GraphOption = Annotated[GraphPolicy, part("cut", "stepgraph.WholeStep()")]


class Eager:
    """Run the step's Python every time."""

    name = "eager"

    def cut(self, step: Step) -> None:
        return None


class WholeStep:
    """Capture the step as one graph."""

    name = "whole_step"

    def cut(self, step: Step) -> list[list[Segment]]:
        return [step.segments]


class PerStage:
    """Capture each stage of the step as a graph."""

    name = "per_stage"

    def cut(self, step: Step) -> list[Sequence[Segment]]:
        return [stage.segments for stage in step.stages]


class PerLayer:
    """Capture each layer as a graph. Layers beyond a budget of `resident_gb` for weights stream from host memory."""

    name = "per_layer"

    @validated("graph.")
    def __init__(self, *, resident_gb: Annotated[float, between(0, MAX_RESIDENT_GB)] | None = None) -> None:
        self.resident_gb = resident_gb

    def cut(self, step: Step) -> list[list[Segment]]:
        return [[segment] for segment in step.segments]
