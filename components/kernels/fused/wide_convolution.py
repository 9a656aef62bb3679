"""A codec's convolutions over many steps on Hopper, by the products of `wide_products`.

Two or three programs share a multiprocessor, so that one can multiply while another activates its results.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from . import wide_products as shared
from .projection_parts import activate


@gluon.jit
def _biased(y, bias, n, outputs):
    if bias is not None:
        y += gl.load(bias + n, n < outputs, other=0.0).to(gl.float32)
    return y


@gluon.jit
def _finish(
    y, tile, corner, bias, sums, activated, frequency, amplitude, outputs, channels,
    ACCUMULATE: gl.constexpr, KEEP: gl.constexpr, ELU: gl.constexpr,
):  # fmt: skip
    """Store a chunk of outputs as `Kernels.convolve` does. If it is to `ACCUMULATE`, the `tile` has their residual."""
    n = shared.columns_of(y, corner[2])
    y = _biased(y, bias, n, outputs)
    if ACCUMULATE:
        y += shared.as_matrix(tile).load(y.type.layout).to(gl.float32)
    if KEEP:
        shared.send(y, tile, sums, corner)
    if activated is not None:
        result = activate(y, frequency, amplitude, n % channels, n < outputs, ELU, activated.dtype)
        if KEEP:
            shared.wait_until_sent()
        shared.send(result, tile, activated, corner)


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
    signals = shared.new_signals(1)
    spans = shared.multiply(
        x, weight, second_weight, (row, step, first_output), (taps, dilation, 0, inputs), STAGES, PDL
    )

    chunks = ()
    for span in gl.static_range(len(spans)):
        chunks += shared.in_chunks(spans[span], CHUNK)
    tiles = ()
    for _ in gl.static_range(len(chunks)):
        tiles += (shared.new_tile(result),)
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
    shared.free_signals(signals, 1)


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
    LAYOUT: gl.constexpr = shared.product_layout(CHUNK, gl.num_warps())
    step = gl.program_id(0) * x.block_type.shape[1]
    row = gl.program_id(1) * x.block_type.shape[0]
    signals = shared.new_signals(2)
    spans = shared.multiply(x, weight, extra_weight, (row, step, 0), (taps, dilation, 0, CHANNELS), STAGES, PDL)

    stages = (shared.stages_of(sums, 2), shared.stages_of(mix, 2), shared.stages_of(extra_mix, 2))
    for chunk in gl.static_range(2):
        _fetch_chunk(chunk, mix, extra_mix, sums, stages, signals, row, step, CHANNELS)
    inner = ()
    for span in gl.static_range(2):
        n = shared.columns_of(spans[span], span * spans[0].shape[1])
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
        shared.wait_until_sent()
        _fetch_chunk(chunk + 2, mix, extra_mix, sums, stages, signals, row, step, CHANNELS)
    shared.free_signals(signals, 2)
