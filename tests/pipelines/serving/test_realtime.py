"""The speaking part of the Realtime API, through OpenAI's own client."""

import base64

import openai
import pytest
from hypothesis import given, settings, strategies as st
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.sync.client import connect

from stepgraph import SpeechRequest
from tests.serving import ANY_JSON, ENDS_SOON, FRAME_BYTES, TALKER, assert_same_sound, hear, serving, tell
from tests.support import doc_blocks

TEXT, KEY = "The first ferry left.", "s3cret"
EVENTS = TypeAdapter(RealtimeServerEvent)
pytestmark = pytest.mark.usefixtures("early_ends")


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPGRAPH_API_KEY", KEY)
        with serving(*TALKER, "batch.rows=2", ENDS_SOON) as running:
            yield running


@pytest.fixture
def line(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY).realtime.connect(model="gpt-realtime") as connection:
        assert until(connection, "session.created")[0].session.audio.output.format.rate == 24000
        yield connection


def until(line, *kinds):
    """Each event must fit the client's own types."""
    events = []
    while not (events and events[-1].type in kinds):
        events.append(EVENTS.validate_json(line.recv_bytes()))
    return events


def item(text=TEXT, **part):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text} | part]}


def deltas(events, kind):
    return [event.delta for event in events if event.type == f"response.output_{kind}.delta"]


def sound_of(events):
    return b"".join(map(base64.b64decode, deltas(events, "audio")))


def test_an_item_comes_back_as_sound_and_a_transcript(server, line):
    line.session.update(session={"type": "realtime", "audio": {"output": {"voice": "vivian"}}, "seed": 3, "tools": []})
    assert until(line, "session.updated", "error")[-1].session.audio.output.voice == "vivian"
    for text in ("The first", "Dropped.", "ferry left."):
        line.conversation.item.create(item=item(text) | {"id": text})
    line.conversation.item.delete(item_id="Dropped.")
    until(line, "conversation.item.deleted")
    line.response.create(response={"metadata": {"turn": "1"}})
    events = until(line, "response.done", "error")
    assert [event.type for event in events if not event.type.endswith(".delta")] == [
        *("response.created", "response.output_item.added", "conversation.item.added", "response.content_part.added"),
        *("response.output_audio.done", "response.output_audio_transcript.done", "response.content_part.done"),
        *("response.output_item.done", "conversation.item.done", "response.done"),
    ]
    expected = server.pipeline.generate(SpeechRequest(TEXT, speaker="vivian", seed=3, stream_text=True))
    assert_same_sound(sound_of(events), expected.audio)
    response = events[-1].response
    assert "".join(deltas(events, "audio_transcript")) == response.output[0].content[0].transcript == TEXT
    assert (response.status, response.metadata, response.usage.output_tokens) == ("completed", {"turn": "1"}, 2)
    line.response.create()  # each item is said once
    assert "no language model" in until(line, "error", "response.done")[-1].error.message


def test_a_response_has_its_own_input_format_and_limit(line):
    own = {"audio": {"output": {"format": {"type": "audio/pcmu"}}}, "max_output_tokens": 1, "conversation": "none"}
    line.response.create(response=own | {"input": [item()]})
    events = until(line, "response.done", "error")
    details = events[-1].response.status_details
    assert (len(sound_of(events)), details.type, details.reason) == (640, "incomplete", "max_output_tokens")
    assert not any(event.type.startswith("conversation") for event in events)


def test_a_cancel_frees_the_row_and_the_session_goes_on(server, line):
    with server.slowed():
        line.response.create(response={"input": [item(TEXT * 9)], "min_frames": 200})
        name = until(line, "response.output_audio.delta")[-1].item_id
        line.response.cancel()
        events = until(line, "response.done")
    response = events[-1].response
    assert (response.status, response.status_details.reason) == ("cancelled", "client_cancelled")
    assert (len(sound_of(events)) < 20 * FRAME_BYTES, len(response.output[0].content[0].transcript) < 60) == (
        True,
        True,
    )
    server.wait_until_idle()
    line.conversation.item.truncate(item_id=name, content_index=0, audio_end_ms=40)
    line.response.cancel(event_id="late")
    truncated, refused = until(line, "error")
    assert (truncated.item_id, refused.error.code, refused.error.event_id) == (
        name,
        "response_cancel_not_active",
        "late",
    )
    line.response.create(response={"input": [item()]})
    assert until(line, "response.done")[-1].response.status == "completed"


def test_a_response_that_cannot_be_made_fails(line):
    line.response.create(response={"input": [item("龘，" * 99)]})
    *_, refused, done = until(line, "response.done")
    assert (done.response.status, done.response.status_details.error.code) == ("failed", refused.error.code)


@pytest.mark.parametrize(
    ("event", "words"),
    [
        ({"type": "input_audio_buffer.append", "audio": "AAAA"}, "takes no audio"),
        ({"type": "conversation.item.create", "item": item(None, type="input_audio", audio="AAAA")}, "takes no audio"),
        ({"type": "session.update", "session": {"audio": {"input": {"turn_detection": {}}}}}, "takes no audio"),
        ({"type": "session.update", "session": {"tools": [{"type": "function", "name": "f"}]}}, "for tools"),
        ({"type": "response.create", "response": {"tool_choice": "required"}}, "for tools"),
        ({"type": "conversation.item.create", "item": {"type": "function_call_output"}}, "for tools"),
        ({"type": "response.create", "response": {"output_modalities": ["text"]}}, "always sound"),
        ({"type": "session.update", "session": {"voice": "vivian"}}, "session.audio.output"),
        ({"type": "session.update", "session": {"audio": {"output": {"voice": "nobody"}}}}, "does not have"),
        ({"type": "conversation.item.create", "item": item("a" * 4097)}, "limit of 4096"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_it_cannot_do_gets_a_clear_error(line, event, words):
    line.send(event)
    assert words in EVENTS.validate_json(line.recv_bytes()).error.message


def test_a_browser_sends_the_key_as_openai_has_it_and_no_value_is_a_server_error(server):
    protocols = ["realtime", f"openai-insecure-api-key.{KEY}"]
    places = [
        lambda value: ("session.update", {"session": value}),
        lambda value: ("session.update", {"session": {"audio": {"output": {"format": value}}}}),
        lambda value: ("session.update", {"session": {"audio": {"output": {"voice": value}}}}),
        lambda value: ("session.update", {"session": {"max_output_tokens": value, "tool_choice": value}}),
        lambda value: ("conversation.item.create", {"item": item() | {"content": value}}),
        lambda value: ("conversation.item.create", {"item": item() | {"id": value}, "previous_item_id": value}),
        lambda value: ("conversation.item.truncate", {"item_id": value}),
        lambda value: ("response.create", {"response": value}),
        lambda value: ("response.create", {"response": {"input": value}}),
        lambda value: ("response.cancel", {"response_id": value}),
    ]
    with connect(f"ws://127.0.0.1:{server.port}/v1/realtime", subprotocols=protocols, proxy=None) as raw:

        @settings(max_examples=200)
        @given(st.sampled_from(places), ANY_JSON)
        def send(place, value):
            kind, fields = place(value)
            tell(raw, kind, **fields)
            tell(raw, "last", event_id="last")
            while (error := hear(raw, "error")[1][-1]["error"])["event_id"] != "last":
                assert error["type"] != "server_error"

        send()


def test_the_example_in_the_docs_runs(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = (block for block in doc_blocks("guides/voice-agent.md", "python") if "realtime" in block)
    exec(example.replace("http://127.0.0.1:8000", server.url).replace("unused", KEY), {})
    assert ((tmp_path / "hello.pcm").stat().st_size, capsys.readouterr().out) == (
        2 * FRAME_BYTES,
        "The number is four two.",
    )
