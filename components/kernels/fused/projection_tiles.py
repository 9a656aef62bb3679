"""Which kernel a projection takes, and with what tiles.

The tables are keyed by `(outputs, inputs, gated)`. They hold what a search on Hopper, timing whole frames, found better
than the rule. What counts there is less a kernel's own speed than the registers that it leaves the next ones.
`hopper_tiles.json` is the same for wide batches and convolutions, and `benchmarks/tune_tiles.py` writes it.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from triton import cdiv, next_power_of_2

from ..base import Linear
from .tiles import DOT_MINIMUM, ENOUGH_PROGRAMS, SHARED_BYTES, Tiles, clamped
from .wide_tiles import WideTile

Shape = tuple[int, int, bool]

FEW_TOKENS = {2: 2, 4: 4}  # by an element's bytes: up to here a projection is faster without tensor cores
SMALL_BATCH, BATCH, PROMPT, LONG_PASS = 8, 32, 128, 1024  # tokens
WIDENED_PASS = 384  # tokens; beyond these, widening int8 weights costs little beside their product
LANE_LOADS = 12  # of weights, that a thread holds in registers while it waits
LOAD_BYTES, WARP = 16, 32
HELD_REGISTERS = 128  # of a thread
PARTED_PROGRAMS = 528  # four for each multiprocessor of a large card

ONE_TOKEN = {  # a group's outputs, its warps, and the groups of a program
    (4096, 1024, False): (4, 4, 4),     (1024, 2048, False): (2, 4, 1),     (3072, 1024, True): (4, 2, 4),
    (1024, 3072, False): (1, 1, 8),     (2048, 1024, False): (8, 4, 1),     (4096, 2048, False): (8, 4, 1),
    (2048, 2048, False): (16, 8, 2),    (6144, 2048, True): (4, 4, 1),      (2048, 6144, False): (8, 8, 1),
    (768, 768, False): (1, 1, 4),       (2304, 768, False): (4, 1, 8),      (3072, 768, False): (8, 4, 1),
    (1024, 768, False): (2, 2, 4),      (768, 3072, False): (4, 4, 1),      (1024, 1024, False): (4, 4, 1),
    (3072, 1024, False): (8, 4, 1),     (1024, 4096, False): (8, 8, 1),     (3072, 3072, False): (4, 4, 2),
    (8192, 3072, False): (4, 4, 2),     (9216, 3072, False): (4, 4, 2),     (3072, 8192, False): (1, 8, 1),
    (960, 576, False): (4, 1, 4),       (576, 576, False): (2, 1, 4),       (1536, 576, True): (1, 1, 4),
    (576, 1536, False): (4, 2, 1),      (49152, 576, False): (4, 1, 8),
}  # fmt: skip
ONE_TOKEN_INT8 = ONE_TOKEN | {
    (4096, 1024, False): (8, 1, 4),     (1024, 2048, False): (2, 4, 2),     (3072, 1024, True): (8, 4, 2),
    (1024, 3072, False): (4, 2, 2),     (2048, 1024, False): (16, 4, 2),    (4096, 2048, False): (16, 4, 1),
    (2048, 2048, False): (4, 2, 8),     (6144, 2048, True): (8, 8, 2),      (2048, 6144, False): (8, 8, 1),
}  # fmt: skip
TWO_TOKENS = {
    (4096, 1024, False): (16, 4, 2),    (1024, 2048, False): (8, 4, 2),     (3072, 1024, True): (8, 4, 1),
    (1024, 3072, False): (2, 4, 2),     (2048, 1024, False): (4, 4, 2),     (4096, 2048, False): (16, 8, 1),
    (2048, 2048, False): (8, 4, 2),     (6144, 2048, True): (4, 4, 1),      (2048, 6144, False): (2, 8, 1),
    (1024, 1024, False): (8, 2, 1),     (3072, 1024, False): (8, 2, 4),     (1024, 6144, False): (4, 8, 1),
}  # fmt: skip
TWO_TOKENS_INT8 = TWO_TOKENS | {
    (4096, 1024, False): (16, 4, 2),    (1024, 2048, False): (4, 8, 1),     (3072, 1024, True): (2, 2, 4),
    (1024, 3072, False): (4, 8, 1),
}  # fmt: skip
BATCHES = {  # by tokens, rounded up: BLOCK_M, BLOCK_N, BLOCK_K, PARTS, HELD, and whether the norm goes first
    8: {
        (4096, 1024, False): (8, 32, 128, 4, True, True),       (1024, 3072, False): (8, 8, 64, 8, True, False),
        (4096, 2048, False): (8, 32, 128, 4, False, False),     (6144, 2048, True): (8, 16, 128, 4, False, True),
        (2048, 6144, False): (8, 16, 128, 4, False, False),
    },
    16: {
        (4096, 1024, False): (8, 32, 128, 4, True, True),       (3072, 1024, True): (16, 32, 64, 4, False, False),
        (4096, 2048, False): (16, 16, 128, 4, False, True),     (2048, 2048, False): (8, 16, 128, 4, True, False),
        (6144, 2048, True): (16, 32, 64, 4, False, False),      (2048, 6144, False): (16, 8, 128, 4, False, False),
    },
    32: {
        (4096, 1024, False): (16, 32, 128, 4, True, True),      (1024, 2048, False): (16, 8, 128, 4, True, False),
        (3072, 1024, True): (32, 16, 64, 4, False, False),      (1024, 3072, False): (16, 8, 128, 4, False, False),
        (4096, 2048, False): (32, 32, 64, 4, False, True),      (2048, 2048, False): (32, 8, 128, 4, False, False),
        (2048, 6144, False): (32, 8, 128, 4, False, False),
    },
}  # fmt: skip


@dataclass(frozen=True)
class Choice:
    kernel: Literal["gemv", "split_k", "gemm", "held", "int8", "wide", "cublas"]
    tile: Tiles
    norm_first: bool = False  # a kernel of its own is quicker than folding it into the loop
    parts: int = 1  # of the inputs, each with programs and a result of its own

    @property
    def wide_tile(self) -> WideTile:
        return WideTile(*(self.tile[key] for key in ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_stages", "num_warps")))

    @classmethod
    def parse(cls, text: str) -> "Choice":
        """As in `gemm 64 32 128 4 6 x2 prefetch`: BLOCK_M, BLOCK_N, BLOCK_K, warps and stages, then any options."""
        kernel, *words = text.split()
        if kernel == "cublas":
            return cls("cublas", {}, norm_first=True)
        tile: Tiles = dict(
            zip(("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_warps", "num_stages"), map(int, words), strict=False)
        )
        tile["PREFETCH"] = "prefetch" in words
        parts = next((int(word[1:]) for word in words if word[0] == "x"), 1)
        if kernel == "gemm":
            return cls("gemm", tile, True, parts)
        if kernel == "wide":
            return cls("wide", tile, True, parts)
        if kernel == "int8":
            return cls("int8", tile, True, parts)
        if kernel == "held":  # given the registers, the assembler asks for many weights at once
            return cls("held", tile | {"maxnreg": HELD_REGISTERS}, True, parts)
        return cls("split_k", tile | {"PARTS": tile["num_warps"], "HELD": "held" in words}, "norm_first" in words)


HOPPER_FILE = Path(__file__).with_name("hopper_tiles.json")
HOPPER: dict[str, dict[str, str]] = json.loads(HOPPER_FILE.read_bytes())  # by `key_of`, and by the most tokens


def key_of(linear: Linear, role: str) -> str:
    shape = f"{linear.inputs} to {linear.outputs} {role}".strip()
    return shape + f", {linear.taps} taps" * (linear.taps > 1) + ", int8" * (linear.scale is not None)


def choose(
    tokens: int, x: torch.Tensor, linear: Linear, role: str, hopper: bool, suits_cublas: bool, may_part: bool = False
) -> Choice:
    """`role` is "gated", "added" for `add_projection`, or empty. Only an added one has parts, unless it `may_part`."""
    gated = role == "gated"
    shape, int8 = (linear.outputs // (1 + gated), linear.inputs, gated), linear.scale is not None
    element_bytes = x.element_size()
    if linear.taps == 1 and tokens <= FEW_TOKENS[element_bytes] and _is_whole_words(x):
        tables = (ONE_TOKEN_INT8, TWO_TOKENS_INT8) if int8 else (ONE_TOKEN, TWO_TOKENS)
        return _few(shape, element_bytes, tables[tokens - 1].get(shape) if element_bytes == 2 else None)
    if may_part and linear.taps > 1 and (parted := _in_parts(tokens, linear)):
        return parted
    takes_hopper_tiles = hopper and x.dtype == torch.bfloat16 and (not int8 or _is_aligned(x))
    tuned = _tuned(tokens, linear, role) if takes_hopper_tiles else None
    if tuned and _can_take(tuned, x, suits_cublas):
        return tuned
    if suits_cublas and tokens > LONG_PASS:
        return Choice.parse("cublas")
    if int8 and suits_cublas and tokens > WIDENED_PASS:
        return Choice.parse("cublas")
    if int8 and takes_hopper_tiles and (by_rule := _int8(tokens, linear, role)):
        return by_rule
    if suits_cublas and not int8 and tokens > (BATCH if element_bytes == 2 else 2 * PROMPT):
        return Choice.parse("cublas")
    if linear.taps == 1 and element_bytes == 2 and tokens <= PROMPT:
        if tokens > BATCH and not int8:  # the wide instructions that this takes can't convert on the way
            return Choice.parse(f"gemm 64 16 128 4 {4 - gated}")
        measured = next((table.get(shape) for most, table in BATCHES.items() if tokens <= most), None)
        return _batch(tokens, shape, measured)
    return _many(tokens, shape, element_bytes)


def for_convolution(tokens: int, x: torch.Tensor, linear: Linear, hopper: bool) -> Tiles:
    """Those of a `gemm`, which alone can activate its result for the next one."""
    if hopper and (tuned := _tuned(tokens, linear, "")) and tuned.kernel == "gemm":
        return tuned.tile
    return _many(tokens, (linear.outputs, linear.inputs, False), x.element_size()).tile


def _in_parts(tokens: int, linear: Linear) -> Choice | None:
    """For a float32 convolution of few tokens. Its sums are long and slow, so programs part them to fill the card."""
    block_m, block_n, block_k = clamped(tokens, 64), clamped(linear.outputs, 32), 32
    blocks, tiles = cdiv(tokens, block_m) * cdiv(linear.outputs, block_n), linear.taps * cdiv(linear.inputs, block_k)
    counts = [count for count in range(2, min(PARTED_PROGRAMS // blocks, tiles // 4) + 1) if tiles % count == 0]
    return Choice.parse(f"gemm {block_m} {block_n} {block_k} 4 4 x{counts[-1]}") if counts else None


def _int8(tokens: int, linear: Linear, role: str) -> Choice | None:
    """Return tiles of `int8_gemm` that fill the card, or None if its blocks don't divide the weight."""
    rows = 64  # of the weights, for four warps
    block_m = clamped(tokens, 128)
    block_k = 128
    parts = 1
    if linear.outputs % rows or linear.inputs % block_k:
        return None

    def programs() -> int:
        return cdiv(tokens, block_m) * linear.outputs // rows * parts

    def can_halve_inputs() -> bool:
        return linear.inputs % (2 * parts * block_k) == 0

    while role == "added" and parts < 8 and programs() < ENOUGH_PROGRAMS and can_halve_inputs():
        parts *= 2
    while block_m > DOT_MINIMUM and programs() <= ENOUGH_PROGRAMS // 2:
        block_m //= 2
    if programs() >= 2 * ENOUGH_PROGRAMS and block_m >= 64 and linear.outputs % (2 * rows) == 0:
        rows *= 2  # so the tokens are read half as often
    if programs() <= ENOUGH_PROGRAMS and block_m <= 64 and can_halve_inputs():
        block_k *= 2  # a program that has a multiprocessor to itself waits at the end of each block
    block_n = rows // 2 if role == "gated" else rows
    stages = 4 if block_k == 128 and block_m <= 32 else 3
    return Choice.parse(f"int8 {block_m} {block_n} {block_k} {rows // 16} {stages} x{parts}")


def _tuned(tokens: int, linear: Linear, role: str) -> Choice | None:
    choices = HOPPER.get(key_of(linear, role), {}) if linear.weight.element_size() <= 2 else {}
    return next((Choice.parse(text) for most, text in choices.items() if tokens <= int(most)), None)


def _can_take(choice: Choice, x: torch.Tensor, suits_cublas: bool) -> bool:
    """Whether a choice that was measured for the projection's shape also suits its other arguments."""
    if choice.kernel == "wide" and not is_packed(x):
        return False
    return suits_cublas or (choice.kernel != "cublas" and choice.parts == 1)


def is_packed(x: torch.Tensor) -> bool:
    """Whether the copy engine can address a tensor as one matrix of tokens."""
    return x.is_contiguous() and not any(step % 8 for step in (x.storage_offset(), x.shape[2]))


def _is_whole_words(x: torch.Tensor) -> bool:
    """Whether its rows, and those of any weight that fits them, can be read four bytes at a time."""
    return x.shape[2] % 4 == 0 and not any(step % 2 for step in (x.storage_offset(), *x.stride()[:2]))


def _is_aligned(x: torch.Tensor) -> bool:
    """Whether Triton can tell that each of its tokens begins at a multiple of 16 bytes."""
    return not any(step % 16 for step in (x.storage_offset(), *x.stride()[:2]))


def _few(shape: Shape, element_bytes: int, measured: tuple[int, int, int] | None) -> Choice:
    _, inputs, gated = shape
    warp_values = WARP * LOAD_BYTES // element_bytes
    loads = cdiv(inputs, warp_values)  # a warp's, for one row
    warps = min(_floor_power_of_2(loads), 4 if loads < 32 else 8)
    depth = _floor_power_of_2(LANE_LOADS // (cdiv(loads, warps) * (1 + gated)))
    depth, warps, groups = measured or (depth, warps, max(2 // warps, 1))
    tile = {"BLOCK_N": depth * groups, "BLOCK_K": warps * warp_values, "GROUPS": groups, "num_warps": warps * groups}
    return Choice("gemv", tile)


def _floor_power_of_2(size: int) -> int:
    return 1 << max(size, 1).bit_length() - 1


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
    tile = {"BLOCK_M": block_m, "BLOCK_N": block_n, "BLOCK_K": block_k, "PARTS": parts, "HELD": held, "PREFETCH": False}
    return Choice("split_k", tile | {"num_warps": parts, "num_stages": stages}, norm_first=norm_first)


def _many(tokens: int, shape: Shape, element_bytes: int) -> Choice:
    outputs, inputs, gated = shape
    widest = 128 if element_bytes == 2 else 64
    block_m, block_n = clamped(tokens, widest), clamped(outputs, widest // (1 + gated))
    while cdiv(tokens, block_m) * cdiv(outputs, block_n) < ENOUGH_PROGRAMS and max(block_m, block_n) > DOT_MINIMUM:
        block_m, block_n = (block_m, block_n // 2) if block_n >= block_m else (block_m // 2, block_n)
    is_large = block_m * block_n * (1 + gated) > 64 * 64
    stages, block_k = 4 - is_large, clamped(inputs & -inputs, 256)  # a divisor of `inputs`, where that is long enough
    while (4 - 2 * is_large) * (block_m + block_n * (1 + gated)) * block_k * element_bytes > SHARED_BYTES:
        block_k //= 2
    block_k = min(block_k, 64) if is_large else block_k
    norm_first = is_large or block_m >= 64  # Hopper's wide instructions would wait for each normed block
    return replace(Choice.parse(f"gemm {block_m} {block_n} {block_k} 4 {stages}"), norm_first=norm_first)
