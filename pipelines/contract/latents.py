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
    """The buffers of one step that a `LatentHead` reads and writes. They have a row for each row of `batch`."""

    hidden: torch.Tensor
    """This is the last layer's output before the backbone's final norm, as `[rows, 1, width]`."""

    noise: torch.Tensor
    """The noise is standard normal float32 `[rows, values]`.

    It is a function of the seed, the frame and the index, so it does not depend on the batch.
    """

    temperature: torch.Tensor
    """This is each request's `sampler.temperature`, as float32 `[rows, 1]`, for a head that scales its noise."""

    previous: torch.Tensor
    """This is the frame that this step's `embed` read, as float32 `[rows, values]`."""

    out: torch.Tensor
    """The head writes the new frame here, as float32 `[rows, values]`."""

    batch: Batch
    """The `slots` of this `Batch` index any state that the network keeps for each slot."""

    rows: RowState
    """This is the `RowState` of all the slots."""


class LatentHead(ABC):
    """The part of a network that makes a frame from the backbone's output and noise, as a flow or a diffusion model
    does.

    Subclass it for a model that sets `makes_latents`, and give it as the network's `latent_head`. Any guidance goes
    inside the head.

    The network's first `Head` decides when to stop. It has two ids, of which 1 means stop. With the sampling name
    `"action"` at a temperature of 0, it takes the likelier id under any sampler. That step's frame is the first of the
    prompt's `closing_frames`. A stop that comes before the sequence has `min_frames` is ignored.
    """

    @abstractmethod
    def segments(self, ops: Kernels, draw: LatentDraw) -> list[Segment]:
        """Return the tensor code that fills in `draw.out`.

        The method is called when a step is built, and may allocate.
        """
