"""Attention over the cache in plain PyTorch: the twin of the fused kernels."""

import torch
import torch.nn.functional as F

from ..cache.kv_cache import BLOCK_POSITIONS, LayerCache
from ..runtime.rows import Batch
from .base import Attention

KEY_PARTS = 8
HIDDEN = -1e30  # a masked score; finite, so that a part with nothing visible makes no NaN


def store_and_attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch
) -> torch.Tensor:
    """From `[rows, steps, heads, head_dim]` each, to `[rows, steps, heads * head_dim]`."""
    rows, steps, heads, head_dim = query.shape
    offsets = torch.arange(steps, device=query.device)
    positions, real = batch.start[:, None] + offsets, offsets < batch.count[:, None]  # [rows, steps]
    pinned = None if cache.pinned is None else cache.pinned[batch.slots, None]
    indices = _ring_index(positions, pinned, cache.capacity)
    place = (batch.slots[:, None], indices) if cache.block_table is None else _paged(indices, real, cache, batch)
    for stored, new in ((cache.keys.transpose(1, 2), key), (cache.values.transpose(1, 2), value)):
        stored[place] = torch.where(real[:, :, None, None], new, stored[place])

    # The heads of a group go in as extra queries, so that no key is copied for them.
    grouped = query.transpose(1, 2).reshape(rows, attention.kv_heads, -1, head_dim)
    split = cache.split_keys and steps == 1 and cache.block_table is None
    if split and attention.window is None and attention.sink is None and _has_flash_kernel(query):
        mixed = _flash_decode(grouped, cache, batch, attention.scale)
    else:
        keys, values = _rows_of(cache, batch)
        visible = _visible(positions, pinned, keys.shape[2], cache.window, attention.window)
        visible = visible.repeat(1, heads // attention.kv_heads, 1)
        if attention.sink is not None:
            sink_key, sink_value = attention.sink[:, None, :, None].expand(-1, rows, -1, -1, -1)
            keys, values = torch.cat([keys, sink_key], 2), torch.cat([values, sink_value], 2)
            visible = F.pad(visible, (0, 1), value=True)
        attend = _attend_in_parts if split else F.scaled_dot_product_attention
        mixed = attend(grouped, keys, values, visible[:, None], scale=attention.scale)
    return mixed.reshape(rows, heads, steps, -1).transpose(1, 2).flatten(2)


def with_room(known: torch.Tensor, steps: int) -> torch.Tensor:
    """A copy of keys and values, `[2, kv_heads, positions, head_dim]`, with `steps` more positions to fill in."""
    _, kv_heads, positions, head_dim = known.shape
    longer = known.new_empty(2, kv_heads, positions + steps, head_dim)
    longer[:, :, :positions] = known
    return longer


def attend_unmasked(queries: torch.Tensor, keys_values: torch.Tensor, scale: float) -> torch.Tensor:
    """From `[heads, steps, head_dim]` to `[1, steps, heads * head_dim]`."""
    keys, values = keys_values[:, None]
    grouped = queries.reshape(1, keys.shape[1], -1, queries.shape[2])
    mixed = F.scaled_dot_product_attention(grouped, keys, values, scale=scale)
    return mixed[0].unflatten(1, (-1, queries.shape[1])).movedim(2, 0).flatten(1)[None]


def _ring_index(positions: torch.Tensor, pinned: torch.Tensor | None, capacity: int) -> torch.Tensor:
    if pinned is None:
        return positions % capacity
    return torch.where(positions < pinned, positions, pinned + (positions - pinned) % (capacity - pinned))


def _paged(
    indices: torch.Tensor, own: torch.Tensor, cache: LayerCache, batch: Batch
) -> tuple[torch.Tensor, torch.Tensor]:
    """The block of each, and its place in that. Those that are not a row's `own` go to the block of zeros."""
    assert cache.block_table is not None
    blocks = cache.block_table[batch.slots[:, None], indices // BLOCK_POSITIONS]
    return torch.where(own, blocks.long(), len(cache.keys) - 1), indices % BLOCK_POSITIONS


def _rows_of(cache: LayerCache, batch: Batch) -> tuple[torch.Tensor, ...]:
    """Each row's keys and values, `[rows, kv_heads, positions, head_dim]`."""
    if cache.block_table is None:
        return tuple(x if len(x) == 1 else x.index_select(0, batch.slots) for x in (cache.keys, cache.values))
    _, kv_heads, _, head_dim = cache.keys.shape
    indices, heads = (torch.arange(size, device=batch.slots.device) for size in (cache.capacity, kv_heads))
    written = (batch.start + batch.count) * (batch.count > 0)
    blocks, places = _paged(indices, indices < written[:, None], cache, batch)
    flat = (blocks[:, None] * kv_heads + heads[:, None]) * BLOCK_POSITIONS + places
    return tuple(F.embedding(flat, x.view(-1, head_dim)) for x in (cache.keys, cache.values))


def _visible(
    positions: torch.Tensor, pinned: torch.Tensor | None, capacity: int, window: int, model_window: int | None
) -> torch.Tensor:
    """Which indices of the cache each token sees, `[rows, steps, capacity]`."""
    positions = positions[:, :, None]
    indices = torch.arange(capacity, device=positions.device)
    ages = positions - indices
    if pinned is None:
        ages = ages % capacity
        return (ages <= positions) & (ages < min(window, model_window or window))
    pinned = pinned[:, :, None]
    in_ring = indices >= pinned
    ages = torch.where(in_ring, ages % (capacity - pinned), ages)
    visible = torch.where(in_ring, (ages <= positions - pinned) & (ages < window - pinned), ages >= 0)
    return visible if model_window is None else visible & (ages < model_window)


def _attend_in_parts(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, visible: torch.Tensor, scale: float
) -> torch.Tensor:
    """A softmax over each part of the keys, merged by the parts' shares of the whole."""
    if padding := -keys.shape[2] % KEY_PARTS:
        keys, values = (F.pad(x, (0, 0, 0, padding)) for x in (keys, values))
        visible = F.pad(visible, (0, padding))
    keys, values = (x.unflatten(2, (KEY_PARTS, -1)).float() for x in (keys, values))
    visible = visible.unflatten(3, (KEY_PARTS, -1)).transpose(2, 3)
    scores = ((query[:, :, None].float() * scale) @ keys.mT).where(visible, HIDDEN)  # [rows, kv, parts, group, keys]
    shares = scores.logsumexp(4, keepdim=True).softmax(2)
    return (shares * (scores.softmax(4) @ values)).sum(2).to(query.dtype)


def _has_flash_kernel(query: torch.Tensor) -> bool:
    head_dim = query.shape[3]
    if not query.is_cuda or query.element_size() != 2 or head_dim % 8 or head_dim > 256:
        return False
    is_ampere = torch.cuda.get_device_capability(query.device) >= (8, 0)
    return is_ampere and torch.backends.cuda.is_flash_attention_available()


def _flash_decode(query: torch.Tensor, cache: LayerCache, batch: Batch, scale: float) -> torch.Tensor:
    """Torch's own flash kernel, reading the cache in place. Each key head of each row is one of its sequences."""
    _, kv_heads, capacity, head_dim = cache.keys.shape
    firsts = ((batch.slots[:, None] * kv_heads + torch.arange(kv_heads, device=query.device)) * capacity).flatten()
    lengths = (batch.start[:, None] + 1).clamp(max=capacity).expand(-1, kv_heads).flatten()
    return torch.ops.aten._flash_attention_forward(
        query.flatten(0, 1).contiguous(),
        cache.keys.view(-1, 1, head_dim),
        cache.values.view(-1, 1, head_dim),
        torch.arange(len(firsts) + 1, device=query.device, dtype=torch.int32),
        F.pad(firsts, (0, 1)).int(),
        1,
        capacity,
        dropout_p=0.0,
        is_causal=False,
        return_debug_mask=False,
        scale=scale,
        seqused_k=lengths.int(),
    )[0]
