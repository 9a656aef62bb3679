"""How the engine keeps a device busy with many rows, without changing what any of them makes."""

import gc
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from stepgraph import InputError, MusicRequest
from stepgraph.components.codecs.base import Codec
from stepgraph.components.runtime.memory import free_unused_memory, freeze_objects
from stepgraph.components.runtime.streams import Readback
from stepgraph.pipelines.engine.messages import Pacing
from tests.music import tiny_music
from tests.own_parts import exactly
from tests.support import assert_same_speech, at_rest, engine_of, tiny_talker, watched_batches


@pytest.mark.parametrize("pacing", [Pacing.WHOLE, Pacing.STREAM])
def test_the_codecs_passes_are_spread_over_the_steps_and_sound_the_same(monkeypatch, pacing):
    requests = [exactly(24, seed=seed) for seed in range(4)]
    with tiny_talker() as talker:
        expected = [talker.generate(request) for request in requests]

    monkeypatch.setattr("stepgraph.components.codecs.base.PASS_VALUES", 1)  # so that a pass takes one row
    passes = Counter()  # by step
    with tiny_talker(rows=4) as talker:
        engine = engine_of(talker)
        launch = engine.output.launch

        def watched(chunks):
            passes[int(engine.progress.steps.max())] += 1
            return launch(chunks)

        monkeypatch.setattr(engine.output, "launch", watched)
        for each in talker.as_completed(requests, pacing):
            assert_same_speech([each.result()], expected[each.index].codes, expected[each.index].audio)
    if pacing is Pacing.WHOLE:  # a reader's own pace moves the steps
        assert [passes[step] for step in range(13, 21)] == [0, 1, 1, 2] * 2  # with no lags, it is [0, 0, 0, 4]


@pytest.mark.parametrize("pacing", [Pacing.REAL_TIME, Pacing.STREAM])
def test_only_listeners_with_sound_in_hand_get_long_chunks_which_sound_the_same(device, monkeypatch, pacing):
    requests = [exactly(40 + 3 * seed, seed=seed) for seed in range(8)]
    with tiny_talker(device=device) as talker:
        expected = [talker.generate(request) for request in requests]

    monkeypatch.setattr("stepgraph.components.codecs.streaming.FEWEST_LONG_ROWS", 2)
    monkeypatch.setattr(Codec, "pass_rows", 4)
    with tiny_talker(device=device, rows=8) as talker:
        streams = talker.streams(requests, pacing)
        at_rest(talker)
        heard = [list(stream) for stream in streams]
    for chunks, alone in zip(heard, expected, strict=True):
        assert_same_speech(chunks, alone.codes, alone.audio)
        lengths = [len(chunk.codes) for chunk in chunks]
        assert max(lengths[:8]) <= 4
        assert max(lengths) == (8 if pacing is Pacing.REAL_TIME else 4)


def test_streams_that_run_close_ahead_sound_as_they_do_alone_in_whatever_order_their_work_ends(device, monkeypatch):
    request = MusicRequest(max_frames=12)
    requests = [replace(request, seed=seed) for seed in range(3)]
    chance = np.random.default_rng(0)
    monkeypatch.setattr(Readback, "is_ready", property(lambda _: chance.random() < 0.3))
    with tiny_music(device, rows=3) as music:
        expected = [music.generate(each) for each in requests]
        chunks = list(zip(*music.streams(requests), strict=True))
    for own, alone in zip(zip(*chunks, strict=True), expected, strict=True):
        assert_same_speech(own, alone.codes, alone.audio)


def test_a_stream_that_is_not_read_holds_up_no_other_that_runs_close_ahead():
    with tiny_music(rows=3) as music:
        *unread, read = music.streams([MusicRequest(seed=seed, max_frames=12) for seed in range(3)])
        assert sum(len(chunk.codes) for chunk in read) == 12
        assert [stream.finish_reason for stream in unread] == [None, None]


def test_frozen_objects_are_collected_when_memory_is_freed():
    freed = []

    class Cycle:
        def __del__(self):
            freed.append(True)

    cycle = Cycle()
    cycle.itself = cycle
    freeze_objects()
    del cycle
    gc.collect()
    assert not freed
    free_unused_memory()
    assert freed


@pytest.fixture
def in_groups_of_two(monkeypatch):
    monkeypatch.setattr("stepgraph.pipelines.pipeline.STARTED_TOGETHER", 2)
    monkeypatch.setattr("stepgraph.pipelines.pipeline.ASYNCHRONOUS_DEVICES", ("cpu", "cuda"))


def test_a_batch_is_prefilled_while_it_is_planned_and_steps_only_once_it_is_whole(
    device, in_groups_of_two, monkeypatch
):
    requests = [exactly(6, seed=seed) for seed in range(7)]
    running = []  # when each request is planned
    with tiny_talker(device=device, rows=5) as talker:
        expected = [talker.generate(request) for request in requests]
        batches = watched_batches(talker, monkeypatch)
        plan = talker.model.plan

        def slow_plan(*arguments):
            time.sleep(0.02)  # in which the loop could take steps
            running.append(int(engine_of(talker).progress.running.sum()))
            return plan(*arguments)

        monkeypatch.setattr(talker.model, "plan", slow_plan)
        for speech, alone in zip(talker.generate(requests), expected, strict=True):
            assert_same_speech([speech], alone.codes, alone.audio)
    assert running == [0, 0, 2, 2, 4, 4, 5]
    assert len(batches[0]) == 5


def test_a_late_refusal_frees_the_rows_of_a_batchs_first_requests(in_groups_of_two, monkeypatch):
    with tiny_talker(rows=4) as talker:
        batches = watched_batches(talker, monkeypatch)
        with pytest.raises(InputError, match="nobody"):
            talker.generate([exactly(6), exactly(6), exactly(6, speaker="nobody")])
        assert at_rest(talker) == []
        assert all(len(batch) < 2 for batch in batches)
        assert len(talker.generate(exactly(3)).codes) == 3


def test_a_batch_in_groups_holds_up_no_stream_that_is_running(in_groups_of_two):
    with tiny_talker(rows=4) as talker, talker.stream(exactly(40)) as stream:
        first = talker._start([talker.prepare(exactly(6))], Pacing.WHOLE, more_follow=True)
        assert sum(len(chunk.codes) for chunk in stream) == 40
        assert sum(len(chunk.codes) for chunk in first[0]) == 6
