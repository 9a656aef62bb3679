"""Who gets a row, with no model."""

import time

from hypothesis import given, strategies as st

from stepgraph.pipelines.engine.request_state import RequestState
from stepgraph.pipelines.engine.scheduler import Limits, Scheduler
from stepgraph.pipelines.tasks.base import Job


def arriving(seating, pieces=1):
    order = RequestState((Job(None, 1, 0, 0, 10 * pieces) for _ in range(pieces)), lambda: None, paced=True)
    seating.submit([order])
    return order


def holders(seating, turns=8):
    for _ in range(turns):
        seating.newly_seated()
    return [seat.order for seat in seating.seats.values()]


def finish(seating, order):
    for slot in [slot for slot, seat in seating.seats.items() if seat.order is order]:
        seating.seats.pop(slot).job.end()
    order.jobs.clear()


def test_a_long_text_takes_a_bounded_share_and_leaves_rows_for_newcomers():
    seating = Scheduler(Limits(8, 16, request_rows=3, spare_rows=4))
    first = arriving(seating, 50)
    assert holders(seating) == [first] * 3
    second = arriving(seating, 50)
    assert holders(seating).count(second) == 1
    newcomers = [arriving(seating) for _ in range(4)]
    assert holders(seating, turns=1)[4:] == newcomers


def test_a_stream_about_to_run_dry_goes_first_then_a_newcomer_then_a_stream_with_sound_in_hand():
    seating = Scheduler(Limits(2, 16, request_rows=1, frame_seconds=0.08))
    ahead, dry = arriving(seating, 2), arriving(seating, 2)
    assert holders(seating) == [ahead, dry]
    newcomer = arriving(seating)
    for order, seconds_ago in ((ahead, 1), (dry, 23.5)):
        order.first_sound, order.sounded_frames = time.perf_counter() - seconds_ago, 300
        finish(seating, order)
    assert holders(seating) == [dry, newcomer]
    finish(seating, dry)
    assert holders(seating) == [newcomer, ahead]


def test_a_newcomer_waits_while_the_streams_are_at_their_limit_even_with_a_row_free():
    seating = Scheduler(Limits(4, 16, request_rows=1, streams=1))
    first, second = arriving(seating, 2), arriving(seating)
    for _ in range(2):
        assert holders(seating) == [first]
        finish(seating, first)
    assert holders(seating) == [second]


@given(st.lists(st.tuples(st.sampled_from(["arrive", "finish", "cancel"]), st.integers(1, 6)), max_size=40))
def test_no_limit_is_ever_passed_and_every_piece_gets_its_turn(events):
    seating, orders = Scheduler(Limits(4, 16, 2, 1, streams=5, seated_at_once=2, frame_seconds=0.08), 100), []
    for event, number in [*events, *(("finish", n) for n in range(600))]:
        seated = holders(seating, turns=0)
        if event == "arrive":
            orders.append(arriving(seating, number))
        elif seated:
            chosen = seated[number % len(seated)]
            chosen.cancel() if event == "cancel" else None
            finish(seating, chosen)
        assert len(seating.newly_seated()) <= 2
        seated = holders(seating, turns=0)
        assert set(seating.seats) <= set(range(4))
        positions = [position for seat in seating.seats.values() for position in seat.extent]
        assert len(positions) == len(set(positions) & set(range(100)))
        assert max(map(seated.count, seated), default=0) <= 2
        assert sum(order.begun and not (order.exhausted or order.cancelled) for order in orders) <= 5
        if all(order.exhausted or order.cancelled for order in orders) and number > 6:
            return
    raise AssertionError("a request never ended")
