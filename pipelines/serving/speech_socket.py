"""The WebSocket for text in and sound out. Utterances are spoken one after another, and `cancel` drops them all."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from starlette.websockets import WebSocket

from ...components.audio.encoding import Encoder
from .admission import Admission
from .delivery import encoded
from .errors import APIError
from .speech import SpeechParser
from .websocket import WebSocketSession

MOST_UTTERANCES = 32  # that wait on one session


class Utterance:
    """Its text, as that comes."""

    def __init__(self, options: dict[str, Any], idle_seconds: float) -> None:
        self.options, self.characters, self._idle_seconds = options, 0, idle_seconds
        self._fragments: asyncio.Queue[str | Exception | None] = asyncio.Queue()

    def add(self, fragment: str | Exception | None) -> None:
        """None ends it, and so does an error."""
        if fragment != "":
            self.characters += len(fragment) if isinstance(fragment, str) else 0
            self._fragments.put_nowait(fragment)

    async def text(self) -> AsyncIterator[str]:
        while True:
            try:
                async with asyncio.timeout(self._idle_seconds):
                    fragment = await self._fragments.get()
            except TimeoutError:
                raise APIError(
                    408, "timeout", f"No text came for {self._idle_seconds:g} s. Send end after it."
                ) from None
            if fragment is None:
                return
            if isinstance(fragment, Exception):
                raise fragment
            yield fragment


class SpeechSocket:
    def __init__(self, socket: WebSocket, admission: Admission, parser: SpeechParser) -> None:
        self._session, self._admission, self._parser = WebSocketSession(socket, admission), admission, parser
        self._options: dict[str, Any] = {}
        self._open: Utterance | None = None  # that takes the next text
        self._discarding = False  # the rest of an utterance that has failed
        self._queue: deque[Utterance] = deque()  # the first is being spoken
        self._speaking: asyncio.Task | None = None

    async def serve(self) -> None:
        handlers = {"start": self._start, "text": self._text, "end": self._end, "cancel": self._cancel}
        session = self._session
        try:
            await session.run(
                lambda: session.listen(handlers), lambda: session.until_shutdown(lambda: bool(self._queue))
            )
        finally:
            await self._fall_silent()

    async def _start(self, options: dict[str, Any]) -> None:
        """They hold for every later utterance."""
        await asyncio.to_thread(self._parser.read, options, "pcm")
        self._options = options

    async def _text(self, message: dict[str, Any]) -> None:
        if self._discarding:
            return
        try:
            text = self._parser.checked_text("text", message.get("text"), self._open.characters if self._open else 0)
            self._open = self._open or self._new_utterance()
            self._open.add(text)
        except Exception as error:
            failed, self._open, self._discarding = self._open, None, True
            if failed is None:
                raise
            failed.add(error)

    async def _end(self, _: dict[str, Any]) -> None:
        if not self._discarding:
            (self._open or self._new_utterance()).add(None)
        self._open, self._discarding = None, False

    async def _cancel(self, _: dict[str, Any]) -> None:
        await self._fall_silent()
        await self._session.tell("cancelled")

    def _new_utterance(self) -> Utterance:
        self._admission.check_ready()
        if len(self._queue) >= MOST_UTTERANCES:
            raise APIError(429, "server_busy", f"{MOST_UTTERANCES} utterances wait on this socket. Wait for a done.")
        self._queue.append(Utterance(self._options, self._admission.settings.idle_s))
        if len(self._queue) == 1:
            self._speaking = asyncio.create_task(self._speak_all())
        return self._queue[-1]

    async def _fall_silent(self) -> None:
        if self._speaking is not None:
            self._speaking.cancel()
            await asyncio.gather(self._speaking, return_exceptions=True)
        self._queue.clear()
        self._open, self._discarding, self._speaking = None, False, None

    async def _speak_all(self) -> None:
        while self._queue:
            try:
                await self._speak(self._queue[0])
            except Exception as error:
                if self._open is self._queue[0]:
                    self._open, self._discarding = None, True
                await self._session.report(error)
            self._queue.popleft()

    async def _speak(self, utterance: Utterance) -> None:
        speech = await asyncio.to_thread(self._parser.read, utterance.options, "pcm")
        live = self._parser.takes_live_text
        request = speech.saying(utterance.text() if live else "".join([part async for part in utterance.text()]))
        about = {"seed": request.seed, "sample_rate": speech.rate, "channels": 1, "warnings": speech.warnings}
        async with self._admission.call(request, timed=not live) as call:
            async for data in encoded(call, Encoder(speech.response_format, speech.rate, speech.speed)):
                if about:
                    await self._session.tell("started", format=speech.response_format, **about)
                    about = {}
                await self._session.play(data)
            await self._session.tell("done", finish_reason=call.stream.finish_reason, frames=call.frames)
