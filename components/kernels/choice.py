"""The options of the `kernels` group."""

import logging
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import torch

from ..errors import InputError, first_line
from ..runtime.device import choose_device, dtype_name
from ..validation import Give, part, validated
from .base import Kernels, Linear
from .plain import PlainKernels
from .steps import KernelChoice, StepKernels

log = logging.getLogger(__name__)

KernelsOption = Annotated[KernelChoice, part("select", "stepgraph.AutoKernels()")]
Persistent = Annotated[bool | Literal["auto"], Give("auto, true or false")]


class TorchKernels:
    """The choice of plain PyTorch operations, which run on any device."""

    def select(self, device: torch.device, dtype: torch.dtype) -> tuple[StepKernels, list[str]]:
        return PlainKernels(reference=False), []


class TritonKernels:
    """The choice of the fused kernels for a GPU. If they can't run, the pipeline raises an error.

    `pdl` lets a kernel start while the last one still runs, on Hopper and later cards. `persistent` says where one
    kernel runs a whole backbone or depth loop: with `"auto"` on the cards and shapes where that was measured faster,
    with True wherever it can, and with False nowhere.
    """

    @validated("kernels.")
    def __init__(self, *, pdl: bool = True, persistent: Persistent = "auto") -> None:
        self.pdl = pdl
        self.persistent = persistent

    def select(self, device: torch.device, dtype: torch.dtype) -> tuple[StepKernels, list[str]]:
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        if device.type != "cuda" and not interpreted:
            raise InputError(
                f"kernels=triton needs a CUDA GPU, and device is {device.type}. Use kernels=auto or torch."
            )
        if interpreted and dtype != torch.float32:
            raise InputError("Triton's interpreter computes wrong products in bfloat16. Use dtype=float32.")
        try:
            return _launch_once(device, dtype, self.pdl, self.persistent), []
        except Exception as error:  # Triton's start-up fails with many types
            raise InputError(f"kernels=triton can't run: {_diagnose(error)} Or use kernels=torch.") from error


class NumbaKernels:
    """The choice of the compiled kernels for a CPU. If they can't run, the pipeline raises an error.

    They take as many threads as torch has when the model loads.
    """

    def select(self, device: torch.device, dtype: torch.dtype) -> tuple[StepKernels, list[str]]:
        if device.type != "cpu":
            raise InputError(f"kernels=numba runs on a CPU, and device is {device.type}. Use kernels=auto.")
        try:
            return _start_on_cpu(dtype), []
        except _CpuKernelsError as error:
            raise InputError(f"kernels=numba can't run: {error} Or use kernels=torch.") from error


class AutoKernels(TritonKernels):
    """The choice of the device's compiled kernels if a real launch succeeds, and otherwise of PyTorch's with a notice.

    Its arguments are those of `TritonKernels`.
    """

    def select(self, device: torch.device, dtype: torch.dtype) -> tuple[StepKernels, list[str]]:
        if device.type != "cuda":
            notice = f"kernels.persistent is true, but that kernel needs a CUDA GPU, and device is {device.type}."
            notices = [notice] if self.persistent is True else []
            if device.type == "cpu":
                try:
                    return _start_on_cpu(dtype), notices
                except _CpuKernelsError as error:
                    notices.append(f"Using torch kernels, which are slower: {error}")
            return PlainKernels(reference=False), notices
        try:
            return _launch_once(device, dtype, self.pdl, self.persistent), []
        except Exception as error:
            return PlainKernels(reference=False), [
                f"Using torch kernels, which are several times slower: {_diagnose(error)}"
            ]


def standalone_kernels(
    choice: KernelChoice | None, device: str | torch.device, dtype: torch.dtype
) -> tuple[StepKernels, torch.device]:
    """For a part that is used outside a pipeline. Each fallback is a warning."""
    device, device_notices = choose_device(device)
    kernels, notices = (choice or AutoKernels()).select(device, dtype)
    for notice in (*device_notices, *notices):
        log.warning(notice)
    return kernels, device


class _CpuKernelsError(Exception):
    """The compiled kernels for a CPU can't run. The message says why, and what to do."""


def _start_on_cpu(dtype: torch.dtype) -> StepKernels:
    if dtype != torch.float32:
        raise _CpuKernelsError(
            f"the compiled kernels for a CPU compute in float32, and dtype is {dtype_name(dtype)}. Use dtype=float32."
        )
    try:
        from .cpu.library import machine_code_for
        from .cpu.processor import this_processor
        from .cpu.stacks import CpuKernels
        from .cpu.team import Team

        kernels = CpuKernels(Team(machine_code_for(this_processor()), torch.get_num_threads()))
        _check_a_product(kernels, torch.ones(16, 16, device="cpu", dtype=dtype))
    except ImportError as error:
        raise _CpuKernelsError("numba is not installed. Install it with `pip install numba`.") from error
    except Exception as error:  # LLVM and the system fail with many types
        raise _CpuKernelsError(
            f"the kernels for this CPU could not be built ({first_line(error).rstrip('.')}). "
            "Check that this release of numba supports it."
        ) from error
    return kernels


def _check_a_product(kernels: Kernels, ones: torch.Tensor) -> None:
    if not (kernels.project(ones[None], Linear(ones)) == len(ones)).all():
        raise RuntimeError("a test kernel gave a wrong result")


class _CardTooOldError(Exception):
    pass


def _launch_once(device: torch.device, dtype: torch.dtype, pdl: bool, persistent: Persistent) -> StepKernels:
    with ThreadPoolExecutor(1) as pool:  # CUDA starts while Triton hashes its own library; each takes half a second
        making = pool.submit(lambda: torch.ones(16, 16, device=device, dtype=dtype))
        from triton.runtime.cache import triton_key

        from .fused.kernels import FusedKernels
        from .persistent.binding import PersistentBinder

        triton_key()
    capability = torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)
    if device.type == "cuda" and capability < (8, 0):  # a small test launch would pass, and the real tiles not fit
        raise _CardTooOldError(
            "the fused kernels need compute capability 8.0 or later, and this card has {}.{}.".format(*capability)
        )
    kernels = FusedKernels(
        pdl=pdl and capability >= (9, 0),
        exact=dtype == torch.float32,
        hopper=capability[0] == 9,
        persistent=None if persistent is False else PersistentBinder(is_forced=persistent is True),
    )
    _check_a_product(kernels, making.result())
    return kernels


def _diagnose(error: Exception) -> str:
    if isinstance(error, _CardTooOldError):
        return str(error)
    if isinstance(error, ImportError) and "triton" in (error.name or ""):
        package = "triton-windows" if sys.platform == "win32" else "triton"
        return f"Triton 3.6 or later is not installed. Install it with `pip install {package}`."
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return "Triton needs a C compiler, and none was found. Install one (`apt install gcc`), or point CC at one."
    if isinstance(error, subprocess.CalledProcessError):
        return "the C compiler failed to build Triton's launcher. Install Python's headers (`apt install python3-dev`)."
    reason = str(error).strip().splitlines()[-1:] or [type(error).__name__]
    return f"a test launch failed ({reason[0]}). Check that this Triton release supports the card and its driver."
