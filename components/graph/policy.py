"""Capture policies. A policy only says where to cut a step; all give the same tokens."""

from collections.abc import Sequence
from typing import Annotated, Protocol

from ..validation import between, part, validated
from .step import Segment, Step

MAX_RESIDENT_GB = 100_000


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
