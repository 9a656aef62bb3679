"""A cache whose own rule says which positions stay.

Attention does not depend on the order of its keys, which carry their RoPE. So a full row moves its last entry over the
one that leaves, and the new token takes the last place: the kernels see an ordinary cache that is one short of full.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..errors import InputError, brief
from ..runtime.rows import Batch
from ..runtime.streams import to_device
from .kv_cache import BLOCK_POSITIONS, CacheShape, KVCache, PagedKVCache
from .options import EndlessCache


@dataclass(frozen=True)
class Entries:
    """What the full rows of an `EvictingCache` hold, in no order. Every tensor is on the device."""

    positions: torch.Tensor
    """Each entry came from this position of its sequence, as int64 `[rows, window]`."""

    position: torch.Tensor
    """The token that needs a place is at this position, as int64 `[rows, 1]`."""

    prompt: torch.Tensor
    """The positions below this one are the prompt's, as int64 `[rows, 1]`."""

    _cache: KVCache
    _slots: torch.Tensor
    _is_full: torch.Tensor

    def keys(self, layer: int) -> torch.Tensor:
        """Return a layer's keys after RoPE, as `[rows, kv_heads, window, head_dim]` in the model's dtype."""
        return self._gather(layer, 0)

    def values(self, layer: int) -> torch.Tensor:
        """Return a layer's values, as `[rows, kv_heads, window, head_dim]` in the model's dtype."""
        return self._gather(layer, 1)

    def _gather(self, layer: int, half: int) -> torch.Tensor:
        """Return a layer's keys if `half` is 0, and its values if it is 1, in the model's dtype."""
        cache = self._cache.layers[layer]
        indices = torch.arange(cache.capacity, device=cache.keys.device)[None]
        homes, places = _locate(self._cache, self._slots, indices, self._is_full)
        return cache.decode([tensor[half][homes, :, places] for tensor in cache.tensors]).transpose(1, 2)


@dataclass(frozen=True, kw_only=True)
class EvictingCache(EndlessCache, ABC):
    """The base class of a cache with a rule of your own for which positions stay. A subclass writes `scores`.

    A token sees `window` positions, its own included, and the prompt must fit in those.
    """

    name = "evicting"

    @abstractmethod
    def scores(self, entries: Entries) -> torch.Tensor:
        """Return a score for each entry, as `[rows, window]`.

        The entry with the lowest score leaves every layer, and of equal ones the oldest does. This method is captured
        in a graph, so it must be tensor code with no host sync.
        """

    def check_fits(self, prompt: int, fed_later: int = 0) -> None:
        if prompt > self.window:
            raise InputError(
                f"The prompt takes {prompt} positions, and cache.window is {self.window}. "
                "Shorten the input, or raise cache.window."
            )
        super().check_fits(prompt, fed_later)

    def allocate(self, shape: CacheShape, slots: int, *, prompt_pass: int, later_pass: int = 1) -> KVCache:
        if later_pass > 1:
            raise InputError(f"The cache {self.name!r} has a rule of its own, which only a pipeline runs. Use one.")
        return self._empty(shape, slots, self.window)


class Eviction:
    """Runs a rule for the `slots` rows of a cache."""

    def __init__(self, rule: EvictingCache, cache: KVCache, slots: int, model_has_window: bool) -> None:
        if model_has_window:
            raise InputError(
                f"This model has a sliding window, which needs its positions in order, and the cache {rule.name!r} "
                "keeps them in none. Use cache=static, flash or windowed."
            )
        self._rule = rule
        self._cache = cache
        self._in_order = torch.arange(rule.window, device=cache.storage.device)
        self._positions = self._in_order.repeat(slots, 1)
        self._prompts = self._in_order.new_zeros(slots, 1)

    def clear(self, slots: Sequence[int], prompts: Sequence[int]) -> None:
        rows, lengths = to_device([slots, prompts], self._positions.device)
        self._positions[rows] = self._in_order
        self._prompts[rows, 0] = lengths

    def make_room(self, batch: Batch, placed: Batch) -> None:
        """Inside a step, for one token a row. It fills in `placed`, which the layers then take in place of `batch`."""
        cache, slots, last = self._cache, batch.slots, self._rule.window - 1
        position, positions = batch.start[:, None], self._positions[slots]
        is_full = (position > last) & (batch.count[:, None] > 0)
        scores = self._rule.scores(Entries(positions, position, self._prompts[slots], cache, slots, is_full))
        if not torch.is_tensor(scores) or scores.shape != positions.shape:
            found = list(scores.shape) if torch.is_tensor(scores) else brief(scores)
            raise InputError(f"The cache {self._rule.name!r} gave {found}. Return scores of {list(positions.shape)}.")
        is_lowest = scores <= scores.amin(1, keepdim=True)
        leaving = positions.masked_fill(~is_lowest, torch.iinfo(torch.int64).max).argmin(1, keepdim=True)
        indices = torch.cat([leaving, torch.full_like(leaving, last)], 1).where(is_full, last)
        homes, places = _locate(cache, slots, indices, is_full)
        for tensor in cache.tensors:
            tensor[:, :, homes[:, 0], :, places[:, 0]] = tensor[:, :, homes[:, 1], :, places[:, 1]]
        positions.scatter_(1, indices[:, :1], positions[:, last:].clone())
        positions[:, last:] = position.where(is_full, positions[:, last:])
        self._positions[slots] = positions
        assert placed.rope_start is not None
        placed.rope_start.copy_(batch.start if batch.rope_start is None else batch.rope_start)
        torch.clamp(batch.start, max=last, out=placed.start)


def _locate(
    cache: KVCache, slots: torch.Tensor, indices: torch.Tensor, is_full: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The slot or the block of each index, and its place there. A row that is not full may lack those blocks."""
    if not isinstance(cache, PagedKVCache):
        return slots[:, None].expand(-1, indices.shape[1]), indices
    blocks = cache.block_table[slots[:, None], indices // BLOCK_POSITIONS].long()
    return blocks.where(is_full, cache.blocks), indices % BLOCK_POSITIONS
