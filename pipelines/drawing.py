"""A head and its draw, as a segment of a step."""

import torch

from ..components.graph.step import Segment
from ..components.kernels.base import Kernels
from ..components.kernels.operands import Linear, Norm, tensors_of
from ..components.runtime.rows import Batch
from ..components.sampling.state import Sample


def draw_segment(
    kernels: Kernels,
    hidden: torch.Tensor,
    norm: Norm | None,
    head: Linear,
    draw: Sample,
    span: Batch,
    next_input: torch.Tensor | None,
) -> Segment:
    """`hidden` is `[requests * branches, 1, width]`, and `span` has a row for each request."""

    def sample() -> None:
        logits = hidden.new_empty(len(hidden), 1, head.outputs, dtype=torch.float32)
        kernels.project(hidden, head, norm=norm, out=logits)
        kernels.sample(logits.view(len(span.slots), -1, head.outputs), draw, span, next_input)

    return Segment(sample, tensors_of([norm, head]))
