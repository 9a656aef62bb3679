"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a token. The weights are random."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import FlashCache, Song, SongRequest, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from stepgraph.components.runtime.memory import PeakMemory
from tests.support import Watched, assert_as_exact_as_stock, composed

pytestmark = pytest.mark.gpu

FRAMES = 260  # so that the flow is a long pass
REQUEST = SongRequest(
    "folk", "La la " * 99, abc="A B " * 99, guidance_scale=2, flow_steps=2, min_frames=FRAMES, max_frames=FRAMES
)


def real_song(**options):
    config = composed("pipeline=song", "model.weights=random")
    return Song(build(config, "model"), codec=build(config, "codec"), device="cuda", **options)


def test_the_shipped_path_is_as_exact_as_stock_bfloat16():
    def watched(choice, dtype, forced=None):
        kernels = Watched(choice, (FRAMES + 1, 1, 2, 32769), forced)
        sample = kernels.sample
        kernels.sample = lambda logits, *rest: logits.shape[1] == 2 and sample(logits, *rest)  # the guided step alone
        with real_song(kernels=kernels, dtype=dtype, cache=FlashCache(capacity=1024)) as song:
            made = song.generate(REQUEST)
        return made.codes, {"logits": kernels.logits[:FRAMES].cpu().numpy(), "sound": made.audio}

    codes, fused = watched(TritonKernels(), "bfloat16")
    forced = np.pad(codes + 1, ((0, 1), (0, 0)))
    (exact_codes, exact), (_, stock) = (watched(TorchKernels(), dtype, forced) for dtype in ("float32", "bfloat16"))
    np.testing.assert_array_equal(exact_codes, codes)
    assert_as_exact_as_stock("song", fused, exact, stock)


def test_low_memory_gives_the_same_song_and_hands_its_memory_back():
    request = replace(REQUEST, abc=None)
    with real_song() as song:
        resident = song.generate(request)
    peak, before = PeakMemory(torch.device("cuda", 0)), torch.cuda.memory_reserved()
    with real_song(low_memory=True) as song:
        for moved in song.generate([request] * 2):
            np.testing.assert_array_equal(moved.codes, resident.codes)
            np.testing.assert_allclose(moved.audio, resident.audio, atol=1e-3)
    assert peak.megabytes() < 6000
    assert torch.cuda.memory_reserved() - before < 2e8  # cuBLAS keeps a workspace for each stream
