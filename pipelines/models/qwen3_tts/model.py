"""Qwen3-TTS: a talker that draws each frame's first code, and a depth predictor that draws the others."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F

from ....components.graph.placement import Placement
from ....components.kernels.operands import Linear, bytes_of
from ....components.layers.decoder import Decoder
from ....components.loading.checkpoint import find_checkpoint, find_model_config
from ....components.loading.generation_config import GENERATION_CONFIG, own_sampling, read_generation_config
from ....components.loading.tokenizer import QWEN2_FILES, DummyTokenizer, Qwen2Tokenizer, Tokenizer
from ....components.loading.weights import FileWeights, RandomWeights, WeightReader, WeightSource, is_int8
from .config import PREDICTOR, UNUSED_TENSORS, Qwen3TTSConfig

DEFAULT_CHECKPOINT = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
# What the original uses for a key that generation_config.json lacks.
DEPTH_DEFAULTS = {"temperature": 0.9, "top_k": 50, "top_p": 1.0}
FIRST_DEFAULTS = DEPTH_DEFAULTS | {"repetition_penalty": 1.05}
DEFAULT_MAX_NEW_TOKENS = 8192


@dataclass(frozen=True)
class Qwen3TTSWeights:
    text_table: torch.Tensor
    text_projection: tuple[Linear, Linear]
    code_table: torch.Tensor  # every codebook's embeddings at the talker's width, codebook 0 first
    code_offsets: torch.Tensor  # [codebooks]: where each begins in the table
    talker: Decoder
    head: Linear
    to_predictor: Linear | None  # absent where the two are equally wide
    predictor_tables: Sequence[torch.Tensor]  # each codebook but the last, already at the predictor's width
    predictor: Decoder
    predictor_heads: Sequence[Linear]


class Qwen3TTS:
    """A CustomVoice, VoiceDesign or Base checkpoint, from a hub id or a folder. Making it only checks the files.

    With `weights="random"` only the config is read, or nothing if `dummy` holds this checkpoint's: it has the keys
    `checkpoint` and `raw`.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike = DEFAULT_CHECKPOINT,
        *,
        revision: str | None = None,
        weights: str = "checkpoint",
        quantize: str | None = None,
        dummy: Mapping[str, Any] | None = None,
    ) -> None:
        self.int8 = is_int8(quantize)
        self.checkpoint, self.revision, self.weights = checkpoint, revision, weights
        raw, self.folder = find_model_config(checkpoint, revision, weights, dummy)
        self.config = Qwen3TTSConfig(raw)  # before the weights, so that a wrong checkpoint is not downloaded

        self.tokenizer: Tokenizer
        self.source: WeightSource
        if weights == "random":
            self.tokenizer = DummyTokenizer(self.config.text_vocabulary)
            self.source = RandomWeights(self.config.shapes())
        else:
            files = ["model.safetensors", "config.json", GENERATION_CONFIG, *QWEN2_FILES]
            self.folder = find_checkpoint("model.checkpoint", checkpoint, revision, files)
            self.source = FileWeights([self.folder / "model.safetensors"], self.config.shapes(), UNUSED_TENSORS)
            self.tokenizer = Qwen2Tokenizer(self.folder, self.config.text_vocabulary)

        generation = read_generation_config(self.folder)
        self.first_sampling = own_sampling(generation, "", FIRST_DEFAULTS)
        self.depth_sampling = own_sampling(generation, "subtalker_", DEPTH_DEFAULTS)
        new_tokens = generation.size("max_new_tokens", 2) if "max_new_tokens" in generation else DEFAULT_MAX_NEW_TOKENS
        self.frame_budget = new_tokens - 1  # the original's last token never becomes a frame

    def load(self, device: torch.device, dtype: torch.dtype, placement: Placement) -> Qwen3TTSWeights:
        reader, config = WeightReader(self.source, device, dtype, self.int8), self.config
        depths = range(config.codebooks - 1)
        code_table = reader.read(
            "talker.model.codec_embedding.weight", *(f"{PREDICTOR}.model.codec_embedding.{j}.weight" for j in depths)
        )
        sizes = [config.vocabulary, *(config.depth_vocabulary for _ in depths)]
        predictor_tables = list(code_table.split(sizes)[:-1])
        whole, to_predictor = replace(reader, int8=False), None  # for what runs once a frame or less, and is small
        if config.projects_to_predictor:
            to_predictor = whole.linear(f"{PREDICTOR}.small_to_mtp_projection")
            # Projecting the tables once saves a pass over the projection for every code.
            predictor_tables = [F.linear(table, to_predictor.weight, to_predictor.bias) for table in predictor_tables]
        resident: dict[str, Any] = {
            "text_table": reader.read("talker.model.text_embedding.weight"),
            "text_projection": tuple(whole.linear(f"talker.text_projection.linear_fc{n}") for n in (1, 2)),
            "code_table": code_table,
            "code_offsets": torch.tensor([0, *sizes[:-1]]).cumsum(0).to(device),
            "head": reader.linear("talker.codec_head"),
            "to_predictor": to_predictor,
            "predictor_tables": predictor_tables,
            "predictor": config.predictor.load(reader),  # it runs for each code, so it never streams
            "predictor_heads": [reader.linear(f"{PREDICTOR}.lm_head.{j}") for j in depths],
        }
        placement.keep(bytes_of(list(resident.values())))
        return Qwen3TTSWeights(talker=config.talker.load(reader, placement), **resident)
