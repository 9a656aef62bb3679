import re
import shutil
import sys

import pytest
import torch

from stepgraph import InputError, StepgraphError
from stepgraph.components.runtime import installation
from stepgraph.components.runtime.device import choose_device, choose_dtype
from stepgraph.components.runtime.precision import without_tf32, without_tf32_convolutions
from tests.support import DATA, TINY_BASE, tiny_talker


def test_a_cpu_only_torch_beside_an_nvidia_card_gets_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    device, (notice,) = choose_device("auto")
    assert device.type == "cpu"
    assert "For a CUDA build" in notice
    assert choose_device("cpu")[1] == []
    with pytest.raises(InputError, match="For a CUDA build"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("driver", "remedy"),
    [
        ("570.86.15", "version 570, and torch's CUDA 13.0 needs 580 or later.*uv pip install"),
        ("470.1", r"version 470.*Update the driver\.$"),
        ("580.65.06", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_driver_that_is_too_old_gets_the_install_line(monkeypatch, driver, remedy):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(installation, "DRIVER_QUERY", [sys.executable, "-c", f"print('{driver}')"])
    assert re.search(remedy, choose_device("auto")[1][0])


def test_a_torchaudio_of_another_torch_gets_the_install_line_at_the_first_clone(monkeypatch, tmp_path):
    (tmp_path / "torchaudio.py").write_text("raise OSError('libcudart.so.12: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchaudio", raising=False)
    with tiny_talker(TINY_BASE) as talker, pytest.raises(StepgraphError, match=r"libcudart.*uv pip install"):
        talker.prepare_voice(DATA / "ref_short.wav", xvector_only=True)


@pytest.mark.parametrize(("capability", "dtype", "notices"), [((7, 5), torch.float32, 1), ((8, 0), torch.bfloat16, 0)])
def test_a_card_without_bfloat16_gets_float32_and_a_notice(monkeypatch, capability, dtype, notices):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "card")
    chosen, said = choose_dtype("auto", torch.device("cuda", 0))
    assert (chosen, len(said)) == (dtype, notices)


@pytest.mark.parametrize(
    ("cards", "built", "chosen"),
    [
        ([(6, 1)], "sm_75 sm_80 sm_90", "cpu"),
        ([(7, 0), (8, 9)], "sm_75 sm_86", "cuda:1"),
        ([(12, 0)], "sm_80 sm_90a", "cpu"),
        ([(12, 0)], "sm_90 compute_90", "cuda:0"),
        ([(12, 1)], "sm_100 sm_120", "cuda:0"),
        ([(9, 4)], "gfx942", "cuda:0"),
    ],
)
def test_a_card_that_torch_has_no_kernels_for_is_passed_over_with_the_reason(monkeypatch, cards, built, chosen):
    answers = {"is_available": True, "is_initialized": False, "device_count": len(cards), "get_device_name": "card"}
    for name, answer in (answers | {"get_arch_list": built.split()}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    device, notices = choose_device("auto")
    assert (str(device), ["has no kernels" in notice for notice in notices]) == (chosen, [True] * (chosen != "cuda:0"))
    if chosen != "cuda:0":
        with pytest.raises(InputError, match="compute capability"):
            choose_device("cuda:0")


def precision_flags():
    matmul, found = torch.backends.cuda.matmul, []
    for read in (torch.get_float32_matmul_precision, lambda: matmul.allow_tf32):
        try:
            found.append(read())
        except RuntimeError:
            found.append("raises")
    return [
        *found,
        *(flag.fp32_precision for flag in (matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv)),
    ]


@pytest.mark.parametrize(
    "choice",
    [
        "torch.set_float32_matmul_precision('high')",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'tf32'",
    ],
)
def test_turning_tf32_off_leaves_the_hosts_flags_as_they_were(choice):
    try:
        exec(choice)
        before = precision_flags()
        with without_tf32:
            with without_tf32, without_tf32_convolutions:
                assert torch.backends.cudnn.conv.fp32_precision != "tf32"
            assert precision_flags()[1:3] == [False, "ieee"]
        assert precision_flags() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for flag in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            flag.fp32_precision = "none"


def test_an_apple_gpu_is_taken_only_when_asked_for_and_there(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="no Apple GPU"):
        choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    device, _ = choose_device("mps")
    assert (device.type, choose_dtype("auto", device)[0]) == ("mps", torch.float32)
    assert choose_device("auto")[0].type != "mps"
