"""Making requests until their speech is good: not cut, not looped and, if Whisper listens, with the right words."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import torch

from ....components.audio.recognition import CLIPS_AT_ONCE, WINDOW_SECONDS, Recognizer
from ....components.audio.resampling import resample
from ....components.audio.transcribing import SAMPLE_RATE, find_whisper
from ....components.errors import InputError, StepgraphError
from ....components.text.word_errors import language_by_script, word_errors
from ....components.validation import Text, Validated, between
from ...engine.stream import UNSAID, Stream
from ...pipeline import Pipeline
from ...request import Generation, Request
from ...speech.narrator import Narrator
from .feeder import Feeder, Running
from .fingerprints import derived_seed, spoken_text

CUT, FAILED = 1e3, 1e6  # as an attempt's badness, which is otherwise its word error rate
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
        """Another seed does nothing for a greedy draw."""
        is_drawn = any(values.temperature for values in pipeline.setup.sampling_for(request).values())
        return self.attempts if is_drawn and isinstance(pipeline.model, Narrator) else 1


@dataclass(eq=False)
class Attempt:
    seed: int
    output: Generation | None
    error: StepgraphError | None = None  # in place of that
    fault: str | None = None  # it never quotes the text
    badness: float = 0.0
    stream: Stream | None = None  # that made it


@dataclass(eq=False)
class Work:
    tag: Any
    request: Request
    attempts: int = 0  # so far
    best: Attempt = field(default_factory=lambda: Attempt(0, None, fault="It was never made.", badness=math.inf))

    @property
    def next_request(self) -> Request:
        if not self.attempts:
            return self.request
        return replace(self.request, seed=derived_seed(self.request.seed, self.attempts))


class Remaker:
    """Several threads may `make` at once."""

    def __init__(self, pipeline: Pipeline, standards: Standards) -> None:
        self._pipeline, self._standards = pipeline, standards
        whisper = standards.find_whisper(pipeline)
        self._listener = None if whisper is None else _Listener(whisper, pipeline.device)
        self.frames_under_way: Callable[[], int] = lambda: 0  # in the latest `make`

    def make(self, work: Iterable[Work]) -> Generator[list[Work], None, None]:
        """Several times a second: those that are good, or have had all their attempts. It reads `work` as it goes."""
        waiting, again = iter(work), list[Work]()
        with Feeder[tuple[Work, int]](self._pipeline) as feeder:
            self.frames_under_way = feeder.frames
            while True:
                starting = [*again, *islice(waiting, max(feeder.room - len(again), 0))]
                feeder.submit([((each, (request := each.next_request).seed), request) for each in starting])
                if not feeder:
                    return
                ended = [(running.tag[0], self._judged(running)) for running in feeder.collect()]
                self._listen([(each.request, attempt) for each, attempt in ended if not attempt.fault])
                again, done = [], list[Work]()
                for each, attempt in ended:
                    each.attempts += 1
                    each.best = min(each.best, attempt, key=lambda one: (one.fault is not None, one.badness))
                    (again if self._may_improve(each) else done).append(each)
                yield done

    def _judged(self, running: Running[tuple[Work, int]]) -> Attempt:
        """A stream warns of each piece that did not end well."""
        attempt = Attempt(running.tag[1], running.output, running.error, stream=running.stream)
        if running.error is not None:
            return replace(attempt, fault=str(running.error), badness=FAILED)
        faults = [warning for warning in running.warnings if not warning.endswith(UNSAID)]
        return replace(attempt, fault=faults[0], badness=CUT) if faults else attempt

    def _may_improve(self, work: Work) -> bool:
        if work.best.fault is None or isinstance(work.best.error, InputError):
            return False
        return work.attempts < self._standards.attempts_for(self._pipeline, work.request)

    def _listen(self, spoken: Sequence[tuple[Request, Attempt]]) -> None:
        """Speech that the user's own `max_frames` has cut is not expected to have all its words."""
        whole = [(request, one) for request, one in spoken if one.output and one.output.finish_reason != "max_frames"]
        if self._listener is None or not whole:
            return
        counts = self._listener.errors([(request, one.output) for request, one in whole if one.output])
        for (_, attempt), (errors, words) in zip(whole, counts, strict=True):
            attempt.badness = errors / words
            if errors > max(self._standards.max_word_error_rate * words, MISHEARD_WORDS):
                attempt.fault = f"Whisper heard {errors} errors in its {words} words."


class _Listener:
    def __init__(self, whisper: Path, device: torch.device) -> None:
        self._recognizer, self._at_once = Recognizer(whisper, device), CLIPS_AT_ONCE[device.type]
        self._lock = threading.Lock()

    def errors(self, spoken: Sequence[tuple[Any, Generation]]) -> list[tuple[int, int]]:
        """Each one's, and its words. Whisper may spell a word as the text does, or as the lexicon does."""
        recognizer, groups, counts = self._recognizer, defaultdict(list), {}
        with self._lock:
            for index, (request, speech) in enumerate(spoken):
                clip = resample(speech.audio, speech.sample_rate, SAMPLE_RATE)
                known = recognizer.code_of(getattr(request, "language", "en")) or language_by_script(request.text)
                language = known or recognizer.language_in(clip)
                groups[language, len(clip) > WINDOW_SECONDS * SAMPLE_RATE].append((index, request, clip))
            for (language, _), group in groups.items():
                for batch in (group[first : first + self._at_once] for first in range(0, len(group), self._at_once)):
                    transcripts = recognizer.transcribe([clip for _, _, clip in batch], language)
                    for (index, request, _), heard in zip(batch, transcripts, strict=True):
                        texts = {request.text, spoken_text(request)}
                        counts[index] = min(word_errors(text, heard, language, recognizer.spellings) for text in texts)
        return [counts[index] for index in range(len(spoken))]
