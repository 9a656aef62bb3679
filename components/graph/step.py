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
    """A piece of tensor code that never makes the host wait. It is the smallest part that a policy captures."""

    run: Callable[[], None]
    """This function takes no arguments, and hands its results on through buffers that outlive it."""

    weights: Sequence[torch.Tensor] = ()
    """The function reads these tensors in full, as `tensors_of` finds them.

    Leave out a table that is only looked up.
    """

    streamed: StreamedLayer | None = None
    """If the segment is a streamed layer, this `StreamedLayer` uploads its matrices first."""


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
    """A named part of a `Step`, such as the backbone or one draw. `PerStage` captures each as one graph."""

    name: str
    """The name labels the stage in a profile."""

    segments: Sequence[Segment]
    """The stage runs these segments in order."""


@dataclass(frozen=True)
class Step:
    """Tensor code that is captured under the pipeline's policy, and then run many times."""

    name: str
    """The name labels the step in messages."""

    stages: Sequence[Stage]
    """The step runs these stages in order."""

    @property
    def segments(self) -> list[Segment]:
        """These are the segments of all the stages, in order."""
        return [segment for stage in self.stages for segment in stage.segments]

    @property
    def bytes_read(self) -> int:
        """One run reads this many bytes of weights, with each weight counted as often as it is used."""
        return sum(weight.nbytes for segment in self.segments for weight in segment.weights)


class GraphPolicy(Protocol):
    name: str

    def cut(self, step: Step) -> Sequence[Sequence[Segment]] | None:
        """The segments of each graph, in order, or None to capture nothing."""


GraphOption = Annotated[GraphPolicy, part("cut", "stepgraph.WholeStep()")]


class Eager:
    """The policy that captures nothing, so that Python runs every frame. Use it to debug."""

    name = "eager"

    def cut(self, step: Step) -> None:
        return None


class WholeStep:
    """The policy that captures a whole step as one graph. It is the fastest, and the default."""

    name = "whole_step"

    def cut(self, step: Step) -> list[list[Segment]]:
        return [step.segments]


class PerStage:
    """The policy that captures each stage of a step as a graph, which shows the stages apart in a trace."""

    name = "per_stage"

    def cut(self, step: Step) -> list[Sequence[Segment]]:
        return [stage.segments for stage in step.stages]


class PerLayer:
    """The policy that captures each layer as a graph, so that a model can be larger than the GPU's memory.

    `resident_gb` is a budget for the weights on the GPU, in gigabytes. Layers beyond it are streamed from host memory.
    """

    name = "per_layer"

    @validated("graph.")
    def __init__(self, *, resident_gb: Annotated[float, between(0, MAX_RESIDENT_GB)] | None = None) -> None:
        self.resident_gb = resident_gb

    def cut(self, step: Step) -> list[list[Segment]]:
        return [[segment] for segment in step.segments]
