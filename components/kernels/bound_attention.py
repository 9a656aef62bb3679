"""One layer's attention in one step."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ..cache.kv_cache import LayerCache
from ..runtime.rows import Batch

if TYPE_CHECKING:
    from .base import Attention, Kernels, Linear


@dataclass
class BoundAttention:
    """It calls `attend` and `project`. Kernels that have a quicker way for some steps bind a subclass."""

    kernels: "Kernels"
    attention: "Attention"
    cache: LayerCache
    batch: Batch

    def mix(self, qkv: torch.Tensor) -> torch.Tensor:
        return self.kernels.attend(qkv, self.attention, self.cache, self.batch)

    def project(self, qkv: torch.Tensor, linear: "Linear", add_to: torch.Tensor | None) -> torch.Tensor:
        """`linear(mix(qkv))`, or `add_to` with that added to it in place."""
        return self.kernels.project(self.mix(qkv), linear, out=add_to, accumulate=add_to is not None, settled=True)
