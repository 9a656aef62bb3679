"""What a job's speech must meet, and the note that says by which standards some speech was checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ....components.audio.whisper import find_whisper
from ....components.errors import InputError
from ....components.text.word_timings import TimedWord
from ....components.validation import Text, Validated, between
from ....components.wording import counted
from ...contract.request import Request
from ...pipeline import Pipeline
from ...speech.narrator import Narrator
from ...speech.proofreader import Hearing

Check = Mapping[str, Any]  # as JSON holds it: `asr`, `max_word_error_rate`, and the fields of a `Hearing`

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
        return self.attempts if is_sampled(pipeline, request) and isinstance(pipeline.model, Narrator) else 1

    def fault_of(self, hearing: Hearing) -> str | None:
        """Return what is wrong with speech in which Whisper heard this, if anything is."""
        if hearing.errors <= max(self.max_word_error_rate * hearing.words, MISHEARD_WORDS):
            return None
        return f"Whisper heard {hearing.errors} errors in its {counted(hearing.words, 'word')}."

    def check_of(self, hearing: Hearing | None) -> Check | None:
        """Return the note to store with speech in which this was heard."""
        if hearing is None:
            return None
        return {"asr": self.asr, "max_word_error_rate": self.max_word_error_rate, **hearing._asdict()}

    def wants_to_check(self, check: Check | None, fault: str | None) -> bool:
        """Return whether stored speech is to be judged again. One that is bad for no reason of Whisper's is not."""
        if self.asr is None:
            return False
        if check is None:
            return fault is None
        return (check["asr"], check["max_word_error_rate"]) != (self.asr, self.max_word_error_rate)

    def hearing_in(self, check: Check | None) -> Hearing | None:
        """Return what a stored note says was heard, if that was by this Whisper."""
        if check is None or check["asr"] != self.asr:
            return None
        hearing = Hearing(*(check[name] for name in Hearing._fields))
        if hearing.timed_words is None:
            return hearing
        return hearing._replace(timed_words=tuple(TimedWord(*word) for word in hearing.timed_words))


def is_sampled(pipeline: Pipeline, request: Request) -> bool:
    """Return whether another seed would give a request another output."""
    return any(values.temperature for values in pipeline.setup.sampling_for(request).values())
