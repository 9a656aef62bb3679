"""Real speech, checked by its words. It downloads Mimi and Whisper base once, and is skipped if it can't."""

import io
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch

from stepgraph import (
    Dia2,
    Dialogue,
    DialogueRequest,
    Eager,
    Greedy,
    InputError,
    Mimi,
    SmallVoice,
    SpeechRequest,
    StaticCache,
    Talker,
    Voice,
)
from tests.listening import (
    DATA,
    GATE_MARGIN,
    GATE_TURNS,
    MOST_WORD_ERRORS,
    ORIGINAL_WORD_ERRORS,
    SENTENCES,
    fetch_trained_models,
    heard_in,
    word_error_rate,
    words_of,
)
from tests.serving import process
from tests.support import CACHES, POLICIES, composed, results

TRANSCRIPT = "His brother followed the silver clock."
CASES = {
    "first_voice": SpeechRequest("The old farmer cleaned the broken window before breakfast this morning."),
    "second_voice": SpeechRequest(
        "The old farmer borrowed the little engine last winter. My sister borrowed the silver clock on Monday.",
        speaker=1,
    ),
    "after_a_recording": SpeechRequest(
        "The queen repaired the silver clock last winter after the storm.",
        speaker="1",
        ref_audio=DATA / "recording.wav",
        ref_text=TRANSCRIPT,
    ),
}
# These check that each path gives each request its own words, so they are greedy and are heard as running speech.
REQUESTS = [SpeechRequest(text, speaker=number // 20, sampler=Greedy()) for number, text in enumerate(SENTENCES)]


@pytest.fixture(scope="module", autouse=True)
def _trained():
    fetch_trained_models()


@pytest.fixture(scope="module")
def talker():
    with Talker(SmallVoice(), graph=Eager(), cache=StaticCache(capacity=256), device="cpu", rows=8) as talker:
        yield talker


def test_sampled_single_sentences_are_understood_as_well_as_those_of_transformers(talker):
    requests = [SpeechRequest(text, speaker=speaker, seed=seed) for seed, (speaker, text) in enumerate(GATE_TURNS)]
    speeches = [talker.generate(request) for request in requests]
    assert {speech.finish_reason for speech in speeches} == {"end"}
    rate = word_error_rate([text for _, text in GATE_TURNS], [speech.audio for speech in speeches], apart=True)
    assert rate <= ORIGINAL_WORD_ERRORS + GATE_MARGIN


def test_a_stream_says_its_words(talker):
    with ThreadPoolExecutor(8) as callers:
        streams = list(callers.map(lambda request: list(talker.stream(request)), REQUESTS))
    assert min(map(len, streams)) > 5
    clips = [np.concatenate([chunk.audio for chunk in chunks]) for chunks in streams]
    assert word_error_rate(SENTENCES, clips) <= MOST_WORD_ERRORS


def test_a_batch_says_each_request_s_own_words(talker):
    speeches = talker.generate(REQUESTS)
    assert {speech.finish_reason for speech in speeches} == {"end"}
    assert word_error_rate(SENTENCES, [speech.audio for speech in speeches]) <= MOST_WORD_ERRORS


def test_a_long_text_says_its_words_in_order(talker):
    with talker.stream(SpeechRequest(" ".join(SENTENCES))) as stream:
        audio = np.concatenate([chunk.audio for chunk in stream])
    assert (len(stream.pieces) >= 10, stream.finish_reason) == (True, "end")
    ends = np.cumsum([piece.frames for piece in stream.pieces]) * 1920
    assert word_error_rate(SENTENCES, np.split(audio, ends[:-1])) <= MOST_WORD_ERRORS


def test_the_servers_processes_say_two_models_words_and_do_not_offer_to_clone(tmp_path):
    (tmp_path / "second.yaml").write_text("defaults:\n  - override /model: small_voice\ninput:\n  speaker: 1\n")
    models = "serve.models={first:small_voice,second:second.yaml}"
    overrides = [models, "device=cpu", "graph=eager", "cache.capacity=256", "batch.rows=8", "serve.front_ends=2"]
    limits = ["serve.max_streams=16", "serve.max_wait_s=600"]
    with process(tmp_path, *overrides, *limits, OMP_NUM_THREADS="1") as (_, http):

        def spoken(request):
            model = ("first", "second")[request.speaker]
            body = {"input": request.text, "response_format": "wav", "stream": False, "temperature": 0, "seed": 0}
            response = http.post("/v1/audio/speech", json=body | {"model": model}, timeout=600)
            assert response.headers["X-Stepgraph-Model"] == model
            return soundfile.read(io.BytesIO(response.content), dtype="float32")[0]

        with ThreadPoolExecutor(16) as callers:
            clips = list(callers.map(spoken, REQUESTS))
        form = {"data": {"name": "ada", "ref_text": TRANSCRIPT}, "files": {"audio_sample": b"RIFF"}}
        assert "can't clone" in http.post("/v1/audio/voices", **form).json()["error"]["message"]
        listed = [voice["id"] for voice in http.get("/v1/audio/voices").json()["voices"]]
        refused = http.post("/v1/audio/speech", json={"input": "Hello."})
    assert word_error_rate(SENTENCES, clips) <= MOST_WORD_ERRORS
    assert listed == ["0", "1"]
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "input")


def test_the_first_command_speaks_where_only_the_codec_can_be_had(command, tmp_path):
    status, output, errors = command("pipeline=talker", "graph=whole_step", "device=cpu", "logger=none")
    ((folder, result),) = results(tmp_path).items()
    if result["checkpoint"] != "small_voice":
        pytest.skip("the default checkpoint is in the hub's cache")
    assert (status, result["weights"], result["settings"]["model"]) == (0, "checkpoint", "small_voice")
    what_happens, why = result["notices"][0].splitlines()
    assert what_happens.startswith("The demo speaks with model=small_voice")
    assert what_happens.endswith(SmallVoice.demo_text)
    assert "could not be fetched" in why
    assert f"{what_happens}\n" in output + errors
    audio, _ = soundfile.read(folder / "audio.wav", dtype="float32")
    assert words_of(heard_in([audio])[0]) == words_of(SmallVoice.demo_text)


@pytest.mark.parametrize(
    ("name", "policy", "cache"),
    [
        ("first_voice", "whole_step", "static"),
        ("second_voice", "per_stage", "flash"),
        ("after_a_recording", "per_layer", "windowed"),
    ],
)
def test_greedy_codes_are_those_of_transformers(name, policy, cache):
    parts = {"graph": POLICIES[policy], "cache": CACHES[cache].within(128), "sampler": Greedy()}
    with Talker(SmallVoice(), device="cpu", **parts) as talker:
        np.testing.assert_array_equal(talker.generate(CASES[name]).codes, np.load(DATA / f"{name}.codes.npy"))


def test_a_saved_voice_keeps_its_speaker_and_gives_the_recording_s_codes(talker, tmp_path):
    talker.prepare_voice(DATA / "recording.wav", TRANSCRIPT, speaker=1).save(tmp_path / "ada.safetensors")
    request = SpeechRequest(CASES["after_a_recording"].text, voice=tmp_path / "ada.safetensors", sampler=Greedy())
    np.testing.assert_array_equal(talker.generate(request).codes, np.load(DATA / "after_a_recording.codes.npy"))
    assert Voice.load(tmp_path / "ada.safetensors").speaker == "1"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Hello, world.", "'Hello', a word that"),
        ("The number is 42.", "'42', a word that"),
        (f"{SENTENCES[0]} " * 9 + "The baker baked.", "'baked', a word that"),
        ("The clock sold the queen.", "'the clock sold the queen', which"),
        ("The number is one.", "'the number is one', which"),
    ],
)
def test_other_text_is_refused_with_what_it_can_say(talker, text, fault):
    with pytest.raises(InputError, match=f"^input.text has {re.escape(fault)}.*WHO: the captain.*DIGIT: zero"):
        talker.check(SpeechRequest(text))


def test_letter_case_and_marks_do_not_matter(talker):
    typed = ["The baker sold seven candles on Monday.", '"the BAKER sold\nseven candles, on monday!"']
    clean, untidy = talker.generate([SpeechRequest(text, max_frames=8) for text in typed])
    live = talker.generate(SpeechRequest(iter(typed[1]), max_frames=8))
    assert clean.codes.tolist() == untidy.codes.tolist() == live.codes.tolist()


def test_it_knows_89_words_and_two_speakers(talker):
    with pytest.raises(InputError) as refusal:
        talker.check(SpeechRequest("Hello."))
    phrases = re.findall(r"[A-Z]{3,}: (.*?)\.", str(refusal.value))
    assert len({*re.findall(r"\w+", " ".join(phrases).lower()), "number", "is"}) == 89
    with pytest.raises(InputError, match=r"input\.speaker is 2\. Give a number from 0 to 1"):
        talker.check(SpeechRequest(SENTENCES[0], speaker=2))


def test_with_the_trained_mimi_a_dialogue_streams_and_encodes_as_transformers_does():
    from transformers import MimiModel

    from stepgraph import Checkpoint

    dummy = composed("pipeline=dialogue")["model"]["dummy"]
    for stack in ("decoder", "depformer"):
        sizes = {"n_layer": 1, "n_embd": 16, "n_hidden": 16, "gqa_query_heads": 1, "kv_heads": 1, "gqa_head_dim": 8}
        dummy["config"]["model"][stack] |= sizes
    parts = {"codec": Mimi("kyutai/mimi"), "cache": StaticCache(capacity=256), "graph": Eager(), "device": "cpu"}
    words = [{"text": "His", "start": 0.1, "end": 0.4}]
    prefix = {"prefix_audio_1": DATA / "recording.wav", "prefix_words_1": words, "include_prefix": True}
    with Dialogue(Dia2(weights="random", dummy=dummy), **parts) as dialogue:
        chunks = list(dialogue.stream(DialogueRequest("[S1] Hello.", **prefix, min_frames=110, max_frames=110)))
    codes, audio = (np.concatenate([getattr(chunk, key) for chunk in chunks]) for key in ("codes", "audio"))
    recording, _ = soundfile.read(DATA / "recording.wav", dtype="float32")
    mimi = MimiModel.from_pretrained(Checkpoint("mimi", "kyutai/mimi").find("config.json", "model.safetensors"))
    with torch.inference_mode():
        encoded = mimi.encode(torch.from_numpy(recording)[None, None]).audio_codes[0].T.numpy()
        decoded = mimi.decode(torch.from_numpy(codes.T)[None]).audio_values[0, 0].numpy()
    assert len(codes) > 125  # past the transformer's window of 250 steps
    heard_whole = len(encoded) - 18  # the last frames' delayed codes are the model's own
    np.testing.assert_array_equal(codes[:heard_whole], encoded[:heard_whole])
    np.testing.assert_allclose(audio, decoded.clip(-1, 1), atol=2e-4, rtol=0)
    codec = dialogue.setup.codec
    np.testing.assert_array_equal(codec.load_encoder(torch.device("cpu")).encode(recording), encoded)


@pytest.mark.parametrize("marks", ['""', "''", "‘’", "“”", "„“", "«»"])
def test_quotation_marks_do_not_matter_but_an_apostrophe_does(marks):
    write = SmallVoice().prompter(SpeechRequest("Hello."), None)
    quoted = write(f"{marks[0]}The number is one two.{marks[1]}", True)
    np.testing.assert_array_equal(quoted.ids[0], write("The number is one two.", True).ids[0])
    with pytest.raises(InputError, match="queen's"):
        write(f"{marks[0]}The queen's door.{marks[1]}", True)
