"""Projections of a wide batch by int8 weights, on Hopper.

The weights are the product's left side, which alone that card's wide instructions can take from registers. So they are
widened on their way out of shared memory, and never go back there. The kernel is written in Gluon, because Triton's own
pipeline takes each byte apart and waits after each instruction, which makes it twice as slow.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy

from .ordering import wait_for_inputs
from .projection_parts import PREFETCH_TO_L2, finish

SLICE = gl.constexpr(64)  # inputs; one slice is widened while the tensor cores multiply the one before it
# Under the exponent of 128, a byte's low seven bits make 128 more than their value, and its sign bit makes 128 or 256.
WIDEN_PAIR = gl.constexpr(
    "{ .reg .b32 both, low, sign; cvt.u32.u16 both, $2; prmt.b32 both, both, 0x43, 0x4140; "
    "and.b32 low, both, 0xff7fff7f; and.b32 sign, both, 0xff80ff80; sub.bf16x2 both, low, sign; "
    "mov.b32 {$0, $1}, both; }"
)


@gluon.jit
def _weight_rows(first, outputs, ROWS: gl.constexpr, GATED: gl.constexpr, layout: gl.constexpr):
    """Return the numbers of a program's rows. A gate and its `up` are eight rows apart, which one thread holds."""
    row = gl.arange(0, ROWS, layout)
    if GATED:
        row = row // 16 * 8 + row % 8 + row // 8 % 2 * outputs
    return first + row


@gluon.jit
def _widened(stored, product_layout: gl.constexpr):
    """Turn `[rows, pairs]` of shared memory into bfloat16 `[rows, 2 * pairs]`, as the tensor cores take it."""
    pairs = stored.load(gl.DotOperandLayout(0, product_layout, 1))
    even, odd = gl.inline_asm_elementwise(WIDEN_PAIR, "=h,=h,h", [pairs], (gl.bfloat16, gl.bfloat16), True, 1)
    weights = gl.reshape(gl.join(even, odd), (pairs.shape[0], 2 * pairs.shape[1]))
    return gl.convert_layout(weights, gl.DotOperandLayout(0, product_layout, 2), assert_trivial=True)


@gluon.jit
def _fetch(stages, pointers, wanted, tile, STAGES: gl.constexpr):
    """Start copying a tile into its stage. `pointers` are those of the first tile."""
    async_copy.async_copy_global_to_shared(stages.index(tile % STAGES), pointers + tile * pointers.shape[1], wanted)


@gluon.jit(do_not_specialize=["tokens", "steps"])
def int8_gemm(
    x, weight, scale, bias, gain, out, eps, x_row_stride, x_step_stride, out_row_stride, out_step_stride,
    tokens, steps, outputs, inputs, ACTIVATION: gl.constexpr, ACCUMULATE: gl.constexpr, STAGES: gl.constexpr,
    BLOCK_M: gl.constexpr, BLOCK_N: gl.constexpr, BLOCK_K: gl.constexpr, PREFETCH: gl.constexpr, PDL: gl.constexpr,
):  # fmt: skip
    """The kernel takes no norm, and its blocks must divide the weight. The grid's last axis parts the inputs."""
    gl.static_assert(gain is None)
    GATED: gl.constexpr = ACTIVATION == "swiglu"
    ROWS: gl.constexpr = 2 * BLOCK_N if GATED else BLOCK_N
    WARPS: gl.constexpr = gl.num_warps()
    COPYING: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [WARPS, 1], [1, 0])
    PRODUCT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [WARPS, 1], [16, BLOCK_M, 16])
    STORING: gl.constexpr = gl.BlockedLayout([4, 1], [8, 4], [1, WARPS], [0, 1])
    block = gl.program_id(0)  # neighbouring programs share a tile of weights
    first = gl.program_id(1) * BLOCK_N
    part = gl.program_id(2)
    tiles = inputs // BLOCK_K // gl.num_programs(2)
    weight += part * tiles * BLOCK_K
    x += part * tiles * BLOCK_K

    # Two neighbouring weights travel as one 16-bit value.
    rows = _weight_rows(first, outputs, ROWS, GATED, gl.SliceLayout(1, COPYING))
    pairs = weight.to(gl.pointer_type(gl.int16)) + gl.multiple_of(rows * (inputs // 2), 8)[:, None]
    pairs += gl.arange(0, BLOCK_K // 2, gl.SliceLayout(0, COPYING))[None, :]
    weight_stages = gl.allocate_shared_memory(gl.int16, [STAGES, ROWS, BLOCK_K // 2], gl.NVMMASharedLayout(128, 16))
    for tile in gl.static_range(STAGES - 1):
        _fetch(weight_stages, pairs, tile < tiles, tile, STAGES)
    if PREFETCH and PDL:
        starts = weight + _weight_rows(first, outputs, ROWS, GATED, gl.BlockedLayout([1], [32], [WARPS], [0])) * inputs
        size = gl.where(block == 0, tiles * BLOCK_K, 0)
        gl.inline_asm_elementwise(PREFETCH_TO_L2, "=r,l,r", [starts, size], gl.int32, False, 1)
    own_rows = _weight_rows(first, outputs, ROWS, GATED, gl.SliceLayout(1, PRODUCT))
    scales = gl.load(scale + own_rows)

    token = block * BLOCK_M + gl.arange(0, BLOCK_M, gl.SliceLayout(1, COPYING))[:, None]
    sources = x + (token // steps * x_row_stride + token % steps * x_step_stride)
    sources += gl.arange(0, BLOCK_K, gl.SliceLayout(0, COPYING))[None, :]
    input_stages = gl.allocate_shared_memory(gl.bfloat16, [STAGES, BLOCK_M, BLOCK_K], gl.NVMMASharedLayout(128, 16))
    wait_for_inputs(PDL)

    for tile in gl.static_range(STAGES - 1):
        _fetch(input_stages, sources, (token < tokens) & (tile < tiles), tile, STAGES)
        async_copy.commit_group()
    y = gl.zeros((ROWS, BLOCK_M), gl.float32, PRODUCT)
    for tile in range(tiles):
        async_copy.wait_group(STAGES - 2)
        running = y
        in_use = ()
        for start in gl.static_range(0, BLOCK_K, SLICE):
            weights = _widened(weight_stages.index(tile % STAGES).slice(start // 2, SLICE // 2, 1), PRODUCT)
            values = input_stages.index(tile % STAGES).slice(start, SLICE, 1).permute((1, 0))
            running = hopper.warpgroup_mma(weights, values, running, is_async=True)
            in_use += (weights,)
        ahead = tile + STAGES - 1
        _fetch(weight_stages, pairs, ahead < tiles, ahead, STAGES)
        _fetch(input_stages, sources, (token < tokens) & (ahead < tiles), ahead, STAGES)
        async_copy.commit_group()
        y = hopper.warpgroup_mma_wait(0, deps=(running,) + in_use)[0]  # noqa: RUF005 (Gluon can't unpack a tuple)
    async_copy.wait_group(0)

    y *= scales[:, None]
    if bias is not None:
        y += gl.load(bias + own_rows, part == 0, other=0.0).to(gl.float32)[:, None]
    up = y
    if GATED:
        halves = gl.permute(gl.reshape(y, (ROWS // 16, 2, 8, BLOCK_M)), (0, 2, 3, 1))
        y, up = gl.split(gl.reshape(halves, (BLOCK_N, BLOCK_M, 2)))
    y = gl.convert_layout(finish(y, up, (), (), False, False, ACTIVATION), STORING)
    m = block * BLOCK_M + gl.arange(0, BLOCK_M, gl.SliceLayout(0, STORING))[None, :]
    n = first + gl.arange(0, BLOCK_N, gl.SliceLayout(1, STORING))[:, None]
    target = out + part * tokens * outputs + (m // steps * out_row_stride + m % steps * out_step_stride) + n
    if ACCUMULATE:
        y += gl.load(target, m < tokens, other=0.0).to(gl.float32)
    gl.store(target, y.to(out.dtype.element_ty), m < tokens)
