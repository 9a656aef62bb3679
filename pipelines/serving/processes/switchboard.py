"""An engine's end of its links: it passes the front ends' messages on, and sends each its own requests' output."""

import asyncio
import hashlib
import pickle
import socket
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from ....components.errors import StepgraphError
from ...contract.request import Request
from ...engine.client import EngineClient
from ...engine.messages import (
    Add,
    Call,
    Cancel,
    CheckRemote,
    Command,
    EncodeVoice,
    Failed,
    Prepare,
    RequestOutput,
    TurnOutput,
)
from ...speech.voice import Voice
from ..errors import api_error_for
from .board import EngineStatus
from .link import Answer, Greeting, Link, Question, Submit

REMEMBERED_VOICES = 16  # an agent sends its recording with every sentence, and any front end may get it


class Switchboard:
    """All its methods are for one event loop. Unless the model `plans_quickly`, requests are planned in threads."""

    def __init__(self, client: EngineClient, status: EngineStatus, defaults: Request, plans_quickly: bool) -> None:
        self.links: set[Link] = set()
        self._client = client
        self._status = status
        self._defaults = defaults
        self._quick_calls = (CheckRemote, Prepare, Submit) if plans_quickly else (CheckRemote,)
        self._owners: dict[int, Link] = {}  # by the requests' ids
        self._tasks: set[asyncio.Task[None]] = set()
        self._encoding = ThreadPoolExecutor(1, "stepgraph voices")  # each takes seconds of the CPU
        self._voices: dict[bytes, Voice] = {}  # by a digest of their requests, oldest first

    def attach(self, connection: socket.socket) -> None:
        link: Link = Link(lambda message: self._receive(link, message), lambda: self._lose(link))
        self.links.add(link)
        link.post(Greeting(self._defaults))
        self._keep(asyncio.create_task(link.open(connection)))

    def route(self, turn: TurnOutput) -> None:
        """Send each link one message, with what is new for its requests."""
        self._status.rows_in_use = turn.counters.rows_in_use
        self._status.is_crowded = turn.counters.is_crowded
        outputs = defaultdict(list)
        for output in turn.requests:
            link = self._owners.get(output.id)
            if link is not None:
                outputs[link].append(_for_front_end(output))
        for link, own in outputs.items():
            link.post(TurnOutput(own, turn.counters))

    def close(self) -> None:
        self._encoding.shutdown(wait=False, cancel_futures=True)
        for link in list(self.links):
            link.close()

    def _receive(self, link: Link, message: Question | Command) -> None:
        if not isinstance(message, Question):
            if isinstance(message, Cancel):
                self._owners.pop(message.id, None)
            self._client.send(message)
            return
        if isinstance(message.call, Submit | Prepare):
            self._owners[message.call.id] = link
        if isinstance(message.call, self._quick_calls):
            link.post(self._answer(message))
        else:
            self._keep(asyncio.create_task(self._answer_in_thread(link, message)))

    async def _answer_in_thread(self, link: Link, question: Question) -> None:
        call = question.call
        threads = self._encoding if isinstance(call, EncodeVoice) else None
        link.post(await asyncio.get_running_loop().run_in_executor(threads, partial(self._answer, question)))
        if isinstance(call, Submit | Prepare) and call.id not in self._owners:  # it was cancelled meanwhile
            self._client.send(Cancel(call.id))

    def _answer(self, question: Question) -> Answer:
        try:
            return Answer(question.number, self._reply_to(question.call))
        except Exception as error:
            return Answer(question.number, None, _portable(error))

    def _reply_to(self, call: Call[Any]) -> object:
        if isinstance(call, EncodeVoice):
            return self._voice_of(call)
        if not isinstance(call, Submit):
            return self._client.call(call)
        outline = self._client.call(Prepare(call.id, call.request))
        self._client.call(Add((call.id,), call.pacing))
        return outline

    def _voice_of(self, call: EncodeVoice) -> Voice:
        key = hashlib.sha256(pickle.dumps(call)).digest()
        if key not in self._voices:
            self._voices[key] = self._client.call(call)
            if len(self._voices) > REMEMBERED_VOICES:
                del self._voices[next(iter(self._voices))]
        return self._voices[key]

    def _lose(self, link: Link) -> None:
        """Free the rows of a front end that has gone."""
        self.links.discard(link)
        for request_id in [key for key, owner in self._owners.items() if owner is link]:
            self._receive(link, Cancel(request_id))

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _for_front_end(output: RequestOutput) -> RequestOutput:
    events = output.events
    if events and isinstance(events[-1], Failed):
        events = [*events[:-1], Failed(_portable(events[-1].error))]
    return output._replace(events=events, frame_times=())


def _portable(error: Exception) -> Exception:
    """Return an error that is sure to survive a pickle. One of unknown cause is logged here, with its traceback."""
    return error if isinstance(error, StepgraphError) else api_error_for(error)
