"""Keys and values as the attention kernels see them."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class CacheShape:
    """What one position of a model takes."""

    layers: int
    kv_heads: int
    head_dim: int
    device: torch.device
    dtype: torch.dtype

    def zeros(self, slots: int, capacity: int) -> torch.Tensor:
        shape = (self.layers, 2, slots, self.kv_heads, capacity, self.head_dim)
        return torch.zeros(shape, device=self.device, dtype=self.dtype)


@dataclass(frozen=True)
class LayerCache:
    """A slot's pinned positions keep their own index, and the later ones go round the rest of its capacity."""

    keys: torch.Tensor  # [slots, kv_heads, capacity, head_dim]
    values: torch.Tensor
    window: int  # a token sees this many positions: the pinned ones, and the newest up to its own
    pinned: torch.Tensor | None  # int64 [slots], each below `window`
    split_keys: bool  # a lone token attends to parts of the keys side by side, and merges the results


class KVCache:
    """The keys and values of every layer of one decoder, for every slot.

    Once the ring has wrapped, a pass of `n` tokens needs room for `n - 1` positions beyond those that a token sees.
    """

    def __init__(
        self, storage: torch.Tensor, window: int | None = None, *, pins: bool = False, split_keys: bool = False
    ) -> None:
        self.storage = storage  # [layers, 2, slots, kv_heads, capacity, head_dim]
        self.capacity = storage.shape[4]
        self.pinned = storage.new_zeros(storage.shape[2], dtype=torch.int64) if pins else None
        self.window = window or self.capacity
        self.layers = [LayerCache(keys, values, self.window, self.pinned, split_keys) for keys, values in storage]

    @property
    def bytes_per_position(self) -> int:
        return self.storage[:, :, 0, :, 0].nbytes

    def clear(self, slot: int | slice, prompt: int = 0) -> None:
        """Ready a slot for a prompt of this many positions. A masked NaN poisons plain attention, so nothing stays."""
        self.storage[:, :, slot].zero_()
        if self.pinned is not None:
            self.pinned[slot].fill_(prompt)
