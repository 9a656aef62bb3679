import os
import subprocess
import sys

import pytest
import torch

from stepgraph import AutoKernels, InputError, TritonKernels
from tests.support import ROOT, TINY

CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("failure", "compiler", "remedy"),
    [
        (RuntimeError("Failed to find C compiler"), "no-such-compiler", "apt install gcc"),
        (subprocess.CalledProcessError(1, "gcc"), sys.executable, "python3-dev"),
        (ModuleNotFoundError(name="triton"), sys.executable, "pip install triton"),
        (RuntimeError("PTX failed\nunsupported card"), sys.executable, "unsupported card"),
    ],
)
def test_a_failed_launch_is_a_notice_under_auto_and_an_error_under_triton(monkeypatch, failure, compiler, remedy):
    def fail(**_):
        raise failure

    monkeypatch.setattr(pytest.importorskip("stepgraph.components.kernels.fused.kernels"), "FusedKernels", fail)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setenv("CC", compiler)
    kernels, (notice,) = AutoKernels().select(CUDA, torch.float32)
    assert kernels.name == "torch"
    assert remedy in notice
    with pytest.raises(InputError, match=remedy):
        TritonKernels().select(CUDA, torch.float32)


def test_a_card_before_ampere_gets_torchs_kernels_and_a_notice(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    kernels, (notice,) = AutoKernels().select(CUDA, torch.float32)
    assert (kernels.name, "8.0 or later, and this card has 7.5" in notice) == ("torch", True)


def test_triton_on_a_cpu_is_refused(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="needs a CUDA GPU"):
        TritonKernels().select(torch.device("cpu"), torch.float32)


def test_asking_for_the_persistent_kernel_on_a_cpu_gives_a_notice_and_a_wrong_value_an_error():
    cpu = torch.device("cpu")
    assert AutoKernels().select(cpu, torch.float32)[1] == []
    (notice,) = AutoKernels(persistent=True).select(cpu, torch.float32)[1]
    assert "kernels.persistent is true" in notice
    with pytest.raises(InputError, match="Give auto, true or false"):
        AutoKernels(persistent="always")


@pytest.mark.gpu
def test_a_machine_with_no_c_compiler_still_speaks_and_says_why_it_is_slow(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "CC"}
    environment |= {"PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "run.py", f"model.checkpoint={TINY}", "max_frames=3", "logger=none"]
    run = subprocess.run(
        [*command, f"hydra.run.dir={tmp_path}"], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert "needs a C compiler" in run.stderr
    assert "kernels=torch" in run.stdout
