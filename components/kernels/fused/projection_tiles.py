"""Which kernel a projection takes, and with what tiles.

The tables are keyed by `(outputs, inputs, gated)`. They hold what a search on Hopper, timing whole frames, found better
than the rule. What counts there is less a kernel's own speed than the registers that it leaves the next ones.
"""

from dataclasses import dataclass
from typing import Literal

from triton import cdiv, next_power_of_2

from stepgraph.components.kernels.fused.tiles import DOT_MINIMUM, ENOUGH_PROGRAMS, SHARED_BYTES, Tiles, clamped
from stepgraph.components.kernels.operands import Linear

Shape = tuple[int, int, bool]

FEW_TOKENS = {2: 2, 4: 4}  # by an element's bytes: up to here a projection is faster without tensor cores
SMALL_BATCH, BATCH, PROMPT = 8, 32, 128  # tokens
WARP_WEIGHTS = 4096  # what one warp holds in registers while it waits

ONE_TOKEN = {  # BLOCK_N, BLOCK_K, GROUPS, warps
    (4096, 1024, False): (16, 256, 8, 8),
    (1024, 2048, False): (8, 1024, 1, 4),
    (3072, 1024, True): (8, 256, 4, 4),
    (1024, 3072, False): (2, 1024, 1, 8),
    (4096, 2048, False): (8, 512, 1, 2),
    (2048, 2048, False): (8, 1024, 2, 8),
    (6144, 2048, True): (4, 512, 1, 2),
    (2048, 6144, False): (8, 1024, 2, 8),
    (768, 768, False): (2, 256, 1, 2),
    (2304, 768, False): (8, 256, 1, 2),
    (3072, 768, False): (8, 256, 1, 2),
    (3072, 1024, False): (8, 256, 1, 2),
    (768, 3072, False): (2, 1024, 1, 4),
    (3072, 3072, False): (4, 512, 1, 2),
    (8192, 3072, False): (2, 512, 1, 4),
    (9216, 3072, False): (2, 1024, 1, 4),
    (1024, 4096, False): (1, 1024, 1, 4),
    (3072, 8192, False): (1, 1024, 1, 8),
}
ONE_TOKEN_INT8 = ONE_TOKEN | {
    (4096, 1024, False): (8, 256, 2, 2),
    (1024, 2048, False): (4, 512, 1, 2),
    (3072, 1024, True): (16, 256, 8, 8),
    (1024, 3072, False): (16, 1024, 2, 8),
    (2048, 1024, False): (8, 256, 4, 4),
    (4096, 2048, False): (8, 512, 2, 4),
    (2048, 2048, False): (8, 512, 2, 4),
    (6144, 2048, True): (4, 512, 1, 2),
    (2048, 6144, False): (8, 1024, 2, 8),
}
TWO_TOKENS = {
    (1024, 2048, False): (4, 256, 2, 2),
    (1024, 3072, False): (8, 1024, 2, 8),
    (2048, 2048, False): (4, 512, 1, 2),
    (2048, 6144, False): (8, 1024, 2, 8),
    (2048, 1024, False): (2, 512, 1, 2),
    (3072, 1024, False): (4, 256, 1, 2),
    (6144, 1024, True): (2, 512, 1, 2),
    (1024, 6144, False): (4, 1024, 1, 4),
}
BATCHES = {  # by tokens, rounded up: BLOCK_M, BLOCK_N, BLOCK_K, PARTS, HELD, and whether the norm goes first
    2: {
        (4096, 1024, False): (8, 16, 128, 4, True, False),
        (3072, 1024, True): (8, 8, 128, 4, True, False),
        (6144, 2048, True): (8, 16, 64, 4, False, False),
    },
    8: {
        (4096, 1024, False): (8, 32, 128, 4, True, True),
        (1024, 3072, False): (8, 8, 64, 8, True, False),
        (4096, 2048, False): (8, 32, 128, 4, False, False),
        (6144, 2048, True): (8, 16, 128, 4, False, True),
        (2048, 6144, False): (8, 16, 128, 4, False, False),
    },
    16: {
        (4096, 1024, False): (8, 32, 128, 4, True, True),
        (3072, 1024, True): (16, 32, 64, 4, False, False),
        (4096, 2048, False): (16, 16, 128, 4, False, True),
        (2048, 2048, False): (8, 16, 128, 4, True, False),
        (6144, 2048, True): (16, 32, 64, 4, False, False),
        (2048, 6144, False): (16, 8, 128, 4, False, False),
    },
    32: {
        (4096, 1024, False): (16, 32, 128, 4, True, True),
        (1024, 2048, False): (16, 8, 128, 4, True, False),
        (3072, 1024, True): (32, 16, 64, 4, False, False),
        (1024, 3072, False): (16, 8, 128, 4, False, False),
        (4096, 2048, False): (32, 32, 64, 4, False, True),
        (2048, 2048, False): (32, 8, 128, 4, False, False),
        (2048, 6144, False): (32, 8, 128, 4, False, False),
    },
}


@dataclass(frozen=True)
class Choice:
    kernel: Literal["few", "batch", "many"]
    tile: Tiles
    early: bool = False  # where the order allows it, the next kernel starts at once; large ones only crowd the card
    norm_first: bool = False  # a kernel of its own is quicker than folding it into the loop


def choose(tokens: int, linear: Linear, gated: bool, element_bytes: int) -> Choice:
    shape, int8 = (linear.outputs // (1 + gated), linear.inputs, gated), linear.scale is not None
    if linear.taps == 1 and element_bytes == 2 and 1 < tokens <= PROMPT:
        if tokens > BATCH and not int8:  # the wide instructions that this takes can't convert on the way
            tile = {"BLOCK_M": 64, "BLOCK_N": 16, "BLOCK_K": 128, "num_stages": 4 - gated, "num_warps": 4}
            return Choice("many", tile, norm_first=True)
        found = next((table.get(shape) for most, table in BATCHES.items() if tokens <= most), None)
        if found or tokens > FEW_TOKENS[element_bytes]:
            return _batch(tokens, shape, found)
    if linear.taps == 1 and tokens <= FEW_TOKENS[element_bytes]:
        measured = TWO_TOKENS if tokens > 1 else ONE_TOKEN_INT8 if int8 else ONE_TOKEN
        return _few(shape, measured.get(shape))
    return _many(tokens, shape, element_bytes)


def _few(shape: Shape, measured: tuple[int, int, int, int] | None) -> Choice:
    _, inputs, gated = shape
    row = next_power_of_2(inputs) * (1 + gated)
    block_n = min(4, max(1, 8 * WARP_WEIGHTS // row))
    by_rule = block_n, min(512, next_power_of_2(inputs)), 1, min(max(block_n * row // WARP_WEIGHTS, 2), 16)
    return Choice(
        "few", dict(zip(("BLOCK_N", "BLOCK_K", "GROUPS", "num_warps"), measured or by_rule, strict=True)), early=True
    )


def _batch(tokens: int, shape: Shape, measured: tuple[int, int, int, int, bool, bool] | None) -> Choice:
    outputs, inputs, gated = shape
    narrow, large = outputs < 16 * ENOUGH_PROGRAMS, tokens > SMALL_BATCH
    blocks = (
        min(max(next_power_of_2(tokens), SMALL_BATCH), BATCH),
        8 if narrow else 16,
        128 if narrow and inputs > 2048 else 64,
    )
    block_m, block_n, block_k, parts, held, norm_first = measured or (*blocks, 4, False, large)
    stage_bytes = 2 * (block_m + block_n * (1 + gated)) * parts * block_k
    stages = min(4 - (gated and large), SHARED_BYTES // stage_bytes + 1)  # the last is in registers
    tile = {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": block_k, "PARTS": parts, "HELD": held}
    return Choice("batch", tile | {"num_warps": parts, "num_stages": stages}, tokens <= 2, norm_first)


def _many(tokens: int, shape: Shape, element_bytes: int) -> Choice:
    outputs, inputs, gated = shape
    block_m, block_n = clamped(tokens, 64), clamped(outputs, 32 if gated else 64)
    while cdiv(tokens, block_m) * cdiv(outputs, block_n) < ENOUGH_PROGRAMS and max(block_m, block_n) > DOT_MINIMUM:
        block_m, block_n = (block_m, block_n // 2) if block_n >= block_m else (block_m // 2, block_n)
    stages, block_k = 4, clamped(inputs & -inputs, 256)  # a divisor of `inputs`, where that is long enough
    while stages * (block_m + block_n * (1 + gated)) * block_k * element_bytes > SHARED_BYTES:
        block_k //= 2
    tile = {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": block_k, "num_stages": stages, "num_warps": 4}
    return Choice("many", tile)
