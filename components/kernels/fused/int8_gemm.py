"""Projections of a wide batch by int8 weights, on Hopper.

The weights are the product's left side, which alone that card's wide instructions can take from registers. So they are
widened on their way out of shared memory, and never go back there. The kernel is written in Gluon, because Triton's own
pipeline takes each byte apart and waits after each instruction, which makes it twice as slow.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from . import wide_products as shared
from .ordering import keep_above, wait_for_inputs
from .projection_parts import finish

# Under the exponent of 128, a byte's low seven bits make 128 more than their value, and its sign bit makes 128 or 256.
WIDEN_PAIR = gl.constexpr(
    "{ .reg .b32 both, low, sign; cvt.u32.u16 both, $1; prmt.b32 both, both, 0x43, 0x4140; "
    "and.b32 low, both, 0xff7fff7f; and.b32 sign, both, 0xff80ff80; sub.bf16x2 $0, low, sign; }"
)
SPLIT_PAIR = gl.constexpr("mov.b32 {$0, $1}, $2;")


@gluon.jit
def _weight_rows(first, outputs, ROWS: gl.constexpr, GATED: gl.constexpr, layout: gl.constexpr):
    """Return the numbers of a program's rows. A gate and its `up` are eight rows apart, which one thread holds."""
    row = gl.arange(0, ROWS, layout)
    if GATED:
        row = row // 16 * 8 + row % 8 + row // 8 % 2 * outputs
    return first + row


@gluon.jit
def _fetch(descriptor, corner, stages, signals, tile, tiles):
    """Start copying a tile into its stage. The tiles follow the one at `corner` along the last axis."""
    LAST: gl.constexpr = len(corner) - 1
    stage = tile % signals.shape[0]
    place = corner[:LAST] + (corner[LAST] + tile * descriptor.block_type.shape[LAST],)  # noqa: RUF005
    mbarrier.expect(signals.index(stage), descriptor.block_type.nbytes, tile < tiles)
    tma.async_copy_global_to_shared(descriptor, place, signals.index(stage), stages.index(stage), tile < tiles)


@gluon.jit
def _arrived(stages, signals, tile):
    """Wait for a tile's copy, and return its stage."""
    STAGES: gl.constexpr = signals.shape[0]
    mbarrier.wait(signals.index(tile % STAGES), tile // STAGES % 2)
    return stages.index(tile % STAGES)


@gluon.jit
def _widened(stage, product_layout: gl.constexpr):
    """Return a stage's weights in bfloat16, with two neighbours in each 32-bit value."""
    pairs = stage.reshape([16 * stage.shape[0], stage.shape[3]]).load(gl.DotOperandLayout(0, product_layout, 1))
    return gl.inline_asm_elementwise(WIDEN_PAIR, "=r,h", [pairs], gl.int32, True, 1)


@gluon.jit
def _operand_of(pairs, product_layout: gl.constexpr):
    """Return widened weights as the tensor cores take them. No value leaves its register."""
    even, odd = gl.inline_asm_elementwise(SPLIT_PAIR, "=h,=h,r", [pairs], (gl.bfloat16, gl.bfloat16), True, 1)
    weights = gl.reshape(gl.join(even, odd), (pairs.shape[0], 2 * pairs.shape[1]))
    return gl.convert_layout(weights, gl.DotOperandLayout(0, product_layout, 2), assert_trivial=True)


@gluon.jit(do_not_specialize=["tokens", "steps", "inputs"])
def int8_gemm(
    x, pairs, scale, bias, out, out_row_stride, out_step_stride, tokens, steps, outputs, inputs,
    ACTIVATION: gl.constexpr, ACCUMULATE: gl.constexpr, STAGES: gl.constexpr, PDL: gl.constexpr,
):  # fmt: skip
    """The grid's last axis parts the inputs, and each part sums so many `inputs`. The blocks must divide the weight.

    In `pairs`, two neighbouring weights are one 16-bit value. It is `[groups, 2, 8, inputs / 2]`, and a group is 16
    rows in the order of `_weight_rows`.
    """
    GATED: gl.constexpr = ACTIVATION == "swiglu"
    ROWS: gl.constexpr = 16 * pairs.block_type.shape[0]
    BLOCK_M: gl.constexpr = x.block_type.shape[0]
    BLOCK_N: gl.constexpr = ROWS // 2 if GATED else ROWS
    BLOCK_K: gl.constexpr = x.block_type.shape[1]
    PRODUCT: gl.constexpr = shared.product_layout(BLOCK_M, gl.num_warps())
    STORING: gl.constexpr = gl.BlockedLayout([4, 1], [8, 4], [1, gl.num_warps()], [0, 1])
    block = gl.program_id(0)  # neighbouring programs share a tile of weights
    first = gl.program_id(1) * BLOCK_N
    part = gl.program_id(2)
    tiles = inputs // BLOCK_K
    weight_corner = (gl.program_id(1) * (ROWS // 16), 0, 0, part * inputs // 2)
    input_corner = (block * BLOCK_M, part * inputs)
    weight_stages = shared.stages_of(pairs, STAGES)
    input_stages = shared.stages_of(x, STAGES)
    weight_signals = shared.new_signals(STAGES)
    input_signals = shared.new_signals(STAGES)
    for tile in gl.static_range(STAGES):
        _fetch(pairs, weight_corner, weight_stages, weight_signals, tile, tiles)
    own_rows = _weight_rows(first, outputs, ROWS, GATED, gl.SliceLayout(1, PRODUCT))
    scales = gl.load(scale + own_rows)
    widened = _widened(_arrived(weight_stages, weight_signals, 0), PRODUCT)
    keep_above()
    wait_for_inputs(PDL)

    for tile in gl.static_range(STAGES):
        _fetch(x, input_corner, input_stages, input_signals, tile, tiles)
    y = gl.zeros((ROWS, BLOCK_M), gl.float32, PRODUCT)
    for tile in range(tiles - 1):  # the next tile is widened while the tensor cores multiply this one
        values = _arrived(input_stages, input_signals, tile).permute((1, 0))
        weights = _operand_of(widened, PRODUCT)
        running = hopper.warpgroup_mma(weights, values, y, is_async=True)
        shared.barrier()  # every warp has finished with the two stages that are filled next
        _fetch(x, input_corner, input_stages, input_signals, shared.block_to_fetch(tile, tiles, STAGES), tiles)
        _fetch(pairs, weight_corner, weight_stages, weight_signals, tile + STAGES, tiles)
        widened = _widened(_arrived(weight_stages, weight_signals, tile + 1), PRODUCT)
        y = hopper.warpgroup_mma_wait(0, deps=(running, weights))[0]
    last_values = _arrived(input_stages, input_signals, tiles - 1).permute((1, 0))
    y = hopper.warpgroup_mma(_operand_of(widened, PRODUCT), last_values, y)
    shared.barrier()
    shared.free_signals(weight_signals, STAGES)
    shared.free_signals(input_signals, STAGES)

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
