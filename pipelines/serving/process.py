"""The server as a process: its socket, its signals and how it exits."""

import asyncio
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...components.errors import InputError
from ...components.terminal import say
from .admission import WATCH_SECONDS
from .app import Service
from .errors import Aborted
from .settings import API_KEY_VARIABLE, Settings, is_loopback

log = logging.getLogger(__name__)

FAILED_SECONDS = 2.0  # for which /health tells of a failure before the process exits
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


class Server(uvicorn.Server):
    """It answers /health while the model loads. The first signal drains it, and a second cuts that short."""

    def __init__(self, service: Service, exit: Callable[[int], object] = os._exit) -> None:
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
        self._service, self._admission, self._signals = service, service.admission, 0
        self._socket = _listen(settings)
        host, port = settings.host, self._socket.getsockname()[1]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._loading = threading.Thread(target=self._load, name="stepgraph loading", daemon=True)
        self._load_error: Exception | None = None
        self._has_loaded, self._exit = False, exit  # or has failed to
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes the bytes of a broken form
        if not is_loopback(host) and not service.has_key:
            log.warning(
                "Anyone who can reach %s can use this server. Set %s to ask for a key.", self.url, API_KEY_VARIABLE
            )

    def run_to_end(self) -> None:
        """Returns after a drain. A thread that is stuck or still loading can't be joined, so then it exits at once."""
        with self._socket:
            self.run([self._socket])
        if self._admission.fault is not None:
            say(f"error: {self._admission.fault}", sys.stderr)
        if self._admission.fault is not None or not self._has_loaded:
            self._exit(int(self._admission.fault is not None))
            return
        self._admission.release()
        if self._load_error is not None:
            raise self._load_error

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._signals += 1
        self.force_exit = self.should_exit

    async def main_loop(self) -> None:
        self._loading.start()
        ending = asyncio.create_task(self._end_when_due())
        await super().main_loop()
        ending.cancel()

    def _load(self) -> None:
        say(f"loading; {self.url}/ready answers 200 once every graph is captured")
        try:
            self._service.load()
        except Exception as error:
            self._has_loaded, self._load_error = True, error
            return
        self._has_loaded = True
        limits, info = self._admission.limits, self._admission.pipeline.info
        streams = f", {limits.streams} streams in real time" if self._admission.keeps_time else ""
        say(f"ready at {self.url} on {info.device_name}: {limits.rows} rows{streams}")

    async def _end_when_due(self) -> None:
        admission = self._admission
        while not (self._signals or admission.fault or self._load_error):
            await asyncio.sleep(WATCH_SECONDS)
        admission.drain()
        deadline = time.monotonic() + admission.settings.drain_s
        while admission.is_busy and admission.fault is None and self._signals < 2 and time.monotonic() < deadline:
            await asyncio.sleep(WATCH_SECONDS)
        if admission.calls and admission.fault is None:
            log.warning(
                "%d stream(s) had not ended, and are broken off. serve.drain_s is the wait.", len(admission.calls)
            )
        admission.abort_all()
        await asyncio.sleep(FAILED_SECONDS if admission.fault else 5 * WATCH_SECONDS)  # idle sockets say goodbye
        if admission.fault is None and self._signals < 2:  # a slow reader may not have taken the last bytes yet
            self.config.timeout_graceful_shutdown = max(round(deadline - time.monotonic()), CLOSING_SECONDS)
        self.should_exit = True


def _listen(settings: Settings) -> socket.socket:
    """Before the model loads, so that a port in use is known at once."""
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"Can't listen on serve.host={settings.host} serve.port={settings.port}: {error}. Choose another."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit these
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # closing waits for unsent bytes, which a stalled reader never takes
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2000 * settings.idle_s))
    return listener


def _is_news(record: logging.LogRecord) -> bool:
    """A response that was broken off on purpose, or whose caller left, is no fault of the server's."""
    aborted = isinstance(record.exc_info, tuple) and isinstance(record.exc_info[1], Aborted)
    return not aborted and "ASGI callable returned without" not in record.getMessage()
