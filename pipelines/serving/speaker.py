"""Speaking one utterance: a request for each of its segments, and their sound and marks as one stream."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import replace

import numpy as np

from ...components.audio.encoding import Encoder
from ...components.text.sentences import has_words
from ..engine.sequence import piece_seed
from ..request import FinishReason, Request
from ..speech.model import SpeechModel
from ..speech.voice import Voice
from .admission import Admission
from .delivery import Playback, encode
from .marks import Mark, Marker, Pace, TimedMarker
from .speech import Speech
from .utterance import Segment, Utterance


class Listener(ABC):
    """A protocol's way to tell its caller of one utterance."""

    @abstractmethod
    async def started(self, speech: Speech) -> None: ...

    @abstractmethod
    async def sound(self, data: bytes) -> None: ...

    @abstractmethod
    async def mark(self, mark: Mark) -> None: ...

    async def flushed(self, samples: int) -> None: ...

    @abstractmethod
    async def done(self, reason: FinishReason, frames: int, positions: int) -> None:
        """`positions` are those of its prompts."""

    @abstractmethod
    async def failed(self, error: Exception) -> None: ...


class Speaker:
    def __init__(
        self,
        admission: Admission,
        playback: Playback,
        pace: Pace,
        speech: Speech,
        utterance: Utterance,
        listener: Listener,
    ) -> None:
        self._admission, self._playback, self._speech = admission, playback, speech
        self._utterance, self._listener, self._request = utterance, listener, speech.request
        model = admission.pipeline.model
        self._talker = model if isinstance(model, SpeechModel) else None  # any other takes only whole texts
        self._encoder = Encoder(speech.response_format, speech.rate, speech.speed)
        self._marker = (
            (TimedMarker if model.times_words else Marker)(speech.rate, speech.speed, pace) if speech.marks else None
        )
        self._reason: FinishReason = "end"
        self._frames = self._positions = self._pieces = 0
        self._has_started = False

    async def speak(self) -> None:
        utterance, talker, encoder = self._utterance, self._talker, self._encoder
        can_begin = talker.live_start(self._request) if talker else lambda _: False
        by_sentence = talker is not None and self._request.stream_text is not False
        while not utterance.is_taken and self._reason != "max_frames":
            if utterance.take_flush():
                await self._send(await encode(encoder, encoder.flush))
                await self._listener.flushed(encoder.samples)
                continue
            segment = await utterance.next_segment(can_begin, by_sentence, self._admission.settings.idle_s)
            if segment.stop is not None and not has_words(utterance.text[segment.start : segment.stop]):
                utterance.take(segment.stop)
            elif self._frames == self._request.max_frames:
                self._reason = "max_frames"
            else:
                await self._speak_segment(segment)
        if self._has_started:
            await self._send(await encode(encoder, encoder.finish))
            await self.end_marks(self._reason == "end")
        if utterance.error is not None:
            raise utterance.error
        await self._listener.done(self._reason, self._frames, self._positions)

    async def end_marks(self, is_whole: bool) -> None:
        """Mark all the sound that was sent."""
        if self._marker:
            self._marker.end(self._given, is_whole)
            await self._send(b"")

    @property
    def _given(self) -> str:
        return self._utterance.text[: self._utterance.taken]

    async def _speak_segment(self, segment: Segment) -> None:
        admission, utterance, marker, talker = self._admission, self._utterance, self._marker, self._talker
        fragments = utterance.fragments(segment, lambda: admission.is_crowded)
        request = self._request_for(fragments if talker else "".join([part async for part in fragments]))
        keeps_voice, codes = talker is not None and talker.continues_voice and self._request.voice is None, []
        if marker:
            marker.begin_segment(segment.start)
        timed = segment.stop is not None and not self._has_started
        async with admission.call(request, timed, continues=self._has_started) as call:
            async for chunk in call:
                utterance.active_at = time.perf_counter()
                if not self._has_started:
                    self._has_started = True
                    await self._listener.started(self._speech)
                if keeps_voice:
                    codes.append(chunk.codes)
                data = await encode(self._encoder, self._encoder.write, chunk.audio)
                if marker:
                    marker.hear(self._given, call.stream, chunk, self._playback.seconds_ahead)
                await self._send(data)
                await self._playback.add(len(chunk.audio) / chunk.sample_rate / self._speech.speed)
        stream = call.stream
        if marker:
            marker.end_pieces(self._given, stream)
            await self._send(b"")
        if codes:  # as the later pieces of one request do, later segments go on in the voice that the model made up
            first = np.concatenate(codes)[: stream.pieces[0].frames]
            self._request = replace(self._request, voice=Voice(None, first, stream.piece_texts[0].strip()))
        self._frames += call.frames
        self._positions += stream.prompt_positions
        self._pieces += len(stream.pieces)
        if self._reason == "end" or stream.finish_reason == "max_frames":
            self._reason = stream.finish_reason or "cancelled"

    def _request_for(self, text: str | AsyncIterator[str]) -> Request:
        """A later segment has what is left of `max_frames`, and keeps its opening silence, which is a pause."""
        request = self._request
        if not self._has_started:
            return replace(request, text=text)
        most, seed = request.max_frames and request.max_frames - self._frames, piece_seed(request, self._pieces)
        return replace(request, text=text, seed=seed, min_frames=None, max_frames=most, trim_silence=False)

    async def _send(self, data: bytes) -> None:
        """The marks that are new, then any sound."""
        while self._marker and self._marker.marks:
            await self._listener.mark(self._marker.marks.popleft())
        if data:
            await self._listener.sound(data)
