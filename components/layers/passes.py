"""A step's passes over its stacks as data, so that kernels can see a whole backbone or depth loop at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from ..cache.kv_cache import KVCache
from ..graph.step import Segment
from ..kernels.base import Kernels, Linear
from ..runtime.rows import Batch, RowState
from ..sampling.state import Sample
from .decoder import Decoder


@dataclass(frozen=True)
class BackbonePass:
    """The backbone runs over one token for each row of `batch`, and changes `hidden` in place."""

    decoder: Decoder
    hidden: torch.Tensor  # [rows, 1, width]
    cache: KVCache
    batch: Batch  # with a row for each branch of each sequence
    sequences: Batch  # with a row for each sequence
    state: RowState  # in which a kernel that fails halts those sequences
    cache_size_varies: bool = False  # among runs that must agree, so kernels that round otherwise can't go by that size

    def unroll(self, kernels: Kernels) -> list[Segment]:
        """A segment for each layer, made of single operations. This is the twin of `StepKernels.bind_backbone`."""
        return self.decoder.segments(kernels, self.hidden, self.cache, self.batch)


@dataclass(frozen=True)
class Readout:
    """One head of a step: its logits, and the draw from them.

    Kernels may draw in a way of their own only if `sampler` is their own `sample` and there is no `after_draw`. So
    whatever wraps that method, such as a custom sampler or a divergence probe, is never passed over.
    """

    logits: Callable[[torch.Tensor], torch.Tensor]  # from `[rows, 1, width]` to float32 `[rows, 1, ids]`
    linear: Linear | None  # `logits` is this projection after the stack's final norm; None if it is other code
    weights: Sequence[torch.Tensor]  # that `logits` reads
    sampler: Callable[[torch.Tensor, Sample, Batch, torch.Tensor | None], None]
    sample: Sample
    batch: Batch  # with a row for each sequence, where the logits have one for each branch
    next_input: torch.Tensor | None  # [sequences, branches, width]: where the drawn code's embedding goes
    after_draw: Callable[[], None] | None

    def draw(self, logits: torch.Tensor) -> None:
        by_sequence = logits.view(len(self.batch.slots), -1, logits.shape[2])
        self.sampler(by_sequence, self.sample, self.batch, self.next_input)
        if self.after_draw is not None:
            self.after_draw()

    def segment(self, hidden: torch.Tensor) -> Segment:
        return Segment(lambda: self.draw(self.logits(hidden)), self.weights)


@dataclass(frozen=True)
class DepthPass:
    """A depth stack runs over `steps` inputs from `position` on, and a head reads its output for the last of them."""

    decoder: Decoder
    position: int
    steps: int
    readout: Readout


@dataclass(frozen=True)
class DepthLoop:
    """The passes of one step, in order. A pass changes its inputs in place, and its draw may fill in the next one."""

    passes: Sequence[DepthPass]
    inputs: torch.Tensor  # [positions, rows, 1, width]
    cache: KVCache  # scratch for one step, in which row `i` has slot `i`
    batch: Batch  # with a row for each branch of each sequence

    def unroll(self, kernels: Kernels) -> list[list[Segment]]:
        """The segments of each pass, made of single operations. This is the twin of `StepKernels.bind_depth`."""
        return [
            [*self.layers_of(each, kernels), each.readout.segment(self.hidden_of(each)[:, -1:])] for each in self.passes
        ]

    def hidden_of(self, depth_pass: DepthPass) -> torch.Tensor:
        """Return the inputs that a pass changes in place, as `[rows, steps, width]`."""
        return self.inputs[depth_pass.position : depth_pass.position + depth_pass.steps, :, 0].transpose(0, 1)

    def layers_of(self, depth_pass: DepthPass, kernels: Kernels) -> list[Segment]:
        """Return a segment for each layer of a pass, made of single operations."""
        batch = self.batch.at(depth_pass.position, depth_pass.steps)
        return depth_pass.decoder.segments(kernels, self.hidden_of(depth_pass), self.cache, batch)
