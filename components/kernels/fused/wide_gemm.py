"""A projection of a wide batch on Hopper. Unlike cuBLAS, it activates its results and fetches its weights early."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from . import wide_products as shared
from .projection_parts import finish, per_output


@gluon.jit(do_not_specialize=["outputs", "inputs"])
def wide_gemm(
    x, weight, extra_weight, bias, out, outputs, inputs,
    ACTIVATION: gl.constexpr, BLOCK_N: gl.constexpr, STAGES: gl.constexpr, PDL: gl.constexpr,
):  # fmt: skip
    """`x` is `[1, tokens, all inputs]`, and `out` is `[parts, tokens, outputs]`. Each part sums so many `inputs`."""
    GATED: gl.constexpr = ACTIVATION == "swiglu"
    CHUNK: gl.constexpr = out.block_type.shape[2]
    token = gl.program_id(0) * x.block_type.shape[1]  # neighbouring programs share their weights
    first_output = gl.program_id(1) * BLOCK_N
    part = gl.program_id(2)
    sizes = (1, 0, part * inputs, inputs)
    spans = shared.multiply(x, weight, extra_weight, (0, token, first_output), sizes, STAGES, PDL)

    chunks = ()
    up_chunks = ()
    for span in gl.static_range(len(spans)):
        y = spans[span]
        up = y
        if GATED:
            y, up = shared.in_chunks(y, y.shape[1] // 2)
        chunks += shared.in_chunks(y, CHUNK)
        up_chunks += shared.in_chunks(up, CHUNK)
    tiles = ()
    for chunk in gl.static_range(len(chunks)):
        first = first_output + chunk * CHUNK
        n = shared.columns_of(chunks[chunk], first)
        biases = per_output(bias, n, (n < outputs) & (part == 0), outputs, GATED)
        result = finish(chunks[chunk], up_chunks[chunk], (), biases, False, bias is not None, ACTIVATION)
        tiles += (shared.new_tile(out),)
        shared.send(result, tiles[chunk], out, (part, token, first))
    tma.store_wait(0)
    for chunk in gl.static_range(len(chunks)):
        tiles[chunk]._keep_alive()
