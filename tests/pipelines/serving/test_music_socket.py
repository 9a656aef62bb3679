import time
from importlib.util import find_spec

import pytest
from hypothesis import given, settings, strategies as st
from websockets.exceptions import ConnectionClosed

from stepgraph import MusicRequest
from stepgraph.pipelines.models.magenta.model import REMOTE_CONTROLS
from tests import music
from tests.serving import ANY_JSON, ON_CPU, assert_same_sound, hear, serving, tell
from tests.support import wait_until

STYLE = list(range(12))


@pytest.fixture(scope="module")
def band(device):
    with serving(*music.QUICK, *ON_CPU, f"device={device}", "batch.rows=1") as running:
        yield running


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
            ("start", {"midi_file": recording}),
            ("start", {"schedule_file": recording}),
            ("start", {"response_format": "mp3"}),
        ]:
            tell(line, kind, **fields)
            assert hear(line, "error", "started")[1][-1]["status"] == 400
        tell(line, "start")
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
