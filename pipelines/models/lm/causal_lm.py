"""Llama, Qwen2 and Qwen3 language models on the decoder core."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.nn.functional as F

from ....components.cache.storage import CacheShape, KVCache
from ....components.graph.placement import Placement
from ....components.graph.step import Segment
from ....components.kernels.base import Kernels
from ....components.kernels.operands import Linear, bytes_of, tensors_of
from ....components.layers.decoder import Decoder
from ....components.loading.chat_tokenizer import TOKENIZER_FILES, ChatTokenizer, DummyChatTokenizer
from ....components.loading.checkpoint import find_model_config, find_weight_files
from ....components.loading.generation_config import GENERATION_CONFIG, own_sampling, read_generation_config
from ....components.loading.weights import FileWeights, RandomWeights, WeightReader, WeightSource, is_int8
from ....components.runtime.rows import Batch
from .config import HEAD, TABLE, UNUSED_TENSORS, CausalLMConfig
from .model import USUAL_SAMPLING, LanguageModel

DEFAULT_CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class CoreNetwork:
    table: torch.Tensor
    decoder: Decoder
    head: Linear

    @property
    def cache_shape(self) -> CacheShape:
        return self.decoder.cache_shape

    @property
    def head_weights(self) -> list[torch.Tensor]:
        return tensors_of([self.decoder.norm, self.head])

    def new_hidden(self, rows: int, steps: int) -> torch.Tensor:
        return self.decoder.new_hidden(rows, steps)

    def embed(self, ids: torch.Tensor, span: Batch) -> torch.Tensor:
        return F.embedding(ids, self.table)

    def segments(self, kernels: Kernels, hidden: torch.Tensor, cache: KVCache, span: Batch) -> list[Segment]:
        return self.decoder.segments(kernels, hidden, cache, span)

    def logits(self, kernels: Kernels, hidden: torch.Tensor) -> torch.Tensor:
        out = hidden.new_empty(len(hidden), 1, self.head.outputs, dtype=torch.float32)
        return kernels.project(hidden, self.head, norm=self.decoder.norm, out=out)


class CausalLM(LanguageModel):
    """A Llama, Qwen2 or Qwen3 checkpoint, from a hub id or a folder. Making it checks the files and touches no GPU.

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
        self.checkpoint, self.weights = checkpoint, weights
        raw, folder = find_model_config(checkpoint, revision, weights, dummy)
        self.config = CausalLMConfig(raw)  # before the weights, so that a wrong checkpoint is not downloaded
        self.vocabulary = self.config.vocabulary

        self._tokenizer: ChatTokenizer | DummyChatTokenizer
        self.source: WeightSource
        if weights == "random":
            self._tokenizer, self.source = DummyChatTokenizer(self.vocabulary), RandomWeights(self.config.shapes())
        else:
            folder, files = find_weight_files(
                "model.checkpoint", checkpoint, revision, [GENERATION_CONFIG, *TOKENIZER_FILES]
            )
            self.source = FileWeights(files, self.config.shapes(), UNUSED_TENSORS)
            self._tokenizer = ChatTokenizer(folder)

        generation = read_generation_config(folder)
        self.sampling = own_sampling(generation, "", asdict(USUAL_SAMPLING))
        ends = generation if "eos_token_id" in generation else raw
        self.end_ids = ends.id_list("eos_token_id", self.vocabulary)
        if "max_new_tokens" in generation:
            self.token_budget = generation.size("max_new_tokens")

    def encode(self, text: str, chat: bool | None) -> Sequence[int]:
        return self._tokenizer.encode(text, chat)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def fingerprint(self) -> str:
        return self.source.fingerprint()

    def load(self, device: torch.device, dtype: torch.dtype, placement: Placement) -> CoreNetwork:
        reader = WeightReader(self.source, device, dtype, self.int8)
        table = reader.read(TABLE)
        head = reader.packed(table if self.config.tied else reader.read(HEAD))
        placement.keep(bytes_of([table, head]))
        return CoreNetwork(table, self.config.decoder.load(reader, placement), head)
