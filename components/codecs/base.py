"""What the streaming machinery needs of a codec."""

from typing import Protocol

import torch

from stepgraph.components.graph.step import Step
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.runtime.rows import Span

SKIM_FRAMES = 32  # in one pass that makes no sound


class CodecDecoder(Protocol):
    """A causal decoder on a device, with the carried state of every slot."""

    codebooks: int
    channels: int
    samples_per_frame: int
    upsampling_reach: int  # the state after the transformer depends on this many frames, and no earlier one

    def step(self, kernels: Kernels, codes: torch.Tensor, span: Span, audio: torch.Tensor | None) -> Step:
        """From `codes`, `[rows, frames, codebooks]`, to float32 `audio`, `[rows, samples, channels]`.

        With no `audio` it skims: it stops after the transformer.
        """

    def reset(self, slot: int) -> None:
        """Make a slot's state blank."""
