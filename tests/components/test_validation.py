import re
from dataclasses import replace

import numpy as np
import pytest

from stepgraph import DialogueRequest, InputError, PerLayer, SongRequest, SpeechRequest, TopK, WindowedCache


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SpeechRequest("Hi.", max_frames=0), "max_frames is 0. Give a whole number from 1 to 2147483647."),
        (lambda: SpeechRequest("Hi.", seed=True), "seed is True. Give a whole number from 0 to 18446744073709551615."),
        (
            lambda: SpeechRequest("Hi.", sample_rate="8k"),
            "output.sample_rate is '8k'. Give a whole number from 8000 to",
        ),
        (lambda: SpeechRequest("Hi.", ref_trim=1), "input.ref_trim is 1. Give true or false."),
        (lambda: SpeechRequest("Hi.", sampler="top_k"), "sampler is 'top_k'. Give an object such as stepgraph.TopK()."),
        (lambda: SpeechRequest(b"Hi."), "input.text is b'Hi.'. Give text, or an iterator of text."),
        (lambda: SpeechRequest("Hi\ud83d"), "input.text is not valid Unicode at character 3. Give it as UTF-8."),
        (lambda: SpeechRequest("a" * 1_000_001), "input.text has 1000001 characters, over the limit of 1000000. Split"),
        (lambda: DialogueRequest("Hi.", guidance_scale=np.nan), "guidance.scale is nan. Give a number from 0 to 100."),
        (
            lambda: replace(SongRequest("pop", "la"), score_mode=1),
            "score.mode is 1. Choose one of: full, melody, none.",
        ),
        (lambda: TopK(depth={"top_k": 1.5}), "sampler.depth.top_k is 1.5. Give a whole number from 0 to"),
        (lambda: WindowedCache(window=1), "cache.window is 1. Give a whole number from 2 to 1048576."),
        (lambda: PerLayer(resident_gb=-1), "graph.resident_gb is -1. Give a number from 0 to 100000."),
    ],
)
def test_a_message_names_the_key_its_value_the_limit_and_the_remedy(make, message):
    with pytest.raises(InputError, match=f"^{re.escape(message)}"):
        make()


def test_numpy_s_scalars_become_plain_ones_and_an_iterator_is_not_read():
    text = iter(["Hi."])
    request = SpeechRequest(text, seed=np.uint64(2**63), max_frames=np.int32(3), trim_silence=np.True_)
    assert [type(value) for value in (request.seed, request.max_frames, request.trim_silence)] == [int, int, bool]
    assert (request.text is text, list(text)) == (True, ["Hi."])
