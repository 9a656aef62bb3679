"""`word_timestamps`: a whole response as JSON, with its sound and the time of each word of its text."""

import asyncio
import base64
import json
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, cast

import numpy as np
import torch
from starlette.types import Receive, Scope, Send

from ...components.audio.formats import STREAM_FORMATS
from ...components.audio.whisper import find_whisper
from ...components.text.ssml import is_ssml, without_tags
from ...components.text.word_alignment import SpokenWord, align_words
from ..contract.request import SpokenRequest
from ..contract.results import Chunk
from ..speech.proofreader import Proofreader, SpeechSample, language_of
from .admission import Admission
from .call import ServedCall
from .errors import APIError
from .settings import Settings
from .speech import Speech
from .speech_response import SpeechResponse


class PieceSound(NamedTuple):
    """One piece of a response, before any change of speed."""

    sample: SpeechSample
    start: float  # seconds


class WordTimer:
    """A front end's Whisper. It hears one response at a time on the CPU, so it takes no memory from the streams."""

    def __init__(self, settings: Settings) -> None:
        self.responses = 0  # that are under way
        self._most_responses = settings.max_queue + 1
        self._thread = ThreadPoolExecutor(1)
        self._proofreader = None
        if settings.asr is not None:
            self._proofreader = Proofreader(find_whisper("serve.asr", settings.asr), torch.device("cpu"))

    def check_room(self) -> None:
        """Refuse a request before it is spoken, if its words could not be timed."""
        if self._proofreader is None:
            message = "word_timestamps is set, and this server has no Whisper. Its operator can name one in serve.asr."
            raise APIError(400, "unsupported_parameter", message, "word_timestamps")
        if self.responses >= self._most_responses:
            raise APIError(429, "server_busy", f"{self.responses} responses wait for their words' times. Try again.")

    async def words_of(self, piece: PieceSound, speed: float) -> list[SpokenWord]:
        assert self._proofreader is not None
        sample = piece.sample
        heard = await asyncio.get_running_loop().run_in_executor(self._thread, self._proofreader.time_words, sample)
        words = align_words(sample.text, heard, len(sample.audio) / sample.sample_rate)
        return [word.moved(piece.start, speed) for word in words]


class TimedSpeechResponse(SpeechResponse):
    """Keeps each piece's sound as it passes, and has its words timed once the call has given up its rows."""

    def __init__(self, admission: Admission, speech: Speech, text: str, timer: WordTimer) -> None:
        timer.check_room()
        super().__init__(admission, speech, text)
        self._timer = timer
        self._samples = 0  # so far
        self._starts: dict[int, int] = {}  # of the pieces, in samples, by their indices
        self._sounds: dict[int, list[np.ndarray]] = defaultdict(list)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._timer.responses += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._timer.responses -= 1

    async def after_chunk(self, chunk: Chunk, call: ServedCall) -> None:
        index = len(call.stream.pieces)
        if len(chunk.codes) or index in self._starts:  # otherwise it is the pause before the piece
            self._starts.setdefault(index, self._samples)
            self._sounds[index].append(chunk.audio)
        self._samples += len(chunk.audio)

    async def _whole_body(self, call: ServedCall) -> tuple[bytes, str]:
        speech = self._speech
        words = [word for piece in self._pieces(call) for word in await self._timer.words_of(piece, speech.speed)]
        body = {
            "audio": base64.b64encode(self._whole_file).decode(),
            "content_type": STREAM_FORMATS[speech.response_format].media_type,
            "duration": round(self._samples / speech.rate / speech.speed, 3),
            "words": [{"word": word.text, "start": word.start, "end": word.end} for word in words],
        }
        return json.dumps(body).encode(), "application/json"

    def _pieces(self, call: ServedCall) -> Sequence[PieceSound]:
        request = cast(SpokenRequest, self._request)
        rate = self._speech.rate
        pieces = []
        for index, start in self._starts.items():
            piece = call.stream.pieces[index]
            text = without_tags(request.whole_text[piece.text_start : piece.text_end], is_ssml(request.whole_text))
            sample = SpeechSample(np.concatenate(self._sounds[index]), rate, text, language_of(request))
            pieces.append(PieceSound(sample, start / rate))
        return pieces
