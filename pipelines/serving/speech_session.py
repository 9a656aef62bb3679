"""What the two protocols for speech share: a socket's utterances, which are spoken one after another."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from starlette.websockets import WebSocket

from .admission import Admission
from .delivery import Playback
from .errors import APIError
from .marks import SpeakingPace
from .speech import Speech
from .utterance import SocketUtterance
from .utterance_speaker import UtteranceListener, UtteranceSpeaker
from .websocket import Handler, WebSocketSession

MOST_UTTERANCES = 32  # that wait on one socket


@dataclass
class Turn:
    """One utterance of a socket, from when it is opened until it has been spoken."""

    utterance: SocketUtterance
    listener: UtteranceListener
    read: Callable[[], Awaitable[Speech]]  # when its turn comes, for a fresh seed and the voice as it then is
    speaker: UtteranceSpeaker | None = None


class SpeechSession(WebSocketSession):
    def __init__(self, socket: WebSocket, admission: Admission) -> None:
        super().__init__(socket, admission)
        self.turns: dict[str, Turn] = {}  # by id; the first is being spoken
        self.playback = Playback(admission.most_seconds_ahead)
        self._pace = SpeakingPace()
        self._speaking: asyncio.Task | None = None

    async def converse(self, handlers: Mapping[str, Handler]) -> None:
        async def listen() -> None:
            await self.greet()
            await self.listen(handlers)

        try:
            await self.run(listen, lambda: self.until_shutdown(lambda: bool(self.turns)))
        finally:
            await self._fall_silent()

    async def greet(self) -> None: ...

    def queue(self, turn: Turn) -> None:
        self._admission.check_ready()
        if len(self.turns) >= MOST_UTTERANCES:
            raise APIError(429, "server_busy", f"{MOST_UTTERANCES} utterances wait on this socket. Let one end first.")
        self.turns[turn.utterance.id] = turn
        self._go_on()

    async def cancel(self, names: list[str], confirm: Callable[[list[Turn]], Awaitable[None]]) -> None:
        """After the marks of what they sent, `confirm` is given those that had not ended. Then the next one begins."""
        if next(iter(self.turns), None) in names:
            await self._fall_silent()
            self.playback.clear()
        turns = [self.turns.pop(name) for name in names if name in self.turns]
        for turn in turns:
            if turn.speaker is not None:
                await turn.speaker.pump.end_marks(is_whole=False)
        await confirm(turns)
        self._go_on()

    def _go_on(self) -> None:
        if self.turns and (self._speaking is None or self._speaking.done()):
            self._speaking = asyncio.create_task(self._speak_all())

    async def _fall_silent(self) -> None:
        if self._speaking is not None:
            self._speaking.cancel()
            await asyncio.gather(self._speaking, return_exceptions=True)

    async def _speak_all(self) -> None:
        while turn := next(iter(self.turns.values()), None):
            self._admission.utterances += 1
            try:
                speech = turn.listener.speech = await turn.read()
                turn.speaker = UtteranceSpeaker(self._admission, self._pace, speech, turn.utterance, turn.listener)
                await turn.speaker.speak()
            except Exception as error:
                with suppress(APIError):  # the caller reads nothing
                    await turn.listener.failed(error)
            finally:
                self._admission.utterances -= 1
            del self.turns[turn.utterance.id]
