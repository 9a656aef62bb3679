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
"""The built-in models use this Whisper to find a recording's words, unless a request names another."""

OUTPUT_FIELDS = ("sample_rate", "trim_silence")


class Mark(enum.Enum):
    """A mark tells the command and the server how to treat a field of a request.

    It goes in the field's annotation, as in `Annotated[str, Mark.REMOTE]`. A field of your own with no mark gets the
    one that its type implies: `TEXT` for a `str`, `FILE` for a `Path`, and `NESTED` for a list or a mapping. A number,
    a `bool` or a `Literal` is typed in Hydra's syntax, and is recorded in `result.json` and W&B.
    """

    TEXT = "free text: private, and never read as a sweep"
    """The field is free text. The command takes commas and `${...}` as typed, and no record keeps the value."""

    FILE = "a path to the user's data: private"
    """The field is a path to the user's data. Under `-m` a comma sweeps it, and no record keeps the value."""

    NESTED = "a list with text and paths inside: private"
    """The field is a list or a mapping in Hydra's syntax, with text or paths inside. No record keeps it."""

    PRIVATE = "any other value that stays out of a run's record"
    """The field is any other value in Hydra's syntax that no record keeps."""

    NAME = "a name or a path that is recorded"
    """The field is a name or a path that is typed as a `FILE` is, and is recorded."""

    REMOTE = "a server's callers may set it"
    """A server's callers may set the field under its own name, and are refused without this mark.

    A path can't have it.
    """


@dataclass(frozen=True)
class FromFile:
    """In a field's annotation, this lets the command also take the field from a file, as `input.NAME_file`."""

    read: Callable[..., str]
    """This function is called as `read(key, path)`, and returns the file's text."""

    options: tuple[str, ...] = ()
    """These name further keys of `input` that say how to read the file. `read` is given their values too."""


def read_prose(key: str, path: str, chapters: object = None) -> str:
    return running_text_of(read_document(key, path), chapters)


FROM_DOCUMENT = FromFile(read_prose, options=("chapters",))
SpokenText = Annotated[Text, longest(MAX_SPOKEN_CHARACTERS, "Split it."), Mark.TEXT, FROM_DOCUMENT]

RecordingField = Annotated[Recording | None, Mark.FILE, UNCHECKED]
"""This annotation is for a request's optional `Recording`. The field is kept out of a run's record."""

LexiconField = Annotated[Mapping[str, str] | str | os.PathLike | None, Mark.FILE, UNCHECKED]

WhisperField = Annotated[str | os.PathLike, Mark.NAME, UNCHECKED]
"""This annotation is for a request's field that names a Whisper, by its hub id or its folder."""


def _is_live(text: object) -> bool:
    return isinstance(text, LiveText | Iterable | AsyncIterable) and not isinstance(text, str | bytes | bytearray)


LiveTextField = Annotated[LiveSource | LiveText, Give("an iterator", _is_live)]
TextField = Annotated[SpokenText | LiveTextField, Give("text, or an iterator of text")]


@dataclass(frozen=True, kw_only=True)
class Request(Validated):
    """The base class of all requests, which are frozen dataclasses that check their own fields.

    A model's `request_type` may be a frozen, keyword-only subclass with more fields. A field `mood` is then the
    command's `input.mood`, with no YAML, and `task=info` lists it. A number, text, `bool`, `Literal` or `Annotated`
    field is checked by its type, and by limits such as `between(1, 4)`. A `Mark` says how it is typed and recorded.
    """

    groups: ClassVar[tuple[str, ...]] = ()
    """For each name here, a field `GROUP_NAME` is the command's `GROUP.NAME`, as `guidance_scale` is `guidance.scale`.
    """

    maximum_wins: ClassVar[bool] = False
    """If this is true, `max_frames` wins over a higher `min_frames`, which is otherwise an error."""

    example: ClassVar[str] = ""
    """Messages show this text as an example of the request's arguments."""

    seed: Seed = 0
    """The seed of the sampling is from 0 to 2^64 - 1."""

    min_frames: Count | None = None
    """The model may not end until this many frames exist. None takes the model's own minimum."""

    max_frames: Positive | None = None
    """The output has at most this many frames. None takes a budget from the text or the model."""

    sampler: SamplerOption | None = None
    """This sampler replaces the pipeline's for one request. None of its values causes a new capture."""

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
        """Return whether the named field is neither None nor False."""
        return getattr(self, name) is not None and getattr(self, name) is not False

    def chosen_fields(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults.

        A stored key that is made of these outlasts a field that is added, but not a change in the fields' order.
        """
        defaults = self.__dataclass_fields__
        return {name: value for name, value in vars(self).items() if value != defaults[name].default}

    def cut_short(self, most_frames: int) -> Self:
        """Return the same request with a fixed length of at most `most_frames`, for timing and for checks."""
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
    """The base class of requests for sound. Neither of its fields changes the codes."""

    sample_rate: Annotated[int, between(8000, 192_000)] | None = None
    """The sound is resampled to this rate as it streams, from 8,000 to 192,000 Hz. None keeps the codec's."""

    trim_silence: bool = False
    """If this is true, opening frames below -50 dB are left out of the sound."""


@dataclass(frozen=True)
class SpokenRequest(SoundRequest):
    """The base class of requests for speech, and so of a `Narrator`'s `request_type`."""

    text: TextField
    """The text is a string of up to 1,000,000 characters, or an iterator of strings that are still being written.

    Only `Pipeline.astream` can read an async iterator.
    """

    _: KW_ONLY

    lexicon: LexiconField = None
    """The lexicon respells words before the model reads them. It is a mapping, or the path of a file."""

    normalize: Annotated[bool | None, Mark.REMOTE] = None
    """If this is true, numbers, dates and money are spelled out. None leaves that to the model's `normalizes`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.text, str) and not has_speech(self.text):
            raise InputError(EMPTY_TEXT)

    @property
    def whole_text(self) -> str:
        """This is the `text` of a request that is known to have a string, and not an iterator."""
        assert isinstance(self.text, str)
        return self.text
