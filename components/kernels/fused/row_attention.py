"""Attention inside each of many short rows, with no mask and no cache. A program takes one head of one row."""

import triton
import triton.language as tl

from . import attention_parts as shared
from .ordering import wait_for_inputs


@triton.jit
def attend_within_rows(
    qkv, query_gain, key_gain, frequencies, out, scale, eps,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, D: tl.constexpr, STEPS: tl.constexpr,
    BLOCK_T: tl.constexpr, BLOCK_D: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """`BLOCK_T` is at least `STEPS`, so a row's keys are one block."""
    row = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1)
    kv_head = head // (HEADS // KV_HEADS)
    t = tl.arange(0, BLOCK_T)[:, None]
    d = tl.arange(0, BLOCK_D)[None, :]
    real = (t < STEPS) & (d < D)
    query_own, query_partner = shared.rope_factors(t, frequencies, query_gain, d, D)
    key_own, key_partner = shared.rope_factors(t, frequencies, key_gain, d, D)
    wait_for_inputs(PDL)

    tokens = qkv + (row * STEPS + t) * (HEADS + 2 * KV_HEADS) * D
    query_pairs = shared.load_pairs(tokens + head * D, real, d, D)
    key_pairs = shared.load_pairs(tokens + (HEADS + kv_head) * D, real, d, D)
    values = tl.load(tokens + (HEADS + KV_HEADS + kv_head) * D + d, real, other=0.0)
    queries = shared.rotated(query_pairs, query_own, query_partner, eps, D, query_gain is not None) * scale
    keys = shared.rotated(key_pairs, key_own, key_partner, eps, D, key_gain is not None)

    visible = tl.arange(0, BLOCK_T)[None, :] < STEPS
    best = tl.full((BLOCK_T, 1), shared.HIDDEN, tl.float32)
    total = tl.zeros((BLOCK_T, 1), tl.float32)
    mixed = tl.zeros((BLOCK_T, BLOCK_D), tl.float32)
    queries = queries.to(values.dtype)
    _, total, mixed = shared.mix(queries, keys.to(values.dtype), values, (), visible, best, total, mixed)
    tl.store(out + ((row * STEPS + t) * HEADS + head) * D + d, mixed / total, real)
