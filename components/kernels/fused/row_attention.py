"""Attention inside each of many short rows, with no mask and no cache. A program takes some heads of one row."""

import triton
import triton.language as tl

from . import attention_parts as shared
from .ordering import wait_for_inputs


@triton.jit
def attend_within_rows(
    qkv, query_gain, key_gain, frequencies, out, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, STEPS: tl.constexpr,
    OWN: tl.constexpr, BLOCK_T: tl.constexpr, BLOCK_D: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """`BLOCK_T` is at least `STEPS`, so a row's keys are one block. A program's `OWN` heads share a KV head."""
    row = tl.program_id(0).to(tl.int64)
    first_head = tl.program_id(1) * OWN
    kv_head = first_head // (HEADS // KV_HEADS)
    t = tl.arange(0, BLOCK_T)[:, None]
    d = tl.arange(0, BLOCK_D)[None, :]
    real = (t < STEPS) & (d < D)
    query_own, query_partner = shared.rope_factors(t, frequencies, query_gain, d, D)
    key_own, key_partner = shared.rope_factors(t, frequencies, key_gain, d, D)
    wait_for_inputs(PDL)

    tokens = qkv + (row * STEPS + t) * (HEADS + 2 * KV_HEADS) * D
    query_pairs = ()
    for own in tl.static_range(OWN):
        query_pairs += (shared.load_pairs(tokens + (first_head + own) * D, real, d, D),)
    key_pairs = shared.load_pairs(tokens + (HEADS + kv_head) * D, real, d, D)
    values = tl.load(tokens + (HEADS + KV_HEADS + kv_head) * D + d, real, other=0.0)
    keys = shared.rotated(key_pairs, key_own, key_partner, eps, D, key_gain is not None).to(values.dtype)

    visible = tl.arange(0, BLOCK_T)[None, :] < STEPS
    for own in tl.static_range(OWN):
        queries = shared.rotated(query_pairs[own], query_own, query_partner, eps, D, query_gain is not None) * scale
        best = tl.full((BLOCK_T, 1), shared.HIDDEN, tl.float32)
        total = tl.zeros((BLOCK_T, 1), tl.float32)
        mixed = tl.zeros((BLOCK_T, BLOCK_D), tl.float32)
        _, total, mixed = shared.mix(queries.to(values.dtype), keys, values, (), visible, best, total, mixed)
        tl.store(out + ((row * STEPS + t) * HEADS + first_head + own) * D + d, mixed / total, real)
