"""Kernels as the engine holds them, which may run a whole stack of a step at once."""

from typing import Protocol

import torch

from ..graph.step import Segment
from ..layers.passes import BackbonePass, DepthLoop
from .base import Kernels


class StepKernels(Kernels, Protocol):
    """The single operations, and two methods that the engine calls when it builds a step."""

    def bind_backbone(self, backbone: BackbonePass) -> list[Segment] | None:
        """Return what `backbone.unroll` gives in a quicker form, or None if these kernels have none."""

    def bind_depth(self, loop: DepthLoop) -> list[list[Segment]] | None:
        """Return what `loop.unroll` gives in a quicker form, or None if these kernels have none."""


class KernelChoice(Protocol):
    """An option of the `kernels` group."""

    def select(self, device: torch.device, dtype: torch.dtype) -> tuple[StepKernels, list[str]]:
        """Return the kernels to use, and a notice for each fallback."""
