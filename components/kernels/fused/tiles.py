"""Tile shapes. They are fixed by rule, since autotuning would rerun kernels that write in place."""

from math import gcd
from typing import Any

import torch
from triton import cdiv, next_power_of_2

from ...cache.kv_cache import ARRIVALS, LayerCache
from ..base import Attention

Tiles = dict[str, Any]

GATE_BLOCK = 1024  # values
WIDENED_BLOCK = 2048  # int8 weights
ENOUGH_PROGRAMS = 128  # about one for each multiprocessor of a large card
SHARED_BYTES = 80 * 1024  # for a loop's pipeline; consumer cards give a program 99 KiB in all
DOT_MINIMUM = 16  # the shortest side that tl.dot takes
ONE_BLOCK_WINDOW = 32  # positions; up to here attention is faster without tensor cores
MOST_KEY_PARTS = 64
LONG_CONTEXT = 4096  # positions; in so many, flash decoding gains far more than its second kernel costs
GROUPED_PROGRAMS = 64  # from here on, attention has one for each KV head in place of one for each head
WARP_PROGRAMS = 1536  # from here on, enough single warps wait for a long context to keep the memory busy
SHORT_WINDOW, SHORT_WARP_PROGRAMS = 16, 256  # up to so many positions, far fewer will do
WARP_GROUP = 2  # heads; the tensor cores are quicker for more
MOST_GROUPED_STEPS = 8  # tokens of a row, each of which is code of its own
WIDEST_DRAW = 8192  # ids that one program holds in registers
NARROW_OUTPUTS = 2  # up to here a convolution is quicker without tensor cores
WIDE_STEP = 2048  # values
SCORING_BLOCK = 1024  # ids
LANE_HEAD = 128  # the most elements of a head that one warp holds
DEPTH_TOKENS, DEPTH_PAST, DEPTH_STEP = 2, 16, 4  # up to here attention goes into the projection after it


def depth_attention(attention: Attention, position: int, rows: int, dtype: torch.dtype) -> Tiles | None:
    """None where attention and the projection are quicker apart."""
    heads, group = attention.heads, attention.heads // attention.kv_heads
    own = 2 if heads > 8 and group % 2 == 0 else 1
    fits_lanes = attention.head_dim <= LANE_HEAD and attention.head_dim % 8 == 0 and dtype != torch.float16
    is_plain = fits_lanes and attention.sink is None and attention.window is None
    if not is_plain or rows > DEPTH_TOKENS or position > DEPTH_PAST * 2 // dtype.itemsize or heads > 8 * own:
        return None
    warps, past = next_power_of_2(heads // own), max(cdiv(position, DEPTH_STEP), 1) * DEPTH_STEP
    return {"PAST": past, "WARPS": warps, "OWN": own, "BLOCK_N": 16, "num_warps": warps}


def decode_attention(heads: int, head_dim: int, window: int, rows: int, element_bytes: int) -> Tiles:
    block_d = max(DOT_MINIMUM, next_power_of_2(head_dim))
    if window <= ONE_BLOCK_WINDOW:
        block_t = next_power_of_2(window)
        sizes = {"BLOCK_D": block_d, "BLOCK_T": block_t, "ONE_BLOCK": True, "PARTS": 1}
        return sizes | {"num_warps": max(block_t // 8, 2)}
    # A few rows leave the card empty, so their blocks are long. Longer still, a program would need all the registers of
    # a multiprocessor, and could not start early.
    few = rows < 8 and element_bytes == 2
    block_t = clamped(window, max(DOT_MINIMUM, min(256, (32768 if few else 16384) // (block_d * element_bytes))))
    warps, stages = (8 if block_t > 64 else 4, 1) if few else (4, 2)
    parts = next_power_of_2(min(2 * ARRIVALS // (rows * heads), cdiv(window, 2 * block_t)) or 1)
    sizes = {"BLOCK_D": block_d, "BLOCK_T": block_t, "ONE_BLOCK": False, "PARTS": parts}
    return sizes | {"num_warps": warps, "num_stages": stages}


def splits_keys(cache: LayerCache, seen: int) -> bool:
    """Whether a lone token takes flash decoding, which knows neither pinned positions nor a window of the cache's."""
    return cache.split_keys or (seen >= LONG_CONTEXT and cache.pinned is None and cache.window == cache.capacity)


def suits_warps(rows: int, heads: int, kv_heads: int, head_dim: int, window: int, stored_bytes: int) -> bool:
    """Whether a single warp for each KV head of each row is the quickest way for a lone token."""
    fits_registers = heads <= WARP_GROUP * kv_heads and head_dim <= LANE_HEAD and stored_bytes == 2
    return fits_registers and rows * kv_heads >= (SHORT_WARP_PROGRAMS if window <= SHORT_WINDOW else WARP_PROGRAMS)


def warp_attention(head_dim: int) -> Tiles:
    """A block's keys are four loads of 16 bytes for each thread."""
    block_d = max(DOT_MINIMUM, next_power_of_2(head_dim))
    return {"BLOCK_D": block_d, "BLOCK_T": 1024 // block_d, "num_warps": 1, "num_stages": 1}


def suits_groups(rows: int, steps: int, heads: int, kv_heads: int, window: int, split_keys: bool) -> bool:
    """Whether a program for each KV head of each row is the quickest way."""
    if steps > 1:
        return steps <= MOST_GROUPED_STEPS and steps * heads // kv_heads <= DOT_MINIMUM
    programs = rows * min(kv_heads, 8)  # the many heads of a lone request have nothing to share
    return programs >= GROUPED_PROGRAMS * (4 if split_keys or window <= ONE_BLOCK_WINDOW else 1)


def grouped_attention(
    rows: int, steps: int, heads: int, kv_heads: int, head_dim: int, window: int, element_bytes: int
) -> Tiles:
    """While all programs fit on the card at once, they wait for memory, so their blocks are long and come early."""
    block_q, block_d = next_power_of_2(steps * heads // kv_heads), max(DOT_MINIMUM, next_power_of_2(head_dim))
    programs, longest = rows * kv_heads, max(32768 // (block_d * element_bytes), DOT_MINIMUM)
    if window <= ONE_BLOCK_WINDOW:
        warps = 4 if programs <= 2 * ENOUGH_PROGRAMS else 2 if programs <= 4 * ENOUGH_PROGRAMS or steps > 1 else 1
        block_t, stages, early = clamped(window, 32), 1, steps == 1
    elif programs <= 2 * ENOUGH_PROGRAMS:
        block_t, warps, stages, early = clamped(min(window, longest), 128), 8, 1, True
    elif programs <= 4 * ENOUGH_PROGRAMS:
        block_t, warps, stages, early = clamped(longest // 2, 64), 4, 2, False
    else:
        block_t, warps, stages, early = clamped(longest // 2, 32), 2, 2, False
    tile = {"BLOCK_Q": block_q, "BLOCK_D": block_d, "BLOCK_T": block_t, "EARLY": early}
    return tile | {"num_warps": warps, "num_stages": stages}


def key_parts(heads: int, kv_heads: int, head_dim: int, capacity: int, rows: int, element_bytes: int) -> Tiles:
    block_d, block_g = (max(DOT_MINIMUM, next_power_of_2(size)) for size in (head_dim, heads // kv_heads))
    block_t = clamped(32768 // (block_d * element_bytes), 128)  # long blocks beat pipelined short ones on an H100
    wanted = min(cdiv(2 * ENOUGH_PROGRAMS, rows * kv_heads), cdiv(capacity, block_t), MOST_KEY_PARTS)
    parts = max(next_power_of_2(wanted), 2)
    return {"PARTS": parts, "BLOCK_G": block_g, "BLOCK_D": block_d, "BLOCK_T": block_t, "num_warps": 4, "num_stages": 1}


def prefill_attention(head_dim: int, tokens: int, element_bytes: int) -> Tiles:
    block_d = max(DOT_MINIMUM, next_power_of_2(head_dim))
    is_long = tokens > 256 and block_d * element_bytes <= 256
    block_q, warps = (32, 4) if is_long else (16, 8)  # many short prompts would leave longer blocks mostly empty
    return {"BLOCK_D": block_d, "BLOCK_Q": block_q, "BLOCK_T": 32, "num_warps": warps, "num_stages": 2}


def placed_heads(head_dim: int) -> Tiles:
    return {"BLOCK_Q": 4, "BLOCK_D": next_power_of_2(head_dim), "num_warps": 4}


def row_attention(rows: int, steps: int, attention: Attention) -> Tiles:
    """Once the card is full, a program takes several heads, which then share the work on their keys."""
    block_t = max(DOT_MINIMUM, next_power_of_2(steps))
    block_d = max(DOT_MINIMUM, next_power_of_2(attention.head_dim))
    is_full = rows * attention.heads >= 8 * ENOUGH_PROGRAMS and block_t == DOT_MINIMUM
    own = gcd(attention.heads // attention.kv_heads, 4) if is_full else 1
    return {"OWN": own, "BLOCK_T": block_t, "BLOCK_D": block_d, "num_warps": 2 if is_full else 4}


def narrow_convolution(inputs: int, element_bytes: int) -> Tiles:
    block_k = 64 if inputs > 128 else 32
    return {"BLOCK_T": 8192 // (block_k * element_bytes), "BLOCK_K": block_k, "num_warps": 4}


def depthwise(channels: int) -> Tiles:
    block_c = clamped(channels, 128)
    return {"BLOCK_T": 2048 // block_c, "BLOCK_C": block_c, "num_warps": 4}


def norm(width: int, parts: int = 1) -> Tiles:
    return {"BLOCK_W": next_power_of_2(width), "num_warps": 4 if width * parts <= 4096 else 8}


def embedding(streams: int) -> Tiles:
    return {"BLOCK_S": next_power_of_2(streams), "BLOCK_W": 256, "num_warps": 4 if streams > 2 else 1}


def history(context: int, channels: int) -> Tiles:
    if channels > WIDE_STEP:  # a spectrogram's, with few steps
        return {"BLOCK_T": max(4, next_power_of_2(context)), "BLOCK_C": 512, "num_warps": 4}
    return {"BLOCK_T": max(64, next_power_of_2(context)), "BLOCK_C": 32, "num_warps": 8}


def swapped_history(context: int) -> Tiles:
    return {"BLOCK_T": max(next_power_of_2(context), 8), "BLOCK_C": 128 if context <= 8 else 32, "num_warps": 4}


def draw(vocabulary: int, width: int) -> Tiles:
    block_v = min(next_power_of_2(vocabulary), WIDEST_DRAW)
    return {"BLOCK_V": block_v, "BLOCK_W": next_power_of_2(width), "num_warps": 16 if block_v < WIDEST_DRAW else 32}


def clamped(size: int, largest: int) -> int:
    return min(max(next_power_of_2(size), DOT_MINIMUM), largest)
