"""The captured transformer of a recording's encoder, against the same layers as they are launched one by one."""

import numpy as np
import pytest
import torch

from stepgraph.components.codecs.mimi_encoder import CAPTURED_STEPS, CapturedPass
from stepgraph.components.runtime.streams import CudaStream
from tests.support import TINY_BASE, tiny_talker


@pytest.mark.parametrize("steps", [1, 37, CAPTURED_STEPS])
def test_padding_and_an_earlier_clip_change_none_of_a_clips_steps(device, steps):
    codec = tiny_talker(TINY_BASE).setup.codec
    with CudaStream(device).active():
        encoder = codec.load_encoder(device)._latent
        encoder._captured = None
        captured = CapturedPass(encoder._transformer, device)
        width = encoder._transformer.new_hidden().numel()
        captured(torch.full((CAPTURED_STEPS, width), torch.nan, device=device))
        got = torch.from_numpy(np.random.default_rng(0).standard_normal((steps, width), np.float32)).to(device)
        expected = got.clone()
        captured(got)
        encoder._transform(expected)
        torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)
