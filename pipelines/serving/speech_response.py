"""The answer to `POST /v1/audio/speech`."""

import base64
import json
import secrets
from contextlib import suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ...components.audio.encoding import FORMATS, Encoder
from .admission import Admission, Call
from .delivery import Playback, encode, first_of, impatient
from .errors import APIError, api_error_for
from .speech import Speech

SEED, WARNING, FINISH_REASON = "X-Stepgraph-Seed", "X-Stepgraph-Warning", "X-Stepgraph-Finish-Reason"
RATE, REQUEST_ID = "X-Sample-Rate", "X-Request-Id"
OWN_HEADERS = (SEED, WARNING, FINISH_REASON, RATE, REQUEST_ID)
BUSY_CALLS = 16
MOST_GATHERING = 0.5  # seconds; in longer, a stream could reach the end of its run-ahead


class SpeechResponse(Response):
    """Nothing is sent before the first sound, so an early failure has its own status. A hang-up cancels the request."""

    def __init__(self, admission: Admission, speech: Speech, text: str) -> None:
        super().__init__()
        self._admission, self._speech, self._request = admission, speech, speech.saying(text)
        self._begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hung_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        self._send = impatient(send, self._admission.settings.idle_s)
        await first_of(self._respond(), hung_up())

    async def _respond(self) -> None:
        speech = self._speech
        async with self._admission.call(self._request) as call:
            try:
                encoder = Encoder(speech.response_format, speech.rate, speech.speed, speech.whole)
                ending = await self._stream(call, encoder)
            except Exception as error:
                api_error = api_error_for(error)
                if speech.as_events and self._begun and api_error.code != "timeout":
                    with suppress(APIError):
                        await self._write(_event("error", **api_error.body))
                raise api_error from None
        await self._write(ending, last=True)

    async def _stream(self, call: Call, encoder: Encoder) -> bytes:
        """Returns the last bytes to send."""
        speech, playback = self._speech, Playback(self._admission.most_seconds_ahead)
        async for chunk in call:
            data = await encode(encoder, encoder.write, chunk.audio)
            if not speech.whole:
                await self._play(data)
                await playback.add(len(chunk.audio) / chunk.sample_rate / speech.speed)
            # Chunks are most of a busy event loop's work, and a listener with sound in hand needs fewer.
            if len(self._admission.calls) > BUSY_CALLS:
                spare = MOST_GATHERING if speech.whole else playback.seconds_ahead / 2
                await call.stream.gather(min(spare, MOST_GATHERING))
        data = await encode(encoder, encoder.finish)
        reason = call.stream.finish_reason or "cancelled"
        if speech.whole:
            await self._begin({"Content-Length": str(len(data)), FINISH_REASON: reason})
            return data
        await self._play(data)
        prompt = call.stream.prompt_positions
        usage = {"input_tokens": prompt, "output_tokens": call.frames, "total_tokens": prompt + call.frames}
        return _event("speech.audio.done", usage=usage, finish_reason=reason) if speech.as_events else b""

    async def _play(self, data: bytes) -> None:
        """The headers go with the first sound, even if the encoder still holds all of that back."""
        if not self._begun:
            await self._begin({})
        if data:
            as_events = self._speech.as_events
            await self._write(
                _event("speech.audio.delta", audio=base64.b64encode(data).decode()) if as_events else data
            )

    async def _begin(self, headers: dict[str, str]) -> None:
        speech, self._begun = self._speech, True
        headers |= {
            "Content-Type": "text/event-stream" if speech.as_events else FORMATS[speech.response_format].media_type,
            "Cache-Control": "no-store",
            "X-Accel-Buffering": "no",  # nginx would hold the sound back
            SEED: str(self._request.seed),
            RATE: str(speech.rate),
            REQUEST_ID: f"req_{secrets.token_hex(12)}",
        }
        headers |= {WARNING: "; ".join(speech.warnings)} if speech.warnings else {}
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})

    async def _write(self, data: bytes, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()
