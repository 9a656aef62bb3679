"""Which sequence has which slot, and which of them run in the next step. It is host bookkeeping alone."""

import logging
import time
from collections import abc, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import chain

import numpy as np

from .blocks import BlockManager, BlockTable
from .progress import Progress, indices_of
from .request_state import RequestState
from .sequence import UNBOUNDED, Prompt, Sequence

log = logging.getLogger(__name__)

UNREAD_PIECES_PER_ROW = 2  # bounds the sound that a long text keeps in memory
NEARLY_DRY_SECONDS = 2.0  # a stream with less sound in hand goes before a newcomer
PLANNED_AT_ONCE = 192  # new requests in a turn, so that the device starts before the host has planned them all
IDLE_BUDGETS = 4  # for a prefill that no stream waits for; more would only keep its first sounds waiting
SPARE_BLOCKS = 2  # are left for each running branch by one that comes in, so that few are ever swapped out


@dataclass(eq=False)
class Slot:
    sequence: Sequence
    request: RequestState
    prompt: Prompt  # as the device has them
    max_steps: int
    table: BlockTable | None  # in a paged cache


@dataclass(frozen=True)
class Limits:
    """How requests share the rows. With only the first two set, one may take all that are free."""

    rows: int  # in use at once
    run_ahead: int  # unread frames at which a paced sequence waits
    request_rows: int = UNBOUNDED  # for the pieces of one text
    spare_rows: int = 0  # are left for requests that have none
    streams: int = UNBOUNDED  # requests that have had a row, and are not made to their end
    prefill_tokens: int = 2048  # between two frames, since every stream waits for them
    admit_together: int = 1  # rows that must be free before any is given out, so that their prompts share a pass
    frame_seconds: float = 0.0  # if set, listeners are taken to play in real time from their first sound


class Scheduler:
    """Any thread may `submit` and replace `limits`; the rest is for the engine's.

    When blocks run out, a sequence that waits anyway is swapped out to the host, or else the youngest. It keeps its
    slot, and comes back before any newcomer is let in.
    """

    def __init__(
        self, limits: Limits, progress: Progress, blocks: BlockManager | None = None, branches: int = 1
    ) -> None:
        self.slots: dict[int, Slot] = {}  # by number, oldest first
        self.limits = limits
        self.progress = progress
        self.blocks = blocks
        self._branches = branches  # rows of the cache for each slot
        self._free = list(range(len(progress.queued)))  # a heap
        self._arrivals: deque[abc.Sequence[RequestState]] = deque()
        self._unplanned: deque[RequestState] = deque()
        self._requests: dict[RequestState, None] = {}  # the others that may have more sequences, oldest first
        self._planning: dict[RequestState, None] = {}  # of those, the ones with no upcoming sequence
        self._streams: set[RequestState] = set()
        self._crowded = False  # a request has no row
        self._was_full = False

    def submit(self, requests: abc.Sequence[RequestState]) -> None:
        """They arrive at one instant."""
        self._arrivals.append(requests)

    @property
    def has_arrivals(self) -> bool:
        return bool(self._arrivals or self._unplanned)

    @property
    def is_settled(self) -> bool:
        """Whether `poll` and `admit` have nothing to do."""
        return not (self._requests or self._crowded or self.has_arrivals)

    def poll(self) -> list[int]:
        """Let the requests' sources go on. Returns the slots whose sequences they may have changed."""
        self._take_arrivals(PLANNED_AT_ONCE)
        polled = list(self._planning)
        for request in polled:
            request.poll()
            if request.exhausted:
                self.drop(request)
            elif request.upcoming is not None:
                del self._planning[request]
        return [next(reversed(request.slots)) for request in polled if request.slots]

    def drop(self, request: RequestState) -> None:
        """It gets no more slots."""
        self._requests.pop(request, None)
        self._planning.pop(request, None)
        request.drop_source()
        if not request.slots:
            self._streams.discard(request)

    def prefill_budget(self) -> int:
        """Tokens, before the next frame."""
        return self.limits.prefill_tokens * (1 if self.progress.running.any() else IDLE_BUDGETS)

    def admit(self) -> list[int]:
        """Give out free slots, for prompts that fit in the budget together, or for one longer one."""
        blocks, admitted, tokens, budget = self.blocks, list[int](), 0, self.prefill_budget()
        self._crowded = False
        if 0 < self.limits.rows - len(self.slots) < self.limits.admit_together:
            return []
        for request in self._candidates():
            assert request.upcoming is not None
            prompt, table = request.upcoming.prompt, None
            if len(self.slots) >= self.limits.rows:
                self._crowded = not request.slots
                break
            tokens += sum(map(len, prompt.ids))
            if blocks is not None:
                table = blocks.table_for(prompt, self._free[0] * self._branches)
                tokens -= len(prompt.ids) * table.shared * (table.prefix in blocks.prefixes)
            if admitted and tokens > budget:
                break
            if table is not None and not self._has_blocks_for(table, len(admitted)):
                break  # nobody passes it, or it might wait for ever
            admitted.append(self._assign_slot(request, table))
        return admitted

    def runnable(self) -> np.ndarray:
        """Bool `[slots]`: those of the next step, which now have the blocks for it."""
        progress, wanted = self.progress, self._wanted()
        if self.blocks is None or not np.count_nonzero(lacking := wanted & (progress.queued >= progress.paged_steps)):
            return wanted
        numbers, one_waits = indices_of(lacking).tolist(), False
        if len(self.blocks.free) < len(numbers) * self._branches or not progress.paged_steps[numbers].all():
            numbers = [number for number in self.slots if lacking[number]]  # some may get none, so the oldest go first
        for number in numbers:
            table, steps = self.slots[number].table, int(progress.queued[number]) + 1
            assert table is not None
            if table.swapped is None:
                has_room = self._make_room(table, steps, chain(self._idle(), self._younger_than(number)))
            else:
                has_room = not one_waits and self._make_room(table, steps, self._idle(), self._spare_blocks(wanted))
            if has_room:
                progress.paged_steps[number] = self.blocks.grow(table, steps)
            one_waits |= not has_room
        return wanted & (progress.queued < progress.paged_steps)

    def release(self, number: int) -> Slot:
        slot = self.slots.pop(number)
        heappush(self._free, number)
        if self.blocks is not None and slot.table is not None:
            self.blocks.release(slot.table)
        slot.sequence.end()
        self.progress.release(number)
        del slot.request.slots[number]
        if not slot.request.slots and slot.request not in self._requests:
            self._streams.discard(slot.request)
        return slot

    def fail_all(self, error: Exception) -> None:
        self._take_arrivals(UNBOUNDED)
        for slot in self.slots.values():
            slot.sequence.error = error
        for request in {*self._requests, *[self.release(number).request for number in list(self.slots)]}:
            request.fail(error)
            self.drop(request)
        if self.blocks is not None:
            self.blocks.drop_prefixes()

    def _candidates(self) -> Iterator[RequestState]:
        """Requests that have no row go first, so that no first sound waits long. Then the others, in turns."""
        limits, most_rows = self.limits, min(self.limits.request_rows, self.limits.rows)

        def is_ready(request: RequestState) -> bool:
            has_next = request.upcoming is not None and not request.cancelled
            return has_next and len(request.sequences) < UNREAD_PIECES_PER_ROW * most_rows

        for request in self._by_urgency(request for request in self._requests if not request.slots):
            if is_ready(request) and (request.begun or len(self._streams) < limits.streams):
                yield request
        holders = deque(request for request in self._requests if request.slots and request not in self._planning)
        while holders and limits.rows - len(self.slots) > limits.spare_rows:
            if is_ready(request := holders.popleft()) and len(request.slots) < most_rows:
                yield request
                request.poll()
                holders.append(request)

    def _assign_slot(self, request: RequestState, table: BlockTable | None) -> int:
        number, sequence = heappop(self._free), request.take_upcoming()
        self.slots[number] = Slot(sequence, request, sequence.prompt, sequence.max_steps, table)
        self.progress.start(number, sequence, request.paced)
        if self.blocks is not None and table is not None:
            self.progress.paged_steps[number] = self.blocks.grow(table, 1)
        request.slots[number] = None
        self._streams.add(request)
        self._planning[request] = None
        return number

    def _wanted(self) -> np.ndarray:
        """While a request waits for a row, the others run on past their readers, or it might never get one."""
        return self.progress.may_run(UNBOUNDED if self._crowded else self.limits.run_ahead)

    def _has_blocks_for(self, table: BlockTable, others: int) -> bool:
        """For a newcomer, beside `others` that have just come in."""
        wanted = self._wanted()
        if not self.progress.paged_steps[wanted].all():  # one that was swapped out goes first
            return False
        return self._make_room(table, 1, self._idle(), self._spare_blocks(wanted, others))

    def _spare_blocks(self, wanted: np.ndarray, others: int = 0) -> int:
        if self.blocks is None or self.blocks.holds(len(wanted) * self._branches):
            return 0
        return SPARE_BLOCKS * self._branches * (others + int(np.count_nonzero(self.progress.paged_steps[wanted])))

    def _idle(self) -> Iterator[int]:
        """Those that hold blocks, and wait for their reader or their text."""
        progress = self.progress
        is_idle = progress.running & ~self._wanted() & (progress.queued < progress.max_steps)
        yield from indices_of(is_idle & (progress.paged_steps > 0)).tolist()

    def _younger_than(self, number: int) -> Iterator[int]:
        for other in reversed(self.slots):
            if other == number:
                return
            if self.progress.running[other] and self.progress.paged_steps[other]:
                yield other

    def _make_room(self, table: BlockTable, steps: int, victims: Iterator[int], spare: int = 0) -> bool:
        assert self.blocks is not None
        while not self.blocks.has_room(table, steps, spare):
            if not self._was_full:
                log.warning(
                    "The cache's pool is full, so requests take turns. More would run with a larger cache.pool_gb."
                )
            self._was_full = True
            if (victim := next(victims, None)) is None:
                return False
            other = self.slots[victim].table
            assert other is not None
            self.blocks.swap_out(other)
            self.progress.paged_steps[victim] = 0
        return True

    def _take_arrivals(self, most: int) -> None:
        while self._arrivals:
            self._unplanned += self._arrivals.popleft()
        for _ in range(min(most, len(self._unplanned))):
            if not (request := self._unplanned.popleft()).cancelled:
                self._requests[request] = self._planning[request] = None

    def _by_urgency(self, requests: Iterable[RequestState]) -> Iterable[RequestState]:
        """Streams about to run dry, then newcomers as they came, then the streams that can wait."""
        frame_seconds, now = self.limits.frame_seconds, time.perf_counter()

        def spare_seconds(request: RequestState) -> float:
            if request.first_sound is None:
                return 0.0
            return request.sounded_frames * frame_seconds - (now - request.first_sound) - NEARLY_DRY_SECONDS

        return sorted(requests, key=spare_seconds) if frame_seconds else requests
