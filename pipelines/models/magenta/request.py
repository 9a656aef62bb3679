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
    """With no `max_frames` it never ends. A control left at None is the model's to choose.

    `guidance_style` and `guidance_notes` each add a negative, and only one that is there can be steered; 0 has no
    effect. A stream is made `frames_ahead` frames ahead of its reader.
    """

    groups = ("guidance",)
    example = "'disco funk'"

    prompt: Annotated[Control[str], Mark.TEXT, Mark.REMOTE] = None
    _: KW_ONLY
    prompt_audio: RecordingField = None
    blend: Annotated[Control[Sequence[Mapping[str, Any]]], Mark.NESTED, Mark.REMOTE] = None
    style_tokens: Annotated[Control[Sequence[int]], Mark.PRIVATE, Mark.REMOTE] = None
    notes: Annotated[Control[Sequence[int]], Mark.PRIVATE, Mark.REMOTE] = None
    other_notes: Annotated[Literal["free", "silent"], Mark.REMOTE] = "free"
    onsets: Annotated[bool | None, Mark.REMOTE] = None  # true with MIDI
    drums: Annotated[bool | None, Mark.REMOTE] = None
    midi_file: Annotated[Control[str | os.PathLike], Mark.FILE] = None
    schedule: Annotated[Control[Sequence[Mapping[str, Any]]], Mark.NESTED] = None
    schedule_file: Annotated[Control[str | os.PathLike], Mark.FILE] = None
    guidance_style: Annotated[Control[float], Mark.REMOTE] = None
    guidance_notes: Annotated[Control[float], Mark.REMOTE] = None
    guidance_tokens: Annotated[Control[Mapping[str, float]], Mark.REMOTE] = None
    frames_ahead: Annotated[int, between(1, 10_000)] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for one, other in (("schedule", "schedule_file"), ("notes", "midi_file")):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise InputError(f"Both input.{one} and input.{other} are set. Give one of them.")
