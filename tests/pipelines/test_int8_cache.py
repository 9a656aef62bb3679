"""`cache.dtype=int8` on every family, and beside each feature that reads, copies or counts the cache's entries."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from stepgraph import (
    AttentionCache,
    Eager,
    EvictingCache,
    FlashCache,
    GraphRunner,
    InputError,
    PerLayer,
    SongRequest,
    SpeechRequest,
    StaticCache,
    Talker,
    TorchKernels,
    TritonKernels,
    Voice,
    WindowedCache,
)
from stepgraph.cli.assemble import build_pipeline
from stepgraph.cli.resuming import job_id
from stepgraph.components.cache.eviction import Eviction
from stepgraph.components.cache.kv_cache import CacheShape, KVCache, PagedKVCache
from stepgraph.components.runtime.rows import Batch
from stepgraph.pipelines.tasks.divergence import measure_divergence
from stepgraph.pipelines.tasks.migrations import ReleasedKeys
from stepgraph.pipelines.tasks.offline.keys import KeyMaker
from tests import music
from tests.dialogues import case_request as dialogue_request, tiny_dialogue
from tests.own_parts import KeepsPrompt, Smear, babbler, exactly
from tests.pocket import pocket_talker
from tests.songs import tiny_song
from tests.support import (
    ENGINES,
    QUICK,
    ROOT,
    TINY_BASE,
    assert_same_speech,
    batch_of,
    composed,
    engine_of,
    relative_error,
    results,
    tiny_talker,
)

STATIC = StaticCache(capacity=128, dtype="int8")
VOICE = Voice(np.full(32, 0.3, np.float32), np.arange(16 * 26).reshape(-1, 16) % 61, "One two, one two. " * 2)


def test_it_takes_a_byte_for_each_value_and_four_for_each_head():
    shape = CacheShape(28, 8, 128, torch.device("meta"), torch.bfloat16)
    for kind in (StaticCache, FlashCache, WindowedCache):
        assert kind(dtype="int8").allocate(shape, 1, prompt_pass=1).bytes_per_position == 28 * 2 * 8 * (128 + 4)


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_every_cache_and_policy_gives_the_same_codes(device, kernels):
    def codes(cache, **options):
        with tiny_talker(device=device, kernels=kernels, cache=cache, codec=Smear(), **options) as talker:
            return talker.generate(exactly(4)).codes.tolist()

    expected = codes(STATIC, graph=Eager())
    assert codes(FlashCache(capacity=300, dtype="int8")) == expected
    assert codes(WindowedCache(window=64, dtype="int8"), graph=PerLayer(resident_gb=0), rows=2) == expected


def test_rows_that_share_a_voice_and_take_turns_in_a_pool_are_as_they_are_alone(device, monkeypatch):
    swaps = []
    copy_out = PagedKVCache.copy_out
    monkeypatch.setattr(PagedKVCache, "copy_out", lambda *arguments: swaps.append(1) or copy_out(*arguments))
    requests = [exactly(frames, "Go on.", voice=VOICE, seed=frames) for frames in (38, 37)]
    with tiny_talker(TINY_BASE, device, cache=replace(STATIC, capacity=96)) as talker:
        expected = talker.generate(requests)
        pool_gb = 6 * 16 * talker.info.cache_bytes_per_position / 1e9
    with tiny_talker(TINY_BASE, device, cache=replace(STATIC, capacity=96, pool_gb=pool_gb), rows=2) as talker:
        engine = engine_of(talker)
        with engine.stream.active():
            engine.runner.cache.scales[:, :, :-1] = torch.nan
        for speech, alone in zip(talker.generate(requests), expected, strict=True):
            assert_same_speech([speech], alone.codes, alone.audio)
        assert engine.runner.cache.blocks == 6
    assert swaps


def test_blocks_come_back_from_the_host_with_their_scales(device):
    layout = STATIC.allocate(CacheShape(2, 1, 8, device, torch.float32), 1, prompt_pass=1)
    cache = PagedKVCache(layout, 1, 20, device)
    cache.storage.random_(-127, 128)
    cache.scales.uniform_()
    cache.copy_in(range(10, 20), cache.copy_out(range(10)))
    for tensor in (cache.storage, cache.scales):
        assert torch.equal(tensor[:, :, 10:20], tensor[:, :, :10])


@pytest.mark.parametrize("rows", [1, 2])
def test_a_voice_that_is_stored_as_keys_and_values_is_rounded_on_its_way_in(device, rows):
    latents = []
    for cache in (StaticCache(capacity=256), StaticCache(capacity=256, dtype="int8")):
        with pocket_talker(device=device, cache=cache, rows=rows) as talker:
            latents.append(talker.generate(exactly(2)).codes)
    assert 0 < relative_error(*latents) < 0.03


def test_a_songs_flow_reads_the_widened_keys(yue2, device):
    request = SongRequest("folk", "La", score_mode="none", flow_steps=1, min_frames=2, max_frames=2)
    songs = []
    for dtype in ("int8", "auto"):
        with tiny_song(yue2, device, cache=FlashCache(capacity=640, dtype=dtype), graph=Eager()) as song:
            songs.append(song.generate(request))
    np.testing.assert_array_equal(songs[0].codes, songs[1].codes)
    assert 0 < relative_error(songs[0].audio, songs[1].audio) < 0.03


@pytest.mark.parametrize("family", ["dialogue", "music", "latents", "torch layers"])
def test_each_family_diverges_a_little_from_a_baseline_that_is_not_rounded(family, device):
    """The dialogue has guidance, and the music's controls are flushed into its cross-attention."""
    options = {"device": device, "cache": replace(STATIC, capacity=208), "graph": Eager()}
    if family == "dialogue":
        pipeline = tiny_dialogue(**options)
        request = replace(dialogue_request("plain"), max_frames=1)
    elif family == "music":
        pipeline = music.tiny_music(**options)
        request = replace(music.case_request("schedule_flush"), max_frames=10)
    elif family == "latents":
        pipeline = Talker(ROOT / "tests" / "data" / "voxcpm2" / "checkpoint", dtype="float32", **options)
        request = exactly(2)
    else:
        pipeline = babbler(**options)
        request = exactly(3)
    pipeline.close()
    kernels = TritonKernels() if device.type == "cuda" else TorchKernels()
    assert 1e-9 < measure_divergence(pipeline, kernels, [request], 1)["kl_divergence"] < 0.003


def test_filling_slots_rounds_as_attention_does_and_leaves_the_others(device):
    cache = STATIC.allocate(CacheShape(3, 2, 8, device, torch.float32), 2, prompt_pass=1)
    keys_values = torch.randn(2, 2, 1, 2, 8, device=device)
    cache.fill(slice(1, None), slice(1, 2), keys_values)
    filled = cache.read(1, 128)
    torch.testing.assert_close(filled[1:], keys_values[:, :, 0, :, None].expand_as(filled[1:]), atol=0.02, rtol=0)
    assert not filled[0].any()
    assert not cache.read(0, 128).any()


@pytest.mark.parametrize("rows", [1, 2])
def test_a_rule_of_your_own_moves_the_scales_too(device, rows):
    def codes(cache):
        with babbler(device=device, cache=cache, rows=rows) as talker:
            return talker.generate(exactly(10)).codes.tolist()

    assert codes(KeepsPrompt(window=9, dtype="int8")) == codes(WindowedCache(window=9, dtype="int8"))


def test_a_rule_of_your_own_is_shown_widened_keys_and_values(device):
    shown = []

    class Watching(EvictingCache):
        def scores(self, entries):
            shown.append(torch.stack([entries.keys(0)[0], entries.values(0)[0]]))
            return entries.positions

    rule = Watching(window=4, dtype="int8")
    cache = rule.allocate(CacheShape(1, 2, 8, device, torch.float32), 1, prompt_pass=1)
    keys_values = np.random.default_rng(0).standard_normal((1, 2, 2, 4, 8), np.float32)
    cache.write([0], 0, keys_values)
    placed = Batch(*torch.zeros(4, 1, dtype=torch.int64, device=device))
    Eviction(rule, cache, 1, model_has_window=False).make_room(batch_of([0], [4], [1], device), placed)
    np.testing.assert_allclose(shown[0].cpu(), keys_values[0], atol=0.02)


def test_someone_elses_attention_takes_it_under_a_graph(device):
    heads = torch.randn(3, 1, 2, 12, 16, generator=torch.Generator().manual_seed(0)).to(device)
    cache = AttentionCache(STATIC, layers=1, kv_heads=2, head_dim=16, device=device)

    def one_pass(*token):
        mixed = cache.attend(0, *token)
        cache.advance(1)
        return mixed

    with GraphRunner("token", one_pass) as step:
        mixed = torch.cat([step(*heads[:, :, :, [position]]) for position in range(12)], 2)
    exact = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
    assert 1e-4 < relative_error(mixed.cpu(), exact.cpu()) < 0.02


def test_a_cache_with_storage_of_its_own_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class OwnStorage(StaticCache):
        def allocate(self, shape, slots, **passes):
            return KVCache(shape.zeros(slots, self.capacity))

    with pytest.raises(InputError, match=r"allocates storage of its own, which is float32\. Use cache\.dtype=auto"):
        tiny_talker(cache=OwnStorage(dtype="int8")).load()


def test_the_command_reports_it_and_the_fallback_and_refuses_another_kind(command, tmp_path):
    status, output, _ = command(*QUICK, "cache.dtype=int8")
    (result,) = results(tmp_path).values()
    assert (status, "cache.dtype=int8" in output) == (0, True)
    assert "kernels for a CPU can't read cache.dtype=int8" in result["notices"][0]
    assert "cache.dtype is 'fp8'. Choose one of: auto, int8." in command(*QUICK, "cache.dtype=fp8")[2]


@pytest.mark.parametrize("cache", ["static", "windowed"])
def test_stored_work_keeps_its_ids_by_default_and_is_not_taken_for_int8s(cache):
    def ids(config):
        pipeline = build_pipeline(config)
        request = SpeechRequest("Hello.")
        return KeyMaker(pipeline, config).of(request), ReleasedKeys(pipeline, config).of(request), job_id(config, {})

    earlier = composed(*QUICK, f"cache={cache}", "~cache.dtype")
    assert ids(composed(*QUICK, f"cache={cache}")) == ids(earlier)
    for rounded, exact in zip(ids(composed(*QUICK, f"cache={cache}", "cache.dtype=int8")), ids(earlier), strict=True):
        assert rounded != exact
