"""Tile shapes. They are fixed by rule, since autotuning would rerun kernels that write in place."""

from typing import Any

from triton import cdiv, next_power_of_2

Tiles = dict[str, Any]

FEW_TOKENS = 4  # up to here a projection is faster without tensor cores
LONG_PASS = 256  # steps of one row; past it cuBLAS is faster than any fusing
GATE_BLOCK = 1024  # values
ENOUGH_PROGRAMS = 128  # about one for each multiprocessor of a large card
SHARED_BYTES = 80 * 1024  # for a loop's pipeline; consumer cards give a program 99 KiB in all
DOT_MINIMUM = 16  # the shortest side that tl.dot takes
ONE_BLOCK_WINDOW = 32  # positions; up to here attention is faster without tensor cores
WARP_WEIGHTS = 4096  # what one warp holds in registers while it waits
MOST_KEY_PARTS = 64
WIDEST_DRAW = 8192  # ids that one program holds in registers
WIDE_STEP = 2048  # values
SCORING_BLOCK = 1024  # ids

# (outputs, inputs, gated) -> (BLOCK_N, BLOCK_K, warps), where a search on Hopper beat the rule in `few_tokens`.
MEASURED = {
    (1024, 2048, False): (2, 512, 4),
    (3072, 1024, True): (8, 1024, 4),
    (1024, 3072, False): (2, 1024, 8),
    (2048, 2048, False): (4, 256, 2),
    (6144, 2048, True): (2, 512, 4),
    (2048, 6144, False): (4, 1024, 4),
    (768, 768, False): (2, 256, 2),
    (2304, 768, False): (8, 256, 2),
    (3072, 768, False): (8, 256, 2),
    (3072, 1024, False): (8, 256, 2),
    (768, 3072, False): (2, 1024, 4),
    (3072, 3072, False): (4, 512, 2),
    (8192, 3072, False): (2, 512, 4),
    (9216, 3072, False): (2, 1024, 4),
    (1024, 4096, False): (1, 1024, 4),
    (3072, 8192, False): (1, 1024, 8),
}
MEASURED_FOR_SEVERAL = {  # the same, for two tokens
    (2048, 6144, False): (4, 1024, 4),
    (2048, 1024, False): (2, 512, 2),
    (3072, 1024, False): (4, 256, 2),
    (3072, 1024, True): (2, 512, 2),
    (6144, 1024, True): (2, 512, 2),
    (1024, 2048, False): (4, 512, 2),
    (2048, 2048, False): (8, 1024, 4),
    (6144, 2048, True): (2, 512, 2),
    (1024, 3072, False): (2, 1024, 2),
    (1024, 6144, False): (4, 1024, 4),
}


def few_tokens(outputs: int, inputs: int, gated: bool, tokens: int) -> Tiles:
    if measured := (MEASURED if tokens == 1 else MEASURED_FOR_SEVERAL).get((outputs, inputs, gated)):
        block_n, block_k, warps = measured
    else:
        row = next_power_of_2(inputs) * (1 + gated)
        block_n, block_k = min(4, max(1, 8 * WARP_WEIGHTS // row)), min(512, next_power_of_2(inputs))
        warps = min(max(block_n * row // WARP_WEIGHTS, 2), 16)
    return {"BLOCK_N": block_n, "BLOCK_K": block_k, "num_warps": warps}


def many_tokens(tokens: int, outputs: int, inputs: int, gated: bool, element_bytes: int) -> Tiles:
    block_m, block_n = _clamped(tokens, 64), _clamped(outputs, 32 if gated else 64)
    while cdiv(tokens, block_m) * cdiv(outputs, block_n) < ENOUGH_PROGRAMS and max(block_m, block_n) > DOT_MINIMUM:
        block_m, block_n = (block_m, block_n // 2) if block_n >= block_m else (block_m // 2, block_n)
    stages, block_k = 4, _clamped(inputs & -inputs, 256)  # a divisor of `inputs`, where that is long enough
    while stages * (block_m + block_n * (1 + gated)) * block_k * element_bytes > SHARED_BYTES:
        block_k //= 2
    return {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": block_k, "num_stages": stages, "num_warps": 4}


def one_query(head_dim: int, window: int, rows: int, element_bytes: int) -> Tiles:
    block_d = max(DOT_MINIMUM, next_power_of_2(head_dim))
    if window <= ONE_BLOCK_WINDOW:
        return {"BLOCK_D": block_d, "BLOCK_T": next_power_of_2(window), "ONE_BLOCK": True, "num_warps": 4}
    # A few rows leave the card empty, so each program takes the longest block that fits. Many need room for each other.
    few = rows < 8 and element_bytes == 2
    block_t = _clamped(window, max(DOT_MINIMUM, min(256, (65536 if few else 16384) // (block_d * element_bytes))))
    warps, stages = (8, 1) if few else (4, 2)
    return {"BLOCK_D": block_d, "BLOCK_T": block_t, "ONE_BLOCK": False, "num_warps": warps, "num_stages": stages}


def key_parts(heads: int, kv_heads: int, head_dim: int, capacity: int, rows: int, element_bytes: int) -> Tiles:
    block_d, block_g = (max(DOT_MINIMUM, next_power_of_2(size)) for size in (head_dim, heads // kv_heads))
    block_t = _clamped(32768 // (block_d * element_bytes), 128)  # long blocks beat pipelined short ones on an H100
    wanted = min(cdiv(2 * ENOUGH_PROGRAMS, rows * kv_heads), cdiv(capacity, block_t), MOST_KEY_PARTS)
    parts = max(next_power_of_2(wanted), 2)
    return {"PARTS": parts, "BLOCK_G": block_g, "BLOCK_D": block_d, "BLOCK_T": block_t, "num_warps": 4, "num_stages": 1}


def many_queries(head_dim: int) -> Tiles:
    block_d = max(DOT_MINIMUM, next_power_of_2(head_dim))
    return {"BLOCK_D": block_d, "BLOCK_Q": 16, "BLOCK_T": 32, "num_warps": 8, "num_stages": 2}


def placed_heads(head_dim: int) -> Tiles:
    return {"BLOCK_Q": 4, "BLOCK_D": next_power_of_2(head_dim), "num_warps": 4}


def norm(width: int) -> Tiles:
    return {"BLOCK_W": next_power_of_2(width), "num_warps": 4}


def history(reach: int, steps: int, channels: int) -> Tiles:
    if channels > WIDE_STEP:  # a spectrogram's, with few steps
        return {"BLOCK_T": _clamped(reach + steps, max(16, next_power_of_2(reach))), "BLOCK_C": 256, "num_warps": 8}
    return {"BLOCK_T": max(64, next_power_of_2(reach)), "BLOCK_C": 32, "num_warps": 8}


def draw(vocabulary: int, width: int) -> Tiles:
    block_v = min(next_power_of_2(vocabulary), WIDEST_DRAW)
    return {"BLOCK_V": block_v, "BLOCK_W": next_power_of_2(width), "num_warps": 8 if block_v < WIDEST_DRAW else 32}


def _clamped(size: int, largest: int) -> int:
    return min(max(next_power_of_2(size), DOT_MINIMUM), largest)
