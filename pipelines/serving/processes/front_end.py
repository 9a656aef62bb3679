"""One front end: the web server that parses callers' requests, and encodes their sound."""

import asyncio
import gc
import logging
import socket
import time
from contextlib import AbstractContextManager, nullcontext

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ....components.wording import counted
from ..app import Service
from ..errors import Aborted
from ..settings import WATCH_SECONDS

log = logging.getLogger(__name__)

FAILED_SECONDS = 2.0  # for which /health tells of a failure before the server exits
CLOSING_SECONDS = 2  # for the last bytes to leave
KEEP_ALIVE_SECONDS = 75  # longer than clients' and proxies' own, so that they never reuse a closing connection


class _TimedHeaders(HttpToolsProtocol):
    """It closes a connection whose request's headers take over `seconds`. Uvicorn's own would wait for ever."""

    seconds: float
    _closing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._closing = self.loop.call_later(self.seconds, transport.close)

    def data_received(self, data: bytes) -> None:
        if self._closing is None and self.cycle is not None and self.cycle.response_complete:
            self._closing = self.loop.call_later(self.seconds, self.transport.close)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._stay_open()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stay_open()
        super().connection_lost(exc)

    def _stay_open(self) -> None:
        if self._closing is not None:
            self._closing.cancel()
            self._closing = None


class FrontEnd(uvicorn.Server):
    """It answers /health while the models load, and ends when the supervisor's drain is over."""

    def __init__(self, service: Service, listener: socket.socket) -> None:
        settings = service.admission.settings
        config = uvicorn.Config(
            service.app,
            http=type("Protocol", (_TimedHeaders,), {"seconds": settings.idle_s}),
            log_config=None,
            access_log=False,  # paths hold the names of voices
            server_header=False,
            ws_max_size=2 * settings.max_body_kb * 2**10,
            ws_per_message_deflate=False,  # sound does not compress
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=CLOSING_SECONDS,
        )
        super().__init__(config)
        self.service = service
        self._listener = listener
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes the bytes of a broken form

    def run_to_end(self) -> None:
        gc.freeze()  # a full collection over torch's modules would hold up every stream
        self.run([self._listener])

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The signals are the supervisor's."""
        return nullcontext()

    async def main_loop(self) -> None:
        self.service.admission.own_status.is_listening = True
        ending = asyncio.create_task(self._end_when_due())
        await super().main_loop()
        ending.cancel()

    async def _end_when_due(self) -> None:
        """All front ends stay until none is busy, so that every newcomer is still told that the server drains."""
        admission = self.service.admission
        board = admission.board
        await admission.stopping.wait()
        deadline = time.monotonic() + admission.settings.drain_s

        def may_wait() -> bool:
            return board.fault is None and board.orders.signals < 2 and time.monotonic() < deadline

        await asyncio.sleep(2 * WATCH_SECONDS)  # by then, each has said whether it is busy
        while may_wait() and (admission.is_busy or any(each.is_busy for each in board.front_ends)):
            await asyncio.sleep(WATCH_SECONDS)
        if admission.calls and board.fault is None:
            message = "The server breaks off %s that had not ended. Raise serve.drain_s to wait longer."
            log.warning(message, counted(len(admission.calls), "stream"))
        admission.abort_all()
        await asyncio.sleep(FAILED_SECONDS if board.fault else 5 * WATCH_SECONDS)  # idle sockets say goodbye
        signals = board.orders.signals
        if may_wait():  # a slow reader may not have taken the last bytes yet
            self.config.timeout_graceful_shutdown = max(round(deadline - time.monotonic()), CLOSING_SECONDS)
        self.should_exit = True
        self._hurrying = asyncio.create_task(self._hurry_after(signals))

    async def _hurry_after(self, signals: int) -> None:
        while self.service.admission.board.orders.signals == signals:
            await asyncio.sleep(WATCH_SECONDS)
        self.force_exit = True


def _is_news(record: logging.LogRecord) -> bool:
    """A response that was broken off on purpose, or whose caller left, is no fault of the server's."""
    aborted = isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], Aborted)
    return not aborted and "ASGI callable returned without" not in record.getMessage()
