"""The part of the contract for a model whose frames are continuous latents, and not integer codes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from ...components.graph.step import Segment
from ...components.kernels.base import Kernels
from ...components.runtime.rows import Batch, RowState

STOP = 1  # the id of the network's first head that asks for the end


@dataclass(frozen=True)
class LatentDraw:
    """The buffers of one step that a latent head reads and writes. They have a row for each row of `batch`."""

    hidden: torch.Tensor  # [rows, 1, width]: the last layer's output, before the backbone's final norm
    noise: torch.Tensor  # float32 [rows, latent width]: standard normal
    temperature: torch.Tensor  # float32 [rows, 1]: the request's `sampler.temperature`, for a head that scales noise
    previous: torch.Tensor  # float32 [rows, latent width]: the latent that this step's `embed` read
    out: torch.Tensor  # float32 [rows, latent width]: the head writes the new frame here
    batch: Batch  # its `slots` index any state that the network keeps for each slot
    rows: RowState


class LatentHead(ABC):
    """Makes a frame from the backbone's output and noise, as a flow or a diffusion model does.

    The network's first `Head` decides when to stop. It has two ids, of which 1 means stop. That step's frame is the
    first of the prompt's `closing_frames`. A stop that comes before the sequence has `min_frames` is ignored.
    """

    @abstractmethod
    def segments(self, ops: Kernels, draw: LatentDraw) -> list[Segment]:
        """Return the tensor code that fills in `draw.out`. It is called when a step is built, and may allocate."""
