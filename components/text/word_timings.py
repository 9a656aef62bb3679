"""When each word of a recording is said."""

import json
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InputError, brief
from ..loading.text_file import read_text_file
from ..validation import Text, validate

WordTimings = str | os.PathLike | Sequence[Mapping[str, Any]] | Mapping[str, Any]
"""Word timings are the path of a JSON file, or what such a file would hold.

That is a list such as `[{"text": "Hello", "start": 0.0, "end": 0.4}]`, in seconds.
"""

FORM = 'a list such as [{"text": "Hello", "start": 0.0, "end": 0.4}], in seconds'
MOST_WORDS, LONGEST_WORD = 2000, 200
OVERHANG_SECONDS = 1.0  # aligners often end the last word after its recording


class TimedWord(NamedTuple):
    """One word of a recording, with its times."""

    text: str
    """The text is the word itself."""

    start: float
    """The word starts this many seconds into the recording."""

    end: float
    """The word ends this many seconds into the recording."""


def read_word_timings(key: str, timings: WordTimings, seconds: float) -> list[TimedWord]:
    """Check the `WordTimings` of a recording that is `seconds` long, and return each `TimedWord`."""
    entries: Any = timings
    if isinstance(timings, str | os.PathLike):
        text = read_text_file(key, timings)
        try:
            entries = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{key} is '{timings}', which is not valid JSON ({error}). Give {FORM}.") from None
    entries = _words_in(key, entries)
    if not isinstance(entries, list | tuple) or not 1 <= len(entries) <= MOST_WORDS:
        raise InputError(f"{key} holds {brief(entries)}. Give 1 to {MOST_WORDS} words, as {FORM}.")
    words: list[TimedWord] = []
    for number, entry in enumerate(entries, 1):
        name = f"Word {number} of {key}"
        fields = entry if isinstance(entry, Mapping) else {}
        text, start, end = fields.get("text", fields.get("word")), fields.get("start"), fields.get("end")
        if isinstance(times := fields.get("timestamp"), list | tuple) and len(times) == 2:  # of `transformers`
            start, end = times
            end = max(start, seconds) if end is None and _is_time(start) else end  # the sound ended inside the word
        if not (isinstance(text, str) and 0 < len(text.strip()) <= LONGEST_WORD and _is_time(start) and _is_time(end)):
            raise InputError(f"{name} is {brief(entry)}. Give {FORM}.")
        validate(name, text, Text)
        word = TimedWord(text.strip(), float(start), float(end))  # type: ignore[arg-type]
        if not (words[-1].start if words else 0) <= word.start <= word.end <= seconds + OVERHANG_SECONDS:
            raise InputError(
                f"{name} runs from {start} to {end}. Give the words in order, in seconds, "
                f"within the recording's {seconds:.2f}."
            )
        words.append(word)
    return words


def _words_in(key: str, content: Any) -> Any:
    """OpenAI's API has them in `words`, Whisper in the `words` of its `segments`, and `transformers` in `chunks`."""
    if isinstance(content, Mapping):
        name = next((name for name in ("words", "segments", "chunks") if content.get(name)), None)
        content = content if name is None else content[name]
    if not isinstance(content, list | tuple) or not all(isinstance(entry, Mapping) for entry in content):
        return content
    words = []
    for entry in content:
        if isinstance(entry.get("words"), list | tuple):
            words += [word for word in entry["words"] if not isinstance(word, Mapping) or word.get("word") != ""]
        elif entry.keys() & {"id", "timestamp"} and len(str(entry.get("text")).split()) > 1:
            raise InputError(
                f"{key} times whole phrases, such as {brief(entry['text'])}, and not words. "
                "Transcribe the recording again with word timestamps."
            )
        else:
            words.append(entry)
    return words


def _is_time(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and abs(value) < 1e9  # type: ignore[operator]
