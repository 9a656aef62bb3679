"""Builds of torch and torchaudio that don't suit the machine or each other, and how to mend them."""

import re
import shutil
import subprocess
from pathlib import Path
from types import ModuleType

import torch

from ..errors import StepgraphError, first_line

# uv picks the builds that the machine's driver can run.
REINSTALL = "`pip install uv`, then `uv pip install --reinstall --torch-backend=auto torch torchaudio`."
OLDEST_DRIVERS = {12: 525, 13: 580}  # by the major version of CUDA
DRIVER_QUERY = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]


def unusable_card_remedy() -> str | None:
    """Says why torch sees no GPU on a machine that has NVIDIA's driver. It returns None on any other machine."""
    if not (shutil.which("nvidia-smi") or Path("/proc/driver/nvidia/version").exists()):
        return None
    cuda = torch.version.cuda
    if cuda is None:
        return f"This machine has an NVIDIA card, but torch is a CPU-only build. For a CUDA build: {REINSTALL}"
    driver = _driver_version()
    needed = OLDEST_DRIVERS.get(int(cuda.partition(".")[0]))
    if driver and needed and driver < needed:
        fault = f"This machine's NVIDIA driver is version {driver}, and torch's CUDA {cuda} needs {needed} or later."
        if driver < min(OLDEST_DRIVERS.values()):
            return f"{fault} Update the driver."
        return f"{fault} Update the driver, or install a torch that it can run: {REINSTALL}"
    return (
        "This machine has an NVIDIA driver that torch can't use. Check that CUDA_VISIBLE_DEVICES hides no card. "
        f"If the driver is too old for CUDA {cuda}, install a torch that it can run: {REINSTALL}"
    )


def import_torchaudio() -> ModuleType:
    """Import and return `torchaudio`, or raise a `StepgraphError` that says in one line why it can't be imported.

    Importing it loads a compiled library, which fails if that was built for another torch or another CUDA.
    """
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        raise StepgraphError(
            f"torchaudio can't be loaded beside torch {torch.__version__} ({first_line(error).rstrip('.')}). "
            f"Install a matching pair: {REINSTALL}"
        ) from None
    return torchaudio


def _driver_version() -> int | None:
    """Returns the major version, or None if `nvidia-smi` does not give one."""
    try:
        answer = subprocess.run(DRIVER_QUERY, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.match(r"(\d+)\.", answer.stdout)
    return int(version[1]) if version else None
