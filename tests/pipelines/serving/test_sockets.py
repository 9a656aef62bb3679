import time
from importlib.util import find_spec

import pytest
from hypothesis import given, settings, strategies as st
from websockets.exceptions import ConnectionClosed

from stepgraph import MusicRequest, SpeechRequest
from stepgraph.pipelines.models.magenta.model import REMOTE_CONTROLS
from tests import music
from tests.serving import ANY_JSON, FRAME_BYTES, ON_CPU, TALKER, assert_same_sound, hear, serving, tell
from tests.support import wait_until

TEXT = "The first ferry left a long silver line."
STYLE = list(range(12))


@pytest.fixture(scope="module")
def talker(device):
    with serving(*TALKER, f"device={device}", "batch.rows=2", "serve.idle_s=2") as running:
        yield running


@pytest.fixture(scope="module")
def band(device):
    with serving(*music.QUICK, *ON_CPU, f"device={device}", "batch.rows=1") as running:
        yield running


def say(line, *fragments):
    for fragment in fragments:
        tell(line, "text", text=fragment)
    tell(line, "end")


def test_sound_starts_before_the_text_ends_and_is_that_of_the_whole_text(talker):
    request = SpeechRequest(TEXT, speaker="vivian", stream_text=True, seed=3, min_frames=9, max_frames=9)
    expected = talker.pipeline.generate(request).audio
    with talker.socket() as line:
        tell(line, "start", voice="vivian", seed=3, min_frames=9, max_frames=9)
        tell(line, "text", text=TEXT[:12])
        (started,) = hear(line, "started", "error")[1]
        assert (started["seed"], started["sample_rate"], started["format"]) == (3, 24000, "pcm")
        say(line, TEXT[12:20], "", TEXT[20:])
        say(line, TEXT)  # it waits its turn
        for _ in range(2):
            sound, messages = hear(line, "done", "error")
            assert_same_sound(sound, expected)
            assert messages[-1] == {"type": "done", "finish_reason": "max_frames", "frames": 9}


def test_cancel_drops_all_that_was_asked_and_the_line_goes_on(talker):
    with talker.slowed(), talker.socket() as line:
        tell(line, "start", min_frames=200, max_frames=200)
        say(line, TEXT)
        say(line, TEXT)
        hear(line, "started")
        tell(line, "cancel")
        assert len(hear(line, "cancelled")[0]) < 20 * FRAME_BYTES
        talker.wait_until_idle()
        tell(line, "start", min_frames=2, max_frames=2)
        say(line, "Again.")
        sound, messages = hear(line, "done", "error")
        assert (len(sound), [message["type"] for message in messages]) == (2 * FRAME_BYTES, ["started", "done"])
        tell(line, "start", min_frames=200, max_frames=200)
        say(line, TEXT)
        hear(line, "started")
    talker.wait_until_idle()  # a hang-up does the same


def test_a_bad_message_gets_one_error_and_the_line_goes_on(talker):
    with talker.socket() as line:
        mistakes = {
            "invalid_json": lambda: line.send(b"\x00"),
            "invalid_value": lambda: tell(line, "shout"),
            "voice_not_found": lambda: tell(line, "start", voice="nobody"),
            "string_above_max_length": lambda: say(line, " ", "a" * 4096, "and more"),
            "timeout": lambda: tell(line, "text", text="Then nothing "),
        }
        for code, make in mistakes.items():
            make()
            assert hear(line, "error", "done")[1][-1]["error"]["code"] == code
        talker.wait_until_idle()
        tell(line, "end")
        tell(line, "start", max_frames=1)
        say(line, "Fine.")
        assert hear(line, "done", "error")[1][-1]["type"] == "done"
        line.send("a" * 300_000)
        assert hear(line, "error")[1][-1]["status"] == 413


def test_steered_music_declares_its_format_and_is_what_its_changes_replay(band):
    style = {"prompt": "disco funk"} if find_spec("ai_edge_litert") else {"style_tokens": STYLE[::-1]}
    with band.socket("music") as line:
        tell(line, "start", style_tokens=STYLE, seed=4, guidance={"style": 0}, max_frames=14, lead_ms=0)
        (started,) = hear(line, "started", "error")[1]
        began = time.monotonic()
        assert (started["sample_rate"], started["channels"], started["format"]) == (48000, 2, "pcm")
        tell(line, "steer", notes=[60, 64], guidance={"style": 2}, **style)
        sound, messages = hear(line, "done", "error")
    assert time.monotonic() - began > 10 * 0.04  # it comes at the pace at which it plays
    changes = [message["change"] for message in messages if message["type"] == "changed"]
    assert any(change.get("notes") == [60, 64] and change["frame"] > 0 for change in changes)
    assert len({tuple(change["style_tokens"]) for change in changes if "style_tokens" in change}) == 2
    replay = MusicRequest(schedule=changes, seed=4, guidance_style=0, max_frames=14)
    assert_same_sound(sound, band.pipeline.generate(replay).audio)


def test_music_names_no_file_and_a_newcomer_is_refused_while_every_row_plays(band):
    recording = str(music.DATA / "cases.json")
    with band.socket("music") as line:
        for kind, fields in [
            ("steer", {"notes": [60]}),
            ("start", {"blend": [{"audio": recording}]}),
            ("start", {"prompt_audio": recording}),
            ("start", {"guidance": 3}),
        ]:
            tell(line, kind, **fields)
            assert hear(line, "error", "started")[1][-1]["status"] == 400
        tell(line, "start", midi_file=recording, schedule_file=recording)
        assert hear(line, "error", "started")[1][-1]["type"] == "started"
        for fields in ({"prompt_audio": recording}, {"blend": [{"audio": recording}]}, {"notes": [200]}):
            tell(line, "steer", **fields)
            assert "cases.json" not in hear(line, "error")[1][-1]["error"]["message"]
        with band.socket("music") as newcomer:
            tell(newcomer, "start")
            assert hear(newcomer, "error", "started")[1][-1]["status"] == 429
            with pytest.raises(ConnectionClosed, match="1013"):
                newcomer.recv()
        tell(line, "stop")
        assert hear(line, "done")[1][-1]["finish_reason"] == "cancelled"
    band.wait_until_idle()
    assert band.post().status_code == 404


def test_no_value_of_any_control_is_a_server_error_or_stops_the_music(band):
    with band.socket("music", max_queue=None) as line:
        tell(line, "start", guidance={"style": 0})

        @settings(max_examples=200)
        @given(st.sampled_from(REMOTE_CONTROLS), ANY_JSON)
        def steer(key, value):
            tell(line, "steer", **{key: value})

        steer()
        tell(line, "steer", notes=[1, 2, 3])
        messages = []
        while not any(message.get("change", {}).get("notes") == [1, 2, 3] for message in messages):
            messages += hear(line, "changed")[1]
    band.wait_until_idle()
    assert {message["status"] for message in messages if message["type"] == "error"} == {400}


def test_music_stops_when_its_caller_leaves(band, caplog):
    with band.socket("music") as line:
        tell(line, "start")
        hear(line, "started")
    wait_until(lambda: band.metric("rows_in_use") == 0)
    assert caplog.text == ""
