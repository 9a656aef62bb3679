"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

import pytest

from stepgraph import PocketTTS, SpeechRequest, Talker, TorchKernels, TritonKernels
from tests.support import assert_as_exact_as_stock

pytestmark = pytest.mark.gpu

REQUEST = SpeechRequest("Did the ferry go at noon?", seed=5, min_frames=20, max_frames=20)


def speak(variant, kernels, dtype, rows=1):
    model = PocketTTS(variant=variant, weights="random")
    with Talker(model, device="cuda", kernels=kernels, dtype=dtype, rows=rows) as talker:
        speech = talker.generate([REQUEST] * rows)[-1]
    return {"latents": speech.codes, "sound": speech.audio}


@pytest.mark.parametrize(("variant", "rows"), [("english", 1), ("english", 64), ("english_2m_2026-10", 1)])
def test_the_shipped_path_is_as_exact_as_stock_bfloat16(variant, rows):
    fused = speak(variant, TritonKernels(), "bfloat16", rows)
    exact, stock = (speak(variant, TorchKernels(), dtype) for dtype in ("float32", "bfloat16"))
    assert_as_exact_as_stock(f"pocket_tts {variant}, {rows} rows,", fused, exact, stock)
