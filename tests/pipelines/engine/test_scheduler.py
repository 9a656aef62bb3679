"""Who gets a row, with no model."""

import time
from itertools import chain

import numpy as np
from hypothesis import given, strategies as st

from stepgraph import Prompt, Sequence
from stepgraph.components.cache.kv_cache import BLOCK_POSITIONS
from stepgraph.pipelines.engine.request_state import RequestState
from stepgraph.pipelines.engine.scheduler import Limits, Scheduler
from stepgraph.pipelines.engine.sequence import Limit


def arriving(scheduler, pieces=1, prompts=(1,), frames=10):
    """`prompts` are the positions of each branch."""
    prompt = Prompt([np.zeros((positions, 1), np.int64) for positions in prompts])
    request = RequestState((Sequence(prompt, {}, limit=Limit(frames)) for _ in range(pieces)), lambda: None, paced=True)
    scheduler.submit([request])
    return request


def holders(scheduler, turns=8):
    for _ in range(turns):
        scheduler.admit()
    return [slot.request for slot in scheduler.slots.values()]


def finish(scheduler, request):
    for number in [number for number, slot in scheduler.slots.items() if slot.request is request]:
        scheduler.release(number)
    request.sequences.clear()


def held_blocks(scheduler):
    return [block for slot in scheduler.slots.values() for block in chain(*slot.blocks)]


def test_a_long_text_takes_a_limited_number_of_rows_and_leaves_some_for_newcomers():
    scheduler = Scheduler(Limits(8, 16, request_rows=3, spare_rows=4))
    first = arriving(scheduler, 50)
    assert holders(scheduler) == [first] * 3
    second = arriving(scheduler, 50)
    assert holders(scheduler).count(second) == 1
    newcomers = [arriving(scheduler) for _ in range(4)]
    assert holders(scheduler, turns=1)[4:] == newcomers


def test_a_stream_about_to_run_dry_goes_first_then_a_newcomer_then_a_stream_with_sound_in_hand():
    scheduler = Scheduler(Limits(2, 16, request_rows=1, frame_seconds=0.08))
    ahead, dry = arriving(scheduler, 2), arriving(scheduler, 2)
    assert holders(scheduler) == [ahead, dry]
    newcomer = arriving(scheduler)
    for request, seconds_ago in ((ahead, 1), (dry, 23.5)):
        request.first_sound, request.sounded_frames = time.perf_counter() - seconds_ago, 300
        finish(scheduler, request)
    assert holders(scheduler) == [dry, newcomer]
    finish(scheduler, dry)
    assert holders(scheduler) == [newcomer, ahead]


def test_a_newcomer_waits_while_the_streams_are_at_their_limit_even_with_a_row_free():
    scheduler = Scheduler(Limits(4, 16, request_rows=1, streams=1))
    first, second = arriving(scheduler, 2), arriving(scheduler)
    for _ in range(2):
        assert holders(scheduler) == [first]
        finish(scheduler, first)
    assert holders(scheduler) == [second]


@given(st.lists(st.tuples(st.sampled_from(["arrive", "finish", "cancel"]), st.integers(1, 6)), max_size=40))
def test_no_limit_is_ever_passed_and_every_piece_gets_its_turn(events):
    scheduler, requests = Scheduler(Limits(4, 16, 2, 1, streams=5, admitted_at_once=2, frame_seconds=0.08), 7), []
    for event, number in [*events, *(("finish", n) for n in range(600))]:
        running = holders(scheduler, turns=0)
        if event == "arrive":
            requests.append(arriving(scheduler, number, frames=10 * number))
        elif running:
            chosen = running[number % len(running)]
            chosen.cancel() if event == "cancel" else None
            finish(scheduler, chosen)
        assert len(scheduler.admit()) <= 2
        running = holders(scheduler, turns=0)
        assert set(scheduler.slots) <= set(range(4))
        assert sorted(held_blocks(scheduler) + scheduler.free_blocks) == list(range(7))
        assert max(map(running.count, running), default=0) <= 2
        assert sum(request.begun and not (request.exhausted or request.cancelled) for request in requests) <= 5
        if all(request.exhausted or request.cancelled for request in requests) and number > 6:
            return
    raise AssertionError("a request never ended")


ARRIVALS = st.tuples(st.integers(1, 3), st.lists(st.integers(1, 40), min_size=1, max_size=2), st.integers(1, 57))


@given(st.lists(ARRIVALS | st.integers(0, 3), max_size=30))
def test_no_block_is_ever_given_to_two_sequences_and_all_come_back(events):
    """An event is a request, or the number of a slot whose sequence ends. The largest request takes every block."""
    scheduler = Scheduler(Limits(4, 16), pool_blocks=12)
    for event in events:
        if isinstance(event, tuple):
            arriving(scheduler, *event)
        elif event in scheduler.slots:
            scheduler.release(event)
        scheduler.admit()
        assert sorted(held_blocks(scheduler) + scheduler.free_blocks) == list(range(12))
        for slot in scheduler.slots.values():
            for ids, blocks in zip(slot.prompt.ids, slot.blocks, strict=True):
                assert 0 <= len(blocks) * BLOCK_POSITIONS - (len(ids) + slot.max_steps - 1) < BLOCK_POSITIONS
    scheduler.fail_all(RuntimeError("the end"))
    assert sorted(scheduler.free_blocks) == list(range(12))


def test_a_request_that_waits_for_blocks_is_not_passed_by_a_smaller_one():
    scheduler = Scheduler(Limits(4, 16), pool_blocks=4)
    first, large, small = (arriving(scheduler, frames=blocks * BLOCK_POSITIONS) for blocks in (2, 3, 1))
    assert holders(scheduler) == [first]
    finish(scheduler, first)
    assert holders(scheduler) == [large, small]
