"""Allocating a backbone's KV cache."""

from dataclasses import replace

import torch

from ...components.cache.kv_cache import CacheShape, KVCache, PagedKVCache
from ...components.cache.options import Cache
from ...components.cache.pool import pool_blocks
from ...components.errors import InputError
from ...components.runtime.device import dtype_name
from ..contract.model import Model
from .prefill import LONGEST_CHUNK


def allocate_cache(model: Model, slots: int, shape: CacheShape, rows: int, cache: Cache) -> KVCache:
    """Return a cache of so many `rows`. Several slots share a pool, unless the model's own ring is always full."""
    if slots == 1 or model.ring_positions is not None:
        return unpaged_cache(model, shape, rows, cache)
    layout = unpaged_cache(model, replace(shape, device=torch.device("meta")), 1, cache)
    blocks = pool_blocks(layout, rows, model.max_branches, model.pattern.passes, cache.pool_gb, shape.device)
    return PagedKVCache(layout, rows, blocks, shape.device)


def unpaged_cache(model: Model, shape: CacheShape, rows: int, cache: Cache) -> KVCache:
    """Return a cache in which each row has all its positions to itself."""
    if model.ring_positions is None:
        allocated = cache.allocate(shape, rows, prompt_pass=LONGEST_CHUNK)
    else:
        allocated = cache.allocate_ring(shape, rows, model.ring_positions)
    if cache.is_int8 and allocated.scales is None:
        raise InputError(
            f"cache.dtype is int8, and the cache {cache.name!r} allocates storage of its own, which is "
            f"{dtype_name(allocated.dtype)}. Use cache.dtype=auto, or cache=static, windowed or flash."
        )
    return allocated
