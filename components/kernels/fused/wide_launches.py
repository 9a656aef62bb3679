"""Launching the wide kernels, and a codec's narrow one: their descriptors, grids and arguments."""

from collections.abc import Callable

import torch
from triton import cdiv
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from ..base import Activation, ConvActivation, ConvUnit, Linear, Snake
from . import tiles
from .int8_gemm import int8_gemm
from .long_pass import split_weights
from .narrow_convolution import convolve_narrow
from .wide_convolution import convolve_unit, convolve_wide
from .wide_gemm import wide_gemm
from .wide_tiles import WideTile

Launch = Callable[..., None]

DESCRIPTOR_ALIGNMENT = 16  # bytes
WIDEST_SWIZZLE = 128  # bytes
SPLIT_BLOCK = 2048  # weights


def snake_of(function: ConvActivation) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """Return the frequency and the amplitude that a kernel takes for an activation."""
    return (function.frequency, function.amplitude) if isinstance(function, Snake) else (None, None)


def suit_descriptors(x: torch.Tensor, *others: torch.Tensor | None) -> bool:
    """Return whether these tensors all have the dtype of `x`, and the copy engine can address them."""
    return all(
        tensor.dtype == x.dtype and tensor.stride(-1) == 1 and offset * x.element_size() % DESCRIPTOR_ALIGNMENT == 0
        for tensor in (x, *others)
        if tensor is not None
        for offset in (tensor.storage_offset(), *tensor.stride()[:-1])
    )


def launch_gemm(
    launch: Launch,
    tile: WideTile,
    x: torch.Tensor,
    linear: Linear,
    out: torch.Tensor,
    parts: int,
    activation: Activation | None,
) -> None:
    """Launch `wide_gemm`. `x` and `out` are contiguous, and `out` has each of the `parts` in turn."""
    tokens = len(x) * x.shape[1]
    outputs = out.shape[2]  # half of the weight's, if that is gated
    launch(
        wide_gemm,
        (cdiv(tokens, tile.tokens), cdiv(outputs, tile.outputs), parts),
        _descriptor(x.view(1, tokens, -1), 1, tile.tokens, tile.inputs),
        *_by_span(linear.weight.view(-1, outputs, linear.inputs), tile),
        linear.bias,
        _descriptor(out.view(parts, tokens, outputs), 1, tile.tokens, tile.chunk(out.dtype)),
        *(outputs, linear.inputs // parts, activation, tile.outputs, tile.stages),
        num_warps=tile.warps,
    )


def launch_int8(
    launch: Launch,
    tile: WideTile,
    x: torch.Tensor,
    linear: Linear,
    out: torch.Tensor,
    parts: int,
    activation: Activation | None,
    accumulate: bool,
) -> None:
    """Launch `int8_gemm`. `out` has each of the `parts` in turn."""
    rows, steps, inputs = x.shape
    outputs = out.shape[2]
    pairs = linear.weight.view(torch.int16)
    if activation == "swiglu":
        groups = pairs.view(2, -1, 8, inputs // 2).transpose(0, 1)
    else:
        groups = pairs.view(-1, 2, 8, inputs // 2)
    programs = outputs // tile.outputs
    launch(
        int8_gemm,
        (cdiv(rows * steps, tile.tokens), programs, parts),
        _descriptor(x.flatten(0, 1), tile.tokens, tile.inputs),
        _descriptor(groups, len(groups) // programs, 2, 8, tile.inputs // 2),
        *(linear.scale, linear.bias, out, *out.stride()[:2], rows * steps, steps, outputs, inputs // parts),
        *(activation, accumulate, tile.stages),
        num_warps=tile.warps,
    )


def launch_wide(
    launch: Launch,
    tile: WideTile,
    x: torch.Tensor,
    linear: Linear,
    sums: torch.Tensor | None,
    accumulate: bool,
    keep: bool,
    then: ConvActivation = None,
    activated: torch.Tensor | None = None,
) -> None:
    """Launch `convolve_wide`. The arguments are those of `Kernels.convolve`, whose `residual` is the `sums`."""
    rows = len(x)
    steps = x.shape[1] - linear.left_context
    block_rows, block_steps = tile.rows_and_steps(rows, steps)
    if x.dtype == torch.float32:  # the halves last only for this product
        high = torch.empty_like(linear.weight, dtype=torch.bfloat16)
        low = torch.empty_like(high)
        launch(split_weights, (cdiv(high.numel(), SPLIT_BLOCK),), linear.weight, high, low, high.numel(), SPLIT_BLOCK)
        weights = [_descriptor(half[None], 1, tile.outputs, tile.inputs) for half in (high, low)]
    else:
        weights = _by_span(linear.weight[None], tile)

    def of_result(result: torch.Tensor | None) -> TensorDescriptor | None:
        if result is None:
            return None
        return _descriptor(result.view(rows, steps, linear.outputs), block_rows, block_steps, tile.chunk(x.dtype))

    launch(
        convolve_wide,
        (cdiv(steps, block_steps) * cdiv(linear.outputs, tile.outputs), cdiv(rows, block_rows)),
        _descriptor(x, block_rows, block_steps, tile.inputs),
        *(*weights, linear.bias, of_result(sums), of_result(activated), *snake_of(then)),
        *(steps, linear.outputs, linear.inputs, linear.taps, linear.dilation),
        linear.outputs if activated is None else activated.shape[2],
        *(tile.outputs, tile.stages, accumulate, keep, then == "elu"),
        **tile.options,
    )


def launch_unit(
    launch: Launch,
    tile: WideTile,
    x: torch.Tensor,
    unit: ConvUnit,
    then: ConvActivation,
    activated: torch.Tensor,
    residual: torch.Tensor,
    keep: bool,
) -> None:
    """Launch `convolve_unit`. The arguments are those of `Kernels.convolve_unit`."""
    rows, steps, channels = activated.shape
    first, second = unit.first, unit.second
    block_rows, block_steps = tile.rows_and_steps(rows, steps)
    chunk = tile.chunk(x.dtype)
    launch(
        convolve_unit,
        (cdiv(steps, block_steps), cdiv(rows, block_rows)),
        _descriptor(x, block_rows, block_steps, tile.inputs),
        *_by_span(first.weight[None], tile),
        *(first.bias, *snake_of(unit.between)),
        *(_descriptor(second.weight, chunk, span) for span in tile.spans),
        second.bias,
        *(_descriptor(result, block_rows, block_steps, chunk) for result in (residual, activated)),
        *(*snake_of(then), first.taps, first.dilation),
        *(channels, tile.stages, unit.between == "elu", keep, then == "elu"),
        **tile.options,
    )


def launch_narrow(launch: Launch, x: torch.Tensor, linear: Linear, out: torch.Tensor) -> None:
    """Launch `convolve_narrow`, which writes `out`."""
    rows, steps, outputs = out.shape
    tile = tiles.narrow_convolution(linear.inputs, x.element_size())
    launch(
        convolve_narrow,
        (cdiv(steps, tile["BLOCK_T"]), rows),
        *(x, linear.weight, linear.bias, out, *x.stride()[:2], *out.stride()[:2]),
        *(steps, linear.inputs, linear.dilation, outputs, linear.taps),
        **tile,
    )


def _by_span(weight: torch.Tensor, tile: WideTile) -> list[TensorDescriptor | None]:
    """Return a descriptor of `[groups, outputs, inputs]` for each of the tile's spans that has outputs."""
    return [_descriptor(weight, len(weight), span, tile.inputs) if span else None for span in tile.spans]


def _descriptor(tensor: torch.Tensor, *block: int) -> TensorDescriptor:
    """Return a descriptor for blocks of this shape, laid out in shared memory as the tensor cores read them."""
    swizzle = min(block[-1] * tensor.element_size(), WIDEST_SWIZZLE)
    layout = gl.NVMMASharedLayout(swizzle, 8 * tensor.element_size(), len(block))
    return TensorDescriptor.from_tensor(tensor, list(block), layout)
