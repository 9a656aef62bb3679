import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import stepgraph
from stepgraph import SNAC, CheckpointError, Eager, InputError, TopK, WholeStep
from stepgraph.components.codecs.seeded_noise import SeededNoise
from stepgraph.components.sampling.noise import noise_key
from tests.own_parts import Babbler, Smear, SmearDecoder, babbler, exactly
from tests.support import DATA, TINY_BASE, edit_json, engine_of, running_ahead, tiny_talker
from tests.token_speech import original_sound, tiny_orpheus


@torch.no_grad()
def whole(codec, model, codes):
    return codec.build(model.codec)(torch.from_numpy(codes)[None])[0].T.squeeze(1).numpy()


class Stereo(Smear):
    channels = 2


@pytest.fixture(scope="module", params=[Smear(chunk_frames=1), Stereo(chunk_frames=4)], ids=["mono", "stereo"])
def talker(request, device):
    with babbler(device=device, codec=request.param, sampler=TopK(), rows=3) as talker:
        yield running_ahead(talker)


@settings(max_examples=8)
@given(st.lists(st.integers(1, 14), min_size=1, max_size=5))
def test_streams_of_any_lengths_side_by_side_equal_their_whole_decodes(talker, lengths):
    for speech in talker.generate([exactly(frames, seed=seed) for seed, frames in enumerate(lengths)]):
        np.testing.assert_allclose(
            speech.audio, whole(talker.setup.codec.option, talker.model, speech.codes), atol=1e-5
        )


def test_a_stream_goes_round_the_ring_and_ends_by_its_own_token():
    class EndsLate(TopK):
        def adjust_draw(self, logits, draw):
            ends = torch.arange(logits.shape[1]) == 24
            return logits + ends * torch.where(draw.frame[:, None] == 60, 1e4, -1e4)

    with babbler(codec=Smear(chunk_frames=2), sampler=EndsLate(), graph=Eager()) as talker:
        speech = talker.generate(stepgraph.SpeechRequest("Hello."))
        assert (len(speech.codes), speech.finish_reason, engine_of(talker).runner.ring_frames) == (60, "end", 55)
    np.testing.assert_allclose(speech.audio, whole(Smear(), Babbler(), speech.codes), atol=1e-5)


@pytest.mark.parametrize("known", [1, 20])
def test_it_stands_for_a_model_s_own_codec_and_goes_on_from_a_voice(known):
    with tiny_talker(TINY_BASE, codec=Smear(), graph=Eager()) as talker:
        model, codes = talker.model, np.random.default_rng(0).integers(64, size=(known, talker.model.codebooks))
        voice = stepgraph.Voice(np.ones(model.embedding_width, np.float32), codes, "Hi.")
        speech = talker.generate(exactly(3, voice=voice))
        with pytest.raises(InputError, match="Smear can't encode a recording"):
            talker.prepare_voice(DATA / "ref_short.wav", "Hi.")
    joined = whole(Smear(), model, np.concatenate([codes, speech.codes]))
    np.testing.assert_allclose(speech.audio, joined[-len(speech.audio) :], atol=1e-5)


def test_snac_s_noise_follows_the_seed_however_the_stream_is_cut(orpheus, device):
    def sounds(chunk_frames, policy, rows):
        parts = {"codec": SNAC(orpheus / "snac", chunk_frames=chunk_frames), "graph": policy, "rows": rows}
        with tiny_orpheus(orpheus, device, sampler=stepgraph.Greedy(), **parts) as talker:
            return talker.generate([exactly(11, seed=seed) for seed in (1, 2)])

    (first, other), (again, _) = sounds(2, WholeStep(), 2), sounds(8, Eager(), 1)
    noise = SeededNoise(torch.tensor([noise_key(1)]), torch.tensor([0]), 11, torch.float32)
    original = original_sound(orpheus / "snac", first.codes, noise)
    for speech in (first, again):
        np.testing.assert_allclose(speech.audio, original, atol=2e-5)
    assert np.array_equal(first.codes, other.codes)
    assert np.abs(first.audio - other.audio).max() > 1e-3


def test_seeded_noise_is_standard_normal_and_independent():
    with SeededNoise(torch.tensor([1, 2]), torch.tensor([0, 0]), 50, torch.float32):
        first, second, uniform = (
            torch.randn(2, 2, 20_000),
            torch.randn_like(torch.empty(2, 2, 20_000)),
            torch.rand((2, 20_000)),
        )
    series = torch.cat([first.flatten(0, 1), second.flatten(0, 1), (uniform - 0.5) * 12**0.5])
    assert series.mean(1).abs().max() < 0.03
    assert (series.cov() - torch.eye(10)).abs().max() < 0.04
    assert abs(first.pow(4).mean() - 3) < 0.15


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda audio: audio[:, 0], r"made \[1, 54\] from codes of \[1, 9, 3\]. It must make \[1, 1, 54\]"),
        (lambda audio: audio + torch.randn(7), r"draws noise of \[7\]"),
        (lambda audio: audio.normal_(), "calls `normal_`, which can't be seeded"),
    ],
)
def test_a_slip_in_a_module_is_named(monkeypatch, forward, message):
    right = SmearDecoder.forward
    monkeypatch.setattr(SmearDecoder, "forward", lambda self, codes: forward(right(self, codes)))
    with pytest.raises(InputError, match=message):
        babbler().load()


def test_a_codec_must_give_its_sizes_and_suit_its_model(orpheus, yue2):
    with pytest.raises(InputError, match=r"Slip\.context is None"):
        babbler(codec=type("Slip", (Smear,), {"context": None})())
    with pytest.raises(CheckpointError, match="has 7 codes of 4096, and the model's has 3 of 24"):
        babbler(codec=SNAC(orpheus / "snac"))
    with pytest.raises(InputError, match="needs a YuE2VAE"):
        stepgraph.Song(yue2, codec=Smear())


def test_snac_s_files_are_checked(orpheus, tmp_path):
    folder = shutil.copytree(orpheus / "snac", tmp_path / "snac")
    (folder / "pytorch_model.bin").write_bytes((folder / "pytorch_model.bin").read_bytes()[:999])
    with pytest.raises(CheckpointError, match="is damaged"):
        tiny_orpheus(orpheus, codec=SNAC(folder)).load()
    edit_json(folder / "config.json", lambda config: config.update(attn_window_size=32))
    with pytest.raises(CheckpointError, match=r"attn_window_size .* is 32, and must be null"):
        tiny_orpheus(orpheus, codec=SNAC(folder))
