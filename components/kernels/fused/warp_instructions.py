"""Instructions that Triton does not offer for `[warps, 32]` tensors with one element a thread, and their emulations."""

import triton
import triton.language as tl

from .lane_products import floats_of
from .ordering import INTERPRETED

LANES = tl.constexpr(32)
LOAD = tl.constexpr(
    "{ .reg .pred p; setp.ne.s32 p, $5, 0; mov.b32 $0, 0; mov.b32 $1, 0; mov.b32 $2, 0; mov.b32 $3, 0; "
    "@p ld.global.v4.b32 {$0, $1, $2, $3}, [$4]; }"
)
STORE = tl.constexpr(
    "{ .reg .pred p; setp.ne.s32 p, $2, 0; @p st.global.v4.b32 [$1], {$3, $4, $5, $6}; mov.b32 $0, 0; }"
)
TRANSPOSE = tl.constexpr("prmt.b32 $0, $2, $3, 0x5410; prmt.b32 $1, $2, $3, 0x7632;")
MMA = tl.constexpr(
    "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, "
    "{$10, $11, $12, $13};"
)
MMA_REGISTERS = tl.constexpr("=f," * 4 + "r," * 6 + "f,f,f,f")


@triton.jit
def load_four(at, wanted):
    """Words, or zeros. With so many of `tl.load`, a kernel would take ten times as long to compile."""
    wanted = tl.where(wanted, tl.full(at.shape, 1, tl.int32), 0)
    if INTERPRETED:
        words = ()
        for i in tl.static_range(4):
            words += (tl.load(at.to(tl.pointer_type(tl.int32)) + i, wanted != 0, other=0),)
    else:
        words = tl.inline_asm_elementwise(
            LOAD, "=r,=r,=r,=r,l,r", [at, wanted], (tl.int32, tl.int32, tl.int32, tl.int32), False, 1
        )
    return words


@triton.jit
def store_four(at, words, wanted):
    if INTERPRETED:
        for i in tl.static_range(4):
            tl.store(at.to(tl.pointer_type(tl.int32)) + i, words[i], wanted)
    else:
        operands = (at, wanted.to(tl.int32)) + words  # noqa: RUF005 (Triton has no unpacking)
        tl.inline_asm_elementwise(STORE, "=r,l,r,r,r,r,r", operands, tl.int32, is_pure=False, pack=1)


@triton.jit
def worked_out(x):
    """Here and now. The compiler would put a 32-bit value off until its use, which may be after the wait."""
    return x if INTERPRETED else tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, False, 1)


@triton.jit
def transposed(a, b):
    """The low halves of two words as one, and their high halves as another."""
    if INTERPRETED:
        words = (a & 0xFFFF) | (b << 16), (a >> 16 & 0xFFFF) | (b & -65536)
    else:
        words = tl.inline_asm_elementwise(TRANSPOSE, "=r,=r,r,r", [a, b], (tl.int32, tl.int32), is_pure=False, pack=1)
    return words


@triton.jit
def packed(low, high):
    """Two floats as a word of bfloat16."""
    if INTERPRETED:
        low, high = low.to(tl.int32, bitcast=True) + 0x8000, high.to(tl.int32, bitcast=True) + 0x8000
        word = (low >> 16 & 0xFFFF) | (high & -65536)
    else:
        word = tl.inline_asm_elementwise("cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", [low, high], tl.int32, True, 1)
    return word


@triton.jit
def _products(a, other_a, b):
    total = 0.0
    a_values, b_values = floats_of((a, other_a), tl.bfloat16), floats_of(b, tl.bfloat16)
    for i in tl.static_range(4):
        total += tl.reshape(a_values[i], (a.shape[0], 8, 1, 4)) * tl.reshape(b_values[i], (a.shape[0], 1, 8, 4))
    return tl.split(tl.reshape(tl.sum(total, 3), (a.shape[0], LANES, 2)))


@triton.jit
def mma(a, b, c):
    """`a @ b + c` on tensor cores: 16 by 16 and 16 by 8 as words of bfloat16, and 16 by 8 as floats.

    Lane `4 g + t` has, in turn, rows `g` and `g + 8` of `a` for its first two `k` and for its last two; column `g` of
    `b` for the same `k`; and columns `2 t` and `2 t + 1` of `c`, in row `g` and then in row `g + 8`.
    """
    if INTERPRETED:
        upper, lower = _products(a[0], a[2], b), _products(a[1], a[3], b)
        c = c[0] + upper[0], c[1] + upper[1], c[2] + lower[0], c[3] + lower[1]
    else:
        c = tl.inline_asm_elementwise(
            MMA, MMA_REGISTERS, a + b + c, (tl.float32, tl.float32, tl.float32, tl.float32), False, 1
        )
    return c


@triton.jit
def over_lanes(x, RUNS: tl.constexpr, APART: tl.constexpr, MAXIMUM: tl.constexpr = False):
    """In every lane, the sum or the maximum of `RUNS` lanes that are `APART` from one another."""
    parts = tl.reshape(x, (x.shape[0], LANES // (RUNS * APART), RUNS, APART))
    reduced = tl.max(parts, 2, keep_dims=True) if MAXIMUM else tl.sum(parts, 2, keep_dims=True)
    return tl.reshape(tl.broadcast_to(reduced, parts.shape), x.shape)


@triton.jit
def from_lane(x, lane):
    return tl.gather(x, tl.broadcast_to(lane, x.shape), 1)
