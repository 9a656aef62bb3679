"""The answer to `POST /v1/audio/speech`."""

import base64
import json
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...components.audio.encoding import Encoder
from ...components.audio.formats import STREAM_FORMATS
from ..contract.results import Chunk
from ..engine.messages import Pacing
from .admission import Admission
from .call import ServedCall
from .delivery import Playback, first_of, impatient
from .errors import APIError, api_error_for
from .middleware import REQUEST_ID
from .pump import Listener, Pump
from .speech import Speech

SEED = "X-Stepgraph-Seed"
MODEL = "X-Stepgraph-Model"
WARNING = "X-Stepgraph-Warning"
FINISH_REASON = "X-Stepgraph-Finish-Reason"
RATE = "X-Sample-Rate"
OWN_HEADERS = (SEED, MODEL, WARNING, FINISH_REASON, RATE, REQUEST_ID)
BUSY_ROWS = 16
HELD_SECONDS = 0.1  # of the sound that an encoder has been given, it may still hold so much
MOST_GATHERING = 0.5  # seconds; in longer, a stream could reach the end of its run-ahead
LOSES_WORDS = ("loop", "cache_full", "text_unread")  # finish reasons
MOST_WARNINGS = 5  # in the header, which a proxy may limit to a few kilobytes


class SpeechResponse(Response, Listener):
    """Nothing is sent before the first sound, so an early failure has its own status. A hang-up cancels the request."""

    def __init__(self, admission: Admission, speech: Speech, text: str) -> None:
        super().__init__()
        self._admission = admission
        self._speech = speech
        self._request = speech.saying(text)
        self._playback = Playback(admission.most_seconds_ahead)
        self._warnings = list(speech.warnings)
        self._whole_file = b""
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hung_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        self._send = impatient(send, self._admission.settings.idle_s)
        await first_of(self._respond(), hung_up())

    async def started(self) -> None:
        """The headers go with the first sound, even if the encoder still holds all of that back."""
        if not self._speech.whole:
            await self._begin({})

    async def sound(self, data: bytes) -> None:
        if self._speech.whole:
            self._whole_file += data
        elif self._speech.as_events:
            await self._write(_event("speech.audio.delta", audio=base64.b64encode(data).decode()))
        else:
            await self._write(data)

    async def after_chunk(self, chunk: Chunk, call: ServedCall) -> None:
        if self._speech.whole:
            return
        await self._playback.add(len(chunk.audio) / chunk.sample_rate / self._speech.speed)
        # Chunks are most of a busy event loop's work, and a listener with sound in hand needs fewer.
        in_hand = self._playback.seconds_ahead - HELD_SECONDS
        if in_hand > 0 and self._speech.model.status.rows_in_use > BUSY_ROWS:
            await call.stream.gather(min(in_hand / 2, MOST_GATHERING))

    async def warned(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)

    async def _respond(self) -> None:
        speech = self._speech
        pacing = Pacing.WHOLE if speech.whole else Pacing.REAL_TIME
        try:
            async with self._admission.call(speech.model, self._request, pacing, is_timed=not speech.whole) as call:
                self._warnings += (await call.stream.begin()).outline.warnings
                await Pump(Encoder(speech.response_format, speech.rate, speech.speed, speech.whole), self).run(call)
            ending = await self._ending(call)
        except Exception as error:
            api_error = api_error_for(error)
            if speech.as_events and self._has_begun and api_error.code != "timeout":
                with suppress(APIError):
                    await self._write(_event("error", **api_error.body))
            raise api_error from None
        await self._write(ending, is_last=True)

    async def _ending(self, call: ServedCall) -> bytes:
        """Return the last bytes to send. A stream that has lost words is broken off, or it would pass for whole."""
        if self._speech.whole:
            body, media_type = await self._whole_body(call)
            headers = {"Content-Length": str(len(body)), "Content-Type": media_type, FINISH_REASON: call.finish_reason}
            await self._begin(headers)
            return body
        for piece in call.stream.pieces:
            if piece.finish_reason in LOSES_WORDS:
                raise APIError(500, "speech_incomplete", f"Some words were not spoken. {piece.fault}")
        if not self._has_begun:
            await self._begin({})
        if not self._speech.as_events:
            return b""
        prompt = call.prompt_positions
        usage = {"input_tokens": prompt, "output_tokens": call.frames, "total_tokens": prompt + call.frames}
        warnings = {"warnings": self._warnings} if self._warnings else {}
        return _event("speech.audio.done", usage=usage, finish_reason=call.finish_reason, **warnings)

    async def _whole_body(self, call: ServedCall) -> tuple[bytes, str]:
        """Return the body of a whole response, and its media type."""
        return self._whole_file, STREAM_FORMATS[self._speech.response_format].media_type

    async def _begin(self, headers: dict[str, str]) -> None:
        speech = self._speech
        self._has_begun = True
        sound_type = STREAM_FORMATS[speech.response_format].media_type
        headers.setdefault("Content-Type", "text/event-stream" if speech.as_events else sound_type)
        headers |= {
            "Cache-Control": "no-store",
            "X-Accel-Buffering": "no",  # nginx would hold the sound back
            SEED: str(self._request.seed),
            RATE: str(speech.rate),
        }
        if self._admission.settings.models:
            headers[MODEL] = speech.model.card.name
        if self._warnings:
            headers[WARNING] = "; ".join(self._warnings[:MOST_WARNINGS])
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})

    async def _write(self, data: bytes, is_last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})


def _event(kind: str, **fields: object) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()
