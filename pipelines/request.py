"""What requests have in common, and what comes back. Nothing here imports torch, since the command reads it first."""

import enum
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, get_origin, get_type_hints

import numpy as np

from ..components.audio.recording import Recording
from ..components.audio.samples import joined
from ..components.errors import InputError
from ..components.sampling.samplers import SamplerOption, Seed
from ..components.text.documents import read_document
from ..components.validation import UNCHECKED, Count, Positive, Text, Validated, between, longest, parts_of, validate

MAX_SPOKEN_CHARACTERS = 1_000_000  # about 18 hours of English
EMPTY_TEXT = "The text is empty, or has no letter or digit. Give at least one to say."
DEFAULT_WHISPER = "openai/whisper-large-v3"
OUTPUT_FIELDS = ("sample_rate", "trim_silence")

FinishReason = Literal["end", "max_frames", "budget", "loop", "cache_full", "cancelled"]
Timestamps = tuple[tuple[str, float], ...]  # words, and the seconds from the start of the sound at which they begin
Schedule = tuple[dict[str, Any], ...]  # changes, each with the `frame` before which it is made


class Mark(enum.Enum):
    """In a field's annotation, it tells the command and the server how to treat the field."""

    TEXT = "free text: private, and never read as a sweep"
    FILE = "a path to the user's data: private"
    NESTED = "a list with text and paths inside: private"
    PRIVATE = "any other value that stays out of a run's record"
    NAME = "a name or a path that is recorded"
    REMOTE = "a server's callers may set it"


@dataclass(frozen=True)
class FromFile:
    """In an annotation: the command also takes the field as `NAME_file`, which `read(key, path)` reads."""

    read: Callable[[str, Any], str]


def read_prose(key: str, path: str) -> str:
    return read_document(key, path).running_text


SpokenText = Annotated[Text, longest(MAX_SPOKEN_CHARACTERS, "Split it."), Mark.TEXT, FromFile(read_prose)]
RecordingField = Annotated[Recording | None, Mark.FILE, UNCHECKED]
LexiconField = Annotated[Mapping[str, str] | str | os.PathLike | None, Mark.FILE, UNCHECKED]
WhisperField = Annotated[str | os.PathLike, Mark.NAME, UNCHECKED]


@dataclass(frozen=True, kw_only=True)
class Request(Validated):
    """What any request can set. None is the pipeline's own.

    A subclass's field `NAME` is the command's `input.NAME`, and `GROUP_NAME` is `GROUP.NAME` for its `groups`.
    """

    groups: ClassVar[tuple[str, ...]] = ()
    maximum_wins: ClassVar[bool] = False  # over a higher minimum, which is otherwise an error
    example: ClassVar[str] = ""  # of its arguments, for messages

    seed: Seed = 0
    min_frames: Count | None = None
    max_frames: Positive | None = None
    sampler: SamplerOption | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in self._plain_fields().items():
            object.__setattr__(self, name, validate(self.key_of(name), getattr(self, name), kind))
        if self.max_frames is not None and (self.min_frames or 0) > self.max_frames and not self.maximum_wins:
            raise InputError(f"min_frames is {self.min_frames}, above max_frames of {self.max_frames}. Lower it.")

    @classmethod
    def key_of(cls, name: str) -> str:
        group, _, rest = name.partition("_")
        if name in Request.__dataclass_fields__:
            return name
        return f"{group}.{rest}" if group in cls.groups else f"{'output' if name in OUTPUT_FIELDS else 'input'}.{name}"

    @classmethod
    @cache
    def marks(cls) -> dict[str, list[Any]]:
        """The parts of each field's annotation. An outside one with no mark has that which its type implies."""
        hints = get_type_hints(cls, include_extras=True)
        marks = {field.name: list(parts_of(hints[field.name])) for field in fields(cls)}
        for name in cls.outside_fields():
            marks[name] += _implied_marks(marks[name])
            if Mark.FILE in marks[name] and Mark.REMOTE in marks[name]:
                raise InputError(f"{cls.__name__}.{name} is a path, which no caller may choose. Drop its Mark.REMOTE.")
        return marks

    @classmethod
    def outside_fields(cls) -> list[str]:
        """Those that no request of this package has."""
        package = __name__.partition(".")[0] + "."
        ours = next(base for base in cls.__mro__ if base.__module__.startswith(package))
        return [field.name for field in fields(cls) if field.name not in vars(ours)["__dataclass_fields__"]]

    @classmethod
    @cache
    def _plain_fields(cls) -> dict[str, Any]:
        """The outside ones that are a bare number or text. Ours all have annotations that say more."""
        hints = get_type_hints(cls, include_extras=True)
        names = (
            name for name in cls.outside_fields() if all(part in (int, float, str) for part in parts_of(hints[name]))
        )
        return {name: hints[name] for name in names}

    @classmethod
    def command_keys(cls) -> dict[str, list[Any]]:
        """The keys that the command takes for it, each with its marks."""
        keys = {}
        for name, marks in cls.marks().items():
            keys[cls.key_of(name)] = marks
            if name in cls._file_readers():
                keys[f"{cls.key_of(name)}_file"] = [Mark.FILE]
        return keys

    @classmethod
    def read_files(cls, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The command's `input.*` keys as fields."""
        values = dict(inputs)
        for name, mark in cls._file_readers().items():
            if (path := values.pop(f"{name}_file", None)) is not None:
                if values.get(name) is not None:
                    raise InputError(f"Both input.{name} and input.{name}_file are set. Give one of them.")
                values[name] = mark.read(f"input.{name}_file", validate(f"input.{name}_file", path, Text))
        return values

    @classmethod
    @cache
    def _file_readers(cls) -> dict[str, FromFile]:
        return {name: mark for name, marks in cls.marks().items() for mark in marks if isinstance(mark, FromFile)}

    def is_set(self, name: str) -> bool:
        return getattr(self, name) is not None and getattr(self, name) is not False

    def cut_short(self, most_frames: int) -> Self:
        """For timing."""
        frames = min(self.max_frames or most_frames, most_frames)
        return replace(self, min_frames=frames, max_frames=frames)


def _implied_marks(parts: list[Any]) -> list[Mark]:
    """Only a number, a switch or a choice is sure not to hold the user's words."""
    if any(isinstance(part, Mark) and part is not Mark.REMOTE for part in parts):
        return []
    kinds = [part for part in parts if isinstance(part, type) or get_origin(part) not in (None, Literal)]
    if all(kind in (int, float, bool) for kind in kinds):
        return []
    if any(isinstance(kind, type) and issubclass(kind, os.PathLike) for kind in kinds):
        return [Mark.FILE]
    return [Mark.TEXT if kinds == [str] else Mark.NESTED]


@dataclass(frozen=True, kw_only=True)
class SoundRequest(Request):
    """What any request for sound can set. Neither changes the codes."""

    sample_rate: Annotated[int, between(8000, 192_000)] | None = None
    trim_silence: bool = False  # withhold silent opening frames


def refuse_beside_demo(inputs: Mapping[str, Any], keys: Iterable[str]) -> None:
    for key in keys:
        if inputs.get(key) is not None:
            raise InputError(f"input.{key} is set, but there is nothing to say. Give input.text or input.text_file.")


@dataclass(eq=False)
class Phase:
    """The progress of a request that works in phases. The engine's thread writes to it, and any may read it."""

    name: str
    unit: str
    total: int  # the most there will be, as far as is known
    done: int = 0
    seconds: float = 0.0
    finish_reason: str | None = None
    bytes_read: float | None = field(default=None, repr=False)  # in all, where bandwidth bounds it
    operations: float | None = field(default=None, repr=False)  # multiplications and additions, where those do
    _began: float = field(default=0.0, repr=False)

    def begin(self) -> None:
        self._began = time.perf_counter()

    def advance(self, count: int = 1) -> None:
        self.done += count
        self.seconds = time.perf_counter() - self._began

    def end(self, reason: str = "end") -> None:
        self.advance(0)
        self.finish_reason = reason


@dataclass(frozen=True, eq=False)
class Chunk:
    """A part of a stream. A language model's has `text`, no samples, and a rate of 0."""

    audio: np.ndarray  # float32 [samples], or [samples, 2] in stereo, from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int
    text: str = ""
    timestamps: Timestamps = ()  # of the words that begin in it, where the model tells
    changes: Schedule = ()  # those that took effect in it, where the model can be steered
    abc_tokens: tuple[int, ...] = ()  # of a song's score, which is the `text` of a first chunk that has no sound

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        """Of one or more."""
        return cls(
            joined([np.ascontiguousarray(chunk.audio, np.float32) for chunk in chunks]),
            np.concatenate([chunk.codes for chunk in chunks]),
            chunks[0].sample_rate,
            "".join(chunk.text for chunk in chunks),
            tuple(word for chunk in chunks for word in chunk.timestamps),
            tuple(change for chunk in chunks for change in chunk.changes),
            tuple(token for chunk in chunks for token in chunk.abc_tokens),
        )


@dataclass(frozen=True, eq=False)
class Generation:
    """The whole output of a request."""

    audio: np.ndarray  # float32 [samples], or [samples, 2] in stereo, from -1 to 1
    codes: np.ndarray  # int64 [frames, codebooks]
    sample_rate: int
    finish_reason: FinishReason
    text: str = ""
    timestamps: Timestamps = ()
    changes: Schedule = ()
    abc_tokens: tuple[int, ...] = ()
    phases: tuple[Phase, ...] = ()

    @classmethod
    def join(cls, chunks: Sequence[Chunk], sample_rate: int, codebooks: int, reason: FinishReason) -> "Generation":
        whole = Chunk.join(chunks or [Chunk(np.zeros(0, np.float32), np.zeros((0, codebooks), np.int64), sample_rate)])
        whole = replace(whole, sample_rate=sample_rate)  # a song's score comes first, and keeps the codec's rate
        return cls(**vars(whole), finish_reason=reason)
