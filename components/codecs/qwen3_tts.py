"""Qwen3-TTS's 12 Hz codec as an option of the `codec` group."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from stepgraph.components.codecs.qwen3_tts_layout import UNUSED_TENSORS, UNUSED_WHEN_CLONING, Qwen3TTSCodecLayout
from stepgraph.components.errors import CheckpointError, check_integer
from stepgraph.components.loading.checkpoint import find_checkpoint
from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import FileWeights, RandomWeights, WeightSource
from stepgraph.components.models.qwen3_tts import Qwen3TTS
from stepgraph.components.runtime.device import checked_dtype

SUBFOLDER = "speech_tokenizer"
FILES = ("config.json", "model.safetensors")
MAX_CHUNK_FRAMES = 256


class Qwen3TTSCodec:
    """The codec in a folder or on the hub; by default, the one inside the model's checkpoint.

    A stream's first chunk is one frame, and later ones double up to `chunk_frames`. `dtype="auto"` follows the model.
    `stand_in` is the config to use beside random weights that come with no files.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        revision: str | None = None,
        dtype: str | torch.dtype = "auto",
        chunk_frames: int = 4,
        stand_in: Mapping[str, Any] | None = None,
    ) -> None:
        self.dtype = checked_dtype("codec.dtype", dtype)
        check_integer("codec.chunk_frames", chunk_frames, 1, MAX_CHUNK_FRAMES)
        self.checkpoint, self.revision, self.chunk_frames = checkpoint, revision, chunk_frames
        self._stand_in = stand_in

    def open(self, model: Qwen3TTS) -> tuple[Qwen3TTSCodecLayout, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched.

        The source holds the encoder too if `model` clones.
        """
        random = self.checkpoint is None and model.weights == "random"
        if self.checkpoint is not None:
            folder = find_checkpoint("codec.checkpoint", self.checkpoint, self.revision, FILES)
        elif random and model.folder is None and self._stand_in:
            folder = None
        else:
            wanted = [f"{SUBFOLDER}/{name}" for name in (FILES[:1] if random else FILES)]
            remedy = f"set codec.checkpoint to a {SUBFOLDER} folder"
            folder = find_checkpoint("model.checkpoint", model.checkpoint, model.revision, wanted, remedy) / SUBFOLDER
        config = Config.read(folder / FILES[0]) if folder else Config(self._stand_in or {}, "codec.stand_in")
        layout = Qwen3TTSCodecLayout(config)

        codes = max(model.layout.first_codes, model.layout.depth_vocabulary)
        if layout.codebooks != model.layout.codebooks or layout.codebook_size < codes:
            raise CheckpointError(
                f"The codec of {config.origin} decodes {layout.codebooks} codebooks of {layout.codebook_size} codes, "
                f"and the model makes {model.layout.codebooks} of {codes}. Set codec.checkpoint to the model's own."
            )
        clones = model.layout.speaker_encoder is not None
        shapes = layout.shapes() | (layout.encoder().shapes() if clones else {})
        if random or folder is None:
            return layout, RandomWeights(shapes)
        return layout, FileWeights([folder / FILES[1]], shapes, UNUSED_WHEN_CLONING if clones else UNUSED_TENSORS)
