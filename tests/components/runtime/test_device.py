import shutil

import pytest
import torch

from stepgraph import InputError
from stepgraph.components.runtime.device import choose_device, choose_dtype


def test_a_cpu_only_torch_beside_an_nvidia_card_gets_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    device, (notice,) = choose_device("auto")
    assert device.type == "cpu"
    assert "install a CUDA build" in notice
    assert choose_device("cpu")[1] == []
    with pytest.raises(InputError, match="install a CUDA build"):
        choose_device("cuda")


@pytest.mark.parametrize(("capability", "dtype", "notices"), [((7, 5), torch.float32, 1), ((8, 0), torch.bfloat16, 0)])
def test_a_card_without_bfloat16_gets_float32_and_a_notice(monkeypatch, capability, dtype, notices):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "card")
    chosen, said = choose_dtype("auto", torch.device("cuda", 0))
    assert (chosen, len(said)) == (dtype, notices)
