"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from stepgraph import SpeechRequest, Talker, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from tests.listening import DATA
from tests.support import Watched, assert_as_exact_as_stock, composed

pytestmark = pytest.mark.gpu

FRAMES = 40
RECORDED = "His brother followed the silver clock."
REQUEST = SpeechRequest("Did the ferry go at noon?", seed=5, min_frames=FRAMES, max_frames=FRAMES)


def speak(rows=1, **options):
    model = build(composed("model=csm_1b", "model.weights=random"), "model")
    with Talker(model, device="cuda", rows=rows, **options) as talker:
        voice = talker.prepare_voice(soundfile.read(DATA / "recording.wav", dtype="float32"), RECORDED)
        return talker.generate([replace(REQUEST, voice=voice)] * rows)[-1]


def watched_run(choice, dtype, forced=None, rows=1):
    kernels = Watched(choice, (FRAMES + 1, 32, 1, 2048), forced)
    speech, logits = speak(rows, kernels=kernels, dtype=dtype), kernels.logits[:FRAMES].cpu().numpy()
    return speech.codes, {"backbone logits": logits[:, 0], "depth logits": logits[:, 1:], "sound": speech.audio}


@pytest.mark.parametrize("rows", [1, 256, 512])
def test_the_shipped_path_is_repeatable_and_as_exact_as_stock_bfloat16(rows):
    codes, fused = watched_run(TritonKernels(), "bfloat16", rows=rows)
    np.testing.assert_array_equal(speak(rows).audio, fused["sound"])
    forced = np.pad(codes, ((0, 1), (0, 0)))
    (exact_codes, exact), (_, stock) = (watched_run(TorchKernels(), dtype, forced) for dtype in ("float32", "bfloat16"))
    np.testing.assert_array_equal(exact_codes, codes)
    assert_as_exact_as_stock(f"csm, {rows} rows,", fused, exact, stock)
