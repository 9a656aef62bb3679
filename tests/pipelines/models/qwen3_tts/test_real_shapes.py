"""The path that is benchmarked: real shapes, bfloat16, fused kernels, one graph a frame. The weights are random."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import FlashCache, PerLayer, SpeechRequest, StaticCache, Talker, TorchKernels, TritonKernels
from stepgraph.cli.assemble import build
from stepgraph.components.runtime.memory import PeakMemory
from tests.support import POLICIES, Watched, assert_as_exact_as_stock, composed, slowly

pytestmark = pytest.mark.gpu

FRAMES = 125
LOGITS = (FRAMES, 16, 1, 3072)
REQUEST = SpeechRequest(
    "A kettle ticked on the stove while rain ran down the kitchen window, and somewhere upstairs a radio was "
    "reading out the shipping forecast to an empty room.",
    language="english",
    seed=5,
    min_frames=FRAMES,
    max_frames=FRAMES,
)


def real_talker(size, **options):
    config = composed(f"model=qwen3_tts_{size}", "model.weights=random")
    return Talker(build(config, "model"), codec=build(config, "codec"), device="cuda", **options)


def watched_run(size, choice, dtype, forced=None, rows=1, **options):
    kernels = Watched(choice, LOGITS, forced)
    with real_talker(size, kernels=kernels, dtype=dtype, rows=rows, **options) as talker:
        speech = talker.generate([REQUEST] * rows)[-1]
    logits = kernels.logits.cpu().numpy()
    return speech.codes, {"talker logits": logits[:, 0], "predictor logits": logits[:, 1:], "sound": speech.audio}


@pytest.mark.parametrize("size", ["0.6b", "1.7b"])
def test_the_shipped_path_is_repeatable_lean_and_as_exact_as_stock_bfloat16(size):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    reserved = torch.cuda.memory_reserved()
    with real_talker(size) as talker:
        runs = [talker.generate(REQUEST) for _ in range(10)]
        info = talker.info
    assert (info.kernels, info.graph, info.dtype) == ("triton", "whole_step", "bfloat16")
    assert torch.cuda.max_memory_reserved() - reserved < info.weight_bytes + 1.5e9
    assert torch.cuda.memory_reserved() - reserved < 2e8  # cuBLAS keeps a workspace for each stream
    for run in runs[1:]:
        np.testing.assert_array_equal(run.codes, runs[0].codes)
        np.testing.assert_array_equal(run.audio, runs[0].audio)

    codes, fused = watched_run(size, TritonKernels(), "bfloat16")
    np.testing.assert_array_equal(fused["sound"], runs[0].audio)  # watching changed nothing
    exact_codes, exact = watched_run(size, TorchKernels(), "float32", codes)
    stock_codes, stock = watched_run(size, TorchKernels(), "bfloat16", codes)
    assert len(codes) == FRAMES
    np.testing.assert_array_equal(exact_codes, codes)
    np.testing.assert_array_equal(stock_codes, codes)
    assert (np.abs(exact["sound"]) < 1).mean() > 0.9  # clipping would hide errors
    assert_as_exact_as_stock(size, fused, exact, stock)


@pytest.mark.parametrize(("size", "rows"), [("1.7b", 256), ("0.6b", 320), ("1.7b", 512)])
def test_a_wide_batch_is_as_exact_as_stock_bfloat16(size, rows):
    """Its pool has over 2^31 elements."""
    codes, fused = watched_run(size, TritonKernels(), "bfloat16", rows=rows)
    (_, exact), (_, stock) = (watched_run(size, TorchKernels(), dtype, codes) for dtype in ("float32", "bfloat16"))
    assert_as_exact_as_stock(f"{size}, {rows} rows,", fused, exact, stock)


@pytest.mark.parametrize("rows", [1, 512])
def test_an_int8_cache_is_as_exact_as_stock_bfloat16_with_that_cache(rows):
    """The float32 run's cache is not rounded, so both errors include what int8 loses."""
    int8 = StaticCache(dtype="int8")
    codes, fused = watched_run("1.7b", TritonKernels(), "bfloat16", rows=rows, cache=int8)
    _, exact = watched_run("1.7b", TorchKernels(), "float32", codes)
    _, stock = watched_run("1.7b", TorchKernels(), "bfloat16", codes, cache=int8)
    assert_as_exact_as_stock(f"1.7b, {rows} rows, int8 cache,", fused, exact, stock)


def test_the_persistent_kernel_leaves_an_int8_caches_backbone_to_the_others_and_says_so(hopper):
    with real_talker("0.6b", kernels=TritonKernels(persistent=True), cache=StaticCache(dtype="int8")) as talker:
        assert list(talker.info.persistent) == ["depth"]
        assert sum("can't read cache.dtype=int8" in notice for notice in talker.info.notices) == 1


def test_pdl_changes_no_bit():
    request = replace(REQUEST, text=REQUEST.text * 6, min_frames=40, max_frames=40)  # a prefill of several passes
    runs = []
    for pdl in (True, False):
        with real_talker("0.6b", kernels=TritonKernels(pdl=pdl)) as talker:
            runs.append(talker.generate(request))
    np.testing.assert_array_equal(runs[0].audio, runs[1].audio)


def test_a_row_in_a_bfloat16_batch_is_untouched_by_its_neighbours():
    def beside(texts):
        requests = [replace(REQUEST, text=text, min_frames=24, max_frames=24) for text in (REQUEST.text, *texts)]
        return talker.generate(requests)[0].audio

    with real_talker("0.6b", rows=4) as talker:
        np.testing.assert_array_equal(beside(["One.", "Two two.", "Three."]), beside(["Quite other words."] * 3))


def test_every_policy_gives_the_same_bits_and_streaming_honours_its_budget():
    request, runs, peaks = replace(REQUEST, min_frames=12, max_frames=12), [], []
    for policy in (*POLICIES.values(), PerLayer(resident_gb=1.6), PerLayer(resident_gb=0)):
        kernels, peak = Watched(TritonKernels(), LOGITS), PeakMemory(torch.device("cuda", 0))
        with real_talker("0.6b", graph=policy, kernels=kernels, cache=FlashCache(capacity=128)) as talker:
            runs.append((talker.generate(request).audio, kernels.logits.cpu().numpy()))
        peaks.append((1e6 * peak.megabytes(), talker.info.weight_bytes))
        np.testing.assert_equal(runs[-1], runs[0])
    (all_peak, all_weights), (budget_peak, budget_weights), (least_peak, least_weights) = peaks[-3:]
    assert least_weights < 1.55e9 < budget_weights <= 1.6e9
    assert budget_peak - budget_weights < all_peak - all_weights + 5e7 > least_peak - least_weights


def test_a_bfloat16_clone_is_the_same_live_and_typed():
    time = np.arange(72000) / 24000
    clip = (0.3 * np.sin(900 * time + 40 * np.sin(7 * time))).astype(np.float32), 24000
    request = replace(REQUEST, text=f"{REQUEST.text} {REQUEST.text}", min_frames=40, max_frames=40)
    with real_talker("0.6b_base") as talker:
        voice = talker.prepare_voice(clip, "Some words of about that length.")
        typed = talker.generate(replace(request, voice=voice))
        live = talker.generate(replace(request, voice=voice, text=slowly(request.text, talker)))
    assert (voice.codes.shape, len(typed.codes)) == ((44, 16), 40)  # with half a second of padding
    np.testing.assert_array_equal(live.codes, typed.codes)
    np.testing.assert_allclose(live.audio, typed.audio, atol=0.05)  # other chunk lengths round differently


def test_a_chapter_in_bfloat16_is_the_same_every_time():
    request = SpeechRequest(" ".join([REQUEST.text] * 13), seed=3)
    with real_talker("0.6b", rows=4) as talker:
        first, second = talker.generate(request), talker.generate(request)
    np.testing.assert_array_equal(first.audio, second.audio)
