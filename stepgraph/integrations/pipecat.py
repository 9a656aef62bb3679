"""A text-to-speech service for Pipecat. It needs the `pipecat` extra, and a running server."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from loguru import logger
from pipecat.frames.frames import Frame, TTSAudioRawFrame, TTSStoppedFrame, TTSTextFrame
from pipecat.processors.frame_processor import FrameDirection, FrameProcessorSetup
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TextAggregationMode, WebsocketTTSService
from pipecat.utils.errors import ErrorCategory
from pipecat.utils.tracing.service_decorators import traced_tts
from pipecat.utils.types import NOT_GIVEN, NotGiven
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.protocol import State

from .connection import BASE_URL, CUT_SHORT, Endpoint, Refused, refusal, send, start
from .spacing import IS_UNSPACED, SentText

__all__ = ["StepgraphTTSService", "StepgraphTTSSettings"]

OPTIONS = ("voice", "language", "instructions", "speed", "seed")
RECONNECTIONS = 15  # about two minutes in all, in which a server can load its model again
SERVICE_DEFAULTS: dict[str, Any] = {
    "stop_frame_timeout_s": 15.0,  # Pipecat's own 3 s are less than a wait in the server's queue
    "reconnect_backoff_min_wait": 0.5,
    "max_consecutive_zero_audio_contexts": 0,  # each has had its error, and a busy minute must not end the service
}


@dataclass
class StepgraphTTSSettings(TTSSettings):
    """The fields of a speech request that a `StepgraphTTSService` sends.

    `voice` and `language` are inherited from Pipecat's `TTSSettings`. Any other field, such as `temperature`, goes in
    `extra`. An update takes effect from the next response.
    """

    instructions: str | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)
    """The instructions describe a style, or the voice of a model that designs one."""

    speed: float | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)
    """The speed of the speech is from 0.25 to 4, at the same pitch."""

    seed: int | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)
    """The seed fixes the sampling. By default each utterance has a fresh one."""


class StepgraphTTSService(WebsocketTTSService):
    """A text-to-speech service for Pipecat, which sends a language model's tokens to a server as they come.

    - `base_url` is the address of a running `task=serve`, with `/v1` at its end.
    - `api_key` is the server's key. By default it is the variable `STEPGRAPH_API_KEY`.
    - `sample_rate` is from 8,000 to 192,000 Hz. By default it is that of Pipecat's pipeline.
    - `settings` holds the voice and the other fields. `StepgraphTTSService.Settings` is `StepgraphTTSSettings`.
    - `text_aggregation_mode` must be `TextAggregationMode.SENTENCE` beside an `LLMTextProcessor`, or text transforms
      that need whole sentences.
    - Any other argument is one of Pipecat's `TTSService`.

    Each of Pipecat's contexts is one utterance on one socket. An interruption cancels the utterance, and the context
    keeps the words whose marks had been reached. A failure is an `ErrorFrame` and costs only its own response, whose
    text Pipecat still keeps. A wrong key or voice at the start makes the service unusable. The service reconnects in
    the background for about two minutes, and at once when there is something to say. Its metrics are the times to the
    first byte and to the first audio, and the characters.
    """

    Settings = StepgraphTTSSettings
    _settings: StepgraphTTSSettings

    def __init__(
        self,
        *,
        base_url: str = BASE_URL,
        api_key: str | None = None,
        sample_rate: int | None = None,
        settings: StepgraphTTSSettings | None = None,
        text_aggregation_mode: TextAggregationMode = TextAggregationMode.TOKEN,
        **kwargs: Any,
    ) -> None:
        defaults = self.Settings(model=None, voice=None, language=None, instructions=None, speed=None, seed=None)
        if settings is not None:
            defaults.apply_update(settings)
        super().__init__(
            sample_rate=sample_rate,
            settings=defaults,
            text_aggregation_mode=text_aggregation_mode,
            push_text_frames=False,  # the marks give them, each at its time
            push_start_frame=True,
            append_trailing_space=True,
            **SERVICE_DEFAULTS | kwargs,
        )
        self._endpoint = Endpoint(base_url, api_key)
        self._receive_task: asyncio.Task | None = None
        self._sounding: str | None = None  # the context whose sound comes now
        self._unfinished: set[str] = set()  # on the server
        self._writing: set[str] = set()  # more text may come; if the server has finished one, that is dropped
        self._warned: set[str] = set()
        self._sent: dict[str, SentText] = {}  # by context

    def can_generate_metrics(self) -> bool:
        return True

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        await self._connect()

    @traced_tts
    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None, None]:
        if context_id not in self._writing:
            if not self._is_open:
                await self._connect()
            self._writing.add(context_id)
            if self._is_open:
                self._unfinished.add(context_id)
        self._remember(text, context_id)
        await self._tell("text", context_id, text=text)
        await self.start_tts_usage_metrics(text)
        if context_id != self._turn_context_id:  # text outside a response, which nothing else would end
            await self.flush_audio(context_id)
        elif self._text_aggregation_mode != TextAggregationMode.TOKEN:
            await self._tell("flush", context_id)
        yield None

    async def push_frame(self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM) -> None:
        if isinstance(frame, TTSTextFrame) and frame.context_id in self._sent:
            _restore_spacing(frame, self._sent[frame.context_id])
        await super().push_frame(frame, direction)

    def _remember(self, text: str, context_id: str) -> None:
        """Pipecat adds a space after each sentence, which Chinese and Japanese did not have."""
        is_sentence = self._text_aggregation_mode != TextAggregationMode.TOKEN
        if is_sentence and IS_UNSPACED.match(text.rstrip()[-1:]):
            text = text.rstrip()
        self._sent.setdefault(context_id, SentText()).append(text)

    async def flush_audio(self, context_id: str | None = None) -> None:
        """Pipecat calls it at the end of a context's text."""
        context_id = context_id or self.get_active_audio_context_id()
        if context_id in self._writing:
            self._writing.remove(context_id)
            await self._tell("end", context_id)
            await self._close_if_over(context_id)

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        await self.on_audio_context_completed(context_id)
        await self.stop_all_metrics()

    async def on_audio_context_completed(self, context_id: str) -> None:
        await self._tell("cancel", context_id)
        self._unfinished.discard(context_id)
        self._writing.discard(context_id)
        self._sent.pop(context_id, None)
        self._sounding = None if self._sounding == context_id else self._sounding

    async def _update_settings(self, delta: TTSSettings) -> dict[str, Any]:  # type: ignore[override]
        """They hold from the next context."""
        changed = await super()._update_settings(delta)
        if changed and self._websocket is not None:
            with suppress(ConnectionClosed):
                await start(self._websocket, self._options)
        return changed

    @property
    def _options(self) -> dict[str, Any]:
        named = {name: value for name in OPTIONS if (value := getattr(self._settings, name)) is not None}
        return self._settings.extra | named | {"sample_rate": self.sample_rate}

    @property
    def _is_open(self) -> bool:
        return self._websocket is not None and self._websocket.state is State.OPEN

    async def _tell(self, kind: str, context_id: str, **fields: Any) -> None:
        if context_id in self._unfinished and self._websocket is not None:
            with suppress(ConnectionClosed):  # the receiving task reports it
                await send(self._websocket, kind, id=context_id, **fields)

    async def _connect(self) -> None:
        """At once, even while the receiving task waits to try again."""
        await super()._connect()
        await self._stop_receiving()
        try:
            await self._connect_websocket()
        except (OSError, Refused, WebSocketException) as error:
            await self.push_error(f"Can't use the stepgraph server at {self._endpoint.url}: {error}", error)
            await self._call_event_handler("on_connection_error", str(error))
            return
        self._receive_task = self.create_task(self._receive_task_handler(self._report_error))

    async def _disconnect(self) -> None:
        self._unfinished.clear()  # the server cancels them at the hang-up
        await super()._disconnect()
        await self._stop_receiving()
        await self._disconnect_websocket()

    async def _stop_receiving(self) -> None:
        if self._receive_task is not None:
            await self.cancel_task(self._receive_task)
            self._receive_task = None

    async def _try_reconnect(self, max_retries: int = RECONNECTIONS, report_error: Any = None) -> bool:
        return await super()._try_reconnect(max_retries, report_error)

    async def _connect_websocket(self) -> None:
        self._websocket = await self._endpoint.open(self._options, self._websocket_connect)
        await self._call_event_handler("on_connected")

    async def _disconnect_websocket(self) -> None:
        socket, self._websocket = self._websocket, None
        if socket is not None:
            await socket.close()
            await self._call_event_handler("on_disconnected")

    async def _close_connection_contexts(self) -> None:
        """Pipecat would give a response a new context, in which the rest of a sentence would be said."""
        if self._unfinished:
            await self.push_error("The connection to the stepgraph server closed in the middle of an utterance.")
        for context_id in list(self._unfinished):
            await self._finish(context_id)

    async def _receive_messages(self) -> None:
        assert self._websocket is not None
        async for message in self._websocket:
            if isinstance(message, str):
                await self._on_event(json.loads(message))
            elif self._sounding is not None:
                frame = TTSAudioRawFrame(message, self.sample_rate, 1, context_id=self._sounding)
                await self.append_to_audio_context(self._sounding, frame)

    async def _on_event(self, event: dict[str, Any]) -> None:
        kind, context_id = event["type"], event["id"]
        if kind == "error" and (context_id is None or context_id in self._unfinished):
            # Pipecat would take a 400 for the end of the service, and the next text may be fine.
            category = ErrorCategory.APPLICATION if event["status"] == 400 else None
            await self.push_error(f"The stepgraph server says: {refusal(event)}", refusal(event), category=category)
        if context_id not in self._unfinished:
            return
        if kind == "started":
            self._sounding = context_id
            for warning in set(event["warnings"]) - self._warned:
                logger.warning(f"{self}: {warning}")
            self._warned |= set(event["warnings"])
        elif kind == "warning":
            logger.warning(f"{self}: {event['message']}")
        elif kind == "mark":
            await self.add_word_timestamps([(event["text"].strip(), event["start"] / self.sample_rate)], context_id)
        elif kind in ("done", "error"):
            if kind == "error" and context_id in self._writing:
                await self._tell("end", context_id)
            elif kind == "done" and event["finish_reason"] != "end":
                logger.warning(CUT_SHORT % event["finish_reason"])
            await self._finish(context_id)

    async def _finish(self, context_id: str) -> None:
        self._unfinished.discard(context_id)
        self._sounding = None if self._sounding == context_id else self._sounding
        await self._close_if_over(context_id)

    async def _close_if_over(self, context_id: str) -> None:
        """A context that has failed stays open until its text ends, or Pipecat would open it again for each token."""
        if context_id not in self._unfinished | self._writing and self.audio_context_available(context_id):
            await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
            await self.remove_audio_context(context_id)


def _restore_spacing(frame: TTSTextFrame, sent: SentText) -> None:
    """Pipecat strips each word, and joins two with a space unless both say that they bring their own."""
    spacing = sent.spacing_of(frame.text.strip())
    if spacing is None or not spacing.is_joined:
        return
    frame.includes_inter_frame_spaces = True
    if spacing.follows_space:
        frame.text = f" {frame.text.lstrip()}"
        frame.raw_text = frame.raw_text and f" {frame.raw_text.lstrip()}"
