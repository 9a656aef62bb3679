"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

import numpy as np
import pytest

from stepgraph import SpeechRequest, Talker, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from tests.listening import DATA
from tests.support import Watched, assert_as_exact_as_stock, composed

pytestmark = pytest.mark.gpu

FRAMES = 40
REQUEST = SpeechRequest(
    "Did the ferry go at noon?",
    ref_audio=DATA / "recording.wav",
    ref_text="His brother followed the silver clock.",
    seed=5,
    min_frames=FRAMES,
    max_frames=FRAMES,
)


def speak(**options):
    with Talker(build(composed("model=csm_1b", "model.weights=random"), "model"), device="cuda", **options) as talker:
        return talker.generate(REQUEST)


def watched_run(choice, dtype, forced=None):
    kernels = Watched(choice, (FRAMES + 1, 32, 1, 2048), forced)
    speech, logits = speak(kernels=kernels, dtype=dtype), kernels.logits[:FRAMES].cpu().numpy()
    return speech.codes, {"backbone logits": logits[:, 0], "depth logits": logits[:, 1:], "sound": speech.audio}


def test_the_shipped_path_is_repeatable_and_as_exact_as_stock_bfloat16():
    codes, fused = watched_run(TritonKernels(), "bfloat16")
    np.testing.assert_array_equal(speak().audio, fused["sound"])
    forced = np.pad(codes, ((0, 1), (0, 0)))
    (exact_codes, exact), (_, stock) = (watched_run(TorchKernels(), dtype, forced) for dtype in ("float32", "bfloat16"))
    np.testing.assert_array_equal(exact_codes, codes)
    assert_as_exact_as_stock("csm", fused, exact, stock)
