"""A model that ends by itself before it has read its streamed text, and voices that a model makes up."""

from dataclasses import replace

import httpx
import pytest

from stepgraph import InputError, Qwen3TTS, SpeechRequest
from stepgraph.pipelines.speech import unread
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from tests.serving import ENDS_SOON, TALKER, hear, say, serving, tell
from tests.support import TINY_DESIGN, EndsSoon, tiny_talker

FIRST, SECOND = "Go.", "The first ferry left a long silver line."


@pytest.fixture
def takes(monkeypatch):
    """Gets each take's text and seed. `takes.frames` are the takes' lengths, and the last is that of all later ones."""

    class Takes(list):
        frames = (2,)

    noted = Takes()

    def begin(writer, piece, take, usual=PromptedPieces.begin):
        frames = noted.frames[min(len(noted), len(noted.frames) - 1)]
        noted.append((piece.text.strip(), take.seed))
        return usual(writer, piece, take._replace(min_frames=min(frames, take.max_frames)))

    monkeypatch.setattr(PromptedPieces, "begin", begin)
    return noted


@pytest.fixture(scope="module")
def talker():
    with tiny_talker(sampler=EndsSoon()) as loaded:
        yield loaded


def test_a_piece_of_which_nothing_was_delivered_is_made_again(talker, takes):
    takes.frames = 2, 50
    speech = talker.generate(SpeechRequest(SECOND, stream_text=True))
    assert (speech.finish_reason, len(speech.codes), speech.warnings) == ("end", 50, ())
    assert ([text for text, _ in takes], len({seed for _, seed in takes})) == ([SECOND] * 2, 2)


def test_a_stream_goes_on_from_the_last_sentence_that_it_reached_and_warns(talker, takes):
    takes.frames = 12, 50
    text = f"{FIRST} {SECOND}"
    with talker.stream(SpeechRequest(text, stream_text=True)) as stream:
        frames = sum(len(chunk.codes) for chunk in stream)
    assert ([said for said, _ in takes], frames, stream.finish_reason) == ([text, SECOND], 62, "end")
    assert [text[piece.text_start : piece.text_end].strip() for piece in stream.pieces] == [FIRST, SECOND]
    assert ["went on" in warning for warning in stream.warnings] == [True]


def test_it_tries_a_bounded_number_of_times_and_never_past_max_frames(talker, takes):
    request = SpeechRequest(SECOND, stream_text=True)
    assert (talker.generate(request).finish_reason, len(takes)) == ("text_unread", 1 + unread.MOST_RETRIES)
    takes.frames = (6,)
    with talker.stream(replace(request, max_frames=15)) as stream:
        assert sum(len(chunk.codes) for chunk in stream) == 15
    assert stream.finish_reason == "max_frames"


def test_the_socket_marks_no_unread_word_and_http_breaks_off(takes):
    with serving(*TALKER, ENDS_SOON) as server, server.socket() as line:
        tell(line, "start", marks=True)
        say(line, SECOND)
        _, messages = hear(line, "done", "error")
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            server.http.post("/v1/audio/speech", json={"input": SECOND, "response_format": "pcm", "stream_text": True})
    marked = "".join(message["text"] for message in messages if message["type"] == "mark")
    assert (messages[-1]["finish_reason"], SECOND.startswith(marked), "silver" in marked) == (
        "text_unread",
        True,
        False,
    )
    assert any("unread" in message["message"] for message in messages if message["type"] == "warning")


def test_a_designed_voice_stays_one_piece_or_is_refused_and_a_break_says_that_it_changes(takes, monkeypatch):
    monkeypatch.setattr(Qwen3TTS, "longest_piece", 45)
    request = SpeechRequest(f"{SECOND} {SECOND}", instruct="Deep.", stream_text=False)
    with tiny_talker(TINY_DESIGN, sampler=EndsSoon()) as designer:
        assert (designer.generate(request).warnings, len(takes)) == ((), 1)
        with pytest.raises(InputError, match=r"holds a voice for only one piece.*task=generate"):
            designer.check(replace(request, text=f"{SECOND} " * 4))
        for text in ('Go. <break time="1s"/> Stay.', iter(["Go.", ' <break time="1s"/> Stay.'])):
            (warning,) = designer.generate(replace(request, text=text)).warnings
            assert "voice changes" in warning
