"""Text in and sound out, on our own protocol."""

import asyncio
import json
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from benchmarks.many_sockets import measure
from stepgraph import InputError, Qwen3TTS, SpeechRequest, Voice
from stepgraph.pipelines.serving import utterance_speaker
from stepgraph.pipelines.speech.shares import piece_seed
from tests.pipelines.models.csm.test_csm import save_tiny_csm
from tests.serving import ANY_JSON, ENDS_SOON, FRAME_BYTES, ON_CPU, TALKER, assert_same_sound, hear, say, serving, tell
from tests.support import wait_until

TEXT = "The first ferry left a long silver line."
pytestmark = pytest.mark.usefixtures("early_ends")


@pytest.fixture(scope="module")
def talker(device):
    with serving(*TALKER, f"device={device}", "batch.rows=2", "serve.idle_s=2") as running:
        yield running


@pytest.fixture(scope="module")
def brief(device):
    """A piece ends by itself, after its `min_frames` or else two."""
    with serving(*TALKER, f"device={device}", "batch.rows=4", ENDS_SOON) as running:
        yield running


@pytest.fixture
def no_pauses(monkeypatch):
    """So that a slow machine's are not taken for the writer's."""
    monkeypatch.setattr(utterance_speaker, "SHORT_PAUSE_SECONDS", 60)
    monkeypatch.setattr(utterance_speaker, "LONG_PAUSE_SECONDS", 60)


def kinds(events):
    return [(event["type"], event["id"]) for event in events]


def streamed(server, text, **fields):
    return server.pipeline.generate(SpeechRequest(text, stream_text=True, **fields)).audio


def test_sound_starts_before_the_text_ends_and_is_that_of_the_whole_text(talker, no_pauses):
    request = SpeechRequest(TEXT, speaker="vivian", stream_text=True, seed=3, min_frames=9, max_frames=9)
    expected = talker.pipeline.generate(request).audio
    with talker.socket() as line:
        tell(line, "start", voice="vivian", seed=3, min_frames=9, max_frames=9)
        tell(line, "text", text=TEXT[:12])
        (started,) = hear(line, "started", "error")[1]
        assert (started["seed"], started["sample_rate"], started["format"]) == (3, 24000, "pcm")
        say(line, TEXT[12:20], "", TEXT[20:])
        say(line, TEXT)  # it waits its turn
        for name in ("utterance_1", "utterance_2"):
            sound, messages = hear(line, "done", "error")
            assert_same_sound(sound, expected)
            assert messages[-1] == {"type": "done", "id": name, "finish_reason": "max_frames", "frames": 9}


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
            "timeout": lambda: tell(line, "text", text="Noth"),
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


def test_breaks_that_add_up_to_too_much_silence_are_refused_however_they_arrive(brief):
    breaks = ['One. <break time="10s"/> '] * 13
    refusal = "has breaks of 130 s in all, over the limit of 120"
    response = brief.post(input="".join(breaks))
    assert response.status_code == 400
    assert refusal in response.json()["error"]["message"]
    with brief.socket() as line:
        say(line, *breaks)
        assert refusal in hear(line, "error", "done")[1][-1]["error"]["message"]


def test_a_flush_speaks_all_that_was_sent_and_the_utterance_goes_on(brief, no_pauses):
    first, second = "Let me check that for you", ", it is on time."
    with brief.socket() as line:
        tell(line, "start", seed=3)
        tell(line, "flush", id="a")
        tell(line, "text", text=first, id="a")
        tell(line, "flush")
        assert hear(line, "flushed")[1] == [{"type": "flushed", "id": "a", "samples": 0}]
        sound, events = hear(line, "flushed", "error")
        assert (kinds(events), events[-1]["samples"]) == ([("started", "a"), ("flushed", "a")], len(sound) // 2)
        assert_same_sound(sound, streamed(brief, first, seed=3))
        brief.wait_until_idle()
        say(line, second)
        rest, events = hear(line, "done", "error")
    assert_same_sound(rest, streamed(brief, second, seed=piece_seed(3, 1)))
    assert events == [{"type": "done", "id": "a", "finish_reason": "end", "frames": len(sound + rest) // FRAME_BYTES}]


def test_max_frames_counts_over_flushes_and_the_rest_of_the_text_is_dropped(brief):
    with brief.socket() as line:
        tell(line, "start", max_frames=3)
        for _ in range(3):
            tell(line, "text", text="Go on. ")
            tell(line, "flush")
        sound, events = hear(line, "done", "error")
        assert (len(sound), events[-1]["finish_reason"]) == (3 * FRAME_BYTES, "max_frames")
        say(line, "Never said.")
        tell(line, "end", id="next")
        assert kinds(hear(line, "done", "error")[1]) == [("done", "next")]


def test_one_utterance_is_cancelled_and_the_others_are_spoken_in_their_order(talker):
    with talker.slowed(), talker.socket() as line:
        tell(line, "start", min_frames=200, max_frames=200)
        tell(line, "text", text=TEXT, id="long")
        tell(line, "start", min_frames=2, max_frames=2)
        for name in ("b", "c", "d"):
            tell(line, "text", text="Hello", id=name)
        for name in ("d", "c", "b"):
            say(line, " there.", id=name)
        tell(line, "text", text="More.", id="b")
        assert "has had its end" in hear(line, "error")[1][-1]["error"]["message"]
        tell(line, "cancel", id="c")
        assert hear(line, "cancelled")[1][-1] == {"type": "cancelled", "id": "c", "ids": ["c"]}
        wait_until(lambda: talker.slots)
        tell(line, "cancel", id="long")
        hear(line, "cancelled")
        for name in ("b", "d"):
            sound, events = hear(line, "done", "error")
            assert (len(sound), kinds(events)) == (2 * FRAME_BYTES, [("started", name), ("done", name)])
        tell(line, "cancel", id="b")
        assert hear(line, "cancelled")[1] == [{"type": "cancelled", "id": "b", "ids": []}]


@pytest.mark.parametrize("fragments", [[], [""], [" ", "\n"], ["…", "😀"]], ids=str)
def test_an_end_with_no_text_is_done(brief, fragments):
    with brief.socket() as line:
        say(line, *fragments)
        done = {"type": "done", "id": "utterance_1", "finish_reason": "end", "frames": 0}
        assert hear(line, "done", "error") == (b"", [done])


@pytest.mark.parametrize(
    ("kind", "fields", "name"),
    [
        ("text", {"text": "Hi.", "voice": "vivian"}, "utterance_1"),
        ("text", {"text": "Hi.", "temperature": 1}, "utterance_1"),
        ("end", {"text": "Hi."}, "utterance_1"),
        ("cancel", {"speed": 2}, None),
        ("start", {"input": "Hi."}, None),
        ("start", {"stream_format": "sse"}, None),
        ("start", {"stream": False}, None),
    ],
    ids=str,
)
def test_a_known_field_that_cannot_be_honoured_is_refused(brief, kind, fields, name):
    with brief.socket() as line:
        tell(line, kind, **fields)
        (event,) = hear(line, "error", "started", "done", "cancelled")[1]
    assert (event["id"], event["error"]["code"], event["error"]["param"]) == (
        name,
        "unsupported_parameter",
        [*fields][-1],
    )


def test_text_is_the_same_however_it_is_cut_and_its_marks_spell_it(brief, no_pauses, monkeypatch):
    monkeypatch.setattr(Qwen3TTS, "longest_piece", 25)
    monkeypatch.setattr(Qwen3TTS, "shortest_live_piece", 10)
    text = "Dr. Lee's 😀 cafe\u0301 is open. 今天很好，走吧。 It costs 3.14!"
    units = np.frombuffer(text.encode("utf-16-le"), "<u2").tolist()
    with brief.socket() as line:
        tell(line, "start", seed=1, marks=True, speed=1.25, sample_rate=16000)
        say(line, text)
        whole, events = hear(line, "done", "error")
        marks = events[1:-1]
        assert ("".join(mark["text"] for mark in marks), marks[-1]["end"]) == (text, len(whole) // 2)
        assert [mark["text"] for mark in marks if mark["exact"]] == [" is", "吧。", " 3.14!"]
        assert [mark["start"] for mark in marks] == sorted(mark["start"] for mark in marks)

        @settings(max_examples=6)
        @given(st.sets(st.integers(0, len(units))))
        def cut_at(cuts):
            for part in np.split(units, sorted({*cuts, text.index("😀") + 1})):
                tell(line, "text", text="".join(map(chr, part)))
                time.sleep(0.002)
            tell(line, "end")
            assert hear(line, "done", "error")[0] == whole

        cut_at()
        say(line, "Half \ud83d")
        assert "not valid Unicode" in hear(line, "done", "error")[1][-1]["error"]["message"]


def test_marks_claim_no_words_that_a_cancel_or_a_limit_cut_off(talker):
    with talker.socket() as line:
        for frames, ending in ((8, "done"), (200, "cancelled")):
            tell(line, "start", min_frames=frames, max_frames=frames, marks=True)
            say(line, TEXT * 8)  # more than 200 frames' worth, since a GPU may make them all before the cancel
            sound, events = hear(line, "mark")
            if ending == "cancelled":
                tell(line, "cancel")
            more, later = hear(line, ending)
            marks = [*events[1:], *later[:-1]]
            assert marks[-1]["start"] < len(sound + more) // 2 <= marks[-1]["end"] + 1
            assert (TEXT * (1 + frames // 30)).startswith("".join(mark["text"] for mark in marks))
            assert not any(mark["exact"] for mark in marks)


def test_sockets_that_wait_for_text_hold_no_row_and_no_place_in_the_queue(talker, monkeypatch):
    monkeypatch.setattr(utterance_speaker, "LONG_PAUSE_SECONDS", 60)
    monkeypatch.setattr(
        talker.admission, "settings", replace(talker.admission.settings, max_queue=1, max_wait_s=60, idle_s=60)
    )
    with ExitStack() as stack:
        lines = [stack.enter_context(talker.socket(max_queue=None)) for _ in range(6)]
        for line in lines:
            tell(line, "start", seed=1)
            tell(line, "text", text="Hel")
        assert (talker.post().status_code, talker.metric("streams")) == (200, 0)
        for line in lines[:2]:  # these take both rows, and run dry in the middle of a word
            tell(line, "text", text="lo the")
            hear(line, "started")
        assert talker.post().status_code == 200
        monkeypatch.setattr(utterance_speaker, "LONG_PAUSE_SECONDS", 0.5)
        talker.wait_until_idle()
        say(lines[0], "re.")
        later = streamed(talker, "there.", seed=piece_seed(1, 1))
        assert_same_sound(hear(lines[0], "done", "error")[0][-2 * len(later) :], later)


def test_a_pause_after_a_sentence_speaks_it_to_its_end(brief, monkeypatch):
    monkeypatch.setattr(utterance_speaker, "LONG_PAUSE_SECONDS", 600)
    with brief.socket() as line:
        tell(line, "start", marks=True, min_frames=30)
        tell(line, "text", text="Let me check that for you. ")
        while not (mark := hear(line, "mark")[1][-1])["exact"]:
            pass
        assert (mark["text"], mark["end"], brief.metric("streams")) == (" you.", 30 * 1920, 0)


def test_a_model_that_needs_whole_texts_starts_at_the_first_sentence_and_keeps_the_voice_it_made_up(
    tmp_path, no_pauses, monkeypatch
):
    save_tiny_csm(tmp_path)
    monkeypatch.setattr("stepgraph.pipelines.speech.prompted_pieces.budget_seconds", lambda _: 0.3)
    first, second = "The baker sold it.", "The queen found it."
    with serving(f"model.checkpoint={tmp_path}", "model=csm_1b", "sampler=greedy", "batch.rows=1", *ON_CPU) as server:
        with server.socket() as line:
            tell(line, "text", text=f"{first} T")
            hear(line, "started")
            say(line, second[1:])
            sound = hear(line, "done", "error")[0]
        opening = server.pipeline.generate(SpeechRequest(first))
        rest = server.pipeline.generate(SpeechRequest(second, voice=Voice(None, opening.codes, first)))
    assert_same_sound(sound, np.concatenate([opening.audio, rest.audio]))


def test_pythons_live_text_joins_surrogate_halves_too(brief):
    halves = brief.pipeline.generate(SpeechRequest(iter(["A\ud83d", "", "\ude00 b."])))
    assert halves.codes.tolist() == brief.pipeline.generate(SpeechRequest(iter(["A😀 b."]))).codes.tolist()
    with pytest.raises(InputError, match="half of a surrogate pair"):
        brief.pipeline.generate(SpeechRequest(iter(["A\ud83d"])))


def test_of_500_open_sockets_50_speak(brief, monkeypatch):
    monkeypatch.setattr(brief.admission, "settings", replace(brief.admission.settings, max_queue=50, max_wait_s=60))
    endings, _ = asyncio.run(measure(brief.url, sockets=500, speaking=50, frames=2))
    assert endings == {"max_frames": 50}


def test_an_utterance_that_has_begun_passes_a_drain():
    with serving(*TALKER, "batch.rows=1", ENDS_SOON) as brief, brief.socket() as line:
        tell(line, "text", text="One.")
        tell(line, "flush")
        hear(line, "flushed")
        brief.supervisor.drain()
        assert (brief.admission.is_busy, brief.post().status_code) == (True, 503)
        say(line, " Two.")
        assert hear(line, "done", "error")[1][-1]["frames"] == 4


def test_no_value_of_any_field_is_a_server_error(brief):
    with brief.socket(max_queue=None) as line:

        @settings(max_examples=100)
        @given(st.sampled_from(["text", "flush", "end", "start"]), st.sampled_from(["id", "text", "marks"]), ANY_JSON)
        def send(kind, field, value):
            line.send(json.dumps({"type": kind, "text": "Hi" if kind == "text" else None, field: value}))
            tell(line, "cancel")
            assert {event.get("status", 400) for event in hear(line, "cancelled")[1]} == {400}

        send()
