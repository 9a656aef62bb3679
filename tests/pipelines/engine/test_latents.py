"""Continuous latents on the engine, with a tiny model whose frames a plain loop can work out."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import stepgraph
from stepgraph import Eager, GenerationError, InputError, SpeechRequest, TopK, TorchKernels, Voice, WindowedCache
from stepgraph.components.cache.kv_cache import PagedKVCache
from stepgraph.components.sampling.noise import noise_key, normal_noise
from stepgraph.pipelines.tasks.divergence import measure_divergence
from stepgraph.testing import check_model
from tests.latents import FRAME, VALUES, Murmur, murmurer
from tests.support import ENGINES, STRATEGIES, running_ahead

VOICES = [Voice(codes=np.random.default_rng(seed).standard_normal((35, VALUES), np.float32)) for seed in (0, 1)]
REQUESTS = [
    SpeechRequest("Hi.", seed=1, max_frames=30),
    SpeechRequest("Hi.", seed=1, max_frames=30, voice=VOICES[0]),
    SpeechRequest("Hi.", seed=1, max_frames=30, voice=VOICES[1]),
    SpeechRequest("A longer text.", seed=2, min_frames=9, max_frames=9, voice=VOICES[0], sampler=TopK(temperature=0.5)),
]


@pytest.fixture(scope="module")
def alone():
    with murmurer(graph=Eager(), kernels=TorchKernels()) as talker:
        return [talker.generate(request) for request in REQUESTS]


def assert_alike(made, expected):
    for own, right in zip(made, expected, strict=True):
        assert (own.finish_reason, own.codes.dtype) == (right.finish_reason, np.float32)
        np.testing.assert_allclose(own.codes, right.codes, atol=1e-4)
        np.testing.assert_allclose(own.audio, right.audio, atol=1e-4)


def test_requests_end_by_themselves_and_each_voice_counts(alone):
    assert [speech.finish_reason for speech in alone] == ["end", "end", "end", "max_frames"]
    assert all(speech.audio.shape == (len(speech.codes) * FRAME,) for speech in alone)
    assert len({speech.codes[0].tobytes() for speech in alone}) == 4


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
def test_every_strategy_and_batch_gives_the_same_latents(alone, device, kernels, policy, cache):
    with murmurer(device=device, kernels=kernels, graph=policy, cache=cache, rows=3) as talker:
        assert_alike(running_ahead(talker).generate(REQUESTS), alone)


def test_check_model_takes_latents():
    assert len(check_model(Murmur(), frames=3, rows=2, capacity=128)) > 5


def test_a_paused_or_swapped_sequence_goes_on_where_it_was(device, monkeypatch):
    requests = [SpeechRequest("Hello.", seed=seed, min_frames=90, max_frames=90) for seed in range(3)]
    swaps = []
    copy_out = PagedKVCache.copy_out
    monkeypatch.setattr(PagedKVCache, "copy_out", lambda *arguments: swaps.append(1) or copy_out(*arguments))
    with murmurer(device=device) as talker:
        expected = talker.generate(requests)
    with murmurer(device=device, rows=3, cache=stepgraph.StaticCache(capacity=128, pool_gb=2e-5)) as talker:
        streams = talker.streams(requests)
        assert_alike([stream.generation(list(stream)) for stream in streams], expected)
    assert swaps


@pytest.mark.parametrize(("min_frames", "closing_frames", "frames"), [(0, 1, 1), (4, 1, 5), (4, 3, 7)])
def test_the_step_that_stops_is_the_first_of_the_closing_frames(min_frames, closing_frames, frames):
    with running_ahead(murmurer(Murmur(-100, closing_frames))) as talker:
        speech = talker.generate(SpeechRequest("Hi.", min_frames=min_frames))
    assert (len(speech.codes), speech.finish_reason) == (frames, "end")


def test_a_pause_keeps_the_latents_in_float32_and_a_long_piece_is_no_loop():
    with murmurer(Murmur(100)) as talker:
        speech = talker.generate(SpeechRequest('Hi. <break time="0.1s"/> Ho.', max_frames=140))
    assert (speech.codes.dtype, speech.codes.shape) == (np.float32, (140, VALUES))


def test_the_noise_is_standard_normal_and_independent_across_seeds_frames_and_values():
    keys = torch.tensor([noise_key(seed) for seed in range(30)])[:, None, None]
    noise = normal_noise(keys, torch.arange(30)[:, None], 0, torch.arange(30)).double().numpy()
    shares = torch.special.ndtr(torch.from_numpy(np.sort(noise, None))).numpy()
    assert np.abs(shares - np.linspace(0, 1, noise.size)).max() < 1.63 / noise.size**0.5  # Kolmogorov's 1% bound
    assert all(abs((noise * np.roll(noise, 1, axis)).mean()) < 0.02 for axis in range(3))


def test_a_latent_that_is_not_finite_fails_only_its_own_request(alone):
    class Overflowing(Murmur):
        def prompter(self, request, voice):
            write = super().prompter(request, None)
            return lambda *text: replace(write(*text), latents=None if voice is None else np.full((3, VALUES), np.inf))

    with murmurer(Overflowing(), rows=2) as talker:
        broken, sound = talker.streams([SpeechRequest("Hi.", voice=VOICES[0]), REQUESTS[0]])
        with pytest.raises(GenerationError, match="NaN or infinity at frame 0"):
            list(broken)
        assert_alike([sound.generation(list(sound))], alone[:1])


def test_a_voice_of_latents_needs_no_words_and_is_saved(tmp_path):
    recording = (np.sin(np.arange(16_000) / 9).astype(np.float32) / 4, 8000)
    with murmurer() as talker:
        talker.prepare_voice(recording).save(tmp_path / "voice.safetensors")
        voice = Voice.load(tmp_path / "voice.safetensors")
        assert (voice.text, voice.codes.dtype, voice.codes.shape) == (None, np.float32, (25, VALUES))
        saved, direct = (
            SpeechRequest("Hi.", max_frames=4, **own) for own in ({"voice": voice}, {"ref_audio": recording})
        )
        assert_alike([talker.generate(saved)], [talker.generate(direct)])
        assert talker.prepare_voice(recording, "Some words to say.").text == "Some words to say."
        with pytest.raises(InputError, match="not this model's 6 latent values"):
            talker.check(SpeechRequest("Hi.", voice=Voice(codes=np.zeros((3, VALUES), np.int64), text="Hi.")))


def test_a_network_must_have_a_latent_head_exactly_if_its_model_makes_latents():
    class Headless(Murmur):
        def load(self, reader):
            return replace(super().load(reader), latent_head=None)

    with pytest.raises(InputError, match="has no latent_head"):
        murmurer(Headless()).load()


def test_divergence_is_zero_for_an_exact_strategy_and_grows_with_what_is_forgotten():
    def divergence(**parts):
        with murmurer(**parts) as talker:
            request = SpeechRequest("Hello there.", min_frames=24, max_frames=24)
            return measure_divergence(talker, TorchKernels(), [request], talker.setup.rows)["kl_divergence"]

    assert divergence(rows=2) < 1e-9
    assert (
        1e-6
        < divergence(cache=WindowedCache(window=24, pin_prompt=False))
        < divergence(cache=WindowedCache(window=3, pin_prompt=False))
    )
