"""Only plain data crosses between a caller and the engine, so the two need not share a process."""

import asyncio
import io
import os
import pickle
import threading
import types
from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import LM, DialogueRequest, InputError, MusicRequest, SpeechRequest, TextRequest, TopP
from stepgraph.components.errors import StepgraphError
from stepgraph.pipelines.contract.live_text import TextInbox
from stepgraph.pipelines.contract.sequence import Hooks
from stepgraph.pipelines.engine import messages
from stepgraph.pipelines.engine.client import EngineClient, ThreadClient
from stepgraph.pipelines.engine.core import EngineCore
from stepgraph.pipelines.speech.planner import SpeechPlanner
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from tests import dialogues, music, songs
from tests.books import ENDS_SOON
from tests.language_models import save_tiny_lm
from tests.serving import CLONER, hear, say, serving, tell
from tests.support import (
    CASES,
    DATA,
    QUICK,
    TINY_BASE,
    TINY_CODEC,
    TINY_DESIGN,
    at_rest,
    case_output,
    case_request,
    tiny_talker,
    wait_until,
)

NOT_PLAIN = (torch.Tensor, torch.nn.Module, types.MethodType, types.GeneratorType, types.ModuleType)


class PlainPickler(pickle.Pickler):
    """Pickle itself refuses locks, open files and closures."""

    def reducer_override(self, value):
        assert not isinstance(value, NOT_PLAIN), f"a {type(value).__name__} crosses the boundary"
        return NotImplemented


class CopyingClient(ThreadClient):
    """Shares no message with its engine, as a process would not."""

    crossed = set()  # noqa: RUF012

    def __init__(self, model, setup, kernels):
        EngineClient.__init__(self)
        self.core = EngineCore(model, setup, kernels, lambda turn: self.mailroom.receive(self.copied(turn)))

    def copied(self, message):
        self.crossed.add(type(message))
        file = io.BytesIO()
        PlainPickler(file).dump(message)
        return pickle.loads(file.getvalue())

    def call(self, message):
        try:
            return self.copied(super().call(self.copied(message)))
        except Exception as error:
            raise self.copied(error) from None

    def send(self, command):
        super().send(self.copied(command))


@pytest.fixture
def crossed(monkeypatch):
    """Every pipeline gets a `CopyingClient`. The set gets the types of what it copies."""
    monkeypatch.setattr("stepgraph.pipelines.pipeline.ThreadClient", CopyingClient)
    monkeypatch.setattr(CopyingClient, "crossed", set())
    return CopyingClient.crossed


def test_the_talker_matches_its_original_across_the_boundary(crossed):
    for name, case in CASES.items():
        with tiny_talker(DATA / case["checkpoint"]) as talker:
            np.testing.assert_array_equal(talker.generate(case_request(name)).codes, case_output(name)[0])
    assert messages.TurnOutput in crossed


def test_the_other_families_match_their_originals_across_the_boundary(crossed, yue2):
    with dialogues.tiny_dialogue() as dialogue:
        for name in dialogues.CASES:
            dialogues.assert_as_original(dialogue.generate(dialogues.case_request(name)), name)
    with music.tiny_music() as instrument:
        for name in music.CASES:
            music.assert_as_original([instrument.generate(music.case_request(name))], name)
    with songs.tiny_song(yue2) as song:
        made = song.generate(songs.case_request("own_score"))
    songs.assert_as_original(made, "own_score")
    assert [phase.finish_reason is not None for phase in made.phases] == [True] * 3


def test_every_message_and_its_reply_survive_a_copy(crossed, command, tmp_path, early_ends):
    save_tiny_lm(tmp_path / "lm", "llama")
    with LM(tmp_path / "lm", device="cpu") as language_model:
        request = TextRequest("The tide", min_frames=3, max_frames=3, sampler=TopP())
        assert len(language_model.generate(request).codes) == 3
    with music.tiny_music() as instrument, instrument.stream(MusicRequest(style_tokens=[1] * 12)) as stream:
        instrument.client.call(messages.CheckRemote({"notes": [60]}))
        assert instrument.client.call(messages.LeastGigabytes(rows=1)) > 0
        stream.steer(temperature=0.5)
        with pytest.raises(InputError, match="top_k"):
            stream.steer(top_k=-1)
        next(stream)

    base = [
        f"model.checkpoint={TINY_BASE}",
        f"codec.checkpoint={TINY_CODEC}",
        f"input.ref_audio={DATA / 'ref_short.wav'}",
    ]
    with serving(*CLONER, base[-1], "input.xvector_only=true", ENDS_SOON[-1]) as server, server.socket() as line:
        tell(line, "text", text="Hello ")
        tell(line, "flush")
        say(line, "there.")
        assert hear(line, "done", "error")[1][-1]["type"] == "done"
        assert server.http.get("/health").status_code == 200
    assert command(*ENDS_SOON, *base, "input.xvector_only=true", "task=voice")[0] == 0
    design = [f"model.checkpoint={TINY_DESIGN}", f"codec.checkpoint={TINY_CODEC}", "input.instruct=Deep."]
    assert command(*ENDS_SOON, *design, "input.text=Yes.\n\nNo." + '<break time="1s"/>Go.')[0] == 0
    assert command(*QUICK, "task=benchmark", "task.repeats=1", "cache=flash", "profile=true")[0] == 0

    only_with_a_gpu = {messages.CountHeldBytes, messages.MeasureCopyRate}
    calls = [kind for kind in messages.Call.__subclasses__() if kind.__module__ == messages.__name__]
    kinds = {*calls, *messages.Command.__args__}
    assert kinds - only_with_a_gpu - crossed == set()


@pytest.mark.parametrize("hook", ["on_start", "before_step", "after_step", "after_chunk"])
def test_a_hook_that_raises_fails_its_own_request_alone(hook, monkeypatch):
    def raises(*arguments):
        raise ValueError("the hook broke")

    def begin(writer, piece, take, usual=PromptedPieces.begin):
        sequence = usual(writer, piece, take)
        if piece.text == "Bad.":
            sequence.hooks = type("Breaks", (Hooks,), {hook: raises})()
        return sequence

    monkeypatch.setattr(PromptedPieces, "begin", begin)
    good = SpeechRequest("Good.", min_frames=6, max_frames=6)
    with tiny_talker(rows=3) as talker:
        alone = talker.generate(good)
        first, bad, last = sorted(
            talker.as_completed([good, replace(good, text="Bad."), good]), key=lambda each: each.index
        )
        assert at_rest(talker) == []
    with pytest.raises(ValueError, match="the hook broke"):
        bad.result()
    assert first.result().codes.tolist() == last.result().codes.tolist() == alone.codes.tolist()


def test_as_completed_reads_lazily_gives_short_work_first_and_lets_no_refusal_stop_the_rest():
    read = []

    def requests():
        for frames in [30, 2, 0, *[2] * 20]:
            read.append(frames)
            yield SpeechRequest("Hi.", min_frames=frames, max_frames=frames) if frames else DialogueRequest("Hi")

    with tiny_talker(rows=2) as talker, talker.as_completed(requests()) as completions:
        refused = next(completions)
        assert (refused.index, type(refused.error), len(read)) == (2, InputError, 4)
        others = list(completions)
    assert (others[0].index, sorted(each.index for each in others)) == (1, [0, 1, *range(3, 23)])
    assert all(len(each.result().codes) == each.request.max_frames for each in others)


@pytest.mark.parametrize(
    ("arguments", "plans"),
    [
        (["input.text=Hi."], 1),
        (["input.text_file=book.md"], 2),
        (["task=batch", "task.requests_file=rows.csv", "task.output_dir=data"], 2),
    ],
)
def test_the_command_plans_each_request_once(command, tmp_path, monkeypatch, arguments, plans):
    (tmp_path / "book.md").write_text("# One\n\nYes.")
    (tmp_path / "rows.csv").write_text("text\nYes.\nNo.")
    planned = []
    plan = SpeechPlanner.plan
    monkeypatch.setattr(SpeechPlanner, "plan", lambda planner: planned.append(planner._request.text) or plan(planner))
    assert command(*ENDS_SOON, *arguments)[0] == 0
    assert len(planned) == len(set(planned)) == plans


def test_a_request_that_waits_for_text_costs_nothing_while_others_run(monkeypatch):
    looks = []
    take = TextInbox.take
    monkeypatch.setattr(TextInbox, "take", lambda inbox: looks.append(1) or take(inbox))
    may_end = threading.Event()

    def silent_writer():
        may_end.wait(60)
        yield "Hi."

    with tiny_talker(rows=2) as talker, talker.stream(SpeechRequest(silent_writer(), max_frames=2)):
        at_rest(talker)
        before = len(looks)
        talker.generate(SpeechRequest("Hello.", min_frames=20, max_frames=20))
        assert len(looks) == before
        may_end.set()
        wait_until(lambda: len(looks) > before)


def test_live_text_whose_source_is_cancelled_does_not_finish_as_end():
    async def cancelled_writer():
        yield "The first ferry "
        raise asyncio.CancelledError

    async def read(talker):
        stream = talker.astream(SpeechRequest(cancelled_writer()))
        async for _ in stream:
            pass
        return stream.finish_reason

    with tiny_talker() as talker:
        assert asyncio.run(read(talker)) == "cancelled"
        assert at_rest(talker) == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loaded_pipeline_raises_after_a_fork_and_goes_on_in_its_parent():
    request = SpeechRequest("Hi.", max_frames=2)
    with tiny_talker().load() as talker:
        child = os.fork()
        if not child:
            try:
                talker.generate(request)
            except StepgraphError as error:
                os._exit(7 if "fork" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert len(talker.generate(request).codes) == 2
