"""A text-to-speech plugin for LiveKit Agents. It needs the `livekit` extra, and a running server."""

import asyncio
import json
import logging
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from livekit.agents import APIConnectionError, APIConnectOptions, APIStatusError, APITimeoutError, tts, utils
from livekit.agents.types import DEFAULT_API_CONNECT_OPTIONS
from livekit.agents.voice.io import TimedString
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.protocol import State

from .connection import BASE_URL, CUT_SHORT, Endpoint, Refused, refusal, send

__all__ = ["TTS"]

log = logging.getLogger(__name__)

FRAME_MS = 20  # LiveKit holds back sound that does not fill one

Pool = utils.ConnectionPool[ClientConnection]


class TTS(tts.TTS):
    """A text-to-speech plugin for LiveKit Agents, which sends a language model's tokens to a server as they come.

    - `base_url` is the address of a running `task=serve`, with `/v1` at its end.
    - `api_key` is the server's key. By default it is the variable `STEPGRAPH_API_KEY`.
    - `voice`, `language`, `instructions`, `speed` and `seed` are fields of a speech request, and `extra` holds any
      other field.
    - `sample_rate` is the rate of the sound, from 8,000 to 192,000 Hz.

    An interruption cancels the utterance and keeps the socket, and the next stream replaces a socket that has closed.
    The aligned transcript is made of the server's word marks. Failures are LiveKit's `APIError`s. Until there has been
    sound, LiveKit retries all of them but a refused text, voice or key. Its `TTSMetrics` have the time that it took to
    get a socket, and whether that was reused.
    """

    def __init__(
        self,
        *,
        base_url: str = BASE_URL,
        api_key: str | None = None,
        voice: str | None = None,
        language: str | None = None,
        instructions: str | None = None,
        speed: float | None = None,
        seed: int | None = None,
        sample_rate: int = 24000,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=True)
        super().__init__(capabilities=capabilities, sample_rate=sample_rate, num_channels=1)
        self._endpoint = Endpoint(base_url, api_key)
        named = {"voice": voice, "language": language, "instructions": instructions, "speed": speed, "seed": seed}
        self._options = {**named, **(extra or {})}
        self._pool = Pool(connect_cb=self._connect, close_cb=ClientConnection.close)
        self._streams = weakref.WeakSet[SynthesizeStream]()

    @property
    def provider(self) -> str:
        return "stepgraph"

    def update_options(self, **options: Any) -> None:
        """Change any fields of the speech request, such as `voice`, for later streams. The sample rate stays."""
        self._options |= options
        self._pool.invalidate()

    def prewarm(self) -> None:
        self._pool.prewarm()

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return self._synthesize_with_stream(text, conn_options=conn_options)

    def stream(self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS) -> "SynthesizeStream":
        stream = SynthesizeStream(self, self._pool, conn_options)
        self._streams.add(stream)
        return stream

    async def aclose(self) -> None:
        for stream in list(self._streams):
            await stream.aclose()
        await self._pool.aclose()

    async def _connect(self, timeout: float) -> ClientConnection:
        async with asyncio.timeout(timeout):
            return await self._endpoint.open(self._options | {"sample_rate": self.sample_rate})


class SynthesizeStream(tts.SynthesizeStream):
    """One utterance. Closing it early cancels that, and leaves its socket for the next."""

    def __init__(self, plugin: TTS, pool: Pool, conn_options: APIConnectOptions) -> None:
        super().__init__(tts=plugin, conn_options=conn_options)
        self._pool = pool

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        name, rate = utils.shortuuid(), self._tts.sample_rate
        output_emitter.initialize(
            request_id=name,
            sample_rate=rate,
            num_channels=1,
            mime_type="audio/pcm",
            frame_size_ms=FRAME_MS,
            stream=True,
        )
        try:
            await self._speak(await self._open_socket(), name, output_emitter)
        except Refused as error:
            raise APIStatusError(str(error), status_code=error.status, request_id=name) from None
        except TimeoutError:
            raise APITimeoutError from None
        except (OSError, WebSocketException) as error:
            raise APIConnectionError("The stepgraph server can't be reached, or closed the connection.") from error

    async def _open_socket(self) -> ClientConnection:
        while (socket := await self._pool.get(timeout=self._conn_options.timeout)).state is not State.OPEN:
            self._pool.remove(socket)
        self._acquire_time, self._connection_reused = self._pool.last_acquire_time, self._pool.last_connection_reused
        return socket

    async def _speak(self, socket: ClientConnection, name: str, emitter: tts.AudioEmitter) -> None:
        writing = asyncio.create_task(self._write(socket, name))
        try:
            await self._read(socket, name, emitter, writing)
        finally:
            await utils.aio.cancel_and_wait(writing)
            with suppress(ConnectionClosed):
                await send(socket, "cancel", id=name)
            self._pool.put(socket)

    async def _write(self, socket: ClientConnection, name: str) -> None:
        with suppress(ConnectionClosed):  # the reader reports it
            async for item in self._input_ch:
                if not isinstance(item, str):  # LiveKit takes no text after a flush
                    break
                self._mark_started()
                await send(socket, "text", id=name, text=item)
            await send(socket, "end", id=name)

    async def _read(
        self, socket: ClientConnection, name: str, emitter: tts.AudioEmitter, writing: asyncio.Task
    ) -> None:
        """What comes before its `started` is left over from a cancelled utterance."""
        rate, has_started = self._tts.sample_rate, False
        while True:
            is_due = writing.done()  # until then, the server may be waiting for the language model
            try:
                async with asyncio.timeout(self._conn_options.timeout):
                    message = await socket.recv()
            except TimeoutError:
                if is_due:
                    raise
                continue
            if isinstance(message, bytes):
                if has_started:
                    emitter.push(message)
                continue
            event = json.loads(message)
            if event["type"] == "error" and event["id"] in (name, None):
                raise refusal(event)
            if event["id"] != name:
                continue
            if event["type"] == "started":
                has_started = True
                emitter.start_segment(segment_id=name)
                for warning in event["warnings"]:
                    log.warning("The stepgraph server says that %s.", warning)
            elif event["type"] == "warning":
                log.warning("The stepgraph server says: %s", event["message"])
            elif event["type"] == "mark":
                emitter.push_timed_transcript(TimedString(event["text"], event["start"] / rate, event["end"] / rate))
            elif event["type"] == "done":
                if not has_started and self._pushed_text:  # it had no word, and LiveKit takes no sound for a failure
                    emitter.start_segment(segment_id=name)
                    emitter.push(bytes(2 * (rate * FRAME_MS // 1000)))
                if event["finish_reason"] != "end":
                    log.warning(CUT_SHORT, event["finish_reason"])
                return
