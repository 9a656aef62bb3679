"""A depth stack's attention and the projection after it, in one kernel.

It has so few positions that every program can work out all the heads for itself in less time than a launch takes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from ..base import BoundAttention, Linear
from . import lane_attention as lanes, tiles
from .lane_products import dot, fixed_point_dot, floats_of, fold, to_fixed_point
from .ordering import keep_above, release_next, wait_for_inputs
from .projection_parts import finish, per_output


@triton.jit(do_not_specialize=["position", "capacity"])
def attend_and_project(
    qkv, query_gain, key_gain, frequencies, keys, values, weight, step, bias, out,
    qkv_stride, out_stride, position, capacity, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, OUTPUTS: tl.constexpr, ACCUMULATE: tl.constexpr,
    PAST: tl.constexpr, WARPS: tl.constexpr, OWN: tl.constexpr, BLOCK_N: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One token of one row, at a `position` up to `PAST`. A warp has one or two heads of a group, and their columns."""
    dtype: tl.constexpr = qkv.dtype.element_ty
    FIXED_POINT: tl.constexpr = step is not None and dtype == tl.bfloat16
    release_next(True, PDL)
    first, row, warp = tl.program_id(0) * BLOCK_N, tl.program_id(1), tl.arange(0, WARPS)[:, None]
    is_used = True if WARPS * OWN == HEADS else warp * OWN < HEADS
    head = warp * OWN % HEADS
    kv_head = head // (HEADS // KV_HEADS)
    place = (row * KV_HEADS + kv_head) * capacity * D
    past_keys, past_values, weights = (), (), ()
    for t in tl.static_range(PAST):
        past_keys += (lanes.load_head(keys + place + t * D, t < position, D),)
        past_values += (lanes.load_head(values + place + t * D, t < position, D),)
    for i in tl.static_range(BLOCK_N):
        wanted, words = is_used if OUTPUTS % BLOCK_N == 0 else is_used & (first + i < OUTPUTS), ()
        for own in tl.static_range(OWN):
            words += lanes.load_head(weight + ((first + i) * HEADS + head + own) * D, wanted, D)
        weights += (words,)
    query_factors = lanes.rope_factors(position, frequencies, query_gain, 0 * warp, D)
    key_factors = lanes.rope_factors(position, frequencies, key_gain, 0 * warp, D)
    n = first + tl.arange(0, BLOCK_N)
    steps, biases = per_output(step, n, n < OUTPUTS, OUTPUTS, False), per_output(bias, n, n < OUTPUTS, OUTPUTS, False)
    keep_above()
    wait_for_inputs(PDL)

    qkv += row * qkv_stride
    queries = ()
    for own in tl.static_range(OWN):
        queries += (lanes.load_pairs(qkv + (head + own) * D, D),)
    key_pairs = lanes.load_pairs(qkv + (HEADS + kv_head) * D, D)
    value = lanes.load_floats(qkv + (HEADS + KV_HEADS + kv_head) * D, D)
    residual = tl.load(out + row * out_stride + n, n < OUTPUTS, other=0.0) if ACCUMULATE else 0.0
    keep_above()
    key, key_norm = lanes.rotated(key_pairs, key_factors, eps, D, key_gain is not None)
    visible, inputs = lanes.position_of_lane(PAST) < position, ()
    for own in tl.static_range(OWN):
        query, norm = lanes.rotated(queries[own], query_factors, eps, D, query_gain is not None)
        own_score = lanes.over_lanes(dot(query, key)) * (key_norm * norm * scale)
        inputs += lanes.mix(query, norm * scale, past_keys, past_values, visible, own_score, value, dtype)

    if FIXED_POINT:
        inputs, input_step = to_fixed_point(inputs)
    sums = ()
    for i in tl.static_range(BLOCK_N):
        if FIXED_POINT:
            sums += (fixed_point_dot(weights[i], inputs) * input_step,)
        else:
            sums += (dot(floats_of(weights[i], weight.dtype.element_ty), inputs),)
    parts = tl.reshape(fold(sums, tl.arange(0, lanes.LANES)[None, :]), (WARPS * lanes.LANES // BLOCK_N, BLOCK_N))
    y = finish(tl.sum(parts, 0), 0.0, steps, biases, step is not None, bias is not None, None)
    tl.store(out + row * out_stride + n, y + residual, n < OUTPUTS)
    writes = is_used & (first == 0) & (head % (HEADS // KV_HEADS) == 0)
    lanes.store_head(keys + place + position * D, lanes.times(key, key_norm), writes, D)
    lanes.store_head(values + place + position * D, value, writes, D)


@dataclass
class DepthAttention(BoundAttention):
    """Attends and projects in one kernel, where a tile suits the step."""

    launch: Callable[..., object]  # the fused kernels' own

    def project(self, qkv: torch.Tensor, linear: Linear, add_to: torch.Tensor | None) -> torch.Tensor:
        attention, cache, position, rows = self.attention, self.cache, self.batch.position, len(qkv)
        assert position is not None
        tile = tiles.depth_attention(attention, position, rows, qkv.dtype)
        if tile is None:
            return super().project(qkv, linear, add_to)
        out = qkv.new_empty(rows, 1, linear.outputs) if add_to is None else add_to
        gains = (norm and norm.gain for norm in (attention.query_norm, attention.key_norm))
        self.launch(
            attend_and_project,
            (triton.cdiv(linear.outputs, tile["BLOCK_N"]), rows),
            *(qkv, *gains, attention.frequencies, *cache.keys_values, linear.weight, linear.scale, linear.bias, out),
            *(qkv.stride(0), out.stride(0), position, cache.capacity),
            *(attention.scale, attention.query_norm.eps if attention.query_norm else 0.0),
            *(attention.heads, attention.kv_heads, attention.head_dim, linear.outputs, add_to is not None),
            **tile,
        )
        return out
