"""The sizes and tensors that a Llama, Qwen2 or Qwen3 config describes."""

from dataclasses import replace

from stepgraph.components.errors import CheckpointError, brief
from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import Shapes
from stepgraph.components.models.decoder_layout import DecoderLayout

MODEL_TYPES = ("llama", "qwen2", "qwen3")
TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"
UNUSED_TENSORS = r"lm_head\.weight$|.*\.rotary_emb\.inv_freq$"  # a tied head saved all the same, and old buffers
QWEN3_HEAD_DIM = 128


class CausalLMLayout:
    def __init__(self, config: Config) -> None:
        family = config.get("model_type")
        if family not in MODEL_TYPES:
            raise CheckpointError(
                f"{config.origin} is of a {brief(family)} model, and pipeline=lm runs {', '.join(MODEL_TYPES)}. "
                "Choose one of those, or wrap this model with stepgraph.GraphRunner or stepgraph.TorchLM."
            )
        if "quantization_config" in config:
            raise CheckpointError(f"{config.origin} is of a quantized checkpoint. Use the one it was made from.")
        heads = config.size("num_attention_heads")
        config = config.with_defaults(
            num_key_value_heads=heads,
            head_dim=QWEN3_HEAD_DIM if family == "qwen3" else config.size("hidden_size") // heads,
            hidden_act="silu",
            rms_norm_eps=1e-6,
            rope_theta=10_000,
        )
        self.vocabulary, self.tied = config.size("vocab_size"), bool(config.get("tie_word_embeddings"))
        self.decoder = DecoderLayout.from_config(config, "model", head_norms=family == "qwen3")
        if family == "llama":
            self.decoder = replace(self.decoder, mlp_bias=bool(config.get("mlp_bias")))
        else:
            self.decoder = replace(self.decoder, windows=_qwen_windows(config, self.decoder.layers))
        if family == "qwen2":
            self.decoder = replace(self.decoder, attention_biases="qkv")

    def shapes(self) -> Shapes:
        table = (self.vocabulary, self.decoder.width)
        return {TABLE: table, **self.decoder.shapes(), **({} if self.tied else {HEAD: table})}


def _qwen_windows(config: Config, layers: int) -> tuple[int | None, ...]:
    if not config.get("use_sliding_window") or "sliding_window" not in config:
        return (None,) * layers
    kinds = config.get("layer_types")
    if kinds is None:
        full = config.with_defaults(max_window_layers=28).size("max_window_layers", 0)
        kinds = ["full_attention" if n < full else "sliding_attention" for n in range(layers)]
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise config.fault("layer_types", f"a list of {layers} kinds of attention")
    return tuple(config.size("sliding_window") if kind == "sliding_attention" else None for kind in kinds)
