"""YuE2: a language model that writes a score and a song's codes, and a flow that turns those into latents."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ....components.graph.placement import Placement
from ....components.kernels.operands import Linear, bytes_of
from ....components.layers.decoder import Decoder
from ....components.loading.chat_tokenizer import DummyChatTokenizer
from ....components.loading.checkpoint import find_checkpoint, find_model_config, find_weight_files
from ....components.loading.rank_tokenizer import RankTokenizer
from ....components.loading.weights import FileWeights, RandomWeights, WeightReader, WeightSource, is_int8
from ..lm.config import HEAD, TABLE
from . import config as ids
from .config import YuE2Config
from .flow import Flow

DEFAULT_CHECKPOINT, TOKENIZER_FILE = "m-a-p/YuE2-3B", "qwen.tiktoken"
NOTHING = "(?!)"  # as a pattern for unused tensors


@dataclass(frozen=True)
class TokenPath:
    """Each head has only the rows of its phase."""

    table: torch.Tensor
    decoder: Decoder
    score_head: Linear  # the text ids, then the score's end
    code_head: Linear  # the song's end, then the codes


class YuE2:
    """A YuE2 checkpoint, from a hub id or a folder. Making it checks the files and touches no GPU.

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
        self.checkpoint, self.weights = checkpoint, weights
        raw, _ = find_model_config(checkpoint, revision, weights, dummy)
        self.config = YuE2Config(raw)  # before the weights, so that a wrong checkpoint is not downloaded
        self.tokenizer: RankTokenizer | DummyChatTokenizer
        self.source: WeightSource
        if weights == "random":
            self.tokenizer, self.source = DummyChatTokenizer(ids.TEXT_IDS), RandomWeights(self.config.shapes())
            return
        folder = find_checkpoint("model.checkpoint", checkpoint, revision, [TOKENIZER_FILE])
        self.tokenizer = RankTokenizer(folder / TOKENIZER_FILE, ids.TEXT_IDS)
        _, files = find_weight_files("model.checkpoint", checkpoint, revision, [])
        self.source = FileWeights(files, self.config.shapes(), NOTHING)

    def load_tokens(self, device: torch.device, dtype: torch.dtype, placement: Placement) -> TokenPath:
        reader = WeightReader(self.source, device, dtype, self.int8)
        table, head = reader.read(TABLE), reader.read(HEAD)
        head[ids.TEXT_IDS] = head[ids.ABC_END]  # over a row that no phase draws, so that the score's are side by side
        heads = [
            reader.packed(head[: ids.TEXT_IDS + 1]),
            reader.packed(head[ids.MUSIC_END : ids.FIRST_CODE + ids.CODES]),
        ]
        del head
        placement.keep(bytes_of([table, heads]))
        return TokenPath(table, self.config.tokens.load(reader, placement), *heads)

    def load_flow(self, device: torch.device, dtype: torch.dtype) -> Flow:
        """Never in int8: arithmetic is its limit, not memory."""
        reader = WeightReader(self.source, device, dtype)
        return Flow(
            way_in=reader.linear("vae2llm"),
            time_layers=[reader.linear(name) for name in ids.TIME_LAYERS],
            time_shift=self.config.time_shift,
            positions=reader.read(ids.POSITIONS),
            decoder=self.config.flow.load(reader),
            way_out=reader.linear("llm2vae"),
        )
