"""Orpheus as it is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

import numpy as np
import pytest

from stepgraph import SpeechRequest, StaticCache, Talker, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from tests.support import Watched, assert_as_exact_as_stock, composed

pytestmark = pytest.mark.gpu

FRAMES = 16  # more than a window of the codec
REQUEST = SpeechRequest("Did the ferry go at noon?", seed=5, min_frames=FRAMES, max_frames=FRAMES)


def watched_run(choice, dtype, forced=None, rows=1):
    config, kernels = (
        composed("model=orpheus_3b", "model.weights=random"),
        Watched(choice, (FRAMES, 7, 1, 4097), forced),
    )
    parts = {"codec": build(config, "codec"), "cache": StaticCache(capacity=160), "kernels": kernels, "dtype": dtype}
    with Talker(build(config, "model"), device="cuda", rows=rows, **parts) as talker:
        speech, again = (talker.generate([REQUEST] * rows)[-1] for _ in range(2))
    np.testing.assert_array_equal(again.codes, speech.codes)
    return speech, {"logits": kernels.logits.cpu().numpy()}


@pytest.mark.parametrize("rows", [1, 12])
def test_the_shipped_path_is_repeatable_and_as_exact_as_stock_bfloat16(rows):
    speech, fused = watched_run(TritonKernels(), "bfloat16", rows=rows)
    (original, exact), (_, stock) = (
        watched_run(TorchKernels(), dtype, speech.codes) for dtype in ("float32", "bfloat16")
    )
    np.testing.assert_array_equal(original.codes, speech.codes)
    np.testing.assert_allclose(speech.audio, original.audio, atol=1e-4)
    assert_as_exact_as_stock(f"orpheus, {rows} rows,", fused, exact, stock)
