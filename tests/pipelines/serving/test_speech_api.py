"""The routes, through the official client and as other programs call them."""

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import get_args, get_type_hints

import av
import numpy as np
import openai
import pytest
import soundfile
from hypothesis import given, settings, strategies as st
from openai.types import ErrorObject, Model
from openai.types.audio import SpeechCreateParams, speech_create_params

from stepgraph import SpeechRequest, TopK, TopP
from stepgraph.components.audio.formats import STREAM_FORMATS
from stepgraph.components.sampling.overriding import SAMPLING_FIELDS
from stepgraph.pipelines.serving.voices import OPENAI_NAMES
from tests import dialogues
from tests.serving import ANY_JSON, FRAME_BYTES, ON_CPU, TALKER, assert_same_sound, body_for, hear, say, serving, tell
from tests.support import CASES, TINY_DESIGN, TINY_WIDE, case_output, doc_blocks

TELEPHONE = {"mulaw", "alaw"}
FIVE = {"min_frames": 5, "max_frames": 5, "seed": 7}
SOLO = SpeechRequest("Hello there.", **FIVE)


@pytest.fixture(scope="module")
def server(device):
    with serving(*TALKER, f"device={device}", "batch.rows=4", "serve.aliases={nova:vivian,Narrator:vivian}") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as official:
        yield official


def create(client, **fields):
    fields = {"model": "tts-1", "voice": "alloy", "input": "Hello there.", "extra_body": FIVE} | fields
    return client.audio.speech.with_raw_response.create(**fields)


def events_of(response):
    return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n\n") if line]


def test_every_field_format_and_voice_of_the_official_client_is_known():
    hints = get_type_hints(SpeechCreateParams)
    assert set(hints) == {"input", "model", "voice", "instructions", "response_format", "speed", "stream_format"}
    assert set(get_args(hints["response_format"])) == set(STREAM_FORMATS) - TELEPHONE
    assert set(get_args(get_args(speech_create_params.Voice)[1])) == set(OPENAI_NAMES)


def test_the_sound_is_the_originals(server):
    case = CASES["english"]
    fields = {{"text": "input", "speaker": "voice"}.get(key, key): value for key, value in case["request"].items()}
    body = fields | {"temperature": 0, "depth": {"temperature": 0}, "repetition_penalty": case["repetition_penalty"]}
    response = server.http.post("/v1/audio/speech", json=body | {"response_format": "pcm"})
    assert_same_sound(response.content, case_output("english")[1])


@pytest.mark.parametrize("name", [*(name for name in STREAM_FORMATS if name not in TELEPHONE), openai.omit])
def test_the_official_client_gets_each_format_as_a_stream(client, name):
    response, chosen = create(client, response_format=name), name or "mp3"
    assert response.headers["content-type"] == STREAM_FORMATS[chosen].media_type
    assert (response.headers["transfer-encoding"], response.headers["x-sample-rate"]) == ("chunked", "24000")
    with av.open(io.BytesIO(response.content), **({"format": "s16le"} if name == "pcm" else {})) as file:
        rate = 24000 if name == "pcm" else file.streams.audio[0].rate
        assert 0.4 <= sum(frame.samples for frame in file.decode(audio=0)) / rate < 0.49


@pytest.mark.parametrize(("name", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_a_telephones_format_is_at_8_khz(server, name, subtype):
    response = server.post(**FIVE, response_format=name)
    audio, _ = soundfile.read(io.BytesIO(response.content), format="RAW", subtype=subtype, samplerate=8000, channels=1)
    expected = server.pipeline.generate(replace(SOLO, sample_rate=8000)).audio
    np.testing.assert_allclose(audio, expected, rtol=0.04, atol=5e-4)
    assert response.headers["x-sample-rate"] == "8000"


@pytest.mark.parametrize("rate", [None, 16000])
def test_a_wavs_header_has_the_rate_of_its_samples(server, rate):
    response = server.post(5, response_format="wav", stream=False, sample_rate=rate)
    info = soundfile.info(io.BytesIO(response.content))
    assert (info.samplerate, info.duration) == (rate or 24000, 0.4)
    assert int(response.headers["content-length"]) == len(response.content)
    assert response.headers["x-stepgraph-finish-reason"] == "max_frames"


def test_events_carry_the_same_bytes_and_end_with_the_usage(client):
    *deltas, done = events_of(response := create(client, stream_format="sse"))
    assert response.headers["content-type"] == "text/event-stream"
    assert {event["type"] for event in deltas} == {"speech.audio.delta"}
    assert b"".join(base64.b64decode(event["audio"]) for event in deltas) == create(client).content
    usage = done["usage"]
    assert (done["type"], usage["output_tokens"]) == ("speech.audio.done", 5)
    assert usage["total_tokens"] == usage["input_tokens"] + 5 > 5


def test_speed_shortens_the_sound(client):
    assert len(create(client, response_format="pcm", speed=1.25).content) == 4 * FRAME_BYTES


def test_a_request_without_a_seed_gets_a_fresh_one_that_repeats_it(server):
    first, second = server.post(), server.post()
    assert first.content != second.content
    assert server.post(seed=int(first.headers["x-stepgraph-seed"])).content == first.content


@pytest.mark.parametrize(
    ("fields", "changes"),
    [
        ({"voice": {"id": "VIVIAN"}}, {"speaker": "vivian"}),
        ({"voice": "nova", "language": "en-GB"}, {"speaker": "vivian", "language": "english"}),
        (
            {"voice": "narrator", "temperature": 2, "top_k": 5},
            {"speaker": "vivian", "sampler": TopK(temperature=2, top_k=5)},
        ),
        ({"top_p": 0.3}, {"sampler": TopP(top_p=0.3)}),
        ({"input": "${oc.env:HOME} ??? <|im_end|>"}, {"text": "${oc.env:HOME} ??? <|im_end|>"}),
        ({"task_type": "CustomVoice", "ref_text": "", "_target_": "os.abort"}, {}),
    ],
)
def test_a_field_means_what_it_does_in_python(server, fields, changes):
    assert_same_sound(server.post(**FIVE, **fields).content, server.pipeline.generate(replace(SOLO, **changes)).audio)


def test_a_seed_sounds_the_same_first_beside_others_and_after_a_cancel_and_nobody_is_heard_in_another(server):
    bodies = [{"seed": 7}, {"seed": 7, "voice": "vivian"}, {"seed": 8, "input": "Quite other words."}, {"seed": 9}]
    alone = [np.frombuffer(server.post(8, **body).content, "<i2") / 32768 for body in bodies]
    with server.streaming(200) as cancelled:
        next(cancelled.iter_bytes())
    sizes = []
    with server.before_frames(lambda: sizes.append(len(server.slots))), ThreadPoolExecutor(8) as pool:
        for response, expected in zip(
            pool.map(lambda body: server.post(8, **body), bodies * 2), alone * 2, strict=True
        ):
            assert_same_sound(response.content, expected)
    assert max(sizes) > 1


@pytest.mark.parametrize(
    "body",
    [  # as Pipecat, LiveKit and Open WebUI send them
        {"model": "gpt-4o-mini-tts", "voice": "alloy", "response_format": "pcm", "instructions": "Be warm."},
        {"model": "gpt-4o-mini-tts", "voice": "ash", "response_format": "mp3", "speed": 1.0, "stream_format": "sse"},
        {"model": "", "voice": "", "speed": None, "normalization_options": {"normalize": True}},
    ],
)
def test_other_programs_requests_work_and_useless_instructions_only_warn(server, body):
    response = server.http.post("/v1/audio/speech", json=body | {"input": "Hi.", "max_frames": 3})
    assert (response.status_code, len(response.content) > 500) == (200, True)
    assert ("instructions" in response.headers.get("x-stepgraph-warning", "")) == ("instructions" in body)


def test_models_and_voices_are_listed(server, client):
    (model,) = (Model.model_validate(each.to_dict()) for each in client.models.list())
    assert model.id == "tiny-0.6B-CustomVoice" == server.http.get("/v1/audio/models").json()["models"][0]["id"]
    assert client.models.retrieve("tts-1").id == model.id
    voices = server.http.get("/v1/audio/voices").json()["voices"]
    assert voices == [{"id": name, "name": name} for name in (*server.pipeline.speakers, "nova", "narrator")]
    assert {server.post(1, voice=name).status_code for name in OPENAI_NAMES} == {200}
    assert server.upload("ada").json()["error"]["code"] == "cannot_clone"


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"input": None}, "input", "missing"),
        ({"input": 5}, "input", "Give text"),
        ({"input": " \n"}, None, "empty"),
        ({"input": "a" * 4097}, "input", "4097 characters, over the limit of 4096"),
        ({"voice": "../secret"}, "voice", "ryan"),
        ({"voice": 3}, "voice", "Give text"),
        ({"response_format": "ogg"}, "response_format", "mp3, opus, aac, flac, wav, pcm"),
        ({"text_file": "chapter.txt"}, "text_file", "a key of the command"),
        ({"speaker": "vivian"}, "speaker", "a key of the command"),
        ({"marks": True}, "marks", "only a WebSocket"),
        ({"ref_audio": "ada.wav"}, "ref_audio", "no path or URL"),
        ({"ref_audio": "data:audio/wav;base64,AAAA"}, None, "can't clone"),
        ({"ref_text": "Hello."}, "ref_text", "ref_audio is not"),
        ({"speed": 4.5}, "speed", "0.25 to 4"),
        ({"language": "klingon"}, "language", "english"),
        ({"seed": -1}, "seed", "whole number"),
        ({"temperature": "hot"}, "temperature", "0 to 100"),
        ({"max_frames": 10**6}, "max_frames", "15000"),
        ({"sample_rate": 5}, "sample_rate", "8000"),
        ({"sample_rate": 44100, "response_format": "opus"}, "sample_rate", "48000"),
    ],
)
def test_a_bad_field_is_named_in_the_official_error_shape(client, fields, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as refused:
        create(client, extra_body=fields)
    assert (ErrorObject.model_validate(refused.value.body).param, refused.value.type) == (
        param,
        "invalid_request_error",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_windows_saves_it_sounds_the_same(server, encoding):
    text = json.dumps(body_for(2, input="Grüße", seed=1), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    saved = server.http.post("/v1/audio/speech", content=text.encode(encoding))
    assert saved.content == server.post(2, input="Grüße", seed=1).content


FIELDS = [
    *("input", "voice", "instructions", "response_format", "stream_format", "stream", "speed", "language", "seed"),
    *("sample_rate", "trim_silence", "stream_text", "min_frames", "ref_audio", "ref_text", "marks", *SAMPLING_FIELDS),
]


@settings(max_examples=150)
@given(st.sampled_from(FIELDS), ANY_JSON)
def test_no_value_of_any_field_is_a_server_error(server, field, value):
    response = server.http.post("/v1/audio/speech", content=json.dumps(body_for(1) | {field: value}))
    assert response.status_code == 200 or response.json()["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff\xfe\x00", b"[" * 100_000, b'{"seed": ' + b"9" * 5000 + b"}"], ids=len
)
def test_a_body_that_is_no_object_is_refused(server, body):
    assert server.http.post("/v1/audio/speech", content=body).json()["error"]["code"] == "invalid_json"


def test_a_wrong_route_has_the_same_shape(server):
    answers = [server.http.get(path) for path in ("/v1/nothing", "/v1/audio/speech", "/page/../app.py", "/docs")]
    assert [answer.json()["error"]["code"] for answer in answers] == [
        "not_found",
        "method_not_allowed",
        *["not_found"] * 2,
    ]


@pytest.mark.parametrize("checkpoint", [TINY_WIDE, TINY_DESIGN], ids=["styled", "designed"])
def test_instructions_reach_a_checkpoint_that_takes_them_and_the_operators_keys_are_the_defaults(checkpoint):
    own = [
        "batch.rows=1",
        "input.instruct=Slowly, sadly",
        "max_frames=4",
        "min_frames=4",
        "sampler=greedy",
        "output.sample_rate=8000",
    ]
    with serving(*TALKER, f"model.checkpoint={checkpoint}", *own) as server:
        for fields, instruct in (({}, "Slowly, sadly"), ({"instructions": "Shout."}, "Shout.")):
            response = server.post(None, voice="alloy", **fields)
            request = SpeechRequest("Hello there.", instruct=instruct, min_frames=4, max_frames=4)
            assert_same_sound(response.content, server.pipeline.generate(request).audio)
            assert "x-stepgraph-warning" not in response.headers
        assert len(server.post(None, max_frames=2).content) == 2 * FRAME_BYTES  # pcm has no header, so it is 24 kHz
        asked = ({"response_format": "wav"}, {"sample_rate": 16000})
        assert [server.post(1, **fields).headers["x-sample-rate"] for fields in asked] == ["8000", "16000"]


def test_a_dialogue_is_served_in_the_voices_of_the_operators_prefix(device):
    request = dialogues.case_request("prefix_two")
    prefix = [f"input.{key}={value}" for key, value in vars(request).items() if key.startswith("prefix")]
    prefix.append(f"guidance.filter_k={request.guidance_filter_k}")
    own = ["sampler=greedy", "cache.capacity=208", "batch.rows=2", f"device={device}"]
    body = {"input": request.text, "guidance_scale": request.guidance_scale, "max_frames": 6, "min_frames": None}
    with serving(*dialogues.QUICK, *ON_CPU, *prefix, *own) as server:
        response = server.post(**body, response_format="wav", stream=False, voice="echo", instructions="Fast.")
        audio, rate = soundfile.read(io.BytesIO(response.content), dtype="int16")
        assert (rate, server.pipeline.setup.encoders.loaded) == (server.pipeline.sample_rate, {})
        assert_same_sound(audio.tobytes(), server.pipeline.generate(replace(request, max_frames=6)).audio)
        np.testing.assert_allclose(audio[:2000] / 32768, dialogues.case_output("prefix_two")[1][:2000], atol=1e-4)
        with server.socket() as line:
            tell(line, "start", **body | {"input": None}, marks=True)
            for part in (request.text[:7], request.text[7:]):
                tell(line, "text", text=part)
            tell(line, "end")
            assert hear(line, "done", "error")[0] == audio.tobytes()
            script = "[S1] It’s late. [S2] Yes."
            tell(line, "start", guidance_scale=request.guidance_scale, marks=True, speed=2)
            say(line, script)
            sound, events = hear(line, "done", "error")
        words = server.pipeline.generate(replace(request, text=script, max_frames=None)).timestamps
    marks = [event for event in events if event["type"] == "mark"]
    assert [mark["text"] for mark in marks] == ["[S1]", " It’s", " late. [S2]", " Yes."]
    assert [mark["start"] for mark in marks[1:]] == [round(seconds * rate / 2) for _, seconds in words]
    assert (marks[-1]["end"], {mark["exact"] for mark in marks}) == (len(sound) // 2, {True})


def test_the_example_in_the_docs_runs(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = doc_blocks("guides/serve.md", "python")
    exec(example.replace("http://127.0.0.1:8000", server.url), {})
    assert soundfile.info("hello.mp3").duration > 0.1
