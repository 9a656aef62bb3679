"""Which sequence has which slot, and which blocks of a paged cache. It is host bookkeeping alone."""

import time
from collections import Counter, abc, deque
from dataclasses import dataclass
from itertools import chain

from ...components.cache.kv_cache import blocks_for
from .request_state import RequestState
from .sequence import UNBOUNDED, Prompt, Sequence

UNREAD_PIECES_PER_ROW = 2  # bounds the sound that a long text keeps in memory
NEARLY_DRY_SECONDS = 2.0  # a stream with less sound in hand goes before a newcomer


@dataclass(eq=False)
class Slot:
    sequence: Sequence
    request: RequestState
    prompt: Prompt  # as the device has them
    max_steps: int
    blocks: list[list[int]]  # of each branch, in a paged cache
    paused: bool = False


@dataclass(frozen=True)
class Limits:
    """How requests share the rows. With only the first two set, one may take all that are free."""

    rows: int  # in use at once
    run_ahead: int  # unread frames at which a paced sequence waits
    request_rows: int = UNBOUNDED  # for the pieces of one text
    spare_rows: int = 0  # are left for requests that have none
    streams: int = UNBOUNDED  # requests that have had a row, and are not made to their end
    admitted_at_once: int = UNBOUNDED  # between two frames, since every stream waits for their prompts
    frame_seconds: float = 0.0  # if set, listeners are taken to play in real time from their first sound


class Scheduler:
    """Any thread may `submit` and replace `limits`; the rest is for the engine's."""

    def __init__(self, limits: Limits, pool_blocks: int | None = None) -> None:
        self.slots: dict[int, Slot] = {}  # by number
        self.limits = limits
        self.free_blocks = None if pool_blocks is None else list(range(pool_blocks))
        self._arrivals: deque[abc.Sequence[RequestState]] = deque()
        self._requests: dict[RequestState, None] = {}  # those that may have more sequences, oldest first
        self._crowded = False  # a request has no row

    def submit(self, requests: abc.Sequence[RequestState]) -> None:
        """They arrive at one instant."""
        self._arrivals.append(requests)

    @property
    def has_arrivals(self) -> bool:
        return bool(self._arrivals)

    def admit(self) -> list[int]:
        """Give out free slots: to requests that have none first, and one each, so that no first sound waits long."""
        self._take_arrivals()
        limits, held = self.limits, Counter(slot.request for slot in self.slots.values())
        self._poll(held)
        free = deque(number for number in range(limits.rows) if number not in self.slots)
        streams = len({*held, *(request for request in self._requests if request.begun)})
        most_rows, admitted, self._crowded = min(limits.request_rows, limits.rows), list[int](), False
        for request in [*self._by_urgency([request for request in self._requests if request not in held]), *held]:
            is_ahead = len(request.sequences) >= UNREAD_PIECES_PER_ROW * most_rows
            if request.cancelled or request.upcoming is None or is_ahead:
                continue
            if request in held and (held[request] >= most_rows or len(free) <= limits.spare_rows):
                continue
            if not request.begun and streams >= limits.streams:
                continue
            sizes = self._blocks_needed(request.upcoming)
            has_room = bool(free) and sum(sizes) <= len(self.free_blocks or ())
            if not has_room or len(admitted) == limits.admitted_at_once:  # nobody passes it, or it might wait for ever
                self._crowded = not has_room and request not in held
                break
            streams += not request.begun
            sequence = request.take_upcoming()
            admitted.append(free.popleft())
            self.slots[admitted[-1]] = Slot(sequence, request, sequence.prompt, sequence.max_steps, self._take(sizes))
        return admitted

    def release(self, number: int) -> Slot:
        slot = self.slots.pop(number)
        if self.free_blocks is not None:
            self.free_blocks += chain(*slot.blocks)
        slot.sequence.end()
        return slot

    def may_run(self, slot: Slot) -> bool:
        """While a request waits for a row, the others run on past their readers, or it might never get one."""
        sequence = slot.sequence
        run_ahead = sequence.run_ahead or (self.limits.run_ahead if sequence.is_paced and not self._crowded else None)
        unread = sequence.frames - sequence.frames_read + sequence.queued - sequence.steps
        return not (sequence.lacks_text or (slot.request.paced and run_ahead is not None and unread >= run_ahead))

    def fail_all(self, error: Exception) -> None:
        self._take_arrivals()
        for slot in self.slots.values():
            slot.sequence.error = error
        for request in {*self._requests, *[self.release(number).request for number in list(self.slots)]}:
            request.fail(error)
        self._requests.clear()

    def _blocks_needed(self, sequence: Sequence) -> list[int]:
        """For all that each branch can reach. The last step is never fed back."""
        branches = () if self.free_blocks is None else sequence.prompt.ids
        return [blocks_for(len(ids) + sequence.max_steps - 1) for ids in branches]

    def _take(self, sizes: list[int]) -> list[list[int]]:
        free = self.free_blocks or []
        return [[free.pop() for _ in range(size)] for size in sizes]

    def _take_arrivals(self) -> None:
        while self._arrivals:
            self._requests |= dict.fromkeys(self._arrivals.popleft())

    def _poll(self, held: Counter[RequestState]) -> None:
        for request in list(self._requests):
            if request in held or not request.cancelled:
                request.poll()
            if request.cancelled or request.exhausted:
                del self._requests[request]
                request.drop_source()

    def _by_urgency(self, requests: list[RequestState]) -> list[RequestState]:
        """Streams about to run dry, then newcomers as they came, then the streams that can wait."""
        frame_seconds, now = self.limits.frame_seconds, time.perf_counter()

        def spare_seconds(request: RequestState) -> float:
            if request.first_sound is None:
                return 0.0
            return request.sounded_frames * frame_seconds - (now - request.first_sound) - NEARLY_DRY_SECONDS

        return sorted(requests, key=spare_seconds) if frame_seconds else requests
