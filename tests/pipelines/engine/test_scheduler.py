"""Who gets a row and blocks, with no model."""

import time
from collections import Counter
from itertools import chain, count

import numpy as np
import pytest
from hypothesis import given, strategies as st

from stepgraph import Prompt, Sequence
from stepgraph.components.cache.kv_cache import BLOCK_POSITIONS as BLOCK
from stepgraph.components.runtime.rows import MAX_ROWS, bucket_for, buckets
from stepgraph.pipelines.contract.plan import Plan
from stepgraph.pipelines.contract.sequence import Limit
from stepgraph.pipelines.engine.blocks import BlockManager
from stepgraph.pipelines.engine.messages import Limits, Pacing
from stepgraph.pipelines.engine.progress import Progress
from stepgraph.pipelines.engine.request_state import RequestState
from stepgraph.pipelines.engine.scheduler import Scheduler

BRANCHES = 2


class Pool:
    """A paged cache that holds a number for each position, and is read and written through its table."""

    def __init__(self, blocks, capacity=96):
        self.blocks, self.capacity, self.swaps = blocks, capacity, 0
        self.values, self.table = np.zeros((blocks, BLOCK), np.int64), np.zeros((8 * BRANCHES, capacity // BLOCK), int)

    def assign(self, entries):
        for row, place, block in entries:
            self.table[row, place] = block

    def copy_out(self, blocks):
        self.swaps += 1
        return self.values[blocks].copy()

    def copy_in(self, blocks, contents):
        self.values[blocks] = contents

    def places(self, row, positions):
        positions = np.asarray(positions, int)
        return self.table[row, positions // BLOCK], positions % BLOCK


IDS = count()


def scheduler_with(limits, pool=None, run_ahead=16):
    blocks = pool and BlockManager(pool, keeps_prompts=True)
    return Scheduler(limits, Progress(limits.rows, 1, 200), run_ahead, blocks, BRANCHES)


def arriving(scheduler, pieces=1, prompts=(1,), frames=10, voice=0, shared=0, own=0, pacing=Pacing.STREAM):
    """`prompts` are the positions of each branch. The ids of the first `shared` depend only on the `voice`."""
    ids = [np.where(np.arange(size) < shared, voice, 100 + own) * 2 + branch for branch, size in enumerate(prompts)]
    prompt = Prompt([each[:, None] for each in ids], shared=shared)
    sequences = (Sequence(prompt, {}, own, limit=Limit(frames)) for _ in range(pieces))
    request = RequestState(next(IDS), Plan(list, pieces), sequences, pacing, None, frames_per_second=12.5)
    scheduler.add([request])
    return request


def admitted(scheduler):
    scheduler.advance_plans()
    numbers = scheduler.admit(scheduler.prefill_budget(), is_stepping=False)
    scheduler.progress.running[numbers] = True
    return numbers


def holders(scheduler, turns=8):
    for _ in range(turns):
        admitted(scheduler)
    return [slot.request for slot in scheduler.slots.values()]


def finish(scheduler, request):
    for number in list(request.slots):
        scheduler.release(number)
    request.note_read(request._pieces_begun)


def test_a_long_text_takes_a_limited_number_of_rows_and_leaves_some_for_newcomers():
    scheduler = scheduler_with(Limits(8, request_rows=3, spare_rows=4))
    first = arriving(scheduler, 50)
    assert holders(scheduler) == [first] * 3
    second = arriving(scheduler, 50)
    assert holders(scheduler).count(second) == 1
    newcomers = [arriving(scheduler) for _ in range(4)]
    assert holders(scheduler, turns=1)[4:] == newcomers


def test_a_stream_about_to_run_dry_goes_first_then_a_newcomer_then_a_stream_with_sound_in_hand():
    scheduler = scheduler_with(Limits(2, request_rows=1))
    ahead, dry = (arriving(scheduler, 2, pacing=Pacing.REAL_TIME) for _ in range(2))
    assert holders(scheduler) == [ahead, dry]
    newcomer = arriving(scheduler)
    for request, seconds_ago in ((ahead, 1), (dry, 23.5)):
        request.first_sound_at, request.sounded_frames = time.perf_counter() - seconds_ago, 300
        finish(scheduler, request)
    assert holders(scheduler) == [dry, newcomer]
    finish(scheduler, dry)
    assert holders(scheduler) == [newcomer, ahead]


def test_a_newcomer_waits_while_the_streams_are_at_their_limit_even_with_a_row_free():
    scheduler = scheduler_with(Limits(4, request_rows=1, streams=1))
    first, second = arriving(scheduler, 2), arriving(scheduler)
    for _ in range(2):
        assert holders(scheduler) == [first]
        finish(scheduler, first)
    assert holders(scheduler) == [second]


@given(st.lists(st.tuples(st.sampled_from(["arrive", "finish", "cancel"]), st.integers(1, 6)), max_size=40))
def test_no_limit_is_ever_passed_and_every_piece_gets_its_turn(events):
    scheduler, requests = scheduler_with(Limits(4, 2, 1, streams=5, prefill_tokens=2)), []
    for event, number in [*events, *(("finish", n) for n in range(600))]:
        running = holders(scheduler, turns=0)
        if event == "arrive":
            requests.append(arriving(scheduler, number, frames=10 * number, pacing=Pacing.REAL_TIME))
        elif running:
            chosen = running[number % len(running)]
            if event == "cancel":
                scheduler.drop(chosen)
            finish(scheduler, chosen)
        budget = 2 if scheduler.slots else 8
        assert len(admitted(scheduler)) <= budget
        running = holders(scheduler, turns=0)
        assert set(scheduler.slots) <= set(range(4))
        assert max(map(running.count, running), default=0) <= 2
        assert sum(request.started_at is not None and not request.is_planned for request in requests) <= 5
        if all(request.is_planned for request in requests) and number > 6:
            return
    raise AssertionError("a request never ended")


def turn(scheduler, pool, readers):
    """As the engine would: prefill, then a step. Every row must read back all that it has written, and no other's."""
    blocks, progress, numbers = scheduler.blocks, scheduler.progress, admitted(scheduler)
    blocks.upload()
    for slot in map(scheduler.slots.get, numbers):
        first = 0 if slot.table.prefix in blocks.unwritten else slot.table.shared
        blocks.unwritten.discard(slot.table.prefix)
        for row, ids in enumerate(slot.prompt.ids, slot.table.first_row):
            pool.values[pool.places(row, range(first, len(ids) - 1))] = ids[first:-1, 0]
    numbers = np.flatnonzero(scheduler.runnable())
    blocks.upload()
    progress.queued[numbers] += 1
    progress.record(numbers, numbers[:, None], now=1.0)
    for slot in map(scheduler.slots.get, numbers):
        for row, ids in enumerate(slot.prompt.ids, slot.table.first_row):
            written = [*ids[:-1, 0], *(1000 * (slot.sequence.seed + 1) + 100 * row + np.arange(slot.sequence.steps))]
            pool.values[pool.places(row, [len(written) - 1])] = written[-1]
            assert pool.values[pool.places(row, range(len(written)))].tolist() == written
    held = Counter(chain(*chain(*blocks.prefixes.values(), *(slot.table.blocks for slot in scheduler.slots.values()))))
    assert [held[block] for block in range(pool.blocks)] == blocks.users
    assert sorted([*held, *blocks.free]) == list(range(pool.blocks))
    for number, slot in list(scheduler.slots.items()):
        if slot.request in readers:
            progress.read[number] = slot.sequence.frames
        if slot.sequence.steps == slot.max_steps:
            finish(scheduler, slot.request)
    return numbers.tolist()


ARRIVALS = st.fixed_dictionaries(
    {
        "prompts": st.lists(st.integers(1, 50), min_size=1, max_size=BRANCHES).map(lambda sizes: sorted(sizes)[::-1]),
        "frames": st.integers(1, 47),
        "voice": st.integers(0, 2),
        "shared": st.sampled_from([0, 16, 35]),
    }
)
EVENTS = st.tuples(st.sampled_from(["wait", "cancel", "stall"]), st.integers(0, 20))


@given(st.lists(ARRIVALS | EVENTS, max_size=24), st.integers(12, 20))
def test_each_row_keeps_its_own_positions_whatever_joins_leaves_pauses_or_shares(events, blocks):
    """The largest request takes twelve blocks. Those whose readers stall for good hold up nobody."""
    pool, requests, stalled = Pool(blocks), [], set()
    scheduler = scheduler_with(Limits(5), pool, run_ahead=4)
    for event in [*events, ("wait", 1000)]:
        if isinstance(event, dict):
            requests.append(arriving(scheduler, own=len(requests), **event))
            continue
        kind, number = event
        if kind == "wait":
            for _ in range(number):
                if (
                    not turn(scheduler, pool, set(requests) - stalled)
                    and number == 1000
                    and not turn(scheduler, pool, ())
                ):
                    break
        elif requests and kind == "stall":
            stalled ^= {requests[number % len(requests)]}
        elif requests:
            chosen = requests[number % len(requests)]
            scheduler.drop(chosen)
            finish(scheduler, chosen)
    assert all(request.is_planned and not request.slots for request in set(requests) - stalled)
    scheduler.fail_all(RuntimeError("the end"))
    assert sorted(scheduler.blocks.free) == list(range(blocks))


def test_blocks_follow_the_positions_in_use_and_a_prefix_is_held_once():
    scheduler = scheduler_with(Limits(4), pool := Pool(30), run_ahead=99)
    for own in range(3):
        arriving(scheduler, prompts=(40,), frames=50, shared=35, own=own)
    used = [(turn(scheduler, pool, ()), pool.blocks - len(scheduler.blocks.free))[1] for _ in range(50)]
    assert [used[steps - 1] for steps in (1, 9, 10, 26, 50)] == [2 + 3, 2 + 3, 2 + 6, 2 + 9, 2]


def test_when_blocks_run_out_the_youngest_is_swapped_out_and_comes_back_before_a_newcomer(caplog):
    scheduler = scheduler_with(Limits(4), pool := Pool(6), run_ahead=99)
    for own in range(2):
        arriving(scheduler, frames=64, own=own)
    batches = [turn(scheduler, pool, ()) for _ in range(50)]
    newcomer = arriving(scheduler, own=2)
    batches += [turn(scheduler, pool, ()) for _ in range(15)]
    assert (batches[47:], pool.swaps, newcomer.started_at) == ([[0, 1], *[[0]] * 16, [1]], 1, None)
    assert caplog.text.count("cache.pool_gb") == 1


def test_a_request_that_waits_for_blocks_is_not_passed_by_a_smaller_one():
    scheduler = scheduler_with(Limits(4), Pool(8))
    first, large, small = (arriving(scheduler, prompts=(blocks * BLOCK,)) for blocks in (2, 3, 1))
    assert holders(scheduler) == [first]
    finish(scheduler, first)
    assert holders(scheduler) == [large, small]


def test_a_pool_with_room_for_every_row_keeps_nobody_waiting(caplog):
    scheduler = scheduler_with(Limits(4), Pool(4 * BRANCHES, capacity=BLOCK))
    requests = [arriving(scheduler, prompts=(9, 9)) for _ in range(4)]
    assert (holders(scheduler, turns=1), caplog.text) == (requests, "")


def test_no_batch_is_more_than_a_quarter_padding():
    sizes = buckets(MAX_ROWS)
    assert (sizes[-1], all(0.75 <= rows / bucket_for(rows, sizes) <= 1 for rows in range(1, 1025))) == (1024, True)


@pytest.mark.parametrize(("newcomers", "taken"), [(2, 0), (4, 3)])
def test_newcomers_to_a_wide_batch_wait_for_one_another_only_until_they_fill_a_prefill(newcomers, taken):
    scheduler = scheduler_with(Limits(8, prefill_tokens=100, rows_per_prefill_step=1))
    arriving(scheduler)
    admitted(scheduler)
    for _ in range(newcomers):
        arriving(scheduler, prompts=(30,))
    scheduler.advance_plans()
    assert len(scheduler.admit(scheduler.prefill_budget(), is_stepping=True)) == taken
