"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

import numpy as np
import pytest

from stepgraph import SpeechRequest, Talker, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from tests.support import assert_as_exact_as_stock, composed

pytestmark = pytest.mark.gpu

REQUEST = SpeechRequest("Did the ferry go at noon?", seed=5, min_frames=8, max_frames=8)
FRAME_SAMPLES = 7680


def speak(kernels, dtype, rows=1):
    model = build(composed("model=voxcpm2", "model.weights=random"), "model")
    with Talker(model, device="cuda", kernels=kernels, dtype=dtype, rows=rows) as talker:
        return talker.generate([REQUEST] * rows)[-1]


def first_frame(speech):
    """Later frames pass through the quantizer, where any rounding may pick the next step."""
    return {"latents": speech.codes[0], "sound": speech.audio[:FRAME_SAMPLES]}


@pytest.mark.parametrize("rows", [1, 64])
def test_the_shipped_path_is_repeatable_and_as_exact_as_stock_bfloat16(rows):
    fused = speak(TritonKernels(), "bfloat16", rows)
    np.testing.assert_array_equal(speak(TritonKernels(), "bfloat16", rows).audio, fused.audio)
    exact, stock = (first_frame(speak(TorchKernels(), dtype)) for dtype in ("float32", "bfloat16"))
    assert_as_exact_as_stock(f"voxcpm2, {rows} rows,", first_frame(fused), exact, stock)
