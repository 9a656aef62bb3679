"""The KV cache: its storage as the attention kernels see it, and the options of the `cache` group."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Self, cast

import numpy as np
import torch

from ..errors import InputError
from ..runtime.streams import scatter, to_device
from ..validation import Validated, between, part

ARRIVALS = 128  # heads of all rows; more than these fill a card without parting their keys
BLOCK_POSITIONS = 16  # of a paged cache
COPIED_BLOCKS = 8  # at a time, to or from the host, so that it takes little memory on the device
SHORT_CACHE = 256  # positions
USUAL_CAPACITY = 2048
MOST_UNASKED_CAPACITY = 2**14  # to which a cache grows by itself
CAPACITY_STEP = 1024
MAX_CAPACITY = 2**20
MAX_CHARACTERS_PER_POSITION = 32  # far above any real text's


def is_read_to_its_length(device: torch.device, capacity: int) -> bool:
    """By plain attention, which otherwise reads all of a cache under a mask. Only a CPU's host knows the lengths."""
    return device.type == "cpu" and capacity > SHORT_CACHE


@dataclass(frozen=True)
class CacheShape:
    """What one position of a model takes."""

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
        shape = (self.layers, 2, slots, self.kv_heads, capacity, self.head_dim)
        if is_read_to_its_length(self.device, capacity):  # so it need take no memory until it is written
            return torch.empty(shape, device=self.device, dtype=self.dtype)
        return torch.zeros(shape, device=self.device, dtype=self.dtype)


@dataclass(frozen=True)
class LayerCache:
    """A slot's pinned positions keep their own index, and the later ones go round the rest of its capacity."""

    keys_values: torch.Tensor  # [2, slots, kv_heads, capacity, head_dim] or, paged, [2, blocks, kv_heads, 16, head_dim]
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
        self.split_keys = split_keys
        self.layers = self._layers()

    def _layers(self, block_table: torch.Tensor | None = None) -> list[LayerCache]:
        arrivals = self.storage.new_zeros(ARRIVALS, dtype=torch.int32)
        view = (self.capacity, self.window, self.pinned, self.split_keys, block_table)
        return [LayerCache(keys_values, arrivals, *view) for keys_values in self.storage]

    @property
    def bytes_per_position(self) -> int:
        return self.storage[:, :, 0, :, 0].nbytes

    def clear(self, slots: Sequence[int], prompts: Sequence[int] | None = None) -> None:
        """Ready slots for prompts of these lengths. A masked NaN poisons plain attention, so nothing stays."""
        if not is_read_to_its_length(self.storage.device, self.capacity):
            self.storage.index_fill_(2, to_device(slots, self.storage.device), 0)
        self._pin(slots, prompts)

    def write(self, slot: int, start: int, keys_values: np.ndarray) -> None:
        """Queue `[layers, 2, kv_heads, positions, head_dim]` into a slot's prompt, from position `start` on."""
        device = self.storage.device
        positions = np.arange(start, start + keys_values.shape[3])[-self.capacity :]  # a ring keeps only the newest
        homes, places = self._places(slot, to_device(positions % self.capacity, device))
        newest = to_device(keys_values[:, :, :, -self.capacity :], device, torch.float32)
        self.storage[:, :, homes, :, places] = newest.movedim(3, 0).to(self.storage.dtype)

    def _places(self, slot: int, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return where a slot's indices are, on the storage's axes of slots and of positions."""
        return torch.full_like(indices, slot), indices

    def _pin(self, slots: Sequence[int], prompts: Sequence[int] | None) -> None:
        if self.pinned is not None and prompts is not None:
            scatter(self.pinned[None], slots, np.array(prompts)[:, None])


class PagedKVCache(KVCache):
    """Each slot keeps its positions as `layout` does, in blocks from one pool. A block table says which.

    Attention reads only what a slot has written. The last block is nobody's and stays zero, for padding.
    """

    def __init__(self, layout: KVCache, slots: int, blocks: int, device: torch.device) -> None:
        layers, _, _, kv_heads, capacity, head_dim = layout.storage.shape
        sizes = (layers, 2, blocks + 1, kv_heads, BLOCK_POSITIONS, head_dim)
        self.storage = torch.empty(sizes, dtype=layout.storage.dtype, device=device)  # a CPU commits only what is used
        self.storage[:, :, -1] = 0
        self.blocks = blocks
        self.capacity = capacity
        self.window = layout.window
        self.split_keys = layout.split_keys
        self.pinned = None if layout.pinned is None else torch.zeros(slots, dtype=torch.int64, device=device)
        self.block_table = torch.zeros(slots, blocks_for(capacity), dtype=torch.int32, device=device)
        self.layers = self._layers(self.block_table)

    def clear(self, slots: Sequence[int], prompts: Sequence[int] | None = None) -> None:
        self._pin(slots, prompts)

    def _places(self, slot: int, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.block_table[slot, indices // BLOCK_POSITIONS].long(), indices % BLOCK_POSITIONS

    def assign(self, entries: Sequence[tuple[int, int, int]]) -> None:
        """Each is a slot, a place in its table, and the block that goes there."""
        slots, places, blocks = to_device(entries, self.storage.device, torch.int32).T
        self.block_table[slots, places] = blocks

    def copy_out(self, blocks: Sequence[int]) -> list[torch.Tensor]:
        """Their contents, on the host. It waits for the device."""
        groups = to_device(blocks, self.storage.device).split(COPIED_BLOCKS)
        return [self.storage.index_select(2, group).cpu() for group in groups]

    def copy_in(self, blocks: Sequence[int], contents: Sequence[torch.Tensor]) -> None:
        groups = to_device(blocks, self.storage.device).split(COPIED_BLOCKS)
        for group, values in zip(groups, contents, strict=True):
            self.storage.index_copy_(2, group, values.to(self.storage.device, non_blocking=self.storage.is_cuda))


def blocks_for(positions: int) -> int:
    return -(-positions // BLOCK_POSITIONS)


@dataclass(frozen=True, kw_only=True)
class Cache(Validated):
    name: ClassVar[str]
    split_keys: ClassVar[bool] = False
    key_prefix = "cache."
    capacity: Annotated[int, between(1, MAX_CAPACITY)] = cast(int, None)  # None suits the model, and becomes a number
    pool_gb: Annotated[float, between(1e-9, 1e6)] | None = None  # what several rows share
    _may_grow: bool = field(default=False, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.capacity is None:
            object.__setattr__(self, "capacity", USUAL_CAPACITY)
            object.__setattr__(self, "_may_grow", True)
        super().__post_init__()

    def with_room_for(self, positions: int) -> Self:
        """Return this cache or, if it was given no capacity and would hold fewer `positions`, one that holds them."""
        if not self._may_grow or positions <= self.capacity:
            return self
        return replace(self, capacity=min(-(-positions // CAPACITY_STEP) * CAPACITY_STEP, MOST_UNASKED_CAPACITY))

    @property
    def limit(self) -> int | None:
        """How many positions a request can go through, or None for any number."""
        return self.capacity

    @property
    def size(self) -> tuple[str, int]:
        """The key that sets how many positions a row keeps, and its value."""
        return "capacity", self.capacity

    def within(self, positions: int) -> Self:
        """The same, keeping no more than `positions`."""
        key, size = self.size
        smaller: dict = {key: min(size, positions)}
        return replace(self, **smaller)

    def check_fits(self, prompt: int, fed_later: int = 0) -> None:
        """Refuse an input of `prompt` positions, and `fed_later` more that go in beside the frames."""
        if prompt + fed_later > self.capacity:
            raise InputError(
                f"The prompt takes {prompt + fed_later} positions, and cache.capacity is {self.capacity}. "
                "Shorten the input, or raise cache.capacity"
                + (": each frame of output takes one more position." if self.limit else ".")
            )

    def check_could_fit(self, name: str, text: str) -> None:
        """Refuse a text that can't possibly fit, without tokenizing it."""
        if len(text) > MAX_CHARACTERS_PER_POSITION * max(self.capacity, USUAL_CAPACITY):
            raise InputError(
                f"{name} has {len(text)} characters, far more than fit in the cache's {self.capacity} positions. "
                "Shorten it, or raise cache.capacity."
            )

    def allocate(self, shape: CacheShape, slots: int, *, prompt_pass: int, later_pass: int = 1) -> KVCache:
        """`prompt_pass` and `later_pass` are the most tokens in one pass, within the prompt and after it."""
        return KVCache(shape.zeros(slots, self.capacity), split_keys=self.split_keys)

    def allocate_ring(self, shape: CacheShape, slots: int, window: int) -> KVCache:
        """For a model that sees only its own `window`, a token a pass. It needs no more, and so it never fills."""
        return KVCache(shape.zeros(slots, window), split_keys=self.split_keys)


CacheOption = Annotated[Cache, part("allocate", "stepgraph.StaticCache()")]


@dataclass(frozen=True, kw_only=True)
class StaticCache(Cache):
    """Up to a fixed number of positions a row. A request's prompt and frames share them."""

    name = "static"


@dataclass(frozen=True, kw_only=True)
class FlashCache(Cache):
    """As `StaticCache`, but a token attends to parts of the keys side by side, which is faster in a long context."""

    name, split_keys = "flash", True


@dataclass(frozen=True, kw_only=True)
class EndlessCache(Cache):
    """It keeps `window` positions, for output of any length. `capacity` bounds only the input."""

    capacity: Annotated[int, between(1, MAX_CAPACITY)] = USUAL_CAPACITY
    window: Annotated[int, between(2, MAX_CAPACITY)] = 1024

    @property
    def limit(self) -> None:
        return None

    @property
    def size(self) -> tuple[str, int]:
        return "window", self.window


@dataclass(frozen=True, kw_only=True)
class WindowedCache(EndlessCache):
    """A ring of `window` positions.

    With `pin_prompt` the prompt stays in view, and the newest frames share what it leaves of the window.
    """

    name = "windowed"
    pin_prompt: bool = True

    def check_fits(self, prompt: int, fed_later: int = 0) -> None:
        if self.pin_prompt and prompt >= self.window:
            raise InputError(
                f"The prompt takes {prompt} positions, and pinned it would fill cache.window of {self.window}. "
                "Shorten the input, raise cache.window, or let the prompt slide out with cache.pin_prompt=false."
            )
        super().check_fits(prompt, fed_later)

    def allocate(self, shape: CacheShape, slots: int, *, prompt_pass: int, later_pass: int = 1) -> KVCache:
        wrapping_pass = later_pass if self.pin_prompt else max(prompt_pass, later_pass)
        return KVCache(shape.zeros(slots, self.window + wrapping_pass - 1), self.window, pins=self.pin_prompt)
