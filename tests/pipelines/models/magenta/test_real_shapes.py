"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

from dataclasses import replace

import numpy as np
import pytest

from stepgraph import Music, MusicRequest, PerStage, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from tests.support import Watched, assert_as_exact_as_stock, composed, relative_error

pytestmark = pytest.mark.gpu

FRAMES = 50  # past both windows
REQUEST = MusicRequest("disco funk", notes=[60], schedule=[{"frame": 20, "prompt": "piano"}], max_frames=FRAMES)


def play(size, request, **options):
    model = build(composed("pipeline=music", f"model={size}", "model.weights=random"), "model")
    with Music(model, device="cuda", **options) as music:
        return music.generate(request)


@pytest.mark.parametrize(("size", "branches"), [("mrt2_small", 3), ("mrt2_base", 1)])
def test_the_shipped_path_is_repeatable_and_as_exact_as_stock_bfloat16(size, branches):
    request = replace(REQUEST, guidance_style=1.5, guidance_notes=1.0) if branches > 1 else REQUEST

    def watched(choice, dtype, forced=None):
        kernels = Watched(choice, (FRAMES, 12, 3, 1024), forced)
        take = play(size, request, kernels=kernels, dtype=dtype)
        return take, {"logits": kernels.logits[:, :, :branches].cpu().numpy()}  # the others hold what warm-up left

    take, fused = watched(TritonKernels(), "bfloat16")
    np.testing.assert_array_equal(play(size, request, graph=PerStage()).audio, take.audio)
    (exact_take, exact), (_, stock) = (watched(TorchKernels(), dtype, take.codes) for dtype in ("float32", "bfloat16"))
    assert_as_exact_as_stock(size, fused, exact, stock)
    sound_error = relative_error(take.audio, exact_take.audio)
    print(f"{size} sound: {sound_error:.1e}")
    assert sound_error < 2**-15  # a 16-bit step: the codec is float32 in both
