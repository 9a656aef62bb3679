"""One model as a front end uses it: the link to its engine, and this front end's share of its queue."""

import time
from typing import Any

from ..contract.live_text import LiveText
from ..contract.request import Request
from ..contract.sequence import UNBOUNDED
from ..engine.messages import Call, Pacing, Prepare, ReplyT, Status
from ..streams.prepared import PreparedRequest
from ..streams.stream import Stream
from .call import ServedCall
from .card import ModelCard
from .errors import APIError
from .processes.board import Board
from .processes.link import LinkClient, Submit
from .processes.workers import Doorway
from .settings import WATCH_SECONDS, Settings


class ServedModel:
    """It links to the engine when that is first needed, which loads a model that was unloaded."""

    def __init__(self, card: ModelCard, doorway: Doorway, board: Board, number: int, front_end: int) -> None:
        self.card = card
        self.status = board.engines[number]
        self.calls: set[ServedCall] = set()
        self.is_crowded = False  # a call waits for room
        self._doorway = doorway
        self._board = board
        self._number = number
        self._counts = board.front_ends[front_end].calls[number]
        self._client: LinkClient | None = None
        self._defaults: Any = None
        self._newcomers: set[ServedCall] = set()  # that may not have had a row yet
        self._live_calls: set[ServedCall] = set()  # whose text is still being written

    @property
    def keeps_time(self) -> bool:
        """Whether the device is fast enough for the server to promise real time."""
        return self.status.timed_streams != UNBOUNDED

    async def defaults(self) -> Any:
        """Return the request that a caller's starts from. The operator's recordings in it are encoded already."""
        if self._defaults is None:
            await self.client()
        return self._defaults

    async def client(self) -> LinkClient:
        self._counts.used_at = time.monotonic()
        if self._client is None or self._client.is_lost:
            self._client = LinkClient(self._count_again)
            self._client.connect(self._doorway.connect())
        client = self._client
        self._defaults = (await client.greeting()).defaults
        return client

    async def ask(self, message: Call[ReplyT]) -> ReplyT:
        return await (await self.client()).ask(message)

    async def check(self, request: Request) -> None:
        """Raise the error that starting the request would."""
        client = await self.client()
        request_id = client.new_id()
        try:
            await client.ask(Prepare(request_id, request))
        finally:
            client.forget(request_id)

    async def start(self, request: Request, pacing: Pacing) -> Stream:
        client = await self.client()
        request_id = client.new_id()
        client.mailroom.mailbox_of(request_id)  # its first output may come in one read with the reply
        try:
            outline = await client.ask(Submit(request_id, request, pacing))
        except BaseException:
            client.forget(request_id)
            raise
        return Stream(self, client, PreparedRequest(client, request_id, request, outline), pacing, self.card.output)

    def add_call(self, call: ServedCall, request: Request, settings: Settings) -> None:
        """Give a call its place in the queue, or refuse it.

        The call is counted first. So of two front ends that race for the last place, no more than one gets it.
        """
        self.calls.add(call)
        self._newcomers.add(call)
        if isinstance(getattr(request, "text", None), LiveText):
            self._live_calls.add(call)
        self._count()
        try:
            self.check_room(settings, counted=1)
        except APIError:
            self.remove_call(call)
            raise

    def remove_call(self, call: ServedCall) -> None:
        for calls in (self.calls, self._newcomers, self._live_calls):
            calls.discard(call)
        self._counts.used_at = time.monotonic()
        self._count()

    def check_room(self, settings: Settings, counted: int = 0) -> None:
        """Refuse a newcomer for whom the whole server has no room. It takes only a few microseconds."""
        status = self.status
        streams = self._board.streams(self._number) - counted
        waiting = self._board.waiting(self._number) - counted
        if self.card.is_endless:
            is_full = streams >= min(status.rows, status.streams)
        else:
            free = min(status.rows - status.rows_in_use, status.streams - (streams - waiting))
            is_full = waiting >= settings.max_queue + max(free, 0)
        if is_full:
            busy = f"The server is full, with {streams} streams, of which {waiting} wait. Try again shortly."
            raise APIError(429, "server_busy", busy)

    def watch(self, settings: Settings) -> None:
        """Refuse the calls that have waited too long, and let an engine go that nobody has used for long."""
        self._count()
        now = time.perf_counter()
        self.is_crowded = self.status.is_crowded
        for call in list(self._newcomers):
            latest = call.latest
            if latest.status is not Status.QUEUED or latest.ready_at is None:
                continue
            waited = now - latest.ready_at
            self.is_crowded |= waited > WATCH_SECONDS
            if waited > settings.max_wait_s and self.keeps_time:
                longest = settings.max_wait_s
                busy = f"The server plays all that it can in real time, and had no room for {longest:g} s. Try again."
                call.abort(APIError(429, "server_busy", busy))

        client = self._client
        if client is None or settings.unload_after_s is None:
            return
        if self.calls or not client.is_idle:
            self._counts.used_at = time.monotonic()
        elif time.monotonic() - self._board.used_at(self._number) > settings.unload_after_s:
            self.unlink()  # the engine ends once no front end has a link to it

    def unlink(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None

    def _count_again(self) -> None:
        if self._newcomers or self._live_calls:
            self._count()

    def _count(self) -> None:
        """Tell the other front ends of this one's calls. Those that only wait for more text do not count."""
        self._newcomers = {call for call in self._newcomers if call.latest.started_at is None}
        self._counts.streams = len(self.calls) - sum(call.awaits_text for call in self._live_calls)
        self._counts.waiting = sum(not call.awaits_text for call in self._newcomers)
