"""A cloned voice, and its file."""

import os
from dataclasses import dataclass, field
from typing import Annotated, TypeGuard

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ...components.errors import InputError, brief, first_line
from ...components.files import replacing, unreadable, user_path
from ...components.validation import Text, longest, validate

FORMAT = "stepgraph-voice"
FORMAT_VERSIONS = ("1", "2", "3")  # the first always has an embedding and no speaker; the third has latents
MAX_TRANSCRIPT_CHARACTERS = 4000  # four times what the longest reference can hold

Transcript = Annotated[Text, longest(MAX_TRANSCRIPT_CHARACTERS, "Give only the words that the reference says.")]


@dataclass(frozen=True, eq=False)
class Voice:
    """A cloned voice, as `Talker.prepare_voice` makes it: a speaker's embedding, a recording's codes, or both."""

    embedding: np.ndarray | None = field(default=None, repr=False)
    """The speaker's embedding is a float32 vector as wide as the model. Only Qwen3-TTS's voices have one."""

    codes: np.ndarray | None = field(default=None, repr=False)
    """The recording is int64 `[frames, codebooks]`, or float32 `[frames, values]` for a model of latents."""

    text: str | None = field(default=None, repr=False)
    """The text is what the recording says. Integer codes always have it, and latents may come without it."""

    speaker: str | None = None
    """The speaker is the number that the voice was prepared for, in a model whose speakers have numbers."""

    def __post_init__(self) -> None:
        is_sound = _is_array(self.embedding, np.float32, 1) and np.isfinite(self.embedding).all()
        if not is_sound and (self.embedding is not None or self.codes is None):
            raise InputError("A voice's embedding must be a vector of finite float32 values.")
        if self.codes is None and self.text is None:
            return
        if _is_array(self.codes, np.float32, 2):
            if not np.isfinite(self.codes).all():
                raise InputError("A voice's latents must be finite float32 values, as [frames, values].")
        elif not _is_array(self.codes, np.int64, 2) or self.codes.min() < 0 or self.text is None:
            raise InputError("A voice's codes must be int64 [frames, codebooks], from 0 up, and come with their text.")
        if self.text is not None:
            validate("A voice's text", self.text, Transcript)

    def save(self, path: str | os.PathLike) -> None:
        """Write the voice as a safetensors file, in the oldest format that holds it.

        The file appears whole or not at all.
        """
        has_latents = _is_array(self.codes, np.float32, 2)
        version = FORMAT_VERSIONS[2 if has_latents else self.embedding is None or self.speaker is not None]
        tensors = {name: array for name in ("embedding", "codes") if (array := getattr(self, name)) is not None}
        metadata = {name: text for name in ("text", "speaker") if (text := getattr(self, name)) is not None}
        metadata |= {"format": FORMAT, "format_version": version}
        with replacing(user_path("The voice's path", path)) as draft:
            draft.write_bytes(save({name: np.ascontiguousarray(array) for name, array in tensors.items()}, metadata))

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Voice":
        """Read a voice that `save` or `task=voice` wrote. Any other file raises an `InputError`."""
        return read_voice(path, "input.voice", str(path))


def read_voice(path: str | os.PathLike, key: str, shown_as: str) -> Voice:
    """Read a saved voice. An error begins with `key`, and calls the file `shown_as`."""
    place = user_path(key, path)
    subject = f"{key} is '{shown_as}', which"
    remedy = "Make one with task=voice or prepare_voice; a recording goes in input.ref_audio."
    try:
        place.open("rb").close()
        with safe_open(place, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("format_version") if metadata.get("format") == FORMAT else None
            if version in FORMAT_VERSIONS:
                tensors = {name: file.get_tensor(name).copy() for name in file.keys()}  # noqa: SIM118
                return Voice(*map(tensors.get, ("embedding", "codes")), *map(metadata.get, ("text", "speaker")))
    except OSError as error:
        raise unreadable(key, shown_as, error) from None
    except (SafetensorError, InputError, TypeError) as error:
        raise InputError(f"{subject} is damaged, or is not a saved voice ({first_line(error)}). {remedy}") from None
    if version is None:
        raise InputError(f"{subject} is not a saved voice. {remedy}")
    known = f"{FORMAT_VERSIONS[0]} to {FORMAT_VERSIONS[-1]}"
    raise InputError(f"{subject} has format {brief(version)}, and this release reads {known}. Upgrade stepgraph.")


def is_saved_voice(path: str | os.PathLike) -> bool:
    try:
        Voice.load(path)
    except InputError:
        return False
    return True


def _is_array(value: object, dtype: type, axes: int) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == axes and value.size > 0
