"""How music begins, and how it changes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ....components.audio.recording import Recording
from ....components.errors import InputError, check_integer
from ...request import SoundRequest

MAX_FRAMES_AHEAD = 10_000


@dataclass(frozen=True)
class MusicRequest(SoundRequest):
    """With no `max_frames` it never ends. A control left at None is the model's to choose.

    `guidance_style` and `guidance_notes` each add a negative, and only one that is there can be steered; 0 has no
    effect. A stream is made `frames_ahead` frames ahead of its reader.
    """

    prompt: str | None = None
    _: KW_ONLY
    prompt_audio: Recording | None = None
    blend: Sequence[Mapping[str, Any]] | None = None
    style_tokens: Sequence[int] | None = None
    notes: Sequence[int] | None = None
    other_notes: str = "free"
    onsets: bool | None = None  # true with MIDI
    drums: bool | None = None
    midi_file: str | os.PathLike | None = None
    schedule: Sequence[Mapping[str, Any]] | None = None
    schedule_file: str | os.PathLike | None = None
    guidance_style: float | None = None
    guidance_notes: float | None = None
    guidance_tokens: Mapping[str, float] | None = None
    frames_ahead: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("input.frames_ahead", self.frames_ahead, 1, MAX_FRAMES_AHEAD)
        for one, other in (("schedule", "schedule_file"), ("notes", "midi_file")):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise InputError(f"Both input.{one} and input.{other} are set. Give one of them.")
