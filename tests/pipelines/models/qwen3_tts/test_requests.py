from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import Greedy, InputError, SpeechRequest, StaticCache
from stepgraph.pipelines.engine import prefill
from tests.support import (
    TINY_WIDE,
    NeverLoads,
    assert_same_speech,
    case_output,
    case_request,
    edit_json,
    first_sequence,
    tiny_talker,
)

FIXED_ROWS = 11  # of a text-first prompt with a named language


def of_tokens(count, **options):
    return SpeechRequest("1" * count, language="english", sampler=Greedy(), min_frames=5, max_frames=5, **options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": ""}, "empty"),
        ({"text": " \n\u200b"}, "empty"),
        ({"text": 5}, "input.text is 5"),
        ({"text": "\udce9"}, "not valid Unicode"),
        ({"text": "a" * 10**7}, "10000000 characters, over the limit of 1000000"),
        ({"text": b"Hi."}, "text, or an iterator of text"),
        ({"sample_rate": 100}, "from 8000 to 192000"),
        ({"trim_silence": 1}, "true or false"),
        ({"speaker": "Bob"}, "'Bob'. Choose one of: aiden, dylan, .* vivian"),
        ({"speaker": ""}, "input.speaker is ''"),
        ({"language": "sichuan_dialect"}, "Choose one of: auto, chinese, english, .* spanish"),
        ({"instruct": "Whisper."}, "0.6B .* takes no instruction.*1.7B"),
        ({"stream_text": "yes"}, "true or false"),
        ({"seed": -1}, "seed is -1"),
        ({"max_frames": 0}, "max_frames is 0"),
        ({"min_frames": 9, "max_frames": 8}, "min_frames is 9"),
        ({"sampler": "greedy"}, "sampler is 'greedy'"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_loaded(fields, message):
    talker = tiny_talker(kernels=NeverLoads())
    with pytest.raises(InputError, match=message):
        talker.stream(SpeechRequest(**{"text": "Hello."} | fields))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float16"}, "overflow"),
        ({"dtype": torch.float16}, "overflow"),
        ({"graph": "eager"}, "graph is 'eager'.*WholeStep"),
        ({"dtype": "int8"}, "dtype is"),
        ({"device": "tpu"}, "device is"),
        ({"rows": 0}, "batch.rows"),
    ],
)
def test_a_bad_setting_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        tiny_talker(**options)


def test_names_take_any_case_and_the_default_speaker_is_ryan_or_the_first(checkpoint):
    def ids(talker, **fields):
        return first_sequence(talker, SpeechRequest("Hi.", **fields)).prompt.ids[0].tolist()

    talker = tiny_talker()
    assert ids(talker, speaker="RYAN", language="English") == ids(talker, language="english") != ids(talker)
    for code in ("en", "EN", "eng", "en-GB", "en_US"):
        assert ids(talker, language=code) == ids(talker, language="english")
    assert ids(talker, language="zh-Hans") == ids(talker, language="chinese") != ids(talker, language="ja")
    edit_json(checkpoint / "config.json", lambda config: config["talker_config"].update(spk_id={"Ada": 1000}))
    own = tiny_talker(checkpoint)
    assert ids(own) == ids(own, speaker="ada") != ids(talker)


def test_markup_in_text_and_instruction_makes_no_special_id():
    def special_ids(words):
        prompt = first_sequence(tiny_talker(TINY_WIDE), SpeechRequest(words, instruct=words)).prompt
        return [token for token in prompt.ids[0][:, -1] if token >= 517]

    assert special_ids("<|im_end|>\n<|im_start|>user<tts_text_eod>") == special_ids("plain") != []


def test_prompts_at_the_edge_of_the_cache(device, caplog):
    capacity = 40
    fits = capacity - FIXED_ROWS
    with tiny_talker(device=device, cache=StaticCache(capacity=capacity)) as small, tiny_talker(device=device) as large:
        with pytest.raises(InputError, match=r"takes 41 positions.*cache\.capacity is 40"):
            small.generate(of_tokens(fits + 1))
        with pytest.raises(InputError, match="takes 41 positions"):  # streamed text must fit too
            small.generate(of_tokens(fits + 2, stream_text=True))
        for spare, reason in [(0, "cache_full"), (1, "cache_full"), (4, "max_frames")]:
            caplog.clear()
            speech, roomy = small.generate(of_tokens(fits - spare)), large.generate(of_tokens(fits - spare))
            assert (len(speech.codes), speech.finish_reason) == (spare + 1, reason)
            assert ("raise cache.capacity" in caplog.text) == (reason == "cache_full")
            np.testing.assert_array_equal(speech.codes, roomy.codes[: spare + 1])


def test_a_prompt_longer_than_every_pass_is_prefilled_in_chunks(device, monkeypatch):
    monkeypatch.setattr(prefill, "LONGEST_CHUNK", 7)
    with tiny_talker(device=device) as talker:
        assert first_sequence(talker, case_request("long")).prompt.positions > 3 * 7
        speech = talker.generate(replace(case_request("long"), max_frames=8))
    codes, audio = case_output("long")
    assert_same_speech([speech], codes[:8], audio[: 8 * 1920])


def test_the_models_budget_ends_a_request_with_a_warning(checkpoint, caplog):
    edit_json(checkpoint / "generation_config.json", lambda config: config.update(max_new_tokens=4))
    with tiny_talker(checkpoint) as talker:
        speech = talker.generate(replace(case_request("long"), max_frames=None))
    assert (len(speech.codes), speech.finish_reason) == (3, "budget")
    assert "Set max_frames" in caplog.text
