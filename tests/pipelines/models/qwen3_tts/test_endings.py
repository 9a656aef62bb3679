"""Speech always ends, and says why."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from stepgraph import Prompt, Sequence, SpeechRequest, TopK
from stepgraph.pipelines.engine.messages import Pacing
from stepgraph.pipelines.engine.progress import Pace, Progress
from stepgraph.pipelines.speech.prompted_pieces import LoopGuard
from tests.support import (
    EndsSoon,
    NeverEnds,
    assert_same_speech,
    case_output,
    case_request,
    first_sequence,
    tiny_talker,
)


@dataclass(frozen=True, kw_only=True)
class Stuck(TopK):
    def adjust(self, logits):
        return logits + 1e4 * (torch.arange(logits.shape[1], device=logits.device) == 7)


@pytest.fixture(scope="module")
def endless(device):
    with tiny_talker(device=device, sampler=NeverEnds()) as talker:
        yield talker


def test_a_missed_end_stops_at_the_texts_budget_unless_max_frames_is_given(endless, caplog):
    speech = endless.generate(SpeechRequest("Hi."))
    assert (len(speech.codes), speech.finish_reason) == (48, "budget")
    assert "missed its end" in caplog.text
    caplog.clear()
    speech = endless.generate(SpeechRequest("Hi.", max_frames=55))
    assert (len(speech.codes), speech.finish_reason, caplog.text) == (55, "max_frames", "")


@pytest.mark.parametrize(
    ("text", "slow_reading", "most"),  # seconds
    [
        *((text, 2, 6) for text in ("1次", "1。", "Huh?")),
        ("The first ferry left a long silver line on the water.", 7, 15),
        ("周末有空的话，我们一起去看电影吧。", 8, 15),
        ("$1,987,654", 7, 15),
    ],
)
def test_the_budget_leaves_room_for_slow_speech_and_no_more(text, slow_reading, most):
    talker = tiny_talker()
    assert slow_reading < 0.08 * first_sequence(talker, SpeechRequest(text)).limit.frames < most
    assert first_sequence(talker, SpeechRequest(text, min_frames=200)).limit.frames == 200


def test_mixed_scripts_end_in_bounded_time_and_the_next_request_is_served(endless):
    speech = endless.generate(SpeechRequest("สวัสดี好\ufffd🙂", stream_text=True))
    assert (speech.finish_reason, len(speech.codes) < 100) == ("budget", True)
    assert len(endless.generate(SpeechRequest("Next.", max_frames=3)).codes) == 3


def test_a_stuck_model_is_stopped_but_not_below_min_frames(device, caplog):
    with tiny_talker(device=device, sampler=Stuck()) as talker:
        for min_frames, frames in [(None, 50), (55, 55)]:  # four seconds are 50 frames
            speech = talker.generate(SpeechRequest("Hello.", min_frames=min_frames, max_frames=200))
            assert (len(speech.codes), len(speech.audio), speech.finish_reason) == (frames, frames * 1920, "loop")
    assert "stuck in a loop" in caplog.text


@pytest.mark.parametrize(
    ("codes", "stuck_at"),
    [([9, *[1, 2, 3] * 30], 51), ([*[5] * 49, 6] * 4, None), (list(range(9)) * 30, None)],
    ids=["a short cycle", "long pauses", "a long cycle"],
)
def test_what_counts_as_a_loop(codes, stuck_at):
    progress, slot = Progress(1, frames_per_second=12.5), np.zeros(1, np.int64)
    progress.start(0, Sequence(Prompt([slot[None]]), {}, hooks=LoopGuard()), Pace(Pacing.WHOLE))
    halts = (frame for frame, code in enumerate(codes, 1) if progress.looping(slot, slot + code))
    assert next(halts, None) == stuck_at


def test_an_end_before_the_text_was_read_is_reported(caplog):
    with tiny_talker(sampler=EndsSoon()) as talker:
        assert talker.generate(SpeechRequest("1" * 9, stream_text=True)).finish_reason == "text_unread"
    assert "unread" in caplog.text


def test_an_ordinary_end_gets_no_warning(caplog):
    with tiny_talker() as talker:
        assert_same_speech(
            [talker.generate(replace(case_request("english"), max_frames=None))], *case_output("english")
        )
    assert not caplog.text
