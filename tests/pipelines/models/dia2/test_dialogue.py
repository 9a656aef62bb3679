from dataclasses import replace

import numpy as np
import pytest

from stepgraph import DialogueRequest, Eager, Generation, StaticCache, TopK, WindowedCache
from stepgraph.components.graph.runner import Runner
from stepgraph.pipelines.models.dia2.opening import opening_clip
from stepgraph.pipelines.models.dia2.prefix import prefix_of, voiced_speakers
from stepgraph.pipelines.models.dia2.script import parse_script
from stepgraph.pipelines.models.dia2.writer import DialogueWriter
from tests.dialogues import CASES, assert_as_original, case_output, case_request, tiny_dialogue
from tests.support import ENGINES, STRATEGIES, assert_same_speech, at_rest, engine_of, running_ahead

SAMPLED = DialogueRequest("[S1] Yes here [S2] today", seed=3, max_frames=8, guidance_filter_k=9)


@pytest.fixture(scope="module")
def dialogue(device):
    with tiny_dialogue(device=device, rows=3) as dialogue:
        yield running_ahead(dialogue)


def test_requests_with_and_without_guidance_share_a_batch_and_equal_the_original(dialogue):
    for name, speech in zip(CASES, dialogue.generate(list(map(case_request, CASES))), strict=True):
        assert_as_original(speech, name)


@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
@pytest.mark.parametrize(("place", "kernels"), ENGINES)
def test_two_prefixes_with_guidance_under_every_strategy(place, kernels, policy, cache):
    with tiny_dialogue(device=place, graph=policy, cache=cache, kernels=kernels) as dialogue:
        assert_as_original(dialogue.generate(case_request("prefix_two")), "prefix_two")


def test_a_step_is_one_replay_and_a_scale_of_one_runs_one_row(dialogue, monkeypatch):
    replays, call = [], Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda runner: (replays.append(runner), call(runner)))
    monkeypatch.setattr(Runner, "__init__", None)
    for scale, branches in [(1, 1), (4, 2)]:
        replays.clear()
        dialogue.generate(replace(SAMPLED, guidance_scale=scale))
        step = engine_of(dialogue).runner.steps[1, branches]
        assert [runner for runner in replays if runner.step.name == "frame"] == [step] * (8 + 5)  # and the delay
        assert len(step.graphs) == 1


def test_a_paused_request_keeps_its_place_in_the_script_and_words_come_with_their_sound(dialogue):
    slow = dialogue.stream(case_request("prefix_included"))
    assert len(at_rest(dialogue)) == 1
    assert_as_original(dialogue.generate(case_request("guided_k1")), "guided_k1")
    chunks, start = list(slow), 0
    assert_as_original(Generation.join(chunks, 24000, 8, slow.finish_reason), "prefix_included")
    for chunk in chunks:
        assert all(start <= round(seconds * 12.5) < start + len(chunk.codes) for _, seconds in chunk.timestamps)
        start += len(chunk.codes)


def test_a_seed_holds_across_policies_and_each_head_has_its_own_values(dialogue, device):
    def speech(**values):
        return dialogue.generate(replace(SAMPLED, max_frames=12, sampler=TopK(**values)))

    sampled, coldest = speech(), speech(temperature=0, action={"temperature": 0})
    with tiny_dialogue(device=device, graph=Eager()) as eager:
        assert_same_speech([eager.generate(SAMPLED)], sampled.codes[:8], sampled.audio[: 8 * 1920])
    assert_same_speech([speech(top_k=1, action={"top_k": 1})], coldest.codes, coldest.audio)
    assert not np.array_equal(speech(temperature=0, depth={"temperature": 1}, action={"top_k": 1}).codes, coldest.codes)
    paces = {
        dialogue.generate(replace(SAMPLED, seed=seed, max_frames=16, sampler=sampler)).timestamps
        for sampler in [TopK(temperature=0, action={"temperature": 50})]
        for seed in range(3)
    }
    assert len(paces) > 1


def test_min_frames_lets_the_sound_run_on(dialogue):
    codes, _ = case_output("plain")
    speech = dialogue.generate(replace(case_request("plain"), min_frames=len(codes) + 4))
    assert (len(speech.codes), speech.finish_reason) == (len(codes) + 4, "end")
    np.testing.assert_array_equal(speech.codes[:-4], codes)


def test_a_full_cache_and_the_end_of_the_context_are_reported(caplog):
    request = case_request("two_speakers")
    with tiny_dialogue(cache=StaticCache(capacity=20)) as small:
        speech = small.generate(request)
    np.testing.assert_array_equal(speech.codes, case_output("two_speakers")[0][:15])
    assert (speech.finish_reason, "cache of 20 positions" in caplog.text) == ("cache_full", True)
    ring = tiny_dialogue(cache=WindowedCache(window=8))
    ring.model.config.context = 30
    with ring:
        speech = ring.generate(DialogueRequest("Hi", min_frames=99))
    assert (len(speech.codes), speech.finish_reason, "model's context" in caplog.text) == (25, "budget", True)


def test_a_long_script_is_spoken_in_pieces_that_hear_the_first_and_have_every_word_timed(caplog):
    dialogue, turn = tiny_dialogue(rows=3), "[S1] Yes here [S2] today here "
    dialogue.model.config.context = 62
    request = DialogueRequest(turn, guidance_scale=1, seed=1)
    with dialogue:
        stream = dialogue.stream(replace(request, text=turn * 3))
        speech = Generation.join(list(stream), 24000, 8, stream.finish_reason)
        assert not caplog.text
        voiced = dialogue.model.following(request, request.text, dialogue.generate(request), dialogue.setup)
        second, unheard = dialogue.generate([replace(each, seed=stream.pieces[1].seed) for each in (voiced, request)])
    words, seconds = zip(*speech.timestamps, strict=True)
    assert (words, speech.finish_reason, len(stream.pieces)) == (("Yes", "here", "today", "here") * 3, "end", 3)
    start = stream.pieces[0].frames
    assert speech.codes[start:][: len(second.codes)].tolist() == second.codes.tolist() != unheard.codes.tolist()
    np.testing.assert_allclose(seconds[4:8], [start / 12.5 + time for _, time in second.timestamps])


def test_a_speaker_who_comes_in_after_the_opening_keeps_the_voice_of_their_first_piece(monkeypatch, caplog):
    voiced = []
    begin = DialogueWriter.begin

    def noted(writer, piece, take):
        voiced.append(("[S2]" in piece.text, voiced_speakers(writer._clips)))
        return begin(writer, piece, take)

    monkeypatch.setattr(DialogueWriter, "begin", noted)
    dialogue = tiny_dialogue(rows=3)
    dialogue.model.config.context = 90
    with dialogue:
        dialogue.generate(DialogueRequest("[S1] Yes here. " * 6 + "[S2] Today here. " * 9, guidance_scale=1, seed=1))
    first, *later = [speakers for has_second, speakers in voiced if has_second]
    assert (voiced[0], first, caplog.text) == ((False, set()), {"[S1]"}, "")
    assert later
    assert all(speakers == {"[S1]", "[S2]"} for speakers in later)


def test_the_opening_gives_whole_sentences_of_both_speakers_and_their_steps():
    model = tiny_dialogue().model
    script = parse_script("[S1] Yes. Here today. Yes here. [S2] Today. Here yes here.", model.tokenizer.encode, 12.5)
    frames, codes = list(range(2, 92, 10)), np.arange(100)[:, None].repeat(8, 1)
    (clip,) = opening_clip(script, frames, codes, [], 50, 12.5)
    assert [word.text for word in clip.words] == ["[S1] Yes", "here.", "[S2] Today."]
    prefix = prefix_of([clip], model.tokenizer, 8, 12.5)
    assert (prefix.codes[[0, -1], 0].tolist(), sorted(prefix.word_steps)[1:]) == ([32, 61], [10, 20])
