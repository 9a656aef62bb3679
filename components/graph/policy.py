"""Capture policies. A policy only says where to cut a step; all give the same tokens."""

from collections.abc import Sequence
from typing import Protocol

from stepgraph.components.graph.step import Segment, Step


class GraphPolicy(Protocol):
    name: str

    def cut(self, step: Step) -> Sequence[Sequence[Segment]] | None:
        """The segments of each graph, in order, or None to capture nothing."""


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
