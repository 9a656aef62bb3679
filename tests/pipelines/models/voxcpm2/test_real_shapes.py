"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

import numpy as np
import pytest

from stepgraph import SpeechRequest, Talker, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from tests.support import assert_as_exact_as_stock, composed, relative_error

pytestmark = pytest.mark.gpu

REQUEST = SpeechRequest("Did the ferry go at noon?", seed=5, min_frames=8, max_frames=8)
FRAME_SAMPLES = 7680


def speak(kernels, dtype, rows=1):
    model = build(composed("model=voxcpm2", "model.weights=random"), "model")
    with Talker(model, device="cuda", kernels=kernels, dtype=dtype, rows=rows) as talker:
        return talker.generate([REQUEST] * rows)[-1]


@pytest.mark.parametrize("rows", [1, 64])
def test_the_shipped_path_is_repeatable_and_as_exact_as_stock_bfloat16(rows):
    fused = speak(TritonKernels(), "bfloat16", rows)
    np.testing.assert_array_equal(speak(TritonKernels(), "bfloat16", rows).audio, fused.audio)
    exact, stock = (speak(TorchKernels(), dtype) for dtype in ("float32", "bfloat16"))
    # Later frames pass through the quantizer, where any rounding may pick the next step.
    first_frames = ({"latents": speech.codes[0]} for speech in (fused, exact, stock))
    assert_as_exact_as_stock(f"voxcpm2, {rows} rows,", *first_frames)
    # The codec is float32 in both, and with random weights its sound hardly depends on the latents.
    assert relative_error(fused.audio[:FRAME_SAMPLES], exact.audio[:FRAME_SAMPLES]) < 2**-15  # a 16-bit step
