"""What all requests have in common. Nothing here imports torch, since the command reads it first."""

import enum
import os
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self, get_origin, get_type_hints

from ...components.audio.recording import Recording
from ...components.errors import InputError
from ...components.sampling.samplers import SamplerOption, Seed
from ...components.text.chapters import running_text_of
from ...components.text.documents import read_document
from ...components.text.sentences import has_speech
from ...components.validation import (
    UNCHECKED,
    Count,
    Give,
    Positive,
    Text,
    Validated,
    between,
    longest,
    parts_of,
    validate,
)
from .live_text import LiveSource, LiveText

MAX_SPOKEN_CHARACTERS = 1_000_000  # about 18 hours of English
EMPTY_TEXT = "The text is empty, or has no letter or digit. Give at least one to say."
DEFAULT_WHISPER = "openai/whisper-large-v3"
OUTPUT_FIELDS = ("sample_rate", "trim_silence")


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
    """In an annotation: the command also takes the field as `NAME_file`, which `read(key, path)` reads.

    `options` name more keys of `input`, which say how to read the file. `read` is given their values too.
    """

    read: Callable[..., str]
    options: tuple[str, ...] = ()


def read_prose(key: str, path: str, chapters: object = None) -> str:
    return running_text_of(read_document(key, path), chapters)


FROM_DOCUMENT = FromFile(read_prose, options=("chapters",))
SpokenText = Annotated[Text, longest(MAX_SPOKEN_CHARACTERS, "Split it."), Mark.TEXT, FROM_DOCUMENT]
RecordingField = Annotated[Recording | None, Mark.FILE, UNCHECKED]
LexiconField = Annotated[Mapping[str, str] | str | os.PathLike | None, Mark.FILE, UNCHECKED]
WhisperField = Annotated[str | os.PathLike, Mark.NAME, UNCHECKED]


def _is_live(text: object) -> bool:
    return isinstance(text, LiveText | Iterable | AsyncIterable) and not isinstance(text, str | bytes | bytearray)


LiveTextField = Annotated[LiveSource | LiveText, Give("an iterator", _is_live)]
TextField = Annotated[SpokenText | LiveTextField, Give("text, or an iterator of text")]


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
        """Return the parts of each field's annotation. An outside field with no mark gets the one its type implies."""
        hints = get_type_hints(cls, include_extras=True)
        marks = {field.name: list(parts_of(hints[field.name])) for field in fields(cls)}
        for name in cls.outside_fields():
            marks[name] += _implied_marks(marks[name])
            if Mark.FILE in marks[name] and Mark.REMOTE in marks[name]:
                raise InputError(f"{cls.__name__}.{name} is a path, which no caller may choose. Drop its Mark.REMOTE.")
        return marks

    @classmethod
    def outside_fields(cls) -> list[str]:
        """Return the names of the fields that a subclass from outside this package has added."""
        package = __name__.partition(".")[0] + "."
        ours = next(base for base in cls.__mro__ if base.__module__.startswith(package))
        return [field.name for field in fields(cls) if field.name not in vars(ours)["__dataclass_fields__"]]

    @classmethod
    @cache
    def _plain_fields(cls) -> dict[str, Any]:
        """Return the outside fields that are a bare number or text. Ours all have annotations that say more."""
        hints = get_type_hints(cls, include_extras=True)
        names = (
            name for name in cls.outside_fields() if all(part in (int, float, str) for part in parts_of(hints[name]))
        )
        return {name: hints[name] for name in names}

    @classmethod
    def remote_fields(cls) -> list[str]:
        """Return the fields that a server's callers can set."""
        return [name for name, marks in cls.marks().items() if Mark.REMOTE in marks]

    @classmethod
    def command_keys(cls) -> dict[str, list[Any]]:
        """Return the keys that the command takes for this kind of request, each with its marks."""
        keys = {}
        for name, marks in cls.marks().items():
            keys[cls.key_of(name)] = marks
            if name in cls._file_readers():
                keys[f"{cls.key_of(name)}_file"] = [Mark.FILE]
                keys |= {f"input.{option}": [str, Mark.NAME] for option in cls._file_readers()[name].options}
        return keys

    @classmethod
    def read_files(cls, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Turn the command's `input.*` keys into fields, by reading the file that each `NAME_file` key names."""
        values = dict(inputs)
        for name, mark in cls._file_readers().items():
            path = values.pop(f"{name}_file", None)
            options = {option: values.pop(option, None) for option in mark.options}
            if path is not None:
                if values.get(name) is not None:
                    raise InputError(f"Both input.{name} and input.{name}_file are set. Give one of them.")
                values[name] = mark.read(f"input.{name}_file", validate(f"input.{name}_file", path, Text), **options)
            for option, value in options.items():
                if path is None and value is not None:
                    raise InputError(f"input.{option} is set, and input.{name}_file is not. Give both, or neither.")
        return values

    @classmethod
    @cache
    def _file_readers(cls) -> dict[str, FromFile]:
        return {name: mark for name, marks in cls.marks().items() for mark in marks if isinstance(mark, FromFile)}

    def is_set(self, name: str) -> bool:
        return getattr(self, name) is not None and getattr(self, name) is not False

    def chosen_fields(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults.

        A stored key that is made of these outlasts a field that is added, but not a change in the fields' order.
        """
        defaults = self.__dataclass_fields__
        return {name: value for name, value in vars(self).items() if value != defaults[name].default}

    def cut_short(self, most_frames: int) -> Self:
        """Return the same request with a fixed length of at most so many frames, for timing."""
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
    """What any request for sound can set. Neither of these fields changes the codes."""

    sample_rate: Annotated[int, between(8000, 192_000)] | None = None
    trim_silence: bool = False  # withhold silent opening frames


@dataclass(frozen=True)
class SpokenRequest(SoundRequest):
    """What any request for speech has: a text, whole or still being written, and a lexicon that respells its words.

    With `normalize`, its numbers, dates and money are spelled out.
    """

    text: TextField
    _: KW_ONLY
    lexicon: LexiconField = None
    normalize: Annotated[bool | None, Mark.REMOTE] = None  # the model's choice

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.text, str) and not has_speech(self.text):
            raise InputError(EMPTY_TEXT)

    @property
    def whole_text(self) -> str:
        """The text of a request that is known not to be live."""
        assert isinstance(self.text, str)
        return self.text
