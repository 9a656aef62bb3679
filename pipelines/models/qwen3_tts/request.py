"""What to say, and how."""

import os
from collections.abc import AsyncIterable, Iterable
from dataclasses import KW_ONLY, dataclass, fields

from ....components.audio.recording import Recording
from ....components.errors import InputError, brief, check_flag, check_number, check_text
from ...request import SoundRequest, check_spoken_text
from .voice import Voice, check_transcript

MAX_PAD_SECONDS = 5


@dataclass(frozen=True)
class Reference:
    """A recording to clone, and how."""

    ref_audio: Recording
    ref_text: str | None
    xvector_only: bool
    ref_pad_seconds: float
    ref_trim: bool

    def __post_init__(self) -> None:
        check_flag("input.xvector_only", self.xvector_only)
        check_number("input.ref_pad_seconds", self.ref_pad_seconds, 0, MAX_PAD_SECONDS)
        check_flag("input.ref_trim", self.ref_trim)
        if self.ref_text is not None:
            check_transcript("input.ref_text", self.ref_text)


REFERENCE_KEYS = tuple(field.name for field in fields(Reference))


@dataclass(frozen=True)
class SpeechRequest(SoundRequest):
    """`text` is a string, or an iterator of strings that are still being written.

    `stream_text` feeds the model one text token a frame instead of all text first. Sound streams either way.
    """

    text: str | Iterable[str] | AsyncIterable[str]
    _: KW_ONLY
    speaker: str | None = None  # `ryan`, or else the checkpoint's first
    language: str | None = "auto"
    instruct: str | None = None
    stream_text: bool | None = None  # true for Base and for an iterator
    voice: Voice | str | os.PathLike | None = None
    ref_audio: Recording | None = None
    ref_text: str | None = None
    xvector_only: bool = False
    ref_pad_seconds: float = 0.0
    ref_trim: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.text, str):
            check_spoken_text(self.text)
        elif isinstance(self.text, bytes | bytearray) or not isinstance(self.text, Iterable | AsyncIterable):
            raise InputError(f"input.text is {brief(self.text)}. Give text, or an iterator of text.")
        for key in ("speaker", "language", "instruct"):
            if getattr(self, key) is not None:
                check_text(f"input.{key}", getattr(self, key))
        if self.stream_text is not None:
            check_flag("input.stream_text", self.stream_text)
        check_flag("input.xvector_only", self.xvector_only)
        if self.reference is None:
            for key in ("ref_text", "ref_pad_seconds", "ref_trim"):
                if getattr(self, key):
                    raise InputError(f"input.{key} is set, and input.ref_audio is not. Give both, or neither.")
        elif self.voice is not None:
            raise InputError("Both input.voice and input.ref_audio are set. Give one of them.")

    @property
    def reference(self) -> Reference | None:
        return None if self.ref_audio is None else Reference(*(getattr(self, key) for key in REFERENCE_KEYS))
