"""A cloned voice, and its file."""

import os
from dataclasses import dataclass, field

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ....components.errors import InputError, brief, check_text, first_line
from ....components.files import replacing, unreadable, user_path

FORMAT, FORMAT_VERSION = "stepgraph-voice", "1"
MAX_TRANSCRIPT_CHARACTERS = 4000  # four times what the longest reference can hold


def check_transcript(key: str, text: str) -> None:
    check_text(key, text)
    if len(text) > MAX_TRANSCRIPT_CHARACTERS:
        raise InputError(
            f"{key} has {len(text)} characters, over the limit of {MAX_TRANSCRIPT_CHARACTERS}. "
            "Give only the words that the reference says."
        )


@dataclass(frozen=True, eq=False)
class Voice:
    """What `Talker.prepare_voice` makes of a reference. With no `codes` and `text` it is the embedding alone."""

    embedding: np.ndarray = field(repr=False)  # float32 [the talker's width]
    codes: np.ndarray | None = field(default=None, repr=False)  # int64 [frames, codebooks]
    text: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not _is_array(self.embedding, np.float32, 1) or not np.isfinite(self.embedding).all():
            raise InputError("A voice's embedding must be a vector of finite float32 values.")
        if self.codes is None and self.text is None:
            return
        if self.codes is None or not _is_array(self.codes, np.int64, 2) or self.codes.min() < 0 or self.text is None:
            raise InputError("A voice's codes must be int64 [frames, codebooks], from 0 up, and come with their text.")
        check_transcript("A voice's text", self.text)

    def save(self, path: str | os.PathLike) -> None:
        """As safetensors. The file appears whole or not at all."""
        tensors, metadata = {"embedding": self.embedding}, {"format": FORMAT, "format_version": FORMAT_VERSION}
        if self.codes is not None and self.text is not None:
            tensors["codes"], metadata["text"] = self.codes, self.text
        with replacing(user_path("The voice's path", path)) as draft:
            draft.write_bytes(save({name: np.ascontiguousarray(array) for name, array in tensors.items()}, metadata))

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Voice":
        name, place = f"input.voice is '{path}', which", user_path("input.voice", path)
        remedy = "Make one with task=voice or prepare_voice; a recording goes in input.ref_audio."
        try:
            place.open("rb").close()
            with safe_open(place, framework="numpy") as file:
                metadata = file.metadata() or {}
                version = metadata.get("format_version") if metadata.get("format") == FORMAT else None
                if version == FORMAT_VERSION:
                    codes = file.get_tensor("codes").copy() if "text" in metadata else None
                    return cls(file.get_tensor("embedding").copy(), codes, metadata.get("text"))
        except OSError as error:
            raise unreadable("input.voice", path, error) from None
        except (SafetensorError, InputError, TypeError) as error:
            raise InputError(f"{name} is damaged, or no saved voice ({first_line(error)}). {remedy}") from None
        if version is None:
            raise InputError(f"{name} is no saved voice. {remedy}")
        raise InputError(
            f"{name} has format {brief(version)}, and this release reads {FORMAT_VERSION}. Upgrade stepgraph."
        )


def _is_array(value: object, dtype: type, axes: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == axes and value.size > 0
