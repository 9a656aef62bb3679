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
    """A request to a `Talker`: what to say, and in which voice.

    Its fields are the command's `input.*` keys, without those that end in `_file`. A field that the checkpoint can't
    use is an error.
    """

    example = "'Hello.'"

    _: KW_ONLY

    speaker: Annotated[SpeakerName | None, Mark.NAME] = None
    """The speaker is a built-in voice's name, or its number for CSM. None takes the model's default."""

    language: Annotated[Text | None, Mark.NAME, Mark.REMOTE] = "auto"
    """The language is a name or an ISO code. With `"auto"`, the model goes by the text."""

    instruct: Annotated[Text | None, Mark.TEXT] = None
    """The instruction describes a style or a voice in words, for a model that takes one."""

    stream_text: Annotated[bool | None, Mark.REMOTE] = None
    """If this is true, Qwen3-TTS reads one text token a frame instead of all the text first.

    The sound streams either way. None leaves the choice to the model.
    """

    voice: Annotated[Voice | str | os.PathLike | None, Mark.FILE, UNCHECKED] = None
    """The voice is a `Voice`, or the path of a saved one. It takes the place of `ref_audio`."""

    ref_audio: RecordingField = None
    """The model clones this recording of up to 60 s, which is a path or a pair of samples and their rate."""

    ref_text: Annotated[Transcript | None, Mark.TEXT, FromFile(read_prose)] = None
    """This is the transcript of `ref_audio`. With None, Whisper finds the words if the model needs them."""

    xvector_only: bool = False
    """If this is true, Qwen3-TTS Base clones from the speaker's embedding alone, with no transcript."""

    ref_pad_seconds: PadSeconds | None = None
    """Up to 5 s of silence are added after `ref_audio`. None takes the model's own length."""

    ref_trim: bool = False
    """If this is true, the silence at both ends of `ref_audio` is cut down to 0.1 s."""

    whisper: WhisperField = DEFAULT_WHISPER
    """This Whisper, a hub id or a folder, transcribes `ref_audio` if there is no `ref_text`."""

    cast: Annotated[CastSource | None, Mark.FILE, UNCHECKED] = None
    """The cast maps the names in the text's `<voice name="...">` tags to speakers or saved voices.

    It is a mapping, or the path of a YAML file.
    """

    voices_dir: Annotated[str | os.PathLike | list[os.PathLike] | None, Mark.FILE, UNCHECKED] = None
    """A `<voice>` tag can name any saved voice in this folder. None is the folder `voices`."""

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
