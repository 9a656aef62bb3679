"""A request on its way through the engine. Only the loop's thread touches it."""

import copy
import time
from collections import deque
from collections.abc import Iterator

from ..contract.markers import PlanMarker
from ..contract.plan import Plan, PlanItem
from ..contract.sequence import Sequence
from .messages import Pacing, RequestOutput, Status
from .outbox import Outbox
from .progress import Pace

REAL_TIME_SECONDS = 30  # that a listener's request runs ahead: most pieces end sooner, and free their row


class RequestState:
    """`items` are those of its started `plan`. A model that makes no sound has a `frames_per_second` of 0."""

    def __init__(
        self,
        request_id: int,
        plan: Plan,
        items: Iterator[PlanItem],
        pacing: Pacing,
        max_frames: int | None,
        frames_per_second: float,
    ) -> None:
        self.id = request_id
        self.plan = plan
        self.pacing = pacing
        self.arrival = 0  # its place among all the requests that have come
        self.upcoming: deque[Sequence] = deque()  # its sequences that wait for a slot
        self.slots: dict[int, Sequence] = {}  # by their numbers, oldest first
        self.is_planned = False  # its plan has given its last item
        self.is_dropped = False  # it was cancelled or has finished, and gets nothing more
        self.frame_times: list[float] = []  # that have not been sent
        self.ready_at: float | None = None
        self.started_at: float | None = None
        self.first_sound_at: float | None = None
        self.sounded_frames = 0

        most_frames = None if plan.phases or max_frames is None else max_frames + plan.kept_frames
        self.outbox = Outbox(most_frames, not pacing.has_reader, frames_per_second)
        self._items = items
        self._frames_per_second = frames_per_second
        self._ended: list[Sequence] = []  # that have not yet been asked for a retry
        self._retries: set[Sequence] = set()  # among the upcoming ones
        self._pieces_begun = 0
        self._pieces_read = 0
        self._status_sent = Status.NEW
        self._characters_sent = 0

    @property
    def status(self) -> Status:
        if self.plan.inbox is not None and not (self.is_planned or self.slots or self.upcoming):
            return Status.AWAITING_TEXT
        return Status.QUEUED if self.started_at is None else Status.RUNNING

    def pace_of_first_piece(self, stream_frames: int) -> Pace:
        """Return how far its first piece runs ahead. `stream_frames` is how far that is for an ordinary stream.

        The pieces of a long text are bounded by their number instead, so that they can run side by side.
        """
        if not self.pacing.has_reader or self.plan.pieces > 1 or self.plan.phases:
            return Pace(self.pacing)
        if self.plan.frames_ahead is not None:
            return Pace(self.pacing, self.plan.frames_ahead, is_strict=True)
        if self.pacing is Pacing.REAL_TIME:
            return Pace(self.pacing, max(round(REAL_TIME_SECONDS * self._frames_per_second), stream_frames))
        return Pace(self.pacing, stream_frames)

    def spare_seconds(self, now: float) -> float | None:
        """Return how much sound its listener has in hand, if it has one who has begun to play."""
        if self.pacing is not Pacing.REAL_TIME or self.first_sound_at is None:
            return None
        return self.sounded_frames / self._frames_per_second - (now - self.first_sound_at)

    def may_begin_piece(self, most_unread: int) -> bool:
        """Return whether its next sequence may have a slot. A retry always may, since later pieces wait behind it."""
        read = self._pieces_read if self.pacing.has_reader else self.outbox.pieces_sent
        return bool(self.upcoming) and (self._pieces_begun - read < most_unread or self.upcoming[0] in self._retries)

    def note_read(self, pieces: int) -> None:
        self._pieces_read = pieces

    def advance_plan(self) -> None:
        """Let the plan go on until it waits, or has a sequence for a slot. Then mend the sequences that have ended."""
        while not self.is_planned and len(self.upcoming) == len(self._retries):  # a retry holds up no text
            try:
                item = next(self._items)
            except StopIteration:
                self._close(None)
                break
            except Exception as error:
                self.fail(error)
                break
            if item is None:
                break
            self._take(item)
        if self._ended:
            self._ended = [sequence for sequence in self._ended if not self._review(sequence)]

    def begin(self, number: int) -> Sequence:
        """Give its next sequence the slot with this number."""
        sequence = self.upcoming.popleft()
        self.slots[number] = sequence
        self.started_at = self.started_at or time.perf_counter()
        if sequence in self._retries:
            self._retries.remove(sequence)
        elif not sequence.is_first_stage:
            self._pieces_begun += 1
        return sequence

    def end(self, number: int) -> None:
        """Take a slot from it. The sequence that had the slot will get no more chunks."""
        sequence = self.slots.pop(number)
        if sequence.rendering is not None:
            sequence.rendering.close()  # so that whoever keeps the sequence keeps no device memory
        sequence.counts = sequence.counts.copy()
        sequence.done = True
        if not sequence.is_first_stage:
            self._ended.append(sequence)

    def fail(self, error: Exception) -> None:
        """End it with an error. The pieces that are whole are still heard, but none that waits for text or a slot."""
        for sequence in (*self.slots.values(), *self._ended):
            if sequence.open:
                sequence.error = error
                sequence.open = False
        self._retries.clear()
        while self.upcoming:
            sequence = self.upcoming.pop()
            sequence.error = error
            sequence.open = False
            sequence.done = True
        if not self.is_planned:
            self._close(error)

    def drop(self) -> None:
        self.is_dropped = True
        self.is_planned = True
        self.upcoming.clear()
        self._retries.clear()
        self._ended.clear()
        self._items = iter(())  # the plan may hold device memory

    def take_output(self) -> RequestOutput | None:
        """Return what is new for its caller, if anything is."""
        events = self.outbox.take_events()
        status = self.status
        characters = 0 if self.plan.inbox is None else self.plan.inbox.characters_taken
        if not (events or self.plan.phases) and status is self._status_sent and characters == self._characters_sent:
            return None
        self._status_sent = status
        self._characters_sent = characters
        frame_times = self.frame_times
        self.frame_times = []
        phases = tuple(map(copy.copy, self.plan.phases))
        times = self.ready_at, self.started_at, self.first_sound_at
        return RequestOutput(self.id, status, events, frame_times, *times, characters, phases)

    def _take(self, item: Sequence | PlanMarker) -> None:
        if isinstance(item, Sequence):
            self.upcoming.append(item)
            self.ready_at = self.ready_at or time.perf_counter()
            if item.is_first_stage:
                return
        self.outbox.add(item)

    def _close(self, error: Exception | None) -> None:
        self.is_planned = True
        self._items = iter(())
        self.outbox.close(error)

    def _review(self, ended: Sequence) -> bool:
        """Ask for a retry of a sequence that has ended, once its text is complete. Return whether it was."""
        if ended.open:
            return False
        if ended.retry is None or ended.error is not None or self.outbox.is_finished:
            return True
        try:
            retry = ended.retry(ended, self.outbox.has_sent_sound_of(ended))
        except Exception as error:
            ended.error = error
            return True
        if retry is not None:
            self.outbox.insert(ended, retry)
            self.upcoming.appendleft(retry.sequence)
            self._retries.add(retry.sequence)
            self._pieces_begun += not retry.replaces
        return True
