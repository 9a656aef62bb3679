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
from .ordering import wait_for_inputs
from .projection_parts import finish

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
def _widened(stage, START: gl.constexpr, product_layout: gl.constexpr):
    """Return a stage's weights for the slice of inputs from `START` on, in bfloat16, as the tensor cores take them."""
    stored = stage.reshape([16 * stage.shape[0], stage.shape[3]]).slice(START // 2, SLICE // 2, 1)
    pairs = stored.load(gl.DotOperandLayout(0, product_layout, 1))
    even, odd = gl.inline_asm_elementwise(WIDEN_PAIR, "=h,=h,h", [pairs], (gl.bfloat16, gl.bfloat16), True, 1)
    weights = gl.reshape(gl.join(even, odd), (pairs.shape[0], 2 * pairs.shape[1]))
    return gl.convert_layout(weights, gl.DotOperandLayout(0, product_layout, 2), assert_trivial=True)


@gluon.jit
def _fetch_weights(tile, tiles, x, pairs, stages, signals, corner):
    """Start copying a tile's weights into their stage, whose signal then expects the tile's inputs too."""
    group, first_input = corner
    stage = tile % signals.shape[0]
    mbarrier.expect(signals.index(stage), x.block_type.nbytes + pairs.block_type.nbytes, tile < tiles)
    place = [group, 0, 0, first_input // 2 + tile * pairs.block_type.shape[3]]
    tma.async_copy_global_to_shared(pairs, place, signals.index(stage), stages.index(stage), tile < tiles)


@gluon.jit
def _fetch_inputs(tile, tiles, x, stages, signals, corner):
    """Start copying a tile's inputs into their stage."""
    token, first_input = corner
    stage = tile % signals.shape[0]
    place = [token, first_input + tile * x.block_type.shape[1]]
    tma.async_copy_global_to_shared(x, place, signals.index(stage), stages.index(stage), tile < tiles)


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
    weight_corner = (gl.program_id(1) * (ROWS // 16), part * inputs)
    input_corner = (block * BLOCK_M, part * inputs)
    weight_stages = shared.stages_of(pairs, STAGES)
    input_stages = shared.stages_of(x, STAGES)
    signals = shared.new_signals(STAGES)
    for tile in gl.static_range(STAGES - 1):
        _fetch_weights(tile, tiles, x, pairs, weight_stages, signals, weight_corner)
    own_rows = _weight_rows(first, outputs, ROWS, GATED, gl.SliceLayout(1, PRODUCT))
    scales = gl.load(scale + own_rows)
    wait_for_inputs(PDL)

    for tile in gl.static_range(STAGES - 1):
        _fetch_inputs(tile, tiles, x, input_stages, signals, input_corner)
    y = gl.zeros((ROWS, BLOCK_M), gl.float32, PRODUCT)
    mbarrier.wait(signals.index(0), 0)
    first_weights = _widened(weight_stages.index(0), 0, PRODUCT)
    for tile in range(tiles):
        values = input_stages.index(tile % STAGES)
        running = hopper.warpgroup_mma(first_weights, values.slice(0, SLICE, 1).permute((1, 0)), y, is_async=True)
        in_use = (first_weights,)
        for start in gl.static_range(SLICE, BLOCK_K, SLICE):
            weights = _widened(weight_stages.index(tile % STAGES), start, PRODUCT)
            own_values = values.slice(start, SLICE, 1).permute((1, 0))
            running = hopper.warpgroup_mma(weights, own_values, running, is_async=True)
            in_use += (weights,)
        shared.barrier()  # every warp has finished with the tile before this one, whose stage is filled next
        _fetch_weights(tile + STAGES - 1, tiles, x, pairs, weight_stages, signals, weight_corner)
        _fetch_inputs(tile + STAGES - 1, tiles, x, input_stages, signals, input_corner)
        following = tile + 1
        mbarrier.wait(signals.index(following % STAGES), following // STAGES % 2, following < tiles)
        first_weights = _widened(weight_stages.index(following % STAGES), 0, PRODUCT)
        y = hopper.warpgroup_mma_wait(0, deps=(running,) + in_use)[0]  # noqa: RUF005 (Gluon can't unpack a tuple)
    shared.barrier()
    shared.free_signals(signals, STAGES)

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
