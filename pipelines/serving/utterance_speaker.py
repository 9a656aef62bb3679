"""Speaking one utterance of a socket, as one request whose text goes to the engine as it comes.

The engine's planner cuts that text as it does any other. All that is decided here is when the writer has paused for so
long that the speech so far should end by itself.
"""

import asyncio
import time
from abc import abstractmethod

from ...components.audio.encoding import Encoder
from ...components.errors import InputError
from ...components.text.sentences import has_words, last_word_end
from ...components.text.ssml import without_tags
from ..contract.live_text import LiveText
from ..contract.markers import Flush
from ..contract.results import Chunk, FinishReason
from ..engine.messages import AppendText, EndText, Status
from ..streams.stream import Stream
from .admission import Admission
from .call import ServedCall
from .delivery import Playback, first_of
from .errors import APIError
from .marks import Marker, SpeakingPace, TimedMarker
from .pump import Listener, Pump
from .speech import Speech
from .utterance import SocketUtterance, spoken_part

# With no text and no sound: after a sentence or while others wait for a row, and otherwise.
SHORT_PAUSE_SECONDS, LONG_PAUSE_SECONDS = 0.4, 2.0


class UtteranceListener(Listener):
    """A socket's way to tell its caller of one utterance. `playback` is that of all the socket's sound."""

    speech: Speech  # is set when the utterance's turn comes

    def __init__(self, playback: Playback) -> None:
        self._playback = playback

    @property
    def seconds_ahead(self) -> float:
        return self._playback.seconds_ahead

    async def after_chunk(self, chunk: Chunk, call: ServedCall) -> None:
        await self._playback.add(len(chunk.audio) / chunk.sample_rate / self.speech.speed)

    @abstractmethod
    async def done(self, reason: FinishReason, frames: int, positions: int) -> None:
        """Called at the utterance's end. `positions` are those of its prompts."""

    @abstractmethod
    async def failed(self, error: Exception) -> None:
        """Called in place of `done`."""


class UtteranceSpeaker:
    """An utterance has no call until its first word has come, and holds no row while it waits for more."""

    def __init__(
        self,
        admission: Admission,
        pace: SpeakingPace,
        speech: Speech,
        utterance: SocketUtterance,
        listener: UtteranceListener,
    ) -> None:
        card = speech.model.card
        marker_type = TimedMarker if card.times_words else Marker
        marker = marker_type(lambda: utterance.text, speech.rate, speech.speed, pace) if speech.marks else None
        self.pump = Pump(Encoder(speech.response_format, speech.rate, speech.speed), listener, marker)
        self._admission = admission
        self._speech = speech
        self._utterance = utterance
        self._listener = listener
        # Given whole, a text stays in one piece where each further piece would have another voice.
        self._takes_live_text = card.takes_live_text and not (utterance.is_whole and card.needs_cloner)
        self._flushes_sentences = card.talker is not None and speech.request.stream_text is not False
        self._flushed_to = 0  # characters

    async def speak(self) -> None:
        utterance = self._utterance
        ending: tuple[FinishReason, int, int] = "end", 0, 0
        try:
            if await self._wait_for_first_word():
                call = await self._speak_words()
                ending = call.finish_reason, call.frames, call.prompt_positions
        except InputError as error:  # a text that was broken off may end in the middle of a tag
            raise utterance.error or error from None
        if utterance.error is not None:
            raise utterance.error
        await self._listener.done(*ending)

    async def _wait_for_first_word(self) -> bool:
        """Return whether there is anything to say. A flush with no word before it is answered here."""
        utterance = self._utterance
        before = ""  # the text before the unsent items
        while True:
            while utterance.unsent and not has_words(spoken_part(before)):
                item = utterance.unsent.popleft()
                if isinstance(item, str):
                    before += item
                else:
                    await self.pump.flush(item)
            has_text = utterance.has_words_from(0)
            has_whole_word = has_words(spoken_part(utterance.text[: last_word_end(utterance.text)]))
            can_begin = self._takes_live_text and (has_whole_word or (has_text and Flush() in utterance.unsent))
            if utterance.is_ended or can_begin:
                utterance.unsent.appendleft(before)
                return has_words(without_tags(utterance.text))
            await utterance.wait_for_change(self._seconds_until_idle() if has_text else None)

    async def _speak_words(self) -> ServedCall:
        utterance = self._utterance
        is_whole = not self._takes_live_text
        request = self._speech.saying(utterance.text if is_whole else LiveText(by_sentence=True))
        async with self._admission.call(self._speech.model, request, is_timed=utterance.is_ended) as call:
            stream = await call.stream.begin()
            if is_whole:
                await self.pump.run(call)
            else:
                await first_of(self.pump.run(call), self._pass_text(stream, call))
        return call

    async def _pass_text(self, stream: Stream, call: ServedCall) -> None:
        """Send the text to the engine as it comes. It never returns, but raises if the writer has gone."""
        utterance = self._utterance
        client = stream.client
        request_id = stream.id
        while True:
            while utterance.unsent:
                client.send(AppendText(request_id, utterance.unsent.popleft()))
            if utterance.is_ended:
                client.send(EndText(request_id))
                await asyncio.Future()
            if self._has_paused():
                self._flushed_to = len(utterance.text)
                client.send(AppendText(request_id, Flush(is_automatic=True)))
            await utterance.wait_for_change(self._seconds_to_next_look(call))

    def _quiet_seconds(self) -> float:
        return time.perf_counter() - max(self._utterance.written_at, self.pump.sounded_at)

    def _has_paused(self) -> bool:
        """Return whether the speech so far should end now, although the writer has not said so."""
        quiet = self._quiet_seconds()
        if quiet < SHORT_PAUSE_SECONDS or self._flushed_to == len(self._utterance.text):
            return False
        if self._flushes_sentences and self._utterance.ends_sentence():
            return True
        holds_row = not self.pump.piece_text.is_complete
        return holds_row and (self._speech.model.is_crowded or quiet >= LONG_PAUSE_SECONDS)

    def _seconds_to_next_look(self, call: ServedCall) -> float | None:
        """Return how long to wait for more text. An utterance that has said all it was given costs no timer."""
        if call.latest.status is not Status.AWAITING_TEXT:
            return SHORT_PAUSE_SECONDS / 4
        if not self._utterance.has_words_from(self.pump.piece_text.end):
            return None
        until_pause = SHORT_PAUSE_SECONDS - self._quiet_seconds()
        until_idle = self._seconds_until_idle()
        return min(until_pause if until_pause > 0 else SHORT_PAUSE_SECONDS, until_idle)

    def _seconds_until_idle(self) -> float:
        """Return how much longer text may stay unspoken, or raise if it has done so for too long."""
        idle = self._admission.settings.idle_s
        left = idle - self._quiet_seconds()
        if left <= 0:
            raise APIError(408, "timeout", f"No text came for {idle:g} s. Send flush or end after it.")
        return left
