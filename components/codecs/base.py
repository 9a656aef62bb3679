"""What the streaming machinery needs of a codec."""

from typing import Protocol

import torch

from stepgraph.components.graph.step import Step
from stepgraph.components.kernels.base import Kernels
from stepgraph.components.runtime.rows import Span


class CodecDecoder(Protocol):
    """A causal decoder on a device, with the carried state of every slot."""

    codebooks: int
    samples_per_frame: int

    def step(self, kernels: Kernels, codes: torch.Tensor, span: Span, audio: torch.Tensor) -> Step:
        """From `codes`, `[rows, frames, codebooks]`, to float32 `audio`, `[rows, samples, channels]`."""

    def reset(self, slot: int) -> None:
        """Make a slot's state blank."""
