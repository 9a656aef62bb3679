"""The sizes and tensors that a Llama, Qwen2 or Qwen3 config describes."""

from dataclasses import replace

from ....components.errors import CheckpointError, brief
from ....components.layers.config import DecoderConfig
from ....components.loading.config import RawConfig
from ....components.loading.weights import Shapes

MODEL_TYPES = ("llama", "qwen2", "qwen3")
TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"
UNUSED_TENSORS = r"lm_head\.weight$|.*\.rotary_emb\.inv_freq$"  # a tied head saved all the same, and old buffers
QWEN3_HEAD_DIM = 128


class CausalLMConfig:
    def __init__(self, raw: RawConfig) -> None:
        family = raw.get("model_type")
        if family not in MODEL_TYPES:
            raise CheckpointError(
                f"{raw.origin} is of a {brief(family)} model, and pipeline=lm runs {', '.join(MODEL_TYPES)}. "
                "Choose one of those, or wrap this model with stepgraph.GraphRunner or stepgraph.TorchLM."
            )
        if "quantization_config" in raw:
            raise CheckpointError(f"{raw.origin} is of a quantized checkpoint. Use the one it was made from.")
        heads = raw.size("num_attention_heads")
        raw = raw.with_defaults(
            num_key_value_heads=heads,
            head_dim=QWEN3_HEAD_DIM if family == "qwen3" else raw.size("hidden_size") // heads,
            hidden_act="silu",
            rms_norm_eps=1e-6,
            rope_theta=10_000,
        )
        self.vocabulary, self.tied = raw.size("vocab_size"), bool(raw.get("tie_word_embeddings"))
        self.decoder = DecoderConfig.from_config(raw, "model", head_norms=family == "qwen3")
        if family == "llama":
            self.decoder = replace(self.decoder, mlp_bias=bool(raw.get("mlp_bias")))
        else:
            self.decoder = replace(self.decoder, windows=_qwen_windows(raw, self.decoder.layers))
        if family == "qwen2":
            self.decoder = replace(self.decoder, attention_biases="qkv")

    def shapes(self) -> Shapes:
        table = (self.vocabulary, self.decoder.width)
        return {TABLE: table, **self.decoder.shapes(), **({} if self.tied else {HEAD: table})}


def _qwen_windows(raw: RawConfig, layers: int) -> tuple[int | None, ...]:
    if not raw.get("use_sliding_window") or "sliding_window" not in raw:
        return (None,) * layers
    kinds = raw.get("layer_types")
    if kinds is None:
        full = raw.with_defaults(max_window_layers=28).size("max_window_layers", 0)
        kinds = ["full_attention" if n < full else "sliding_attention" for n in range(layers)]
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise raw.fault("layer_types", f"a list of {layers} kinds of attention")
    return tuple(raw.size("sliding_window") if kind == "sliding_attention" else None for kind in kinds)
