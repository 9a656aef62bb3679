"""The PTX instructions that the persistent kernel is written in.

Every value here is one thread's own, as in CUDA, although Gluon takes a scalar to be the same in all threads. So the
compiler adds no barriers and no shuffles. A *word* is an int32, and often holds two bfloat16 values. An address is an
int64 in global memory, and an offset counts bytes from the start of the program's shared memory.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from . import plan

COMPUTE_BARRIER = gl.constexpr(f"bar.sync 8, {plan.THREADS};")  # the compiler's own barriers have lower numbers
WAIT_FOR_PHASE = gl.constexpr(
    """{
    .reg .pred done, late;
    .reg .u64 began, now;
    mbarrier.try_wait.parity.shared::cta.b64 done, [$1], $2;
    @done bra DONE;
    mov.u64 began, %globaltimer;
    AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [$1], $2;
    @done bra DONE;
    mov.u64 now, %globaltimer;
    sub.s64 now, now, began;
    setp.gt.s64 late, now, $3;
    @!late bra AGAIN;
    trap;
    DONE:
    }"""
)
COPY_TO_SHARED = gl.constexpr(
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [$1], [$2], $3, [$4], $5;"
)
MULTIPLY_TILES = gl.constexpr(
    "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
)
# A byte, taken as the low half of a bfloat16, is that many times 2^-133: subnormal values have the same step as the
# smallest normal ones. With its top bit flipped an int8 is 128 too large, so times 2^126 less 1 gives 1/128 of it.
WIDEN = gl.constexpr(
    """{
    .reg .b32 flipped, first, second, factor, minus_one;
    xor.b32 flipped, $2, 0x80808080;
    prmt.b32 first, flipped, 0, 0x4140;
    prmt.b32 second, flipped, 0, 0x4342;
    mov.b32 factor, 0x7E807E80;
    mov.b32 minus_one, 0xBF80BF80;
    fma.rn.bf16x2 $0, first, factor, minus_one;
    fma.rn.bf16x2 $1, second, factor, minus_one;
    }"""
)
WIDENED_STEPS = gl.constexpr(128.0)  # how many steps of an int8 are 1 after `widen`
LOG2_E = gl.constexpr(1.4426950408889634)  # `exp2(x * LOG2_E)` is e ** x
TWO_WORDS = gl.constexpr((gl.int32,) * 2)
FOUR_WORDS = gl.constexpr((gl.int32,) * 4)
TWO_FLOATS = gl.constexpr((gl.float32,) * 2)
FOUR_FLOATS = gl.constexpr((gl.float32,) * 4)


@gluon.jit
def _pure(SOURCE: gl.constexpr, REGISTERS: gl.constexpr, operands, RESULT: gl.constexpr):
    """An instruction that the compiler may move, merge or drop."""
    return gl.inline_asm_elementwise(SOURCE, REGISTERS, operands, RESULT.value, is_pure=True, pack=1)


@gluon.jit
def _ordered(SOURCE: gl.constexpr, REGISTERS: gl.constexpr, operands, RESULT: gl.constexpr = gl.int32):
    """An instruction that keeps its place among the others of its kind. Gluon wants a result, so `$0` may be unused."""
    return gl.inline_asm_elementwise(SOURCE, REGISTERS, operands, RESULT.value, is_pure=False, pack=1)


@gluon.jit
def keep_loop_rolled():
    """Call it first in a loop's body, and the assembler will not unroll that loop."""
    _ordered('.pragma "nounroll";', "=r", ())


# Threads and warps


@gluon.jit
def thread():
    return _pure("mov.u32 $0, %tid.x;", "=r", (), gl.int32) & 1023  # the mask tells the compiler its range


@gluon.jit
def warp():
    return thread() >> 5


@gluon.jit
def lane():
    return thread() & 31


@gluon.jit
def sync_compute_warps():
    _ordered(COMPUTE_BARRIER, "=r", ())


@gluon.jit
def sync_lanes():
    _ordered("bar.warp.sync -1;", "=r", ())


@gluon.jit
def is_elected():
    """True in one lane of the warp, which is the same one every time."""
    return _ordered("elect.sync _|$0, -1;", "=b", (), gl.int1)


@gluon.jit
def in_any_lane(condition):
    return _ordered("vote.sync.any.pred $0, $1, -1;", "=b,b", (condition,), gl.int1)


@gluon.jit
def from_lane(word, source_lane):
    return _ordered("shfl.sync.idx.b32 $0, $1, $2, 31, -1;", "=r,r,r", (word, source_lane))


@gluon.jit
def from_partner(value, distance):
    """The float of the lane whose number differs from this one's in the bit `distance`."""
    return _ordered("shfl.sync.bfly.b32 $0, $1, $2, 31, -1;", "=r,r,r", (value, distance), gl.float32)


@gluon.jit
def warp_sum(word):
    return _ordered("redux.sync.add.s32 $0, $1, -1;", "=r,r", (word,))


@gluon.jit
def warp_max(word):
    """The largest of the lanes' words, taken as unsigned."""
    return _ordered("redux.sync.max.u32 $0, $1, -1;", "=r,r", (word,))


# Shared memory


@gluon.jit
def _shared(offset):
    """The kernel's own buffer is its largest, which the compiler puts first."""
    return _pure("mov.u32 $0, global_smem;", "=r", (), gl.int32) + offset


@gluon.jit
def load_shared_words(offset, COUNT: gl.constexpr):
    if COUNT == 2:
        return _ordered("ld.shared.v2.b32 {$0,$1}, [$2];", "=r,=r,r", (_shared(offset),), TWO_WORDS)
    else:
        return _ordered("ld.shared.v4.b32 {$0,$1,$2,$3}, [$4];", "=r,=r,=r,=r,r", (_shared(offset),), FOUR_WORDS)


@gluon.jit
def load_shared_pair(offset):
    return _ordered("ld.shared.v2.f32 {$0,$1}, [$2];", "=r,=r,r", (_shared(offset),), TWO_FLOATS)


@gluon.jit
def store_shared(offset, values):
    """A tuple of one, two or four floats or words."""
    if len(values) == 1:
        _ordered("st.shared.b32 [$1], $2;", "=r,r,r", (_shared(offset),) + values)
    elif len(values) == 2:
        _ordered("st.shared.v2.b32 [$1], {$2,$3};", "=r,r,r,r", (_shared(offset),) + values)
    else:
        _ordered("st.shared.v4.b32 [$1], {$2,$3,$4,$5};", "=r,r,r,r,r,r", (_shared(offset),) + values)


# Global memory. A relaxed access is atomic for each word, and is served by L2, which all programs share.


@gluon.jit
def load_relaxed_word(address):
    return _ordered("ld.relaxed.gpu.global.b32 $0, [$1];", "=r,l", (address,))


@gluon.jit
def load_relaxed(address, wanted, otherwise):
    """Four words if they are `wanted`, and the four of `otherwise` if not."""
    source: gl.constexpr = "@$5 ld.relaxed.gpu.global.v4.b32 {$0,$1,$2,$3}, [$4];"
    return _ordered(source, "=r,=r,=r,=r,l,b,0,1,2,3", (address, wanted) + otherwise, FOUR_WORDS)


@gluon.jit
def load_constant(address, wanted):
    """Four words that nothing changes during the launch, or zeros if they are not `wanted`."""
    source: gl.constexpr = "@$5 ld.global.nc.v4.b32 {$0,$1,$2,$3}, [$4];"
    return _ordered(source, "=r,=r,=r,=r,l,b,0,1,2,3", (address, wanted) + four_times(0), FOUR_WORDS)


@gluon.jit
def store_relaxed(address, words):
    """A tuple of one, two or four words."""
    if len(words) == 1:
        _ordered("st.relaxed.gpu.global.b32 [$1], $2;", "=r,l,r", (address,) + words)
    elif len(words) == 2:
        _ordered("st.relaxed.gpu.global.v2.b32 [$1], {$2,$3};", "=r,l,r,r", (address,) + words)
    else:
        _ordered("st.relaxed.gpu.global.v4.b32 [$1], {$2,$3,$4,$5};", "=r,l,r,r,r,r", (address,) + words)


@gluon.jit
def set_bits(address, bits):
    """Of one word, atomically."""
    _ordered("red.relaxed.gpu.global.or.b32 [$1], $2;", "=r,l,r", (address, bits))


@gluon.jit
def prefetch_to_l2(address):
    _ordered("prefetch.global.L2 [$1];", "=r,l", (address,))


# Bulk copies, and the barriers in shared memory that count their bytes


@gluon.jit
def init_barrier(barrier, arrivals):
    _ordered("mbarrier.init.shared::cta.b64 [$1], $2;", "=r,r,r", (_shared(barrier), arrivals))


@gluon.jit
def fence_before_copies():
    """Order earlier accesses to shared memory before later bulk copies. No barrier does that alone."""
    _ordered("fence.proxy.async.shared::cta;", "=r", ())


@gluon.jit
def arrive(barrier):
    _ordered("mbarrier.arrive.shared::cta.b64 _, [$1];", "=r,r", (_shared(barrier),))


@gluon.jit
def arrive_expecting(barrier, size):
    """The barrier's phase then also waits for copies of `size` bytes."""
    _ordered("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$1], $2;", "=r,r,r", (_shared(barrier), size))


@gluon.jit
def wait_for_phase(barrier, parity, NANOSECONDS: gl.constexpr):
    """Wait until the barrier's phase of this parity is over. After so long, end the launch with a CUDA error."""
    _ordered(WAIT_FOR_PHASE, "=r,r,r,l", (_shared(barrier), parity, gl.cast(NANOSECONDS, gl.int64)))


@gluon.jit
def l2_policy(stays):
    """For a copy: whether L2 should keep what it reads, or drop that before anything else."""
    keep = _pure("createpolicy.fractional.L2::evict_normal.b64 $0, 1.0;", "=l", (), gl.int64)
    drop = _pure("createpolicy.fractional.L2::evict_first.b64 $0, 1.0;", "=l", (), gl.int64)
    return gl.where(stays, keep, drop)


@gluon.jit
def copy_to_shared(offset, address, size, barrier, policy):
    _ordered(COPY_TO_SHARED, "=r,r,l,r,r,l", (_shared(offset), address, size, _shared(barrier), policy))


# Arithmetic


@gluon.jit
def four_times(word):
    word = gl.to_tensor(word)
    return word, word, word, word


@gluon.jit
def select(condition, chosen, otherwise):
    """One of two tuples of words. Unlike `gl.where`, it is not put off until the words are used."""
    words = ()
    for i in gl.static_range(len(chosen)):
        words += (_ordered("selp.b32 $0, $1, $2, $3;", "=r,r,r,b", (chosen[i], otherwise[i], condition)),)
    return words


@gluon.jit
def computed_here(value):
    """The same float or word. The compiler can't fold it into what uses it, or put it off until after a wait."""
    return _ordered("mov.b32 $0, $1;", "=r,r", (value,), value.dtype)


@gluon.jit
def multiply_tiles(a, b, c):
    """The warp's `a @ b + c` on tensor cores, for 16 by 16 by 8. A lane has four words, two words and four floats."""
    return _ordered(MULTIPLY_TILES, "=r,=r,=r,=r,r,r,r,r,r,r,r,r,r,r", a + b + c, FOUR_FLOATS)


@gluon.jit
def pack(first, second):
    """Two floats as a word of bfloat16."""
    return _pure("cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,r,r", (first, second), gl.int32)


@gluon.jit
def unpack(words):
    """A tuple of words of bfloat16 as twice as many floats."""
    values = ()
    for i in gl.static_range(len(words)):
        values += (as_float(words[i] << 16), as_float(words[i] & -65536))
    return values


@gluon.jit
def as_float(word):
    return word.to(gl.float32, bitcast=True)


@gluon.jit
def as_word(value):
    return value.to(gl.int32, bitcast=True)


@gluon.jit
def multiply_pairs(left, right):
    return _pure("mul.rn.bf16x2 $0, $1, $2;", "=r,r,r", (left, right), gl.int32)


@gluon.jit
def add_pairs(left, right):
    return _pure("add.rn.bf16x2 $0, $1, $2;", "=r,r,r", (left, right), gl.int32)


@gluon.jit
def widen(word):
    """Four int8 values over `WIDENED_STEPS`, exactly, as two words of bfloat16."""
    return _ordered(WIDEN, "=r,=r,r", (word,), TWO_WORDS)


@gluon.jit
def reciprocal(value):
    return _pure("rcp.approx.ftz.f32 $0, $1;", "=r,r", (value,), gl.float32)


@gluon.jit
def exp2(value):
    return _pure("ex2.approx.ftz.f32 $0, $1;", "=r,r", (value,), gl.float32)
