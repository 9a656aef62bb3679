"""Dia2: a backbone that paces the words and draws each step's first code, and a depth stack that draws the others."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ....components.graph.placement import Placement
from ....components.kernels.operands import Linear, bytes_of
from ....components.layers.decoder import Decoder
from ....components.loading.checkpoint import WEIGHTS, find_checkpoint, find_model_config, is_file_name
from ....components.loading.config import RawConfig
from ....components.loading.weights import FileWeights, RandomWeights, WeightReader, WeightSource, is_int8
from ....components.loading.word_tokenizer import WORD_TOKENIZER_FILES, DummyWordTokenizer, WordTokenizer
from ....components.sampling.samplers import SamplingValues
from .config import BACKBONE, DEPTH, Dia2Config

log = logging.getLogger(__name__)

DEFAULT_CHECKPOINT = "nari-labs/Dia2-2B"
ASSETS = "dia2_assets.json"
SPEAKER_TAGS = ("[S1]", "[S2]")
# The original's, which no file holds.
AUDIO_SAMPLING, ACTION_SAMPLING = SamplingValues(temperature=0.8, top_k=50), SamplingValues(temperature=0.6, top_k=50)


@dataclass(frozen=True)
class TextEmbedding:
    table: torch.Tensor
    projection: Linear  # of the main stream's vector beside the second's


@dataclass(frozen=True)
class Dia2Weights:
    text: TextEmbedding
    code_table: torch.Tensor  # every codebook's embeddings, one after another
    backbone: Decoder
    action_head: Linear
    first_head: Linear
    to_depth: Linear  # each set's projection, stacked
    depth_text: TextEmbedding | None
    depth_tables: Sequence[torch.Tensor]  # for each stage, as are the next two
    depth_stacks: Sequence[Decoder]
    depth_heads: Sequence[Linear]


class Dia2:
    """A Dia2 checkpoint, from a hub id or a folder. Making it checks the files and touches no GPU.

    With `weights="random"` only the config is read, or nothing if `dummy` holds this checkpoint's.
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
        self.checkpoint, self.weights, self.codec_checkpoint = checkpoint, weights, "kyutai/mimi"
        raw, _ = find_model_config(checkpoint, revision, weights, dummy)
        self.config = Dia2Config(raw)  # before the weights, so that a wrong checkpoint is not downloaded
        self.tokenizer: WordTokenizer | DummyWordTokenizer
        self.source: WeightSource
        if weights == "random":
            self.tokenizer = DummyWordTokenizer(self.config.text_vocabulary, SPEAKER_TAGS)
            self.source = RandomWeights(self.config.shapes())
        else:
            self._open_files(revision)

    def _open_files(self, revision: str | None) -> None:
        def find(checkpoint: str | os.PathLike, *files: str, optional: Sequence[str] = ()) -> Path:
            pinned = revision if checkpoint == self.checkpoint else None
            return find_checkpoint("model.checkpoint", checkpoint, pinned, files, optional=optional)

        manifest = find(self.checkpoint, "config.json", optional=[ASSETS]) / ASSETS
        assets = RawConfig.read(manifest) if manifest.is_file() else RawConfig({}, ASSETS)
        name, self.codec_checkpoint = assets.get("weights", WEIGHTS), assets.get("mimi", self.codec_checkpoint)
        if not is_file_name(name):
            raise assets.fault("weights", "the name of a file beside it")
        is_folder = Path(os.path.expanduser(self.checkpoint)).is_dir()  # noqa: PTH111 (pathlib's raises on an unknown user)
        tokenizer = self.checkpoint if is_folder else assets.get("tokenizer", self.checkpoint)
        self.tokenizer = WordTokenizer(
            find(tokenizer, *WORD_TOKENIZER_FILES), self.config.text_vocabulary, SPEAKER_TAGS
        )
        self.source = source = FileWeights([find(self.checkpoint, name) / name], self.config.shapes(), unused="")
        if source.unused:  # the original skips them too
            log.warning(
                "%s has %d tensor(s) with no place in the model, such as %s. They are ignored.",
                *(self.checkpoint, len(source.unused), source.unused[0]),
            )

    def load(self, device: torch.device, dtype: torch.dtype, placement: Placement) -> Dia2Weights:
        reader, config = WeightReader(self.source, device, dtype, self.int8), self.config
        stages, first = range(config.codebooks - 1), config.depth_sets[config.schedule[0]].load(reader)
        stacks = {
            n: first if n == config.schedule[0] else stack.with_own_attention(first, reader)
            for n, stack in config.depth_sets.items()
        }
        resident: dict[str, Any] = {
            "text": _read_text_embedding(reader, BACKBONE),
            "code_table": reader.read(*(f"{BACKBONE}.audio_embeds.{n}.weight" for n in range(config.codebooks))),
            "action_head": reader.linear(f"{BACKBONE}.action_head"),
            "first_head": reader.linear(f"{BACKBONE}.cb0_head"),
            "to_depth": reader.linear(*(f"{DEPTH}.depformer_in.{n}" for n in stacks)),
            "depth_text": _read_text_embedding(reader, DEPTH) if config.depth_reads_text else None,
            "depth_tables": [reader.read(f"{DEPTH}.audio_embeds.{stage}.weight") for stage in stages],
            "depth_stacks": [stacks[n] for n in config.schedule],  # they run for each code, so they never stream
            "depth_heads": [
                reader.packed(reader.read(f"{DEPTH}.logits.{stage}.weight")[: config.codes]) for stage in stages
            ],
        }
        placement.keep(bytes_of(list(resident.values())))
        return Dia2Weights(backbone=config.backbone.load(reader, placement), **resident)


def _read_text_embedding(reader: WeightReader, stack: str) -> TextEmbedding:
    projections = [reader.read(f"{stack}.text_embed.{stream}_proj.weight") for stream in ("main", "second")]
    return TextEmbedding(reader.read(f"{stack}.text_embed.embedding.weight"), Linear(torch.cat(projections, 1)))
