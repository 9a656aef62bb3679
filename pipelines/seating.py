"""Which job has which row. It is host bookkeeping alone."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stepgraph.pipelines.job import Job
from stepgraph.pipelines.order import Order

UNREAD_PIECES_PER_ROW = 2  # bounds the sound that a long text keeps in memory


@dataclass(eq=False)
class Seat:
    job: Job
    order: Order
    prompt: Any  # as the device has them
    max_steps: int
    paused: bool = False


class Seating:
    """Any thread may `submit`; the rest is for the loop's. A paced job waits when `run_ahead` frames are unread."""

    def __init__(self, slots: int, run_ahead: int) -> None:
        self.seats: dict[int, Seat] = {}  # by slot
        self._slots, self._run_ahead = slots, run_ahead
        self._arrivals: deque[Sequence[Order]] = deque()
        self._orders: dict[Order, None] = {}  # those that may have more jobs, oldest first
        self._crowded = False  # a request has no row

    def submit(self, orders: Sequence[Order]) -> None:
        """They arrive at one instant."""
        self._arrivals.append(orders)

    def newly_seated(self) -> list[int]:
        """Give out free slots: to requests that have none first, and one each, so that no first sound waits long."""
        self._take_arrivals()
        running = {seat.order: None for seat in self.seats.values()}
        for order in running:
            order.poll()
        free = deque(slot for slot in range(self._slots) if slot not in self.seats)
        seated, over, self._crowded = [], [], False
        for order in self._in_turn(running):
            if order.cancelled or order.exhausted:
                over.append(order)
            elif order.upcoming is not None and len(order.jobs) < UNREAD_PIECES_PER_ROW * self._slots:
                if not free:
                    self._crowded = order not in running
                    break
                job = order.take_upcoming()
                seated.append(free.popleft())
                self.seats[seated[-1]] = Seat(job, order, job.prompt, job.max_steps)
        for order in over:
            self._orders.pop(order, None)
            order.drop_source()
        return seated

    def may_run(self, seat: Seat) -> bool:
        """While a request waits for a row, the others run on past their readers, or it might never get one."""
        job = seat.job
        run_ahead = job.run_ahead or (self._run_ahead if job.is_paced and not self._crowded else None)
        unread = job.frames - job.frames_read + job.queued - job.steps
        return not (job.lacks_text or (seat.order.paced and run_ahead is not None and unread >= run_ahead))

    def fail_all(self, error: Exception) -> None:
        self._take_arrivals()
        for seat in self.seats.values():
            seat.job.error = error
            seat.job.end()
        for order in {*self._orders, *(seat.order for seat in self.seats.values())}:
            order.fail(error)
        self.seats.clear()
        self._orders.clear()

    def _take_arrivals(self) -> None:
        while self._arrivals:
            self._orders |= dict.fromkeys(self._arrivals.popleft())

    def _in_turn(self, running: dict[Order, None]) -> Iterator[Order]:
        for order in self._orders:
            if order not in running:
                if not order.cancelled:
                    order.poll()
                yield order
        yield from running
