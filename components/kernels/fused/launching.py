"""Launching a Triton or Gluon kernel, or only compiling it while a step is rehearsed."""

import torch
from triton import JITFunction
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from ...graph.recording import launch
from ...graph.runner import is_rehearsing


def launch_kernel(
    kernel: JITFunction,
    grid: tuple[int, ...],
    first: torch.Tensor | TensorDescriptor,
    /,
    *args: object,
    **options: object,
) -> None:
    tensor = first.base if isinstance(first, TensorDescriptor) else first
    with torch.cuda.device_of(tensor):  # Triton launches on the current device, wherever the tensors are
        if not is_rehearsing():
            launch(kernel[grid], first, *args, **options)
            return
        compiled = kernel.warmup(first, *args, grid=grid, **options)
        if hasattr(compiled, "future") and compiled.future.done():
            compiled.result()  # so that its next uses find it at once
