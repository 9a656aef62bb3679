"""The engine's messages over a socket, between a front end and an engine."""

import asyncio
import pickle
import secrets
import socket
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from ....components.wake_up import LoopCaller
from ...contract.request import Request
from ...engine.client import EngineClient
from ...engine.demand import Outline
from ...engine.messages import Call, Command, Failed, Pacing, ReplyT, TurnOutput
from ..errors import APIError

LENGTH = struct.Struct("<I")  # of the pickle that follows it
LOST = "The model's engine has stopped. Try again shortly, or another server."


@dataclass(frozen=True)
class Submit(Call[Outline]):
    """Prepare a request and start it, in one round trip."""

    id: int
    request: Request
    pacing: Pacing


class Question(NamedTuple):
    number: int
    call: Call[Any]


class Answer(NamedTuple):
    number: int  # its question's
    reply: object
    error: Exception | None = None


class Greeting(NamedTuple):
    """An engine's first message on a link. It comes once the model is loaded."""

    defaults: Request  # with the operator's files read and encoded


class Link(asyncio.Protocol):
    """Gives each message that comes to `receive`, and calls `lose` when the other side has gone."""

    def __init__(self, receive: Callable[[Any], None], lose: Callable[[], None]) -> None:
        self._receive = receive
        self._lose = lose
        self._loop = LoopCaller()
        self._transport: asyncio.Transport | None = None
        self._incoming = bytearray()
        self._outgoing: deque[bytes] = deque()
        self._is_flush_due = False

    async def open(self, connection: socket.socket) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self, sock=connection)

    def post(self, message: object) -> None:
        """Queue a message, from any thread or from the garbage collector. Those of one moment share a write."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._outgoing.append(LENGTH.pack(len(data)) + data)
        if not self._is_flush_due:
            self._is_flush_due = True
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        if self._transport is not None:
            self._flush()
            self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lose()

    def data_received(self, data: bytes) -> None:
        incoming = self._incoming
        incoming += data
        while len(incoming) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(incoming)[0]
            if len(incoming) < end:
                return
            message = pickle.loads(incoming[LENGTH.size : end])
            del incoming[:end]
            self._receive(message)

    def _flush(self) -> None:
        self._is_flush_due = False
        if self._transport is not None:
            data = b"".join([self._outgoing.popleft() for _ in range(len(self._outgoing))])
            if data and not self._transport.is_closing():
                self._transport.write(data)


class LinkClient(EngineClient):
    """An engine at the other end of a link. It is made on an event loop, and calls `after_turn` with each output."""

    def __init__(self, after_turn: Callable[[], None]) -> None:
        super().__init__(first_id=secrets.randbits(62))  # so that no two front ends have a request's id in common
        self.link = Link(self._receive, self._lose)
        self.is_lost = False
        self._after_turn = after_turn
        self._loop = asyncio.get_running_loop()
        self._numbers = count()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._greeting: asyncio.Future[Greeting | None] = self._loop.create_future()

    @property
    def is_idle(self) -> bool:
        return self._greeting.done() and not (self._answers or self.mailroom.mailboxes)

    def connect(self, connection: socket.socket) -> None:
        """Begin to use a socket. That goes on even if the caller who needed it first has left."""
        self._connecting = asyncio.create_task(self.link.open(connection))

    async def greeting(self) -> Greeting:
        """Wait until the model is loaded."""
        greeting = self._greeting.result() if self._greeting.done() else await asyncio.shield(self._greeting)
        if greeting is None:
            raise _lost_error()
        return greeting

    async def ask(self, message: Call[ReplyT]) -> ReplyT:
        """Return the engine's reply, or raise its error."""
        if self.is_lost:
            raise _lost_error()
        number = next(self._numbers)
        self.link.post(Question(number, message))
        self._answers[number] = self._loop.create_future()
        try:
            return await self._answers[number]
        finally:
            del self._answers[number]

    def call(self, message: Call[ReplyT]) -> ReplyT:
        """Do as `ask` does, for a thread that is not the event loop's."""
        return asyncio.run_coroutine_threadsafe(self.ask(message), self._loop).result()

    def send(self, command: Command) -> None:
        if not self.is_lost:
            self.link.post(command)

    def stop(self) -> None:
        """End this client's requests. The engine goes on for its others."""
        self.is_lost = True
        self.link.close()

    def close(self) -> None:
        self.stop()

    def _receive(self, message: TurnOutput | Answer | Greeting) -> None:
        if isinstance(message, TurnOutput):
            self.mailroom.receive(message)
            self._after_turn()
        elif isinstance(message, Answer):
            self._answer(message)
        else:
            self._greeting.set_result(message)

    def _answer(self, answer: Answer) -> None:
        future = self._answers.get(answer.number)
        if future is None or future.done():  # its caller has left
            return
        if answer.error is None:
            future.set_result(answer.reply)
        else:
            future.set_exception(answer.error)

    def _lose(self) -> None:
        """Fail all that waits, so that no caller hangs."""
        self.is_lost = True
        if not self._greeting.done():
            self._greeting.set_result(None)
        for number in self._answers:
            self._answer(Answer(number, None, _lost_error()))
        for mailbox in list(self.mailroom.mailboxes.values()):
            mailbox.receive(mailbox.latest._replace(events=[Failed(_lost_error())]))


def _lost_error() -> APIError:
    return APIError(503, "failed", LOST)
