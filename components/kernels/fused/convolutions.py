"""Launching the kernels that only a codec's convolutions take: their descriptors, grids and arguments."""

from collections.abc import Callable

import torch
from triton import cdiv
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from ..base import ConvActivation, ConvUnit, Linear, Snake
from . import tiles
from .long_pass import split_weights
from .narrow_convolution import convolve_narrow
from .wide_convolution import convolve_unit, convolve_wide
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
        weights = [_descriptor(half, tile.outputs, tile.inputs) for half in (high, low)]
    else:
        weights = [_descriptor(linear.weight, span, tile.inputs) if span else None for span in tile.spans]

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
        *(_descriptor(first.weight, span, tile.inputs) for span in tile.spans),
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


def _descriptor(tensor: torch.Tensor, *block: int) -> TensorDescriptor:
    """Return a descriptor for blocks of this shape, laid out in shared memory as the tensor cores read them."""
    swizzle = min(block[-1] * tensor.element_size(), WIDEST_SWIZZLE)
    layout = gl.NVMMASharedLayout(swizzle, 8 * tensor.element_size(), len(block))
    return TensorDescriptor.from_tensor(tensor, list(block), layout)
