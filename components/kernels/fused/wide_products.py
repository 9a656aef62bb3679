"""What the wide kernels share: a product on Hopper, whose copy engine brings and takes every tile.

The operands are tensor descriptors, which give zeros beyond a tensor's edges and store nothing there. A program's
tokens are some steps of some rows. The kernels are written in Gluon, because Triton would take their results through
shared memory several times.

A tile's side must be a power of two, and a model's widths are often three times one. So a program's outputs are one
span, or that and a narrower extra one. The accumulators are a tuple with a tensor for each span. A weight is
`[groups, outputs, inputs]`, and a span has the same outputs of each group. Only a gated projection has two groups.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .ordering import wait_for_inputs
from .projection_parts import halves

barrier = getattr(gl, "barrier", None) or gl.thread_barrier  # Triton 3.6 has only the second name


@gluon.constexpr_function
def product_layout(columns, warps):
    return gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, columns, 16])


@gluon.jit
def new_signals(COUNT: gl.constexpr):
    """Return barriers, each of which tells when the copies that it expects have arrived."""
    signals = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for number in gl.static_range(COUNT):
        mbarrier.init(signals.index(number), count=1)
    hopper.fence_async_shared()
    return signals


@gluon.jit
def free_signals(signals, COUNT: gl.constexpr):
    for number in gl.static_range(COUNT):
        mbarrier.invalidate(signals.index(number))


@gluon.jit
def as_matrix(tile):
    """View a tile of shared memory with its first two axes as one, such as rows and steps as tokens."""
    return tile.reshape([tile.shape[0] * tile.shape[1], tile.shape[2]])


@gluon.jit
def block_to_fetch(block, blocks, STAGES: gl.constexpr):
    """Return the block that takes the stage of the one before `block`. For the first, that is past all the `blocks`."""
    return block + STAGES - 1 if block > 0 else blocks


@gluon.jit
def _place_of(block, x, sizes):
    """Return a block's tap, its first input, and whether there is such a block."""
    taps, _, first_input, inputs = sizes
    BLOCK_K: gl.constexpr = x.block_type.shape[2]
    blocks_a_tap = gl.cdiv(inputs, BLOCK_K)
    tap = block // blocks_a_tap
    return tap, first_input + block % blocks_a_tap * BLOCK_K, tap < taps


@gluon.jit
def _fetch_weights(block, x, weight, second_weight, second_offset, stages, signals, first_output, sizes):
    """Start copying one block's weights into their stage, whose signal then expects the block's inputs too."""
    tap, first_input, wanted = _place_of(block, x, sizes)
    column = tap * sizes[3] + first_input
    stage = block % signals.shape[0]
    signal = signals.index(stage)
    BYTES: gl.constexpr = x.block_type.nbytes + weight.block_type.nbytes
    if second_weight is None:
        mbarrier.expect(signal, BYTES, wanted)
    else:
        mbarrier.expect(signal, BYTES + second_weight.block_type.nbytes, wanted)
        corner = [0, first_output + second_offset, column]
        tma.async_copy_global_to_shared(second_weight, corner, signal, stages[2].index(stage), wanted)
    tma.async_copy_global_to_shared(weight, [0, first_output, column], signal, stages[1].index(stage), wanted)


@gluon.jit
def _fetch_inputs(block, x, stages, signals, row, step, sizes):
    """Start copying one block of inputs into their stage."""
    tap, first_input, wanted = _place_of(block, x, sizes)
    stage = block % signals.shape[0]
    corner = [row, step + tap * sizes[1], first_input]
    tma.async_copy_global_to_shared(x, corner, signals.index(stage), stages[0].index(stage), wanted)


@gluon.jit
def stages_of(descriptor, STAGES: gl.constexpr):
    """Return shared memory for so many of a descriptor's blocks."""
    SHAPE: gl.constexpr = [STAGES] + descriptor.block_type.shape  # noqa: RUF005 (Gluon can't unpack a list)
    return gl.allocate_shared_memory(descriptor.dtype, SHAPE, descriptor.layout)


@gluon.jit
def multiply(x, weight, second_weight, place, sizes, STAGES: gl.constexpr, PDL: gl.constexpr):
    """Return the accumulators of a program's tokens, after all the taps' inputs.

    `place` has its first row, step and output. `sizes` has the taps, the dilation, its first input and its inputs.
    Beside bfloat16 inputs, any `second_weight` is the extra span's. Beside float32 ones, the two are the weights' high
    and low halves, and a product is made of three bfloat16 ones.
    """
    IN_HALVES: gl.constexpr = x.dtype == gl.float32
    TOKENS: gl.constexpr = x.block_type.shape[0] * x.block_type.shape[1]
    SPAN: gl.constexpr = weight.block_type.shape[0] * weight.block_type.shape[1]
    LAYOUT: gl.constexpr = product_layout(SPAN, gl.num_warps())
    HAS_EXTRA: gl.constexpr = second_weight is not None and not IN_HALVES
    stages = (stages_of(x, STAGES), stages_of(weight, STAGES))
    if second_weight is not None:
        stages += (stages_of(second_weight, STAGES),)
    signals = new_signals(STAGES)
    second_offset = weight.block_type.shape[1] if HAS_EXTRA else 0
    y = gl.zeros((TOKENS, SPAN), gl.float32, LAYOUT)
    if HAS_EXTRA:
        EXTRA: gl.constexpr = second_weight.block_type.shape[0] * second_weight.block_type.shape[1]
        extra = gl.zeros((TOKENS, EXTRA), gl.float32, product_layout(EXTRA, gl.num_warps()))
    taps, _, _, inputs = sizes
    row, step, first_output = place
    if IN_HALVES:  # the kernel before this one makes them
        wait_for_inputs(PDL)
    for block in gl.static_range(STAGES):
        _fetch_weights(block, x, weight, second_weight, second_offset, stages, signals, first_output, sizes)
    if not IN_HALVES:
        wait_for_inputs(PDL)

    for block in gl.static_range(STAGES):
        _fetch_inputs(block, x, stages, signals, row, step, sizes)
    blocks = taps * gl.cdiv(inputs, x.block_type.shape[2])
    for block in range(blocks):
        stage = block % STAGES
        mbarrier.wait(signals.index(stage), block // STAGES % 2)
        values = as_matrix(stages[0].index(stage))
        weights = as_matrix(stages[1].index(stage)).permute((1, 0))
        second_weights = as_matrix(stages[-1].index(stage)).permute((1, 0))
        if IN_HALVES:
            high, low = halves(values.load(gl.DotOperandLayout(0, LAYOUT, 2)))
            y = hopper.warpgroup_mma(low, weights, y, is_async=True)
            y = hopper.warpgroup_mma(high, second_weights, y, is_async=True)
            y = hopper.warpgroup_mma(high, weights, y, is_async=True)
        elif HAS_EXTRA:
            y = hopper.warpgroup_mma(values, weights, y, is_async=True)
            extra = hopper.warpgroup_mma(values, second_weights, extra, is_async=True)
            y, extra = hopper.warpgroup_mma_wait(2, deps=(y, extra))
        else:
            y = hopper.warpgroup_mma(values, weights, y, is_async=True)
            y = hopper.warpgroup_mma_wait(1, deps=(y,))
        barrier()  # every warp has finished with the block before this one, whose stage is filled next
        ahead = block_to_fetch(block, blocks, STAGES)
        _fetch_weights(ahead, x, weight, second_weight, second_offset, stages, signals, first_output, sizes)
        _fetch_inputs(ahead, x, stages, signals, row, step, sizes)
        if IN_HALVES:  # the next block takes the same registers
            y = hopper.warpgroup_mma_wait(0, deps=(y, high, low))[0]

    if HAS_EXTRA:  # noqa: SIM108 (the test is made when compiling)
        spans = hopper.warpgroup_mma_wait(0, deps=(y, extra))
    else:
        spans = (hopper.warpgroup_mma_wait(0, deps=(y,)),)
    barrier()
    for number in gl.static_range(len(stages)):
        stages[number]._keep_alive()
    free_signals(signals, STAGES)
    return spans


@gluon.jit
def in_chunks(y, WIDTH: gl.constexpr):
    """Return the columns of `y` as a tuple of tensors of this width. No value leaves its register."""
    if y.shape[1] == WIDTH:
        chunks = (gl.convert_layout(y, product_layout(WIDTH, gl.num_warps()), assert_trivial=True),)
    else:
        left, right = gl.split(gl.permute(gl.reshape(y, (y.shape[0], 2, y.shape[1] // 2)), (0, 2, 1)))
        chunks = in_chunks(left, WIDTH) + in_chunks(right, WIDTH)
    return chunks


@gluon.jit
def columns_of(y, first):
    """Return the numbers of the outputs that `y` holds, as `[1, columns]`."""
    return first + gl.arange(0, y.shape[1], gl.SliceLayout(0, y.type.layout))[None, :]


@gluon.jit
def new_tile(descriptor):
    return gl.allocate_shared_memory(descriptor.dtype, descriptor.block_type.shape, descriptor.layout)


@gluon.jit
def send(values, tile, descriptor, corner):
    """Start storing `values` through a tile of shared memory that nothing else uses."""
    as_matrix(tile).store(values.to(descriptor.dtype))
    hopper.fence_async_shared()
    barrier()
    tma.async_copy_shared_to_global(descriptor, corner, tile)


@gluon.jit
def wait_until_sent():
    tma.store_wait(0)
    barrier()
