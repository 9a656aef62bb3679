"""Attention over the cache in plain PyTorch: the twin of the fused kernels.

Where a pass's tokens go and what they see is the same for all its layers, so that is worked out apart, as `Places`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

from ..cache.kv_cache import BLOCK_POSITIONS, LayerCache, is_read_to_its_length
from ..graph.recording import launch
from ..runtime.rows import Batch
from .base import Attention, BoundAttention, Kernels

KEY_PARTS = 8
HIDDEN = -1e30  # a masked score; finite, so that a part with nothing visible makes no NaN

Places = dict[str, torch.Tensor]


@dataclass
class PlainAttention(BoundAttention):
    places: Places | None = None  # shared with other layers
    finds_places: bool = False  # for them all, in each pass

    def __post_init__(self) -> None:
        self._gains = stacked_gains(self.attention)

    def mix(self, qkv: torch.Tensor) -> torch.Tensor:
        assert self.places is not None
        if self.finds_places:
            found = find_places(self.attention, self.cache, self.batch, qkv.shape[1], qkv.dtype)
            for name, values in found.items():
                self.places[name].copy_(values)
        return store_and_attend(qkv, self.attention, self._gains, self.cache, self.batch, self.places)


def bind_sharing_places(
    kernels: Kernels, layers: Sequence[tuple[Attention, LayerCache]], batch: Batch, steps: int
) -> list[BoundAttention]:
    """At a fixed position they are found only once."""
    shared: dict[tuple, Places] = {}
    bound: list[BoundAttention] = []
    for attention, cache in layers:
        kind = attention.window, attention.sink is None, id(attention.frequencies)
        if is_first := kind not in shared:
            found = find_places(attention, cache, batch, steps, cache.dtype)
            shared[kind] = {name: values.clone() for name, values in found.items()}
        bound.append(
            PlainAttention(kernels, attention, cache, batch, shared[kind], is_first and batch.position is None)
        )
    return bound


def stacked_gains(attention: Attention) -> torch.Tensor | None:
    """Of the head norms, `[heads + kv_heads, head_dim]`."""
    if attention.query_norm is None or attention.key_norm is None:
        return None
    query, key = attention.query_norm.gain, attention.key_norm.gain
    return torch.cat([query.expand(attention.heads, -1), key.expand(attention.kv_heads, -1)])


def rope_factors(attention: Attention, positions: torch.Tensor, dtype: torch.dtype) -> Places:
    """What multiplies an element and its partner half a head away, `[rows, steps, 1, head_dim]`."""
    angles = positions[:, :, None, None] * attention.frequencies
    sin = angles.sin()
    sin[..., : attention.head_dim // 2].neg_()
    return {"cos": angles.cos().to(dtype), "sin": sin.to(dtype)}


def heads_of(
    qkv: torch.Tensor, attention: Attention, gains: torch.Tensor | None, rope: Places
) -> tuple[torch.Tensor, torch.Tensor]:
    """After the head norms and RoPE: `[rows, heads, steps, head_dim]`, and `[2, rows, steps, kv_heads, head_dim]`."""
    heads = qkv.unflatten(2, (-1, attention.head_dim))
    x, value = heads[:, :, : -attention.kv_heads], heads[:, :, -attention.kv_heads :]
    if attention.query_norm is not None and gains is not None:
        x = F.rms_norm(x, x.shape[3:], None, attention.query_norm.eps).mul_(gains)
    x = (x * rope["cos"]).addcmul_(x.roll(attention.head_dim // 2, 3), rope["sin"])
    return x[:, :, : attention.heads].transpose(1, 2), torch.stack([x[:, :, attention.heads :], value])


def find_places(attention: Attention, cache: LayerCache, batch: Batch, steps: int, dtype: torch.dtype) -> Places:
    offsets = torch.arange(steps, device=batch.start.device)
    positions, real = batch.start[:, None] + offsets, offsets < batch.count[:, None]  # [rows, steps]
    places = rope_factors(
        attention, positions if batch.rope_start is None else batch.rope_start[:, None] + offsets, dtype
    )
    pinned = None if cache.pinned is None else cache.pinned[batch.slots, None]
    indices = _ring_index(positions, pinned, cache.capacity)
    home, index = (
        (batch.slots[:, None], indices) if cache.block_table is None else _paged(indices, real, cache, batch.slots)
    )
    places |= {"home": home, "index": index, "real": real[:, :, None, None]}
    if _suits_flash(attention, cache, batch, steps):
        return places | _flash_sequences(cache, batch)
    visible = _visible(positions, pinned, cache.capacity, cache.window, attention.window)
    visible = visible.repeat(1, attention.heads // attention.kv_heads if steps > 1 else 1, 1)[:, None]
    return places | {"visible": visible, "written": (batch.start + batch.count) * (batch.count > 0)}


def store_and_attend(
    qkv: torch.Tensor, attention: Attention, gains: torch.Tensor | None, cache: LayerCache, batch: Batch, places: Places
) -> torch.Tensor:
    """To `[rows, steps, heads * head_dim]`."""
    (rows, steps, _), position = qkv.shape, batch.position
    query, new = heads_of(qkv, attention, gains, places)
    # The heads of a group go in as extra queries, so that no key is copied for them.
    query = query.reshape(rows, attention.kv_heads, -1, attention.head_dim)
    if position is not None:
        used = cache.keys_values[:, :rows, :, : position + steps]
        used[:, :, :, position:] = new.transpose(2, 3)
        visible = None if steps == 1 and attention.window is None else places["visible"][..., : position + steps]
        mixed = _attend(query, used, visible, attention, in_parts=False)
    else:
        place = (slice(None), places["home"], places["index"])
        for tensor, encoded in zip(cache.tensors, cache.encode(new), strict=True):
            stored = tensor.transpose(2, 3)
            stored[place] = torch.where(places["real"], encoded, stored[place])
        if "lengths" in places:
            mixed = _flash_decode(query, cache, places, attention.scale)
        else:
            mixed = torch.empty_like(query)
            operands = (query, places["visible"], places["written"], batch.slots, mixed)
            launch(partial(_attend_cached, attention, cache, steps), *operands)
    return mixed.reshape(rows, attention.heads, steps, -1).transpose(1, 2).flatten(2)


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


def _attend_cached(
    attention: Attention,
    cache: LayerCache,
    steps: int,
    query: torch.Tensor,
    visible: torch.Tensor,
    written: torch.Tensor,
    slots: torch.Tensor,
    out: torch.Tensor,
) -> None:
    """On a CPU this is one kernel to a recording, so it can read the rows' lengths."""
    length = cache.capacity
    if is_read_to_its_length(query.device, length):
        length = min(max(int(written.max()), 1), length)
    keys_values = cache.decode([_rows_of(tensor, cache, slots, written, length) for tensor in cache.tensors])
    out.copy_(_attend(query, keys_values, visible[..., :length], attention, cache.split_keys and steps == 1))


def _attend(
    query: torch.Tensor, keys_values: torch.Tensor, visible: torch.Tensor | None, attention: Attention, in_parts: bool
) -> torch.Tensor:
    if attention.sink is not None:
        keys_values = torch.cat([keys_values, attention.sink[:, None, :, None].expand(-1, len(query), -1, -1, -1)], 3)
        visible = None if visible is None else F.pad(visible, (0, 1), value=True)
    if in_parts and visible is not None:
        return _attend_in_parts(query, keys_values[0], keys_values[1], visible, attention.scale)
    return F.scaled_dot_product_attention(query, keys_values[0], keys_values[1], visible, scale=attention.scale)


def _ring_index(positions: torch.Tensor, pinned: torch.Tensor | None, capacity: int) -> torch.Tensor:
    if pinned is None:
        return positions % capacity
    return torch.where(positions < pinned, positions, pinned + (positions - pinned) % (capacity - pinned))


def _paged(
    indices: torch.Tensor, own: torch.Tensor, cache: LayerCache, slots: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The block of each, and its place in that. Those that are not a row's `own` go to the block of zeros."""
    assert cache.block_table is not None
    blocks = cache.block_table[slots[:, None], indices // BLOCK_POSITIONS]
    return torch.where(own, blocks.long(), len(cache.keys) - 1), indices % BLOCK_POSITIONS


def _rows_of(
    stored: torch.Tensor, cache: LayerCache, slots: torch.Tensor, written: torch.Tensor, length: int
) -> torch.Tensor:
    """Return the rows' first positions in one of the cache's tensors, `[2, rows, kv_heads, length, width]`."""
    _, homes, kv_heads, _, width = stored.shape
    if cache.block_table is None and homes == 1:
        return stored[:, :, :, :length]
    indices, heads = (torch.arange(size, device=slots.device) for size in (length, kv_heads))
    if cache.block_table is None:
        rows = stored[:, :, :, :length].index_select(1, slots)
        return rows.masked_fill_((indices >= written[:, None])[:, None, :, None], 0) if rows.is_cpu else rows
    blocks, places = _paged(indices, indices < written[:, None], cache, slots)
    flat = (blocks[:, None] * kv_heads + heads[:, None]) * BLOCK_POSITIONS + places
    return F.embedding(torch.stack([flat, flat + homes * kv_heads * BLOCK_POSITIONS]), stored.view(-1, width))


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


def _suits_flash(attention: Attention, cache: LayerCache, batch: Batch, steps: int) -> bool:
    """Whether a lone token sees all that its row holds, and torch has a flash kernel for that here."""
    keys, is_whole = cache.keys, cache.block_table is None and cache.window == cache.capacity
    if steps > 1 or batch.position is not None or attention.window or attention.sink is not None or not is_whole:
        return False
    if not keys.is_cuda or keys.element_size() != 2 or attention.head_dim % 8 or attention.head_dim > 256:
        return False
    return (
        torch.cuda.get_device_capability(keys.device) >= (8, 0) and torch.backends.cuda.is_flash_attention_available()
    )


def _flash_sequences(cache: LayerCache, batch: Batch) -> Places:
    """Each key head of each row is one."""
    (_, kv_heads, capacity, _), device = cache.keys.shape, batch.slots.device
    firsts = ((batch.slots[:, None] * kv_heads + torch.arange(kv_heads, device=device)) * capacity).flatten()
    lengths = (batch.start[:, None] + 1).clamp(max=capacity).expand(-1, kv_heads).flatten()
    queries = torch.arange(len(firsts) + 1, device=device, dtype=torch.int32)
    return {"queries": queries, "firsts": F.pad(firsts, (0, 1)).int(), "lengths": lengths.int()}


def _flash_decode(query: torch.Tensor, cache: LayerCache, places: Places, scale: float) -> torch.Tensor:
    """It reads the positions in use, in place."""
    keys, values = cache.keys_values.view(2, -1, 1, query.shape[3])
    return torch.ops.aten._flash_attention_forward(
        *(query.flatten(0, 1).contiguous(), keys, values, places["queries"], places["firsts"], 1, cache.capacity),
        dropout_p=0.0,
        is_causal=False,
        return_debug_mask=False,
        scale=scale,
        seqused_k=places["lengths"],
    )[0]
