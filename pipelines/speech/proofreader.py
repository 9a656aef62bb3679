"""Listening to speech with a Whisper: to count its wrong words, and to time the words of its text."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ...components.audio.silence import audible_part
from ...components.audio.whisper import SAMPLE_RATE, Whisper, clip_of
from ...components.text.lexicon import LexiconSource
from ...components.text.normalizer import grammar_for
from ...components.text.ssml import without_tags
from ...components.text.word_errors import language_by_script, word_errors
from ...components.text.word_timings import TimedWord
from ..contract.model import Model
from ..contract.request import SpokenRequest
from ..contract.results import Generation
from ..text.reader import respelled
from .narrator import wants_normalizing
from .request import language_of

log = logging.getLogger(__name__)

CANNOT_TIME = (
    "This Whisper has no alignment_heads in its generation_config.json, so the words' times are only estimated from "
    "their lengths. Use one of OpenAI's own to have them measured."
)


class Hearing(NamedTuple):
    """What Whisper heard in some speech, against the text that it was to say."""

    transcript: str
    language: str  # Whisper's code
    errors: int
    words: int  # of the text
    timed_words: tuple[TimedWord, ...] | None = None  # as Whisper spells them, once they have been timed


class SpeechSample(NamedTuple):
    """Speech to listen to."""

    audio: np.ndarray  # float32 [samples]
    sample_rate: int
    text: str
    language: str | None  # as a request names it
    lexicon: LexiconSource | None = None
    is_normalized: bool = False  # its numbers were spelled out for the model

    @classmethod
    def of(cls, model: Model, request: SpokenRequest, speech: Generation) -> "SpeechSample":
        """Return the sample of the speech that a model made for a request."""
        spelling = request.lexicon, wants_normalizing(model, request)
        return cls(speech.audio, speech.sample_rate, request.whole_text, language_of(request), *spelling)


class Proofreader:
    """Listens to speech with a Whisper. Several threads may use one."""

    def __init__(self, whisper: Path, device: torch.device) -> None:
        self._whisper = Whisper(whisper, device)
        self.clips_at_once = self._whisper.clips_at_once
        self._lock = threading.Lock()
        self._has_warned = False

    def listen(self, samples: Sequence[SpeechSample]) -> list[Hearing]:
        """Return what is heard in each sample. One with no sound has lost all its words."""
        clips = [clip_of(sample.audio, sample.sample_rate) for sample in samples]
        with self._lock:
            languages = list(map(self._language_of, samples, clips))
            transcripts = self._whisper.transcribe(clips, languages)
        return list(map(self._scored, samples, transcripts, languages))

    def time_words(self, sample: SpeechSample) -> tuple[TimedWord, ...]:
        """Return the words that are heard in a sample. Whisper gives a pause to a word beside it, and this does not."""
        clip = clip_of(sample.audio, sample.sample_rate)
        if not len(clip):
            return ()
        if not self._whisper.can_time_words:
            if not self._has_warned:
                log.warning(CANNOT_TIME)
            self._has_warned = True
            return ()
        with self._lock:
            words = self._whisper.time_words(clip, self._language_of(sample, clip))
        return tuple(TimedWord(word.text, *audible_part(clip, SAMPLE_RATE, word.start, word.end)) for word in words)

    def _language_of(self, sample: SpeechSample, clip: np.ndarray) -> str:
        known = self._whisper.code_of(sample.language) or language_by_script(without_tags(sample.text))
        return known or self._whisper.language_in(clip)

    def _scored(self, sample: SpeechSample, transcript: str, language: str) -> Hearing:
        """Whisper may spell a word as the text does, or as its alias, the lexicon or the normalizer does."""
        spoken = respelled(sample.text, sample.lexicon, grammar_for(language) if sample.is_normalized else None)
        spellings = {without_tags(text) for text in (sample.text, spoken)}
        counts = min(word_errors(text, transcript, language, self._whisper.spellings) for text in spellings)
        return Hearing(transcript, language, *counts)
