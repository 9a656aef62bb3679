"""How music begins, and how it changes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal, TypeVar

from ....components.errors import InputError
from ....components.validation import UNCHECKED, between
from ...contract.request import Mark, RecordingField, SoundRequest

ValueT = TypeVar("ValueT")
Control = Annotated[ValueT | None, UNCHECKED]  # as a change's is, it is checked when the request is planned


@dataclass(frozen=True)
class MusicRequest(SoundRequest):
    """A request to `Music`. Without `max_frames` it never ends.

    A control that is left at None is the model's to choose. Give at most one of `prompt`, `prompt_audio`, `blend` and
    `style_tokens`.
    """

    groups = ("guidance",)
    example = "'disco funk'"

    prompt: Annotated[Control[str], Mark.TEXT, Mark.REMOTE] = None
    """The prompt describes the style in words."""

    _: KW_ONLY

    prompt_audio: RecordingField = None
    """The music takes the style of this recording, which is a path or a pair of samples and their rate."""

    blend: Annotated[Control[Sequence[Mapping[str, Any]]], Mark.NESTED, Mark.REMOTE] = None
    """The style is a blend of up to 32 parts, each a mapping with `text` or `audio`, and optionally a `weight`."""

    style_tokens: Annotated[Control[Sequence[int]], Mark.PRIVATE, Mark.REMOTE] = None
    """The style is given as 12 tokens from 0 to 1,023, in which -1 masks a token."""

    notes: Annotated[Control[Sequence[int]], Mark.PRIVATE, Mark.REMOTE] = None
    """These MIDI pitches sound."""

    other_notes: Annotated[Literal["free", "silent"], Mark.REMOTE] = "free"
    """The pitches that are not in `notes` are `"free"` for the model to play, or `"silent"`."""

    onsets: Annotated[bool | None, Mark.REMOTE] = None
    """If this is true, the model is told which notes are struck and which are held. None is true with MIDI."""

    drums: Annotated[bool | None, Mark.REMOTE] = None
    """This turns the drums on or off."""

    midi_file: Annotated[Control[str | os.PathLike], Mark.FILE] = None
    """The notes and the drums follow the MIDI file at this path."""

    schedule: Annotated[Control[Sequence[Mapping[str, Any]]], Mark.NESTED] = None
    """The schedule is a list of changes. Each has a `frame`, and any keys that `Stream.steer` takes."""

    schedule_file: Annotated[Control[str | os.PathLike], Mark.FILE] = None
    """The schedule is read from the YAML or JSON file at this path."""

    guidance_style: Annotated[Control[float], Mark.REMOTE] = None
    """A number adds a row without the style, and guides away from it by this scale.

    0 has no effect, but only a scale that the request began with can be steered.
    """

    guidance_notes: Annotated[Control[float], Mark.REMOTE] = None
    """A number adds a row without the notes, and acts as `guidance_style` does."""

    guidance_tokens: Annotated[Control[Mapping[str, float]], Mark.REMOTE] = None
    """The model's own guidance takes no row. It maps `style`, `notes` and `drums` to values from -1 to 7."""

    frames_ahead: Annotated[int, between(1, 10_000)] = 2
    """A stream is made this many frames ahead of its reader. More ride out a busy machine, and answer later."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for one, other in (("schedule", "schedule_file"), ("notes", "midi_file")):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise InputError(f"Both input.{one} and input.{other} are set. Give one of them.")
