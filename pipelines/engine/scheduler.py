"""Which job has which row. It is host bookkeeping alone."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .request_state import RequestState
from .sequence import UNBOUNDED, Job

UNREAD_PIECES_PER_ROW = 2  # bounds the sound that a long text keeps in memory
NEARLY_DRY_SECONDS = 2.0  # a stream with less sound in hand goes before a newcomer


@dataclass(eq=False)
class Seat:
    job: Job
    order: RequestState
    prompt: Any  # as the device has them
    max_steps: int
    extent: range = range(0)  # its positions in a pooled cache
    paused: bool = False


@dataclass(frozen=True)
class Limits:
    """How requests share the rows. With only the first two set, one may take all that are free."""

    rows: int  # in use at once
    run_ahead: int  # unread frames at which a paced job waits
    request_rows: int = UNBOUNDED  # for the pieces of one text
    spare_rows: int = 0  # are left for requests that have none
    streams: int = UNBOUNDED  # requests that have had a row, and are not made to their end
    seated_at_once: int = UNBOUNDED  # between two frames, since every stream waits for their prompts
    frame_seconds: float = 0.0  # if set, listeners are taken to play in real time from their first sound


class Scheduler:
    """Any thread may `submit` and replace `shares`; the rest is for the loop's."""

    def __init__(self, shares: Limits, pool_positions: int | None = None) -> None:
        self.seats: dict[int, Seat] = {}  # by slot
        self.shares, self._pool_positions = shares, pool_positions
        self._arrivals: deque[Sequence[RequestState]] = deque()
        self._orders: dict[RequestState, None] = {}  # those that may have more jobs, oldest first
        self._crowded = False  # a request has no row

    def submit(self, orders: Sequence[RequestState]) -> None:
        """They arrive at one instant."""
        self._arrivals.append(orders)

    @property
    def has_arrivals(self) -> bool:
        return bool(self._arrivals)

    def newly_seated(self) -> list[int]:
        """Give out free slots: to requests that have none first, and one each, so that no first sound waits long."""
        self._take_arrivals()
        shares, held = self.shares, Counter(seat.order for seat in self.seats.values())
        self._poll(held)
        free = deque(slot for slot in range(shares.rows) if slot not in self.seats)
        streams = len({*held, *(order for order in self._orders if order.begun)})
        most_rows, seated, self._crowded = min(shares.request_rows, shares.rows), list[int](), False
        for order in [*self._by_urgency([order for order in self._orders if order not in held]), *held]:
            if order.cancelled or order.upcoming is None or len(order.jobs) >= UNREAD_PIECES_PER_ROW * most_rows:
                continue
            if order in held and (held[order] >= most_rows or len(free) <= shares.spare_rows):
                continue
            if not order.begun and streams >= shares.streams:
                continue
            extent = self._free_extent(order.upcoming) if free else None
            if extent is None or len(seated) == shares.seated_at_once:  # nobody goes past it, or it might wait for ever
                self._crowded = extent is None and order not in held
                break
            streams += not order.begun
            job = order.take_upcoming()
            seated.append(free.popleft())
            self.seats[seated[-1]] = Seat(job, order, job.prompt, job.max_steps, extent)
        return seated

    def may_run(self, seat: Seat) -> bool:
        """While a request waits for a row, the others run on past their readers, or it might never get one."""
        job = seat.job
        run_ahead = job.run_ahead or (self.shares.run_ahead if job.is_paced and not self._crowded else None)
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

    def _free_extent(self, job: Job) -> range | None:
        """The first gap in the pool that holds all that the job can reach."""
        if self._pool_positions is None:
            return range(0)
        start, size = 0, job.prompt_positions + job.max_steps - 1  # the last step is never fed back
        for taken in sorted((seat.extent for seat in self.seats.values()), key=lambda extent: extent.start):
            if taken.start - start >= size:
                break
            start = taken.stop
        return range(start, start + size) if start + size <= self._pool_positions else None

    def _take_arrivals(self) -> None:
        while self._arrivals:
            self._orders |= dict.fromkeys(self._arrivals.popleft())

    def _poll(self, held: Counter[RequestState]) -> None:
        for order in list(self._orders):
            if order in held or not order.cancelled:
                order.poll()
            if order.cancelled or order.exhausted:
                del self._orders[order]
                order.drop_source()

    def _by_urgency(self, orders: list[RequestState]) -> list[RequestState]:
        """Streams about to run dry, then newcomers as they came, then the streams that can wait."""
        frame_seconds, now = self.shares.frame_seconds, time.perf_counter()

        def spare_seconds(order: RequestState) -> float:
            if order.first_sound is None:
                return 0.0
            return order.sounded_frames * frame_seconds - (now - order.first_sound) - NEARLY_DRY_SECONDS

        return sorted(orders, key=spare_seconds) if frame_seconds else orders
