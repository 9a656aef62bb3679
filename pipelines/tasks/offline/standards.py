"""What a job's speech must meet, and the Whisper that holds it to its words."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch

from ....components.audio.whisper import Whisper, clip_of, find_whisper
from ....components.errors import InputError
from ....components.text.breaks import without_breaks
from ....components.text.lexicon import LexiconSource
from ....components.text.word_errors import language_by_script, word_errors
from ....components.validation import Text, Validated, between
from ...contract.request import Request, SpokenRequest
from ...contract.results import Generation
from ...pipeline import Pipeline
from ...speech.narrator import Narrator
from ...text.reader import respelled

MISHEARD_WORDS = 1  # are let pass in a piece of any length


@dataclass(frozen=True)
class Standards(Validated):
    """What speech must meet, and how often it may try."""

    key_prefix = "task."

    attempts: Annotated[int, between(1, 100)] = 3
    asr: Text | None = None
    max_word_error_rate: Annotated[float, between(0, 1)] = 0.25

    def find_whisper(self, pipeline: Pipeline) -> Path | None:
        if self.asr is not None and not isinstance(pipeline.model, Narrator):
            raise InputError(f"task.asr is for speech, and this is pipeline={pipeline.name}. Leave it out.")
        return None if self.asr is None else find_whisper("task.asr", self.asr)

    def attempts_for(self, pipeline: Pipeline, request: Request) -> int:
        """Return how many attempts a request gets. Another seed does nothing for a greedy draw."""
        is_sampled = any(values.temperature for values in pipeline.setup.sampling_for(request).values())
        return self.attempts if is_sampled and isinstance(pipeline.model, Narrator) else 1

    def fault_of(self, hearing: "Hearing") -> str | None:
        """Return what is wrong with speech in which Whisper heard this, if anything is."""
        if hearing.errors <= max(self.max_word_error_rate * hearing.words, MISHEARD_WORDS):
            return None
        return f"Whisper heard {hearing.errors} errors in its {hearing.words} words."


class Hearing(NamedTuple):
    """What Whisper heard in some speech, against the text that it was to say."""

    transcript: str
    language: str  # Whisper's code
    errors: int
    words: int  # of the text


class SpeechSample(NamedTuple):
    """Speech to listen to."""

    audio: np.ndarray  # float32 [samples]
    sample_rate: int
    text: str
    language: str | None  # as a request names it
    lexicon: LexiconSource | None = None

    @classmethod
    def of(cls, request: SpokenRequest, speech: Generation) -> "SpeechSample":
        language = getattr(request, "language", "en")  # a dialogue is always in English
        return cls(speech.audio, speech.sample_rate, request.whole_text, language, request.lexicon)


class Proofreader:
    """Listens to speech with a Whisper, and counts its wrong words. Several threads may use one."""

    def __init__(self, whisper: Path, device: torch.device) -> None:
        self._whisper = Whisper(whisper, device)
        self.clips_at_once = self._whisper.clips_at_once
        self._lock = threading.Lock()

    def listen(self, samples: Sequence[SpeechSample]) -> list[Hearing]:
        """Return what is heard in each sample. One with no sound has lost all its words."""
        clips = [clip_of(sample.audio, sample.sample_rate) for sample in samples]
        with self._lock:
            languages = list(map(self._language_of, samples, clips))
            transcripts = self._whisper.transcribe(clips, languages)
        return list(map(self._scored, samples, transcripts, languages))

    def _language_of(self, sample: SpeechSample, clip: np.ndarray) -> str:
        known = self._whisper.code_of(sample.language) or language_by_script(without_breaks(sample.text))
        return known or self._whisper.language_in(clip)

    def _scored(self, sample: SpeechSample, transcript: str, language: str) -> Hearing:
        """Whisper may spell a word as the text does, or as the lexicon does."""
        spellings = {without_breaks(text) for text in (sample.text, respelled(sample.text, sample.lexicon))}
        counts = min(word_errors(text, transcript, language, self._whisper.spellings) for text in spellings)
        return Hearing(transcript, language, *counts)
