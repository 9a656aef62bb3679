import asyncio
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import Eager, Generation, GenerationError, InputError, PerLayer, SongRequest, TopP, YuE2
from stepgraph.components.codecs.oobleck import Oobleck
from stepgraph.components.graph.runner import Runner
from stepgraph.components.kernels.base import tensors_of
from stepgraph.components.layers.decoder import Decoder
from stepgraph.pipelines.models.yue2.acoustic_decoder import Flow
from tests.songs import CASES, assert_as_original, case_request, tiny_song
from tests.support import ENGINES, STRATEGIES, running_ahead

SAMPLED = SongRequest(
    "folk", "[Verse]\nLa la", score_max_tokens=5, max_frames=9, flow_steps=2, guidance_scale=2, seed=3
)


@pytest.fixture(scope="module")
def song(yue2, device):
    with tiny_song(yue2, device) as song:
        yield running_ahead(song)


def test_songs_one_after_another_equal_the_original_with_no_new_capture(song, monkeypatch):
    monkeypatch.setattr(Runner, "__init__", None)
    for name, made in zip(CASES, song.generate(list(map(case_request, CASES))), strict=True):
        assert_as_original(made, name)


@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
@pytest.mark.parametrize(("place", "kernels"), ENGINES)
def test_a_guided_song_under_every_strategy(yue2, place, kernels, policy, cache):
    roomy = replace(cache, **{cache.size[0]: 256})
    with tiny_song(yue2, place, graph=policy, cache=roomy, kernels=kernels) as song:
        assert_as_original(song.generate(case_request("guided_cut")), "guided_cut")


@pytest.mark.parametrize("policy", [None, PerLayer(resident_gb=0)], ids=["whole_step", "streamed"])
def test_low_memory_holds_one_phase_at_a_time_and_gives_the_same_songs(yue2, device, policy, monkeypatch):
    loaded, order = [], []

    def watched(name, load):
        def load_alone(*arguments):
            assert not any(weight() is not None for weight in loaded), f"{order[-1]} is still there"
            weights = load(*arguments)
            loaded.extend(map(weakref.ref, tensors_of(weights)))
            order.append(name)
            return weights

        return load_alone

    for owner, method, name in ((YuE2, "load", "T"), (Flow, "read", "F"), (Oobleck, "load", "V")):
        monkeypatch.setattr(owner, method, watched(name, getattr(owner, method)))
    with tiny_song(yue2, device, low_memory=True, graph=policy) as song:
        for name in ("guided_cut", "no_score_chunks", "min_length"):
            assert_as_original(song.generate(case_request(name)), name)
    assert "".join(order) == "TFV" + "TFTFTFV" + "TFV"


def test_a_seed_holds_across_policies_and_tiles_and_leaves_the_global_generators_alone(song, yue2, device):
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, other, again = song.generate([SAMPLED, replace(SAMPLED, seed=4), SAMPLED])
    with tiny_song(yue2, device, tile_frames=2, graph=Eager()) as eager:
        for same in (again, eager.generate(SAMPLED)):
            assert (same.abc_tokens, same.codes.tolist()) == (first.abc_tokens, first.codes.tolist())
            np.testing.assert_allclose(same.audio, first.audio, atol=1e-5, rtol=0)
    assert other.abc_tokens != first.abc_tokens
    assert other.codes.tolist() != first.codes.tolist()
    assert torch.equal(states[0], torch.get_rng_state())
    assert np.array_equal(states[1], np.random.get_state()[1])


def test_each_phase_has_its_own_sampling_values(song):
    def drawn(seed, **values):
        made = song.generate(replace(SAMPLED, seed=seed, **values))
        return made.abc_tokens, made.codes.tolist()

    (score, codes), (same_score, other_codes) = (drawn(seed, score_top_k=1) for seed in (0, 1))
    assert (score == same_score, codes == other_codes) == (True, False)
    assert drawn(0, score_top_p=1e-6, sampler=TopP(top_p=1e-6)) == drawn(1, score_top_k=1, sampler=TopP(top_k=1))


@pytest.mark.parametrize(
    ("name", "changes", "reasons", "warned"),
    [
        ("generated_score", {}, ["end", "end", "end"], []),
        ("guided_cut", {}, ["max_frames", "budget", "max_frames"], ["score was cut", "song was cut"]),
        ("generated_score", {"score_max_tokens": 45}, ["budget", "budget", "end"], ["score was cut"]),
        ("generated_score", {"max_frames": 5}, ["max_frames", "end", "max_frames"], ["song was cut"]),
    ],
)
def test_a_phase_that_hits_its_budget_says_so(song, caplog, name, changes, reasons, warned):
    made = song.generate(replace(case_request(name), flow_steps=1, **changes))
    assert [made.finish_reason, *(phase.finish_reason for phase in made.phases)] == [*reasons, "end", "end"]
    assert [phase.done for phase in made.phases] == [len(made.abc_tokens), len(made.codes), 1, len(made.codes)]
    assert [record.getMessage()[4:].split(" at ")[0] for record in caplog.records] == warned


def test_the_score_comes_first_and_the_sound_a_tile_at_a_time(song):
    async def read():
        stream = song.astream(replace(case_request("own_score"), sample_rate=24000))
        return [chunk async for chunk in stream], stream.phases

    chunks, phases = asyncio.run(read())
    assert (chunks[0].text, chunks[0].audio.shape) == (case_request("own_score").abc, (0, 2))
    assert [len(chunk.codes) for chunk in chunks if len(chunk.codes)] == [16, 16]
    assert {chunk.sample_rate for chunk in chunks} == {24000}
    assert len(Generation.join(chunks, 24000, 1, "end").audio) == (120 * 32 - 26) // 2
    assert [phase.name for phase in phases] == ["semantic", "flow", "vae"]


@pytest.mark.parametrize("low_memory", [False, True])
def test_a_cancel_in_the_flow_and_a_failure_leave_the_pipeline_ready(yue2, device, low_memory, monkeypatch):
    flowing, closed, run_flow = threading.Event(), threading.Event(), Decoder.run_bidirectional
    passes = []

    def held_up(*given):
        passes.append(1)
        flowing.set()
        closed.wait(60)
        run_flow(*given)

    with tiny_song(yue2, device, low_memory=low_memory).load() as song:  # on a GPU, loading runs the flow
        with monkeypatch.context() as patch:
            patch.setattr(Decoder, "run_bidirectional", held_up)
            with song.stream(replace(SAMPLED, flow_steps=500)) as stream:
                assert flowing.wait(60)
            closed.set()
            with pytest.raises(InputError, match="has 3 rows, and the song needs 9"):
                song.generate(replace(SAMPLED, min_frames=2, noise=np.zeros((3, 64))))
            assert (stream.finish_reason, len(passes)) == ("cancelled", 2)  # the two of one midpoint step
            patch.setattr(Decoder, "run_bidirectional", lambda decoder, kernels, hidden, known: hidden.fill_(np.nan))
            with pytest.raises(GenerationError, match="flow produced NaN"):
                song.generate(SAMPLED)
        assert_as_original(song.generate(case_request("short_window")), "short_window")


def test_a_song_of_no_frames_is_an_error(yue2):
    class EndsAtOnce(TopP):
        def adjust(self, logits):
            return logits + 1e4 * (torch.arange(logits.shape[1]) == 0)

    with tiny_song(yue2, sampler=EndsAtOnce()) as song:
        with pytest.raises(GenerationError, match="before its first frame"):
            song.generate(replace(SAMPLED, min_frames=0))
        assert song.generate(replace(SAMPLED, min_frames=1)).audio.shape == (120 - 26, 2)
