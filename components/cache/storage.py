"""Keys and values as the attention kernels see them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..runtime.streams import upload

BLOCK_POSITIONS = 16  # of a paged cache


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
    block_table: torch.Tensor | None = None  # of a paged cache, int32 [slots, blocks]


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


class PagedKVCache(KVCache):
    """All slots share one pool of blocks, of which a request takes only what it can reach. It never wraps.

    The storage has one slot. Its last position is in no block and stays zero, for padding.
    """

    def __init__(self, shape: CacheShape, slots: int, capacity: int, blocks: int, split_keys: bool) -> None:
        super().__init__(shape.zeros(1, blocks * BLOCK_POSITIONS + 1), capacity, split_keys=split_keys)
        self.capacity = capacity
        self.block_table = torch.zeros(slots, blocks_for(capacity), dtype=torch.int32, device=shape.device)
        self.layers = [replace(layer, block_table=self.block_table) for layer in self.layers]

    def assign(self, slot: int, blocks: Sequence[int]) -> None:
        upload(self.block_table[slot, : len(blocks)], np.array(blocks, np.int32))

    def clear(self, slot: int | slice, prompt: int = 0) -> None:
        """Attention here reads only what the request itself has written."""


def blocks_for(positions: int) -> int:
    return -(-positions // BLOCK_POSITIONS)
