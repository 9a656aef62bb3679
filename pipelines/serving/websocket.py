"""What the WebSockets share: JSON messages in, and JSON messages and sound out."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from ...components.errors import unknown_choice
from .admission import Admission
from .delivery import first_of, impatient
from .errors import APIError, api_error_for, parse_object
from .request_log import current_caller
from .settings import WATCH_SECONDS

PROTOCOLS = ("stepgraph", "realtime")  # for a browser to offer beside its key
NORMAL, GOING_AWAY, POLICY_VIOLATION, SERVER_ERROR, TRY_AGAIN = 1000, 1001, 1008, 1011, 1013
CLOSE_CODES = {429: TRY_AGAIN, 500: SERVER_ERROR, 503: GOING_AWAY}  # by status

Handler = Callable[[dict[str, Any]], Awaitable[None]]


class HungUp(asyncio.CancelledError):
    """No failure: it ends the task that was sending as a cancellation would."""


class WebSocketSession:
    def __init__(self, socket: WebSocket, admission: Admission) -> None:
        self._socket = socket
        self._admission = admission
        self._send = impatient(socket.send, admission.settings.idle_s)

    async def run(self, *work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Accept, run all of `work` until one ends, and close with a code that says how."""
        offered = [protocol.strip() for protocol in self._socket.scope.get("subprotocols") or ()]
        protocol = next((protocol for protocol in PROTOCOLS if protocol in offered), None)
        await self._socket.accept(protocol, [(b"x-request-id", current_caller.get().request_id.encode())])
        with suppress(HungUp, APIError):
            code = NORMAL
            try:
                await first_of(*(self._unless_hung_up(each) for each in work))
            except Exception as error:
                code = CLOSE_CODES.get((await self.report(error)).status, POLICY_VIOLATION)
            await self._post({"type": "websocket.close", "code": code})

    async def listen(self, handlers: Mapping[str, Handler]) -> None:
        """Until the caller hangs up. A message that is refused gets an error, and the session stays open."""
        while (received := await self._socket.receive())["type"] == "websocket.receive":
            data = received.get("text") or received.get("bytes") or ""
            if len(data) > (most := self._admission.settings.max_body_kb * 2**10):
                raise APIError(413, "body_too_large", f"The message is over the limit of {most} bytes. Split it.")
            message = {}
            try:
                message = parse_object(data, "The message")
                if str(message.get("type")) not in handlers:
                    raise unknown_choice("type", message.get("type"), handlers)
                await handlers[message.pop("type")](message)
            except Exception as error:
                await self.refuse(message, error)
            await asyncio.sleep(0)  # a flood of messages must not hold the event loop

    async def refuse(self, message: dict[str, Any], error: Exception) -> None:
        await self.report(error)

    async def until_shutdown(self, is_busy: Callable[[], bool]) -> None:
        """Raises once the server takes no more requests, and this session has none open."""
        if self._admission.state == "ready":
            await self._admission.stopping.wait()
        while is_busy():
            await asyncio.sleep(WATCH_SECONDS)
        self._admission.check_ready()

    async def tell(self, kind: str, **fields: Any) -> None:
        await self._post({"type": "websocket.send", "text": json.dumps({"type": kind, **fields})})

    async def play(self, sound: bytes) -> None:
        if sound:
            await self._post({"type": "websocket.send", "bytes": sound})

    async def report(self, error: Exception, **about: Any) -> APIError:
        api_error = self.counted(error)
        await self.tell("error", **about, status=api_error.status, **api_error.body)
        return api_error

    def counted(self, error: Exception) -> APIError:
        api_error = api_error_for(error)
        self._admission.count_error(api_error)
        return api_error

    async def _unless_hung_up(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        with suppress(HungUp):
            await work()

    async def _post(self, message: dict[str, Any]) -> None:
        if WebSocketState.DISCONNECTED in (self._socket.client_state, self._socket.application_state):
            raise HungUp
        try:
            await self._send(message)
        except (WebSocketDisconnect, OSError, RuntimeError):  # servers differ in what a closed socket raises
            raise HungUp from None
