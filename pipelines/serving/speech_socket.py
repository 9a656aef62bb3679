"""Our own protocol for text in and sound out."""

from dataclasses import asdict
from functools import partial
from itertools import count
from typing import Annotated, Any

from starlette.websockets import WebSocket

from ...components.errors import InputError, brief
from ...components.validation import Give, validate
from ..contract.results import FinishReason
from .admission import Admission
from .marks import WordMark
from .schemas import given, refuse_fields
from .speech import SpeechParser
from .speech_session import MOST_UTTERANCES, SpeechSession, Turn
from .uploads import Uploads
from .utterance import SocketUtterance
from .utterance_speaker import UtteranceListener

MOST_FLUSHES = 1000  # of one utterance, beside one for each character of its text
Name = Annotated[str, Give("text of 1 to 128 characters", lambda name: isinstance(name, str) and 0 < len(name) <= 128)]


class SpeechSocket(SpeechSession):
    def __init__(self, socket: WebSocket, admission: Admission, parser: SpeechParser, uploads: Uploads) -> None:
        super().__init__(socket, admission)
        self._parser = parser
        self._uploads = uploads
        self._in_address = given(socket.query_params, "model")
        self._read = partial(parser.read, self._in_address, "pcm")
        self._open: dict[str, SocketUtterance] = {}  # those with no `end` yet; one that has failed drops its text
        self._last: str | None = None  # for a message with no id
        self._names = (f"utterance_{number}" for number in count(1))

    async def serve(self) -> None:
        writers = {kind: partial(self._write, kind) for kind in ("text", "flush", "end")}
        await self.converse({"start": self._start, **writers, "cancel": self._cancel})

    async def report(self, error: Exception, **about: Any) -> Any:
        return await super().report(error, **{"id": None} | about)

    async def _start(self, options: dict[str, Any]) -> None:
        """They hold for every utterance that opens later."""
        refuse_fields(options, ("input", "text", "id"), "start only sets options. Send it in a text message")
        self._admission.check_ready()
        options = self._in_address | options
        read = partial(self._parser.read, options, "pcm", await self._uploads.clone_in(options))
        speech = await read()
        if speech.as_events or speech.whole:
            refuse_fields(options, ["stream_format" if speech.as_events else "stream"], "a socket streams binary sound")
        self._read = read

    async def _write(self, kind: str, message: dict[str, Any]) -> None:
        """A message that is refused ends its utterance, so that no text is spoken with a part left out."""
        utterance = await self._utterance_for(message)
        try:
            self._refuse_options(kind, message)
            if kind == "text":
                fragment = utterance.joiner.join(message.get("text"))
                text = self._parser.checked_text("text", fragment, len(utterance.text))
                if ">" in text:  # it may end a break
                    self._parser.check_silence("text", utterance.text + text)
                utterance.add(text)
            elif kind == "end":
                utterance.end()
            elif utterance.flushes < MOST_FLUSHES + len(utterance.text):
                utterance.flush()
            else:
                raise InputError(f"The utterance has over {MOST_FLUSHES} flushes with no text. Send text before each.")
        except Exception as error:
            utterance.fail(error)
        if kind == "end":
            del self._open[utterance.id]

    async def _cancel(self, message: dict[str, Any]) -> None:
        self._refuse_options("cancel", message)
        name = validate("id", message.get("id"), Name | None)

        async def confirm(turns: list[Turn]) -> None:
            names = [turn.utterance.id for turn in turns]
            await self.tell("cancelled", id=name or next(iter(names), None), ids=names)

        self._open = {key: each for key, each in self._open.items() if name not in (None, key)}
        await self.cancel(list(self.turns) if name is None else [name], confirm)

    def _refuse_options(self, kind: str, message: dict[str, Any]) -> None:
        if kind != "text":
            refuse_fields(message, ["text"], f"{kind} takes none. Send it in a text message first")
        others = [key for key in message if key != "text" and key in self._parser.known_fields]
        refuse_fields(message, others, f"a {kind} message can't change it. Send it in start, before the utterance")

    async def _utterance_for(self, message: dict[str, Any]) -> SocketUtterance:
        """The one that it names, or else the last one written to. If that has ended, a new one."""
        name = validate("id", message.get("id"), Name | None) or (self._last if self._last in self._open else None)
        name = name or next(name for name in self._names if name not in self.turns and name not in self._open)
        if name not in self._open:
            if name in self.turns:
                raise InputError(f"id is {brief(name)}, an utterance that has had its end. Give a new id.")
            if len(self._open) >= 2 * MOST_UTTERANCES:  # forget one that failed, and never got its end
                del self._open[next(key for key in self._open if key not in self.turns)]
            self._open[name] = utterance = SocketUtterance(name)
            try:
                self.queue(Turn(utterance, _Events(self, name), self._read))
            except Exception as error:
                utterance.fail(error)
                await self.report(error, id=name)
        self._last = name
        return self._open[name]


class _Events(UtteranceListener):
    """Tells the caller of one utterance, in this protocol's events."""

    def __init__(self, session: SpeechSession, name: str) -> None:
        super().__init__(session.playback)
        self._session = session
        self._name = name

    async def started(self) -> None:
        speech = self.speech
        about = {"sample_rate": speech.rate, "channels": 1, "format": speech.response_format}
        about["model"] = speech.model.card.name
        await self._session.tell("started", id=self._name, seed=speech.request.seed, warnings=speech.warnings, **about)

    async def warned(self, message: str) -> None:
        await self._session.tell("warning", id=self._name, message=message)

    async def sound(self, data: bytes) -> None:
        await self._session.play(data)

    async def mark(self, mark: WordMark) -> None:
        await self._session.tell("mark", id=self._name, **asdict(mark))

    async def flushed(self, samples: int) -> None:
        await self._session.tell("flushed", id=self._name, samples=samples)

    async def done(self, reason: FinishReason, frames: int, positions: int) -> None:
        await self._session.tell("done", id=self._name, finish_reason=reason, frames=frames)

    async def failed(self, error: Exception) -> None:
        await self._session.report(error, id=self._name)
