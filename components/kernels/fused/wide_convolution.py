"""A codec's convolutions over many steps on Hopper, whose copy engine brings and takes every tile.

The operands are tensor descriptors, which give zeros beyond a tensor's edges and store nothing there. A program's
tokens are some steps of some rows. Two or three programs share a multiprocessor, so that one can multiply while another
activates its results. The kernels are written in Gluon, because Triton would take those results through shared memory
several times.

A tile's side must be a power of two, and a codec's channels are often three times one. So a program's outputs are one
span, or that and a narrower extra one. The accumulators are a tuple with a tensor for each span.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from .ordering import wait_for_inputs
from .projection_parts import activate, halves

barrier = getattr(gl, "barrier", None) or gl.thread_barrier  # Triton 3.6 has only the second name


@gluon.constexpr_function
def _product_layout(columns, warps):
    return gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, columns, 16])


@gluon.jit
def _new_signals(COUNT: gl.constexpr):
    """Return barriers, each of which tells when the copies that it expects have arrived."""
    signals = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for number in gl.static_range(COUNT):
        mbarrier.init(signals.index(number), count=1)
    hopper.fence_async_shared()
    return signals


@gluon.jit
def _free_signals(signals, COUNT: gl.constexpr):
    for number in gl.static_range(COUNT):
        mbarrier.invalidate(signals.index(number))


@gluon.jit
def _by_token(tile):
    """View `[rows, steps, channels]` of shared memory as `[tokens, channels]`."""
    return tile.reshape([tile.shape[0] * tile.shape[1], tile.shape[2]])


@gluon.jit
def _fetch_block(block, x, weight, second_weight, second_offset, stages, signals, place, sizes):
    """Start copying one block of inputs, and its weights, into their stage. Past the last block it does nothing."""
    row, step, first_output = place
    taps, dilation, inputs = sizes
    BLOCK_K: gl.constexpr = x.block_type.shape[2]
    blocks_a_tap = gl.cdiv(inputs, BLOCK_K)
    tap = block // blocks_a_tap
    first_input = block % blocks_a_tap * BLOCK_K
    column = tap * inputs + first_input
    wanted = tap < taps
    stage = block % signals.shape[0]
    signal = signals.index(stage)
    BYTES: gl.constexpr = x.block_type.nbytes + weight.block_type.nbytes
    if second_weight is None:
        mbarrier.expect(signal, BYTES, wanted)
    else:
        mbarrier.expect(signal, BYTES + second_weight.block_type.nbytes, wanted)
        corner = [first_output + second_offset, column]
        tma.async_copy_global_to_shared(second_weight, corner, signal, stages[2].index(stage), wanted)
    tma.async_copy_global_to_shared(weight, [first_output, column], signal, stages[1].index(stage), wanted)
    tap_step = step + tap * dilation
    tma.async_copy_global_to_shared(x, [row, tap_step, first_input], signal, stages[0].index(stage), wanted)


@gluon.jit
def _stages_of(descriptor, STAGES: gl.constexpr):
    """Return shared memory for so many of a descriptor's blocks."""
    SHAPE: gl.constexpr = [STAGES] + descriptor.block_type.shape  # noqa: RUF005 (Gluon can't unpack a list)
    return gl.allocate_shared_memory(descriptor.dtype, SHAPE, descriptor.layout)


@gluon.jit
def _multiply(x, weight, second_weight, place, sizes, STAGES: gl.constexpr, PDL: gl.constexpr):
    """Return the accumulators of a program's tokens, after all the taps' inputs.

    Beside bfloat16 inputs, any `second_weight` is the extra span's. Beside float32 ones, the two are the weights' high
    and low halves, and a product is made of three bfloat16 ones.
    """
    IN_HALVES: gl.constexpr = x.dtype == gl.float32
    TOKENS: gl.constexpr = x.block_type.shape[0] * x.block_type.shape[1]
    SPAN: gl.constexpr = weight.block_type.shape[0]
    LAYOUT: gl.constexpr = _product_layout(SPAN, gl.num_warps())
    HAS_EXTRA: gl.constexpr = second_weight is not None and not IN_HALVES
    stages = (_stages_of(x, STAGES), _stages_of(weight, STAGES))
    if second_weight is not None:
        stages += (_stages_of(second_weight, STAGES),)
    signals = _new_signals(STAGES)
    second_offset = SPAN if HAS_EXTRA else 0
    y = gl.zeros((TOKENS, SPAN), gl.float32, LAYOUT)
    if HAS_EXTRA:
        EXTRA: gl.constexpr = second_weight.block_type.shape[0]
        extra = gl.zeros((TOKENS, EXTRA), gl.float32, _product_layout(EXTRA, gl.num_warps()))
    taps, _, inputs = sizes
    wait_for_inputs(PDL)

    for block in gl.static_range(STAGES - 1):
        _fetch_block(block, x, weight, second_weight, second_offset, stages, signals, place, sizes)
    for block in range(taps * gl.cdiv(inputs, x.block_type.shape[2])):
        stage = block % STAGES
        mbarrier.wait(signals.index(stage), block // STAGES % 2)
        values = _by_token(stages[0].index(stage))
        weights = stages[1].index(stage).permute((1, 0))
        if IN_HALVES:
            high, low = halves(values.load(gl.DotOperandLayout(0, LAYOUT, 2)))
            y = hopper.warpgroup_mma(low, weights, y, is_async=True)
            y = hopper.warpgroup_mma(high, stages[-1].index(stage).permute((1, 0)), y, is_async=True)
            y = hopper.warpgroup_mma(high, weights, y, is_async=True)
        elif HAS_EXTRA:
            y = hopper.warpgroup_mma(values, weights, y, is_async=True)
            extra = hopper.warpgroup_mma(values, stages[-1].index(stage).permute((1, 0)), extra, is_async=True)
            y, extra = hopper.warpgroup_mma_wait(2, deps=(y, extra))
        else:
            y = hopper.warpgroup_mma(values, weights, y, is_async=True)
            y = hopper.warpgroup_mma_wait(1, deps=(y,))
        barrier()  # every warp has finished with the block before this one, whose stage is filled next
        _fetch_block(block + STAGES - 1, x, weight, second_weight, second_offset, stages, signals, place, sizes)
        if IN_HALVES:  # the next block takes the same registers
            y = hopper.warpgroup_mma_wait(0, deps=(y, high, low))[0]

    if HAS_EXTRA:  # noqa: SIM108 (the test is made when compiling)
        spans = hopper.warpgroup_mma_wait(0, deps=(y, extra))
    else:
        spans = (hopper.warpgroup_mma_wait(0, deps=(y,)),)
    barrier()
    for number in gl.static_range(len(stages)):
        stages[number]._keep_alive()
    _free_signals(signals, STAGES)
    return spans


@gluon.jit
def _in_chunks(y, WIDTH: gl.constexpr):
    """Return the columns of `y` as a tuple of tensors of this width. No value leaves its register."""
    if y.shape[1] == WIDTH:
        chunks = (gl.convert_layout(y, _product_layout(WIDTH, gl.num_warps()), assert_trivial=True),)
    else:
        left, right = gl.split(gl.permute(gl.reshape(y, (y.shape[0], 2, y.shape[1] // 2)), (0, 2, 1)))
        chunks = _in_chunks(left, WIDTH) + _in_chunks(right, WIDTH)
    return chunks


@gluon.jit
def _columns_of(y, first):
    """Return the numbers of the outputs that `y` holds, as `[1, columns]`."""
    return first + gl.arange(0, y.shape[1], gl.SliceLayout(0, y.type.layout))[None, :]


@gluon.jit
def _biased(y, bias, n, outputs):
    if bias is not None:
        y += gl.load(bias + n, n < outputs, other=0.0).to(gl.float32)
    return y


@gluon.jit
def _new_tile(descriptor):
    return gl.allocate_shared_memory(descriptor.dtype, descriptor.block_type.shape, descriptor.layout)


@gluon.jit
def _send(values, tile, descriptor, corner):
    """Start storing `values` through a tile of shared memory that nothing else uses."""
    _by_token(tile).store(values.to(descriptor.dtype))
    hopper.fence_async_shared()
    barrier()
    tma.async_copy_shared_to_global(descriptor, corner, tile)


@gluon.jit
def _wait_until_sent():
    tma.store_wait(0)
    barrier()


@gluon.jit
def _finish(
    y, tile, corner, bias, sums, activated, frequency, amplitude, outputs, channels,
    ACCUMULATE: gl.constexpr, KEEP: gl.constexpr, ELU: gl.constexpr,
):  # fmt: skip
    """Store a chunk of outputs as `Kernels.convolve` does. If it is to `ACCUMULATE`, the `tile` has their residual."""
    n = _columns_of(y, corner[2])
    y = _biased(y, bias, n, outputs)
    if ACCUMULATE:
        y += _by_token(tile).load(y.type.layout).to(gl.float32)
    if KEEP:
        _send(y, tile, sums, corner)
    if activated is not None:
        result = activate(y, frequency, amplitude, n % channels, n < outputs, ELU, activated.dtype)
        if KEEP:
            _wait_until_sent()
        _send(result, tile, activated, corner)


@gluon.jit(do_not_specialize=["steps", "taps", "dilation"])
def convolve_wide(
    x, weight, second_weight, bias, sums, activated, frequency, amplitude,
    steps, outputs, inputs, taps, dilation, channels, BLOCK_N: gl.constexpr, STAGES: gl.constexpr,
    ACCUMULATE: gl.constexpr, KEEP: gl.constexpr, ELU: gl.constexpr, PDL: gl.constexpr,
):  # fmt: skip
    """A program makes `BLOCK_N` outputs for its tokens. It stores them in chunks as wide as a result's descriptor."""
    result = activated if sums is None else sums
    CHUNK: gl.constexpr = result.block_type.shape[2]
    output_blocks = gl.cdiv(outputs, BLOCK_N)  # neighbouring programs share their tokens
    first_output = gl.program_id(0) % output_blocks * BLOCK_N
    step = gl.program_id(0) // output_blocks * x.block_type.shape[1]
    row = gl.program_id(1) * x.block_type.shape[0]
    signals = _new_signals(1)
    spans = _multiply(x, weight, second_weight, (row, step, first_output), (taps, dilation, inputs), STAGES, PDL)

    chunks = ()
    for span in gl.static_range(len(spans)):
        chunks += _in_chunks(spans[span], CHUNK)
    tiles = ()
    for _ in gl.static_range(len(chunks)):
        tiles += (_new_tile(result),)
    if ACCUMULATE:
        mbarrier.expect(signals.index(0), len(chunks) * sums.block_type.nbytes)
        for chunk in gl.static_range(len(chunks)):
            corner = (row, step, first_output + chunk * CHUNK)
            tma.async_copy_global_to_shared(sums, corner, signals.index(0), tiles[chunk])
        mbarrier.wait(signals.index(0), 0)
    for chunk in gl.static_range(len(chunks)):
        corner = (row, step, first_output + chunk * CHUNK)
        _finish(
            chunks[chunk], tiles[chunk], corner, bias, sums, activated, frequency, amplitude, outputs, channels,
            ACCUMULATE, KEEP, ELU,
        )  # fmt: skip
    tma.store_wait(0)
    for chunk in gl.static_range(len(chunks)):
        tiles[chunk]._keep_alive()
    _free_signals(signals, 1)


@gluon.jit
def _fetch_chunk(chunk, mix, extra_mix, sums, stages, signals, row, step, CHANNELS: gl.constexpr):
    """Start copying the residual and the second convolution's weights for one chunk of a unit's outputs."""
    first_output = chunk * sums.block_type.shape[2]
    wanted = first_output < CHANNELS
    stage = chunk % 2
    signal = signals.index(stage)
    mbarrier.expect(signal, sums.block_type.nbytes + mix.block_type.nbytes + extra_mix.block_type.nbytes, wanted)
    tma.async_copy_global_to_shared(sums, [row, step, first_output], signal, stages[0].index(stage), wanted)
    tma.async_copy_global_to_shared(mix, [first_output, 0], signal, stages[1].index(stage), wanted)
    corner = [first_output, mix.block_type.shape[1]]
    tma.async_copy_global_to_shared(extra_mix, corner, signal, stages[2].index(stage), wanted)


@gluon.jit(do_not_specialize=["taps", "dilation"])
def convolve_unit(
    x, weight, extra_weight, inner_bias, inner_frequency, inner_amplitude,
    mix, extra_mix, bias, sums, activated, frequency, amplitude, taps, dilation,
    CHANNELS: gl.constexpr, STAGES: gl.constexpr, INNER_ELU: gl.constexpr, KEEP: gl.constexpr, ELU: gl.constexpr,
    PDL: gl.constexpr,
):  # fmt: skip
    """A program takes its tokens through a residual unit, whose inner signal stays in registers.

    That signal is two spans wide, and `mix` and `extra_mix` are the second convolution's weights for each of them.
    """
    CHUNK: gl.constexpr = sums.block_type.shape[2]
    LAYOUT: gl.constexpr = _product_layout(CHUNK, gl.num_warps())
    step = gl.program_id(0) * x.block_type.shape[1]
    row = gl.program_id(1) * x.block_type.shape[0]
    signals = _new_signals(2)
    spans = _multiply(x, weight, extra_weight, (row, step, 0), (taps, dilation, CHANNELS), STAGES, PDL)

    stages = (_stages_of(sums, 2), _stages_of(mix, 2), _stages_of(extra_mix, 2))
    for chunk in gl.static_range(2):
        _fetch_chunk(chunk, mix, extra_mix, sums, stages, signals, row, step, CHANNELS)
    inner = ()
    for span in gl.static_range(2):
        n = _columns_of(spans[span], span * spans[0].shape[1])
        y = _biased(spans[span], inner_bias, n, CHANNELS)
        signal = activate(y, inner_frequency, inner_amplitude, n, n < CHANNELS, INNER_ELU, x.dtype)
        inner += (gl.convert_layout(signal, gl.DotOperandLayout(0, LAYOUT, 2), assert_trivial=True),)

    for chunk in range(CHANNELS // CHUNK):
        stage = chunk % 2
        mbarrier.wait(signals.index(stage), chunk // 2 % 2)
        mixed = gl.zeros((spans[0].shape[0], CHUNK), gl.float32, LAYOUT)
        for span in gl.static_range(2):
            mixed = hopper.warpgroup_mma(inner[span], stages[1 + span].index(stage).permute((1, 0)), mixed)
        _finish(
            mixed, stages[0].index(stage), (row, step, chunk * CHUNK), bias, sums, activated, frequency, amplitude,
            CHANNELS, CHANNELS, True, KEEP, ELU,
        )  # fmt: skip
        _wait_until_sent()
        _fetch_chunk(chunk + 2, mix, extra_mix, sums, stages, signals, row, step, CHANNELS)
    _free_signals(signals, 2)
