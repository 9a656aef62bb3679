"""What the options of the `codec` group share."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import check_integer
from ..loading.checkpoint import find_checkpoint
from ..loading.config import RawConfig
from ..runtime.device import checked_dtype

FILES = ("config.json", "model.safetensors")
MAX_CHUNK_FRAMES = 256


class CodecOption:
    """A stream's first chunk is one frame, and later ones double up to `chunk_frames`. `dtype="auto"` is the model's.

    `dummy` is the config to use beside random weights that come with no files.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        dtype: str | torch.dtype = "auto",
        chunk_frames: int = 4,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        self.dtype = checked_dtype("codec.dtype", dtype)
        check_integer("codec.chunk_frames", chunk_frames, 1, MAX_CHUNK_FRAMES)
        self.checkpoint, self.revision, self.chunk_frames = checkpoint, revision, chunk_frames
        self._dummy = dummy


def find_codec(
    checkpoint: str | os.PathLike | None,
    revision: str | None,
    default: str,
    model_weights: str,
    dummy: Mapping[str, Any] | None,
) -> tuple[RawConfig, Path | None]:
    """The config of a codec that is published by itself, and its weights' file. Those are random if the model's are,
    unless a `checkpoint` is named."""
    random = checkpoint is None and model_weights == "random"
    if random and dummy:
        return RawConfig(dummy, "codec.dummy"), None
    chosen = default if checkpoint is None else checkpoint
    folder = find_checkpoint("codec.checkpoint", chosen, revision, FILES[:1] if random else FILES)
    return RawConfig.read(folder / FILES[0]), None if random else folder / FILES[1]
