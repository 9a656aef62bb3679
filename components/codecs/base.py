"""What the streaming machinery needs of a codec."""

from typing import Protocol

import torch

from ..graph.step import Step
from ..kernels.base import Kernels
from ..runtime.rows import Batch

WARM_UP_FRAMES = 32  # in one pass that makes no sound


class CodecDecoder(Protocol):
    """A causal decoder on a device, with the carried state of every slot."""

    codebooks: int
    channels: int
    samples_per_frame: int
    upsampling_context: int  # the state after the transformer depends on this many frames, and no earlier one

    def step(self, kernels: Kernels, codes: torch.Tensor, batch: Batch, audio: torch.Tensor | None) -> Step:
        """From `codes`, `[rows, frames, codebooks]`, to float32 `audio`, `[rows, samples, channels]`.

        With no `audio` it warms_up: it stops after the transformer.
        """

    def reset(self, slot: int) -> None:
        """Make a slot's state blank."""
