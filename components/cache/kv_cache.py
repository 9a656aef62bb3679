"""The KV cache's storage, as the attention kernels and the engine see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from ..runtime.streams import scatter, to_device
from .int8 import round_heads, widen_heads

ARRIVALS = 128  # heads of all rows; more than these fill a card without parting their keys
BLOCK_POSITIONS = 16  # of a paged cache
COPIED_BLOCKS = 8  # at a time, to or from the host, so that it takes little memory on the device
SHORT_CACHE = 256  # positions


def is_read_to_its_length(device: torch.device, capacity: int) -> bool:
    """Return whether plain attention reads only the positions in use, and not all of the cache under a mask.

    Only a CPU's host knows the rows' lengths.
    """
    return device.type == "cpu" and capacity > SHORT_CACHE


@dataclass(frozen=True)
class CacheShape:
    """The sizes, the device and the dtype of a model's keys and values at one position."""

    layers: int
    kv_heads: int
    head_dim: int
    device: torch.device
    dtype: torch.dtype

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The layers, KV heads and head size, as a model's `cache_sizes` gives them."""
        return self.layers, self.kv_heads, self.head_dim

    def zeros(self, slots: int, capacity: int) -> torch.Tensor:
        """Return the storage of an empty cache, `[layers, 2, slots, kv_heads, capacity, head_dim]`."""
        shape = (self.layers, 2, slots, self.kv_heads, capacity, self.head_dim)
        if is_read_to_its_length(self.device, capacity):  # so it need take no memory until it is written
            return torch.empty(shape, device=self.device, dtype=self.dtype)
        return torch.zeros(shape, device=self.device, dtype=self.dtype)


@dataclass(frozen=True)
class LayerCache:
    """One layer of a `KVCache`, as the attention kernels see it.

    A slot's pinned positions keep their own index, and the later ones go round the rest of its capacity.
    """

    keys_values: torch.Tensor  # [2, slots, kv_heads, capacity, head_dim] or, paged, [2, blocks, kv_heads, 16, head_dim]
    scales: torch.Tensor | None  # if those are int8: float32 of the same shape, but with one value for each head
    dtype: torch.dtype  # of the keys and values that go in and come out
    arrivals: torch.Tensor  # int32 zeros, in which a kernel's programs count who has finished
    capacity: int
    window: int  # a token sees this many positions: the pinned ones, and the newest up to its own
    pinned: torch.Tensor | None  # int64 [slots], each below `window`
    split_keys: bool  # a lone token attends to parts of the keys side by side, and merges the results
    block_table: torch.Tensor | None = None  # of a paged cache, int32 [slots, blocks]

    @property
    def keys(self) -> torch.Tensor:
        return self.keys_values[0]

    @property
    def values(self) -> torch.Tensor:
        return self.keys_values[1]

    @property
    def tensors(self) -> list[torch.Tensor]:
        """The keys and values, and their scales if they have any. The same indices find a position in each."""
        return _tensors_of(self.keys_values, self.scales)

    def encode(self, heads: torch.Tensor) -> list[torch.Tensor]:
        """Return what each of the `tensors` stores for keys or values of `[..., head_dim]`."""
        return [heads.to(self.dtype)] if self.scales is None else list(round_heads(heads))

    def decode(self, stored: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return the keys or values that the same part of each of the `tensors` stands for."""
        return stored[0] if self.scales is None else widen_heads(stored[0], stored[1], self.dtype)


def _tensors_of(storage: torch.Tensor, scales: torch.Tensor | None) -> list[torch.Tensor]:
    return [storage] if scales is None else [storage, scales]


class KVCache:
    """The keys and values of every layer of one decoder, for every slot.

    Once the ring has wrapped, a pass of `n` tokens needs room for `n - 1` positions beyond those that a token sees.
    An int8 `storage` comes with its `scales`, and with the `dtype` of the model that uses it.
    """

    def __init__(
        self,
        storage: torch.Tensor,
        window: int | None = None,
        *,
        pins: bool = False,
        split_keys: bool = False,
        scales: torch.Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.storage = storage  # [layers, 2, slots, kv_heads, capacity, head_dim]
        self.scales = scales  # [layers, 2, slots, kv_heads, capacity, 1]
        self.dtype = dtype or storage.dtype
        self.capacity = storage.shape[4]
        self.pinned = storage.new_zeros(storage.shape[2], dtype=torch.int64) if pins else None
        self.window = window or self.capacity
        self.split_keys = split_keys
        self.layers = self._layers()

    def _layers(self, block_table: torch.Tensor | None = None) -> list[LayerCache]:
        arrivals = self.storage.new_zeros(ARRIVALS, dtype=torch.int32)
        view = (self.capacity, self.window, self.pinned, self.split_keys, block_table)
        scales = [None] * len(self.storage) if self.scales is None else list(self.scales)
        return [
            LayerCache(keys_values, own_scales, self.dtype, arrivals, *view)
            for keys_values, own_scales in zip(self.storage, scales, strict=True)
        ]

    @property
    def tensors(self) -> list[torch.Tensor]:
        """The storage, and its scales if it has any. Whatever moves a position must move it in each."""
        return _tensors_of(self.storage, self.scales)

    @property
    def bytes_per_position(self) -> int:
        """One position of one slot takes this many bytes, over all the layers and with any scales."""
        return sum(tensor[:, :, 0, :, 0].nbytes for tensor in self.tensors)

    def clear(self, slots: Sequence[int], prompts: Sequence[int] | None = None) -> None:
        """Ready slots for prompts of these lengths. A masked NaN poisons plain attention, so nothing stays."""
        if not is_read_to_its_length(self.storage.device, self.capacity):
            indices = to_device(slots, self.storage.device)
            for tensor in self.tensors:
                tensor.index_fill_(2, indices, 0)
        self._pin(slots, prompts)

    def write(self, slots: Sequence[int], start: int, keys_values: np.ndarray) -> None:
        """Queue `[layers, 2, kv_heads, positions, head_dim]` into these slots' prompts, from position `start` on."""
        device = self.storage.device
        positions = np.arange(start, start + keys_values.shape[3])[-self.capacity :]  # a ring keeps only the newest
        homes, places = self._places(to_device(slots, device)[:, None], to_device(positions % self.capacity, device))
        newest = to_device(keys_values[:, :, :, -self.capacity :], device, torch.float32)
        for tensor, stored in zip(self.tensors, self.layers[0].encode(newest.movedim(3, 0)), strict=True):
            tensor[:, :, homes, :, places] = stored

    def fill(self, layers: slice, slots: slice, keys_values: torch.Tensor) -> None:
        """Give every position of these slots the same `[layers, 2, slots, kv_heads, head_dim]`.

        The cache must not be paged.
        """
        for tensor, stored in zip(self.tensors, self.layers[0].encode(keys_values), strict=True):
            tensor[layers, :, slots] = stored[:, :, :, :, None]

    def read(self, slot: int, positions: int) -> torch.Tensor:
        """Return a slot's first positions, `[layers, 2, kv_heads, positions, head_dim]`.

        The cache must not be paged. The result is a view of the storage, unless that is int8.
        """
        return self.layers[0].decode([tensor[:, :, slot, :, :positions] for tensor in self.tensors])

    def _places(self, slots: torch.Tensor, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return where these slots' indices are, on the storage's axes of slots and of positions."""
        return slots, indices

    def _pin(self, slots: Sequence[int], prompts: Sequence[int] | None) -> None:
        if self.pinned is not None and prompts is not None:
            scatter(self.pinned[None], slots, np.array(prompts)[:, None])


class PagedKVCache(KVCache):
    """Each slot keeps its positions as `layout` does, in blocks from one pool. A block table says which.

    Attention reads only what a slot has written. The last block is nobody's and stays zero, for padding.
    """

    def __init__(self, layout: KVCache, slots: int, blocks: int, device: torch.device) -> None:
        self.storage = _pool_like(layout.storage, blocks, device)
        self.scales = None if layout.scales is None else _pool_like(layout.scales, blocks, device)
        self.dtype = layout.dtype
        self.blocks = blocks
        self.capacity = layout.capacity
        self.window = layout.window
        self.split_keys = layout.split_keys
        self.pinned = None if layout.pinned is None else torch.zeros(slots, dtype=torch.int64, device=device)
        self.block_table = torch.zeros(slots, blocks_for(self.capacity), dtype=torch.int32, device=device)
        self.layers = self._layers(self.block_table)

    def clear(self, slots: Sequence[int], prompts: Sequence[int] | None = None) -> None:
        self._pin(slots, prompts)

    def _places(self, slots: torch.Tensor, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.block_table[slots, indices // BLOCK_POSITIONS].long(), indices % BLOCK_POSITIONS

    def assign(self, entries: Sequence[tuple[int, int, int]]) -> None:
        """Queue changes to the block table. An entry is a slot, a place in its table, and the block that goes there."""
        slots, places, blocks = to_device(entries, self.storage.device, torch.int32).T
        self.block_table[slots, places] = blocks

    def copy_out(self, blocks: Sequence[int]) -> list[torch.Tensor]:
        """Wait for the device, and return a copy of these blocks' contents on the host."""
        groups = to_device(blocks, self.storage.device).split(COPIED_BLOCKS)
        return [tensor.index_select(2, group).cpu() for tensor, group in product(self.tensors, groups)]

    def copy_in(self, blocks: Sequence[int], contents: Sequence[torch.Tensor]) -> None:
        """Queue what `copy_out` returned into as many other blocks."""
        groups = to_device(blocks, self.storage.device).split(COPIED_BLOCKS)
        for (tensor, group), values in zip(product(self.tensors, groups), contents, strict=True):
            tensor.index_copy_(2, group, values.to(tensor.device, non_blocking=tensor.is_cuda))


def _pool_like(layout: torch.Tensor, blocks: int, device: torch.device) -> torch.Tensor:
    """Return so many unwritten blocks for one of a cache's tensors, and after them a block of zeros."""
    layers, _, _, kv_heads, _, width = layout.shape
    sizes = (layers, 2, blocks + 1, kv_heads, BLOCK_POSITIONS, width)
    pool = torch.empty(sizes, dtype=layout.dtype, device=device)  # a CPU commits only what is used
    pool[:, :, -1] = 0
    return pool


def blocks_for(positions: int) -> int:
    """Return the number of a paged cache's blocks that hold so many positions."""
    return -(-positions // BLOCK_POSITIONS)
