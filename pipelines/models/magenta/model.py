"""Magenta RealTime 2: a temporal transformer that reads the controls, and a depth stack that draws a frame's codes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ....components.codecs.spectrostream_config import SpectroStreamConfig, codec_sizes_of
from ....components.errors import InputError, brief, check_choice, check_integer
from ....components.graph.placement import Placement
from ....components.loading.checkpoint import find_checkpoint, is_file_name
from ....components.loading.config import RawConfig
from ....components.loading.weights import FileWeights, RandomWeights, WeightReader, WeightSource, is_int8, shapes_in
from ....components.sampling.samplers import SamplingValues
from .config import FoundShapes, MagentaConfig, sizes_of
from .weights import MagentaWeights, read_weights

DEFAULT_CHECKPOINT = "google/magenta-realtime-2"
WINDOWS = {"mrt2_small": 41, "mrt2_base": 25}  # earlier frames that a frame sees; no file holds them
MAX_WINDOW = 4096
SAMPLING = SamplingValues(temperature=1.3, top_k=40)
UNUSED_TENSORS = "params/soundstream/encoder/"


class MagentaRT2:
    """One `size` of a checkpoint, from a hub id or a folder. Making it checks the file and touches no GPU.

    With `weights="random"` only the file's shapes are read, or nothing if `dummy` holds this checkpoint's sizes.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        size: str = "mrt2_small",
        window: int | None = None,
        revision: str | None = None,
        weights: str = "checkpoint",
        quantize: str | None = None,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        self.int8 = is_int8(quantize)
        check_choice("model.weights", weights, ("checkpoint", "random"))
        if not is_file_name(size) or (window is None and size not in WINDOWS):
            raise InputError(
                f"model.size is {brief(size)}. Choose one of {', '.join(WINDOWS)}, "
                "or name another file in checkpoints/ and give its model.window."
            )
        self.checkpoint, self.revision, self.weights = checkpoint, revision, weights
        self.window = WINDOWS[size] if window is None else window
        check_integer("model.window", self.window, 1, MAX_WINDOW)
        file: Path | None = None
        if weights == "random" and dummy and dummy["checkpoint"] == checkpoint and size in dummy:
            raw = RawConfig({**dummy["shared"], **dummy[size]}, "model.dummy")
        else:
            name = f"checkpoints/{size}.safetensors"
            file = find_checkpoint("model.checkpoint", checkpoint, revision, [name]) / name
            found = FoundShapes(shapes_in(file), str(file))
            raw = RawConfig(sizes_of(found) | codec_sizes_of(found), found.origin)
        self.config, self.codec_config = MagentaConfig(raw), SpectroStreamConfig(raw)
        shapes = self.config.shapes() | self.codec_config.shapes()
        self.source: WeightSource
        if weights == "random" or file is None:
            self.source = RandomWeights(shapes)
        else:
            self.source = FileWeights([file], shapes, UNUSED_TENSORS, described_by="its first layers")

    def load(self, device: torch.device, dtype: torch.dtype, placement: Placement) -> MagentaWeights:
        return read_weights(
            self.config, int(self.window) + 1, WeightReader(self.source, device, dtype, self.int8), placement
        )
