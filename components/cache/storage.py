"""Keys and values as the attention kernels see them."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class LayerCache:
    """`[slots, kv_heads, capacity, head_dim]` each. Position `p` lives at index `p % capacity`."""

    keys: torch.Tensor
    values: torch.Tensor
    window: int  # a token sees this many positions, its own included


class KVCache:
    """The keys and values of every layer of one decoder, for every slot.

    With a window it is a ring, and passes of `n` tokens need a capacity of `window + n - 1`.
    """

    def __init__(self, storage: torch.Tensor, window: int | None = None) -> None:
        self.storage = storage  # [layers, 2, slots, kv_heads, capacity, head_dim]
        self.layers = [LayerCache(keys, values, window or keys.shape[2]) for keys, values in storage]

    @property
    def bytes_per_position(self) -> int:
        return self.storage[:, :, 0, :, 0].nbytes

    def clear(self, slot: int) -> None:
        """A masked NaN still poisons plain attention, so nothing of a slot's last request may stay."""
        self.storage[:, :, slot].zero_()
