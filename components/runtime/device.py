"""Choosing a device and a dtype."""

import re
from typing import Literal

import torch

from ..errors import InputError, brief
from ..validation import validate
from ..wording import counted
from .installation import unusable_card_remedy

DTYPES = {"bfloat16": torch.bfloat16, "bf16": torch.bfloat16, "float32": torch.float32, "fp32": torch.float32}
MEGABYTE, GIGABYTE = 1e6, 1e9


def choose_device(name: str | torch.device) -> tuple[torch.device, list[str]]:
    """The device that `name` stands for, and notices about a card that can't be used."""
    name = str(name)
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"device is {brief(name)}. Choose one of: auto, cpu, cuda, cuda:N, mps.")
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("device is 'mps', but torch sees no Apple GPU. Use device=auto.")
    if name in ("cpu", "mps"):
        return torch.device(name), []
    if not torch.cuda.is_available():
        remedy = unusable_card_remedy()
        if name != "auto":
            raise InputError(f"device is {name!r}, but torch sees no CUDA GPU. {remedy or 'Use device=cpu.'}")
        return torch.device("cpu"), [f"Running on the CPU. {remedy}"] if remedy else []
    count = torch.cuda.device_count()
    if ":" in name:
        index = int(name.removeprefix("cuda:"))
    else:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    if index >= count:
        raise InputError(
            f"device is {name!r}, but torch sees {counted(count, 'GPU')}. Choose cuda:0 to cuda:{count - 1}."
        )
    faults: list[str] = []
    for card in [index] if ":" in name else dict.fromkeys([index, *range(count)]):
        if (fault := _missing_kernels(card)) is None:
            return torch.device("cuda", card), [f"Running on cuda:{card}. {' '.join(faults)}"] if faults else []
        faults.append(fault)
    reason = f"{' '.join(faults)} Install a build of torch that has them, as pytorch.org/get-started describes."
    if name != "auto":
        raise InputError(f"device is {name!r}, but {reason} Or use device=cpu.")
    return torch.device("cpu"), [f"Running on the CPU: {reason}"]


def _missing_kernels(index: int) -> str | None:
    """A binary (`sm_`) runs on later cards of its own major version, and PTX (`compute_`) on any later card."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    card = torch.cuda.get_device_capability(index)
    for kind, major, minor in built:
        if (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0]):
            return None
    if not built:  # not a build for NVIDIA's cards
        return None
    return (
        f"cuda:{index} ({torch.cuda.get_device_name(index)}) has compute capability {card[0]}.{card[1]}, and torch "
        f"{torch.__version__} has no kernels for it, only for {', '.join(f'{a}.{b}' for _, a, b in built)}."
    )


def checked_dtype(key: str, dtype: str | torch.dtype) -> str:
    """The name of a dtype that the models can run in, or `auto`."""
    name = dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype
    if name in ("float16", "fp16"):
        raise InputError(f"{key} is {name!r}, in which these models overflow. Choose bfloat16 or float32.")
    return validate(key, name, Literal["auto", "bfloat16", "bf16", "float32", "fp32"])


def choose_dtype(name: str, device: torch.device) -> tuple[torch.dtype, list[str]]:
    """The dtype that `name` stands for on `device`, and a notice if the card lacks bfloat16."""
    if name != "auto":
        return DTYPES[name], []
    if device.type != "cuda":
        return torch.float32, []
    if torch.cuda.get_device_capability(device) < (8, 0):
        return torch.float32, [f"{device_name(device)} has no bfloat16, so the model runs in float32."]
    return torch.bfloat16, []


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
