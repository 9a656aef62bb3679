"""A head and its draw, as a segment of a step."""

import torch

from stepgraph.components.graph.step import Segment
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.kernels.operands import Linear, Norm, tensors_of
from stepgraph.components.runtime.rows import Span
from stepgraph.components.sampling.state import Draw


def draw_segment(
    kernels: Kernels,
    hidden: torch.Tensor,
    norm: Norm | None,
    head: Linear,
    draw: Draw,
    span: Span,
    next_input: torch.Tensor | None,
) -> Segment:
    """`hidden` is `[requests * branches, 1, width]`, and `span` has a row for each request."""

    def sample() -> None:
        logits = hidden.new_empty(len(hidden), 1, head.outputs, dtype=torch.float32)
        kernels.project(hidden, head, norm=norm, out=logits)
        kernels.sample(logits.view(len(span.slots), -1, head.outputs), draw, span, next_input)

    return Segment(sample, tensors_of([norm, head]))
