"""The path that is benchmarked: real shapes, bfloat16, guidance, fused kernels, one graph a step. Random weights."""

import numpy as np
import pytest

from stepgraph import Dialogue, DialogueRequest, PerStage, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from tests.support import Watched, assert_as_exact_as_stock, composed

pytestmark = pytest.mark.gpu

FRAMES, LEAD = 40, 17
CLIP = (0.3 * np.sin(np.arange(48000) / 20 + 9 * np.sin(np.arange(48000) / 3000))).astype(np.float32), 24000
REQUEST = DialogueRequest(
    "[S1] Did the ferry go? [S2] It went at noon, without us.",
    prefix_audio_1=CLIP,
    prefix_words_1=[{"text": "Morning.", "start": 0.2, "end": 1.5}],
    seed=5,
    min_frames=FRAMES,
    max_frames=FRAMES,
)


def speak(size, rows=1, **options):
    config = composed("pipeline=dialogue", f"model=dia2_{size}", "model.weights=random")
    model = build(config, "model")
    fill = model.source.fill

    def fill_gently(name, target):
        """Attention's scale is 1, so with gains near 1 random layers would blow up any rounding, in any kernel."""
        fill(name, target)
        if "q_norm" in name:
            target.div_(8)

    model.source.fill = fill_gently
    with Dialogue(model, codec=build(config, "codec"), device="cuda", rows=rows, **options) as dialogue:
        return dialogue.generate([REQUEST] * rows)[-1]


def watched_run(size, choice, dtype, forced=None, rows=1):
    kernels = Watched(choice, (FRAMES + LEAD, 33, 2, 2050), forced)
    sound = speak(size, rows, kernels=kernels, dtype=dtype).audio
    logits = kernels.logits.cpu().numpy()
    parts = {"backbone logits": logits[:, [0, 32]], "depth logits": logits[:, 1:32], "sound": sound}
    return kernels.drawn.cpu().numpy(), parts


@pytest.mark.parametrize("size", ["1b", "2b"])
def test_the_shipped_path_is_repeatable_and_as_exact_as_stock_bfloat16(size):
    drawn, fused = watched_run(size, TritonKernels(), "bfloat16")
    np.testing.assert_array_equal(speak(size).audio, fused["sound"])
    np.testing.assert_array_equal(speak(size, graph=PerStage(), kernels=TritonKernels(pdl=False)).audio, fused["sound"])
    (_, exact), (_, stock) = (watched_run(size, TorchKernels(), dtype, drawn) for dtype in ("float32", "bfloat16"))
    assert (len(exact["sound"]), (np.abs(exact["sound"]) < 1).mean() > 0.9) == (FRAMES * 1920, True)
    assert_as_exact_as_stock(size, fused, exact, stock)


def test_128_guided_requests_are_as_exact_as_stock_bfloat16():
    drawn, fused = watched_run("2b", TritonKernels(), "bfloat16", rows=128)
    (_, exact), (_, stock) = (watched_run("2b", TorchKernels(), dtype, drawn) for dtype in ("float32", "bfloat16"))
    assert_as_exact_as_stock("2b, 128 requests,", fused, exact, stock)
