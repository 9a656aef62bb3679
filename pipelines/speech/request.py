"""What to say, and how."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from ...components.errors import InputError
from ...components.text.normalizer import AUTO, grammar_for
from ...components.text.sentences import has_words
from ...components.validation import UNCHECKED, Count, Give, Text, between
from ..contract.request import (
    DEFAULT_WHISPER,
    EMPTY_TEXT,
    FromFile,
    Mark,
    RecordingField,
    SpokenRequest,
    WhisperField,
    read_prose,
)
from .voice import Transcript, Voice

PadSeconds = Annotated[float, between(0, 5)]
SpeakerName = Annotated[Text | Count, Give("a name or a number")]
CastSource = Mapping[str, str | int | os.PathLike | Voice] | str | os.PathLike  # the pairs, or a file of them


@dataclass(frozen=True)
class SpeechRequest(SpokenRequest):
    """`text` is a string, or an iterator of strings that are still being written.

    `stream_text` feeds the model one text token a frame instead of all text first. Sound streams either way.
    A `<voice name="...">` in the text names a built-in speaker, a saved voice in `voices_dir`, or an entry of `cast`.
    """

    example = "'Hello.'"

    _: KW_ONLY
    speaker: Annotated[SpeakerName | None, Mark.NAME] = None  # the model's default
    language: Annotated[Text | None, Mark.NAME, Mark.REMOTE] = "auto"
    instruct: Annotated[Text | None, Mark.TEXT] = None
    stream_text: Annotated[bool | None, Mark.REMOTE] = None  # the model's choice
    voice: Annotated[Voice | str | os.PathLike | None, Mark.FILE, UNCHECKED] = None
    ref_audio: RecordingField = None
    ref_text: Annotated[Transcript | None, Mark.TEXT, FromFile(read_prose)] = None
    xvector_only: bool = False
    ref_pad_seconds: PadSeconds | None = None  # the model's choice
    ref_trim: bool = False
    whisper: WhisperField = DEFAULT_WHISPER
    cast: Annotated[CastSource | None, Mark.FILE, UNCHECKED] = None
    voices_dir: Annotated[str | os.PathLike | list[os.PathLike] | None, Mark.FILE, UNCHECKED] = (
        None  # None is the folder `voices`
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.text, str) and not has_words(self.text):
            raise InputError(EMPTY_TEXT)
        if self.ref_audio is None:
            for key in ("ref_text", "ref_pad_seconds", "ref_trim"):
                if getattr(self, key):
                    raise InputError(f"input.{key} is set, and input.ref_audio is not. Give both, or neither.")
        elif self.voice is not None:
            raise InputError("Both input.voice and input.ref_audio are set. Give one of them.")


def language_of(request: SpokenRequest) -> str | None:
    """Return the language that a request names. A dialogue names none, and is always in English."""
    return getattr(request, "language", "en")


def grammar_of(request: SpokenRequest) -> str | None:
    """Return the grammar that can spell out the numbers of a request, if there is one for its language."""
    return grammar_for(language_of(request) or AUTO)
