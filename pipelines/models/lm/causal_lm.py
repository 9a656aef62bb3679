"""Llama, Qwen2 and Qwen3 language models on the decoder core."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.nn.functional as F

from ....components.graph.placement import Placement
from ....components.kernels.base import Kernels
from ....components.kernels.operands import bytes_of
from ....components.layers.config import HEAD, TABLE
from ....components.loading.chat_tokenizer import TOKENIZER_FILES, ChatTokenizer, DummyChatTokenizer
from ....components.loading.config import RawConfig
from ....components.loading.generation_config import GENERATION_CONFIG, own_sampling, read_generation_config
from ....components.loading.weights import FileWeights, Shapes, WeightReader, WeightSource
from ....components.runtime.rows import Batch
from ...model import Pretrained
from ...network import Head, Network
from .config import UNUSED_TENSORS, CausalLMConfig
from .model import USUAL_SAMPLING, LanguageModel


@dataclass(eq=False, kw_only=True)
class TokenNetwork(Network):
    table: torch.Tensor

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        return F.embedding(ids[:, :, 0], self.table)


class CausalLM(Pretrained, LanguageModel):
    default_checkpoint = "HuggingFaceTB/SmolLM2-135M-Instruct"
    optional_files = (GENERATION_CONFIG, *TOKENIZER_FILES)

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = CausalLMConfig(raw)
        self.vocabulary = self.config.vocabulary
        return self.config.shapes()

    def open_weights(self, shapes: Shapes) -> WeightSource:
        return FileWeights(self.weight_files, shapes, UNUSED_TENSORS, tied=(TABLE, HEAD) if self.config.tied else ())

    def open_files(self, folder: Path | None) -> None:
        self._tokenizer = DummyChatTokenizer(self.vocabulary) if folder is None else ChatTokenizer(folder)
        generation = read_generation_config(self.folder)
        self.sampling = {"main": own_sampling(generation, "", asdict(USUAL_SAMPLING))}
        ends = generation if "eos_token_id" in generation else self.config.raw
        self.end_ids = ends.id_list("eos_token_id", self.vocabulary)
        self.token_budget = generation.with_defaults(max_new_tokens=self.token_budget).size("max_new_tokens")

    def encode(self, text: str, chat: bool | None) -> Sequence[int]:
        return self._tokenizer.encode(text, chat)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def load(self, reader: WeightReader, placement: Placement) -> Network:
        table = reader.read(TABLE)
        head = Head(reader.packed(reader.tied(HEAD, table)), eos=tuple(self.end_ids))
        placement.keep(bytes_of([table, head]))
        return TokenNetwork(backbone=self.config.decoder.load(reader, placement), heads=[head], table=table)
