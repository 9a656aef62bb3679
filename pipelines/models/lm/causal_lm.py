"""Llama, Qwen2 and Qwen3 language models on the decoder core."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from ....components.errors import CheckpointError, brief
from ....components.kernels.base import Kernels
from ....components.layers.config import HEAD, TABLE, DecoderConfig
from ....components.loading.chat_tokenizer import TOKENIZER_FILES, ChatTokenizer
from ....components.loading.checkpoint import GENERATION_CONFIG, RawConfig
from ....components.loading.tokenizer import DummyTokenizer
from ....components.loading.weights import Shapes, WeightReader
from ....components.runtime.rows import Batch
from ...contract.model import Pretrained
from ...contract.network import Head, Network
from .model import USUAL_SAMPLING, LanguageModel

SHARED: dict[str, Any] = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
SHARED |= {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 10_000}
QWEN = SHARED | {"vocab_size": 151_936, "intermediate_size": 22_016, "num_key_value_heads": 32}
QWEN |= {"max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28}
DEFAULTS = {  # those of `transformers`, by `model_type`
    "llama": SHARED | {"vocab_size": 32_000, "intermediate_size": 11_008, "max_position_embeddings": 2048},
    "qwen2": QWEN,
    "qwen3": QWEN | {"head_dim": 128},
}
LLAMA_END_ID = 2


class CausalLMConfig:
    def __init__(self, raw: RawConfig) -> None:
        family = raw.get("model_type")
        if not isinstance(family, str) or family not in DEFAULTS:
            raise CheckpointError(
                f"{raw.origin} is of a {brief(family)} model, and pipeline=lm runs {', '.join(DEFAULTS)}. "
                "Choose one of those, or wrap this model with stepgraph.GraphRunner or stepgraph.TorchLM."
            )
        if "quantization_config" in raw:
            raise CheckpointError(f"{raw.origin} is of a quantized checkpoint. Use the one it was made from.")
        slides = raw.get("use_sliding_window") and not raw.is_null("sliding_window")
        if family == "llama" and not raw.is_null("eos_token_id"):
            raw = raw.with_defaults(eos_token_id=LLAMA_END_ID)
        raw = raw.with_defaults(**DEFAULTS[family])
        self.raw = raw
        self.vocabulary = raw.size("vocab_size")
        self.tied = bool(raw.get("tie_word_embeddings"))
        self.decoder = DecoderConfig.from_config(raw, "model", head_norms=family == "qwen3")
        if family != "llama" and slides:
            self.decoder = replace(self.decoder, windows=_qwen_windows(raw, self.decoder.layers))
        if family == "qwen2":
            self.decoder = replace(self.decoder, attention_biases="qkv")

    def shapes(self) -> Shapes:
        table = (self.vocabulary, self.decoder.width)
        return {TABLE: table, **self.decoder.shapes(), **({} if self.tied else {HEAD: table})}


def _qwen_windows(raw: RawConfig, layers: int) -> tuple[int | None, ...]:
    kinds = raw.get("layer_types")
    if kinds is None:
        full = raw.size("max_window_layers", 0)
        kinds = ["full_attention" if n < full else "sliding_attention" for n in range(layers)]
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise raw.fault("layer_types", f"a list of {layers} kinds of attention")
    return tuple(raw.size("sliding_window") if kind == "sliding_attention" else None for kind in kinds)


@dataclass(eq=False, kw_only=True)
class TokenNetwork(Network):
    table: torch.Tensor

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        return F.embedding(ids[:, :, 0], self.table).to(self.backbone.dtype)


class CausalLM(Pretrained, LanguageModel):
    """A Llama, Qwen2 or Qwen3 language model in the layout of `transformers`, for an `LM`.

    Its arguments are those of `Pretrained`, and the checkpoint is `HuggingFaceTB/SmolLM2-135M-Instruct` by default.
    """

    default_checkpoint = "HuggingFaceTB/SmolLM2-135M-Instruct"
    optional_files = (GENERATION_CONFIG, *TOKENIZER_FILES)
    unused_tensors = r".*\.rotary_emb\.inv_freq$"  # old buffers

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = CausalLMConfig(raw)
        self.vocabulary = self.config.vocabulary
        self.tied_tensors = (TABLE, HEAD) if self.config.tied else ()
        return self.config.shapes()

    def open_files(self, folder: Path | None) -> None:
        self._tokenizer = DummyTokenizer(self.vocabulary) if folder is None else ChatTokenizer(folder)
        generation = self.generation
        self.sampling = {"main": generation.sampling("", asdict(USUAL_SAMPLING))}
        ends = generation if "eos_token_id" in generation else self.config.raw
        self.end_ids = ends.id_list("eos_token_id", self.vocabulary)
        self.token_budget = generation.with_defaults(max_new_tokens=self.token_budget).size("max_new_tokens")

    def encode(self, text: str, chat: bool | None) -> Sequence[int]:
        return self._tokenizer.encode(text, chat)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)

    def load(self, reader: WeightReader) -> Network:
        reader = reader.compact()
        table = reader.table(TABLE)
        head = Head(reader.packed(reader.tied(HEAD, table)), eos=tuple(self.end_ids))
        return TokenNetwork(backbone=self.config.decoder.load(reader, [table, head]), heads=[head], table=table)
