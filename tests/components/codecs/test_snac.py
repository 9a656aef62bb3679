"""SNAC's decoder on the kernels, against the makers' own module."""

import copy

import pytest
import torch

from stepgraph import SNAC
from stepgraph.components.codecs.seeded_noise import SeededNoise
from stepgraph.components.codecs.snac_decoder import FusedSNACDecoder
from stepgraph.components.kernels.plain import PlainKernels
from tests.own_parts import exactly
from tests.support import assert_same_speech
from tests.token_speech import tiny_orpheus


@pytest.mark.parametrize("has_noise", [True, False])
@pytest.mark.parametrize("is_fused", [False, True])
@torch.inference_mode()
def test_snac_on_the_kernels_sounds_as_the_package_does(fused, device, has_noise, is_fused):
    from snac.layers import Decoder

    torch.manual_seed(0)
    original = Decoder(8, 32, [4, 3, 2], has_noise, depthwise=True, attn_window_size=None).to(device)
    for name, parameter in original.named_parameters():
        if name.endswith("alpha"):
            parameter.uniform_(0.5, 2)
    latents = 4 * torch.randn(2, 8, 3).to(device)
    sounds = []
    for decoder in (FusedSNACDecoder(copy.deepcopy(original), fused if is_fused else PlainKernels()), original):
        keys = torch.arange(2, device=device)
        with SeededNoise(keys, keys, 1, torch.float32), torch.backends.cudnn.flags(allow_tf32=False):
            sounds.append(decoder(latents))
    got, expected = sounds
    assert (got - expected).norm() < 1e-5 * expected.norm()


def test_orpheus_streams_the_same_sound_with_snac_on_the_kernels(orpheus, device, monkeypatch):
    def fuse(codec, module, kernels):
        module.snac.decoder = FusedSNACDecoder(module.snac.decoder, kernels)

    with tiny_orpheus(orpheus, device) as talker:
        expected = talker.generate(exactly(16, "Hi."))
    monkeypatch.setattr(SNAC, "_fuse", fuse)
    with tiny_orpheus(orpheus, device) as talker:
        assert_same_speech(list(talker.stream(exactly(16, "Hi."))), expected.codes, expected.audio)
