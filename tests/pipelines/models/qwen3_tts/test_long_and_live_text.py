"""Text of several pieces, and text that is still being written."""

import asyncio
import itertools
import queue
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from stepgraph import InputError, Qwen3TTS, SpeechRequest, StaticCache
from stepgraph.pipelines.contract.results import Chunk, FinishedPiece
from stepgraph.pipelines.models.qwen3_tts import prompt
from stepgraph.pipelines.speech.planner import VOICE_CHANGES
from stepgraph.pipelines.streams.text_feed import READ_AHEAD
from tests.support import (
    CASES,
    DATA,
    TINY_DESIGN,
    EndsSoon,
    assert_same_speech,
    at_rest,
    case_output,
    case_request,
    engine_of,
    running_ahead,
    slowly,
    tiny_talker,
    wait_until,
    watched_batches,
)

SENTENCES = [
    "Dr. Lee came at noon.",
    "It cost 3.14 pounds!",
    "The boat had gone.",
    "今天天气很好，我们去公园。",
    "So we walked.",
]
TEXT = " ".join(SENTENCES)
STREAMED = replace(case_request("long"), stream_text=True, min_frames=30, max_frames=30)


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(Qwen3TTS, "longest_piece", 25)
    monkeypatch.setattr(Qwen3TTS, "shortest_live_piece", 10)


@pytest.fixture(scope="module")
def talker(device):
    """A few frames a piece."""
    with tiny_talker(device=device, rows=2, sampler=EndsSoon()) as talker:
        yield running_ahead(talker)


@pytest.fixture(scope="module")
def plain(device):
    with tiny_talker(device=device, rows=2) as talker:
        yield talker


def cut(text, size):
    return (text[start : start + size] for start in range(0, len(text), size))


def test_pieces_share_a_batch_have_their_own_seeds_and_join_in_order(talker, short_pieces, monkeypatch):
    batches = watched_batches(talker, monkeypatch)
    stream = talker.stream(SpeechRequest(TEXT, seed=5, speaker="vivian"))
    chunks, seeds = list(stream), [piece.seed for piece in stream.pieces]
    assert (stream.finish_reason, seeds[0], len(set(seeds)), max(map(len, batches))) == ("end", 5, 5, 2)
    alone = [talker.generate(SpeechRequest(s, seed=n, speaker="vivian")) for s, n in zip(SENTENCES, seeds, strict=True)]
    assert_same_speech(chunks, *(np.concatenate([getattr(a, key) for a in alone]) for key in ("codes", "audio")))


def test_every_piece_of_a_clone_starts_from_the_reference(short_pieces, device):
    request = case_request("clone_long_reference")
    with tiny_talker(DATA / "tiny-0.6B-Base", device, rows=2) as talker:
        speech = talker.generate(replace(request, text=f"{request.text} " * 3, min_frames=None, max_frames=None))
    codes, audio = case_output("clone_long_reference")
    assert_same_speech([speech], np.tile(codes, (3, 1)), np.tile(audio, 3))


def test_ten_thousand_characters_are_spoken_in_full_with_few_pieces_in_memory(device, monkeypatch):
    text, spoken, tokens = " ".join(f"Boat {n} came in late." for n in range(450)), [], prompt.turn_tokens
    monkeypatch.setattr(
        prompt, "turn_tokens", lambda piece, tokenizer: spoken.append(piece) or tokens("Hi.", tokenizer)
    )
    with tiny_talker(device=device, rows=2, sampler=EndsSoon()) as talker:
        stream = talker.stream(SpeechRequest(text))
        assert at_rest(talker) == []
        assert sum(isinstance(event, FinishedPiece) for event in stream.mailbox.events) == 4
        frames = sum(len(chunk.codes) for chunk in stream)
    assert len(text) > 10_000
    assert text in " ".join(spoken)
    assert (stream.finish_reason, len(stream.pieces)) == ("end", 27)
    assert frames == sum(piece.frames for piece in stream.pieces) >= 54


def test_frame_bounds_are_the_whole_requests_and_a_cut_is_reported(talker, short_pieces, caplog):
    whole = talker.generate(SpeechRequest(TEXT))
    part = talker.generate(SpeechRequest(TEXT, max_frames=5))
    assert_same_speech([part], whole.codes[:5], whole.audio[: 5 * 1920])
    assert (part.finish_reason, "before the end of its text" in caplog.text) == ("max_frames", True)
    caplog.clear()
    assert len(talker.generate(SpeechRequest(TEXT, min_frames=40, max_frames=40)).codes) == 40
    assert len(talker.generate(SpeechRequest(TEXT, min_frames=41)).codes) >= 41 > len(whole.codes)
    assert not caplog.text


def test_a_piece_that_is_cut_is_named_and_the_rest_is_spoken(short_pieces, caplog):
    with tiny_talker(cache=StaticCache(capacity=36), sampler=EndsSoon()) as talker:
        with pytest.raises(InputError, match="takes 85 positions"):
            talker.stream(SpeechRequest("Hi there. " + "龘" * 25))
        stream = talker.stream(SpeechRequest("Hi. " + "1" * 25 + " Bye.", language="en"))
        list(stream)
    assert [piece.finish_reason for piece in stream.pieces] == ["end", "cache_full", "end"]
    assert (stream.finish_reason, "Piece 2: The speech was cut" in caplog.text) == ("cache_full", True)


def test_voice_design_keeps_a_text_in_one_piece_or_refuses_it_or_says_where_its_voice_changes(short_pieces, caplog):
    with tiny_talker(TINY_DESIGN, sampler=EndsSoon()) as talker:
        whole = talker.generate(SpeechRequest(TEXT, instruct="Deep."))
        assert (len(whole.pieces), whole.warnings, caplog.text) == (1, (), "")
        with pytest.raises(InputError, match=r"holds a voice for only one piece.*raise cache\.capacity"):
            talker.check(SpeechRequest(TEXT * 2, instruct="Deep."))
        for text in ('One. <break time="1s"/> Two. <break time="1s"/> Three.', iter([TEXT])):
            caplog.clear()
            parted = talker.generate(SpeechRequest(text, instruct="Deep.", stream_text=False))
            assert (parted.warnings, caplog.text.count("The voice changes")) == ((VOICE_CHANGES,), 1)


@pytest.mark.parametrize("name", ["auto_stream", "english", "design_auto_stream", "clone_short_reference"])
def test_text_cut_anywhere_gives_what_the_original_made_of_all_of_it(name, device):
    request = case_request(name)
    with tiny_talker(DATA / CASES[name]["checkpoint"], device) as talker:
        for fragments in (slowly(cut(request.text, 1), talker), cut(request.text, 7)):
            assert_same_speech([talker.generate(replace(request, text=fragments))], *case_output(name))


def test_live_text_of_several_pieces_is_the_same_however_it_is_cut(talker, short_pieces, early_ends):
    whole = talker.generate(SpeechRequest(TEXT, stream_text=True))
    for fragments in (iter([TEXT]), slowly(cut(TEXT, 1), talker), slowly(cut(TEXT, 9), talker)):
        assert_same_speech([talker.generate(SpeechRequest(fragments))], whole.codes, whole.audio)


def test_speech_starts_with_the_first_word_and_a_dry_row_waits_and_holds_up_nobody(plain):
    whole, written = plain.generate(STREAMED), queue.SimpleQueue()
    stream = plain.stream(replace(STREAMED, text=iter(written.get, None)))
    first_word = STREAMED.text.index(" ") + 1
    written.put(STREAMED.text[:first_word])
    opening = next(stream)
    (sequence,) = at_rest(plain)
    assert_same_speech([plain.generate(case_request("english"))], *case_output("english"))
    sent = [opening, *(event for event in stream.mailbox.events if isinstance(event, Chunk))]
    assert sequence.frames == sum(len(chunk.codes) for chunk in sent)
    assert sequence.frames == sequence.prompt.fed_steps + 1
    written.put(STREAMED.text[first_word:])
    written.put(None)
    assert_same_speech([opening, *stream], whole.codes, whole.audio)


def test_an_endless_writer_is_read_only_so_far_and_let_go_on_close(plain):
    counter = itertools.count()
    with plain.stream(SpeechRequest("And so on. " for _ in counter)) as stream:
        next(stream)
        time.sleep(0.2)
    assert next(counter) * 11 < 4 * READ_AHEAD
    assert at_rest(plain) == []
    wait_until(lambda: all(thread.name != "stepgraph text" for thread in threading.enumerate()))


def test_closing_from_another_thread_wakes_a_reader_that_waits_for_text(plain):
    written = queue.SimpleQueue()
    stream = plain.stream(SpeechRequest(iter(written.get, None)))
    threading.Timer(0.05, stream.close).start()
    assert (list(stream), stream.finish_reason) == ([], "cancelled")
    written.put(None)


def test_a_writers_faults_reach_the_reader_after_what_it_wrote(talker, early_ends):
    def failing():
        yield "Hello there."
        raise ConnectionError("the writer hung up")

    heard = []
    with pytest.raises(ConnectionError, match="hung up"):
        heard.extend(talker.stream(SpeechRequest(failing())))
    whole = talker.generate(SpeechRequest("Hello there.", stream_text=True))
    assert_same_speech(heard, whole.codes, whole.audio)
    for fragments, message in [
        ([" ", ""], "empty"),
        (["Hi ", None], "item of the text is None"),
        ("龘，" * 99, "takes"),
    ]:
        with pytest.raises(InputError, match=message):
            talker.generate(SpeechRequest(iter(fragments)))
    assert at_rest(talker) == []


async def written_slowly(text):
    for fragment in cut(text, 5):
        await asyncio.sleep(0.002)
        yield fragment


def test_astream_gives_the_same_speech_and_leaves_the_event_loop_free(plain, monkeypatch):
    whole, ticked, launch = plain.generate(STREAMED), threading.Event(), engine_of(plain).output.launch

    def once_the_event_loop_has_run(*arguments):
        ticked.clear()
        assert ticked.wait(20)
        return launch(*arguments)

    async def tick():
        while True:
            ticked.set()
            await asyncio.sleep(0.001)

    async def speak(text):
        stream = plain.astream(replace(STREAMED, text=text))
        return [chunk async for chunk in stream], stream.finish_reason

    async def main():
        ticker = asyncio.create_task(tick())
        speeches = await asyncio.gather(
            *map(speak, [STREAMED.text, written_slowly(STREAMED.text), cut(STREAMED.text, 3)])
        )
        ticker.cancel()
        return speeches

    monkeypatch.setattr(engine_of(plain).output, "launch", once_the_event_loop_has_run)
    for chunks, reason in asyncio.run(main()):
        assert_same_speech(chunks, whole.codes, whole.audio)
        assert reason == "max_frames"


@pytest.mark.parametrize("doing", ["playing", "waiting"])
def test_astream_stops_when_its_task_is_cancelled(plain, doing):
    async def main():
        started, writer_stopped = asyncio.Event(), asyncio.Event()

        async def write():
            try:
                yield "One "
                await asyncio.sleep(99)
            finally:
                writer_stopped.set()

        async def listen():
            async for _ in stream:
                started.set()
                await asyncio.sleep(99 if doing == "playing" else 0)

        stream = plain.astream(SpeechRequest(write(), min_frames=50))
        task = asyncio.create_task(listen())
        await started.wait()
        await asyncio.sleep(0.1)
        task.cancel()
        await asyncio.wait_for(writer_stopped.wait(), 20)
        assert (stream.finish_reason, at_rest(plain)) == ("cancelled", [])

    asyncio.run(main())


def test_each_kind_of_stream_reports_a_bad_request(plain):
    async def read(request):
        return await anext(plain.astream(request))

    with pytest.raises(InputError, match="bob"):
        asyncio.run(read(SpeechRequest("Hi.", speaker="bob")))
    with pytest.raises(InputError, match="Use astream"):
        plain.stream(SpeechRequest(written_slowly("Hi.")))
