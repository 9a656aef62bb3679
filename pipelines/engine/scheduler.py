"""Which sequence has which slot, and which of them run in the next step. It is host bookkeeping alone."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from heapq import heappop, heappush
from itertools import chain, count, islice
from operator import attrgetter

import numpy as np

from ..contract.markers import Flush
from ..contract.prompt import Prompt
from ..contract.sequence import Sequence
from .blocks import BlockManager, BlockTable
from .messages import Limits, Pacing
from .progress import Pace, Progress, indices_of
from .request_state import RequestState

log = logging.getLogger(__name__)

UNREAD_PIECES_PER_ROW = 2  # bounds the sound that a long text keeps in memory
NEARLY_DRY_SECONDS = 2.0  # a stream with less sound in hand goes before a newcomer
PLANNED_AT_ONCE = 192  # new requests in a turn, so that the device starts before the host has planned them all
IDLE_BUDGETS = 4  # for a prefill that no stream waits for; more would only keep its first sounds waiting
FULL_SHARE = 0.75  # of a prefill's budget; a longer prefill is hardly faster for each token
SPARE_BLOCKS = 2  # are left for each running branch by one that comes in, so that few are ever swapped out


@dataclass(eq=False)
class Slot:
    """One place in every array on the device, and who has it."""

    sequence: Sequence
    request: RequestState
    prompt: Prompt  # as the device has it
    max_steps: int  # likewise
    table: BlockTable | None  # in a paged cache


class Scheduler:
    """Keeps the open requests, and shares the slots and the cache's blocks among them.

    A request is looked at only when something has happened to it, so one that waits for text costs a turn nothing.
    When blocks run out, a sequence that waits anyway is swapped out to the host, or else the youngest. It keeps its
    slot, and comes back before any newcomer is let in. A stream pauses `stream_frames` ahead of its reader.
    """

    def __init__(
        self,
        limits: Limits,
        progress: Progress,
        stream_frames: int,
        blocks: BlockManager | None = None,
        branches: int = 1,
    ) -> None:
        self.limits = limits  # any thread may replace them
        self.progress = progress
        self.blocks = blocks
        self.slots: dict[int, Slot] = {}  # by number, oldest first
        self.requests: dict[int, RequestState] = {}  # by id
        self.is_crowded = False  # a request that has no row is waiting for one
        self.steps_since_admission = 0  # that have been queued
        self._stream_frames = stream_frames
        self._branches = branches  # rows of the cache for each slot
        self._free = list(range(len(progress.queued)))  # a heap
        self._arrivals = count()
        self._unplanned: deque[RequestState] = deque()
        self._to_advance: dict[RequestState, None] = {}  # whose plans may be able to go on
        self._waiting: dict[RequestState, None] = {}  # that have a sequence which waits for a slot
        self._streams: set[RequestState] = set()  # that count against `limits.streams`
        self._changed: dict[RequestState, None] = {}  # that may have something to send
        self._fed: list[int] = []  # the slots whose open sequences may have been given more text
        self._was_full = False

    def add(self, requests: Iterable[RequestState]) -> None:
        for request in requests:
            request.arrival = next(self._arrivals)
            self.requests[request.id] = request
            self._unplanned.append(request)

    def add_text(self, request: RequestState, text: str | Flush | None) -> None:
        """Put more of a request's live text into its inbox. None is the text's end."""
        inbox = request.plan.inbox
        if inbox is None or request.is_planned:
            return
        if text is None:
            inbox.is_ended = True
        else:
            inbox.add(text)
        self._to_advance[request] = None

    def credit(self, request: RequestState, frames: int, pieces: int) -> None:
        request.note_read(pieces)
        if request.slots and not pieces:  # only a first piece is paced by its frames
            self.progress.read[next(iter(request.slots))] = frames

    def drop(self, request: RequestState) -> None:
        """Forget a request. The loop then releases any slots that it has."""
        request.drop()
        self.requests.pop(request.id, None)
        self._waiting.pop(request, None)
        self._streams.discard(request)

    def note_output(self, request: RequestState) -> None:
        self._changed[request] = None

    def take_changed(self) -> list[RequestState]:
        """Return the requests that may have something new to send."""
        changed = [request for request in self._changed if not request.is_dropped]
        self._changed.clear()
        return changed

    @property
    def has_plans_to_advance(self) -> bool:
        return bool(self._unplanned or self._to_advance or self._fed)

    def advance_plans(self) -> list[int]:
        """Let the plans go on that may be able to. Return the slots whose sequences may have more text."""
        for _ in range(min(PLANNED_AT_ONCE, len(self._unplanned))):
            self._to_advance[self._unplanned.popleft()] = None
        for request in self._to_advance:
            self._advance(request)
        self._to_advance.clear()
        fed = self._fed
        self._fed = []
        return fed

    def prefill_budget(self) -> int:
        """Return how many tokens may be prefilled before the next frame."""
        return self.limits.prefill_tokens * (1 if self.progress.running.any() else IDLE_BUDGETS)

    def admit(self, budget: int, is_stepping: bool) -> list[int]:
        """Give out free slots, for prompts that fit in the `budget` of tokens together, or for one longer one.

        A prefill reads all the weights, and its first sounds take short passes of the codec. So while a wide batch
        `is_stepping`, newcomers wait a few steps to share those, unless they fill the budget already.
        """
        self.is_crowded = False
        if not self._waiting or self._waits_for_more_rows():
            return []
        if len(self.slots) >= self.limits.rows:
            self.is_crowded = any(not request.slots and self._may_begin(request) for request in self._waiting)
            return []

        is_too_soon = self.steps_since_admission < len(self.slots) // self.limits.rows_per_prefill_step
        if is_stepping and is_too_soon and not self._could_fill(budget):
            return []

        admitted: list[int] = []
        tokens = 0
        wanted = self._wanted()  # no newcomer is among these until it has been prefilled
        for request in self._candidates():
            if len(self.slots) >= self.limits.rows:
                self.is_crowded = not request.slots
                break
            prompt = request.upcoming[0].prompt
            table = None
            tokens += sum(map(len, prompt.ids))
            if self.blocks is not None:
                table = self.blocks.table_for(prompt, self._free[0] * self._branches)
                tokens -= len(prompt.ids) * table.shared if table.prefix in self.blocks.prefixes else 0
            if admitted and tokens > budget:
                break
            if table is not None and not self._has_blocks_for(table, wanted, len(admitted)):
                break  # nobody passes it, or it might wait for ever
            admitted.append(self._assign_slot(request, table))
            self.steps_since_admission = 0
        return admitted

    def runnable(self) -> np.ndarray:
        """Return the slots of the next step as a mask. They now have the blocks for it."""
        progress = self.progress
        wanted = self._wanted()
        if self.blocks is None:
            return wanted
        lacking = wanted & (progress.queued >= progress.paged_steps)
        if not np.count_nonzero(lacking):
            return wanted

        numbers = indices_of(lacking).tolist()
        if len(self.blocks.free) < len(numbers) * self._branches or not progress.paged_steps[numbers].all():
            numbers = [number for number in self.slots if lacking[number]]  # some may get none, so the oldest go first
        one_waits = False
        for number in numbers:
            table = self.slots[number].table
            assert table is not None
            steps = int(progress.queued[number]) + 1
            if table.swapped is None:
                has_room = self._make_room(table, steps, chain(self._idle(), self._younger_than(number)))
            else:
                has_room = not one_waits and self._make_room(table, steps, self._idle(), self._spare_blocks(wanted))
            if has_room:
                progress.paged_steps[number] = self.blocks.grow(table, steps)
            one_waits |= not has_room
        return wanted & (progress.queued < progress.paged_steps)

    def release(self, number: int) -> None:
        """Free a slot, and let its request's plan go on from the sequence that has ended."""
        slot = self.slots.pop(number)
        heappush(self._free, number)
        if self.blocks is not None and slot.table is not None:
            self.blocks.release(slot.table)
        slot.request.end(number)
        self.progress.release(number)
        self._advance(slot.request)

    def fail_all(self, error: Exception) -> None:
        """End every request with this error, and free every slot and block."""
        for slot in self.slots.values():
            slot.sequence.error = error
        for request in self.requests.values():
            request.fail(error)
            self._changed[request] = None
        for number in list(self.slots):
            self.release(number)
        self._unplanned.clear()
        self._waiting.clear()
        if self.blocks is not None:
            self.blocks.drop_prefixes()

    def _advance(self, request: RequestState) -> None:
        if request.is_dropped:
            return
        self._fed += [number for number, sequence in request.slots.items() if sequence.open]
        request.advance_plan()
        self._changed[request] = None
        if request.upcoming:
            self._waiting[request] = None
            return
        self._waiting.pop(request, None)
        if not request.slots:  # it has made all that it can
            self._streams.discard(request)

    def _waits_for_more_rows(self) -> bool:
        """A prefill reads all the weights, so work in bulk gains by letting a few rows come free first."""
        if not 0 < self.limits.rows - len(self.slots) < self.limits.admit_together:
            return False
        is_bulk = all(request.pacing is Pacing.BULK for request in self._waiting)
        return is_bulk and not np.count_nonzero(self.progress.has_reader)  # a reader may hold a row for ever

    def _could_fill(self, budget: int) -> bool:
        """Return whether the newcomers for whom there are rows have prompts of about so many tokens in all."""
        newcomers = (request for request in self._waiting if not request.slots and self._may_begin(request))
        tokens = 0
        for request in islice(newcomers, self.limits.rows - len(self.slots)):
            tokens += request.upcoming[0].prompt.positions
        return tokens >= FULL_SHARE * budget

    def _may_begin(self, request: RequestState) -> bool:
        most_rows = min(self.limits.request_rows, self.limits.rows)
        has_place = request.started_at is not None or len(self._streams) < self.limits.streams
        return (
            has_place and len(request.slots) < most_rows and request.may_begin_piece(UNREAD_PIECES_PER_ROW * most_rows)
        )

    def _candidates(self) -> Iterator[RequestState]:
        """Yield the requests that have no row first, so that no first sound waits long. Then the others, in turns."""
        holders = deque(sorted((request for request in self._waiting if request.slots), key=attrgetter("arrival")))
        rowless = [request for request in self._waiting if not request.slots]
        for request in sorted(rowless, key=partial(_urgency, time.perf_counter())):
            if self._may_begin(request):
                yield request
        while holders and self.limits.rows - len(self.slots) > self.limits.spare_rows:
            request = holders.popleft()
            if self._may_begin(request):
                yield request
                self._advance(request)
                holders.append(request)

    def _assign_slot(self, request: RequestState, table: BlockTable | None) -> int:
        number = heappop(self._free)
        pace = request.pace_of_first_piece(self._stream_frames) if request.started_at is None else Pace(request.pacing)
        sequence = request.begin(number)
        self.slots[number] = Slot(sequence, request, sequence.prompt, sequence.max_steps, table)
        self.progress.start(number, sequence, pace)
        if self.blocks is not None and table is not None:
            self.progress.paged_steps[number] = self.blocks.grow(table, 1)
        self._streams.add(request)
        self._waiting.pop(request)
        self._to_advance[request] = None
        self._changed[request] = None
        return number

    def _wanted(self) -> np.ndarray:
        """While a request waits for a row, the others run on past their readers, or it might never get one."""
        return self.progress.may_run(heeds_readers=not self.is_crowded)

    def _has_blocks_for(self, table: BlockTable, wanted: np.ndarray, others: int) -> bool:
        """Return whether a newcomer can have its first blocks, beside the `wanted` slots and `others` that are new."""
        if not self.progress.paged_steps[wanted].all():  # one that was swapped out goes first
            return False
        return self._make_room(table, 1, self._idle(), self._spare_blocks(wanted, others))

    def _spare_blocks(self, wanted: np.ndarray, others: int = 0) -> int:
        if self.blocks is None or self.blocks.holds(len(wanted) * self._branches):
            return 0
        return SPARE_BLOCKS * self._branches * (others + int(np.count_nonzero(self.progress.paged_steps[wanted])))

    def _idle(self) -> Iterator[int]:
        """Yield the slots that hold blocks, and wait for their reader or their text."""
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
        """Swap `victims` out until the table can grow to so many steps. Return whether it can."""
        assert self.blocks is not None
        while not self.blocks.has_room(table, steps, spare):
            if not self._was_full:
                log.warning(
                    "The cache's pool is full, so requests take turns. More would run with a larger cache.pool_gb."
                )
            self._was_full = True
            victim = next(victims, None)
            if victim is None:
                return False
            victims_table = self.slots[victim].table
            assert victims_table is not None
            self.blocks.swap_out(victims_table)
            self.progress.paged_steps[victim] = 0
        return True


def _urgency(now: float, request: RequestState) -> tuple[float, int]:
    """Sort streams that are about to run dry first, then newcomers as they came, then the streams that can wait."""
    spare = request.spare_seconds(now)
    return 0.0 if spare is None else spare - NEARLY_DRY_SECONDS, request.arrival
