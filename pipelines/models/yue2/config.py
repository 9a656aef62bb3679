"""The sizes and tensors that a YuE2 config describes, and the ids of its protocol, which no file holds."""

from dataclasses import replace
from typing import Any

from ....components.layers.config import HEAD, TABLE, DecoderConfig, LayerNames
from ....components.loading.checkpoint import RawConfig
from ....components.loading.weights import Shapes, biased_shapes

TEXT_IDS = OPENING = 151_643  # the id after the text's opens every prompt
ABC_START, ABC_END, MUSIC_START, MUSIC_END = 151_847, 151_848, 151_851, 151_852
FIRST_CODE, CODES = 151_853, 32_768
TIME_FEATURES = 256
POSITIONS, TIME_LAYERS = "latent_pos_embed.pe", ("time_embedder.mlp.0", "time_embedder.mlp.2")
FLOW_NAMES = LayerNames(
    attention_norm="nar_input_layernorm", attention="nar_self_attn", mlp_norm="nar_pre_mlp_layernorm", mlp="nar_mlp"
)
DEFAULTS: dict[str, Any] = {  # the published model's
    **{"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "num_attention_heads": 16},
    **{"num_key_value_heads": 8, "head_dim": 128, "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e6},
    **{"vocab_size": 184_704, "max_position_embeddings": 24_576, "max_latent_frames": 24_576},
    **{"latent_dim": 64, "timestep_shift": 1.0},
}


class YuE2Config:
    """Every layer holds the block twice: for the tokens, and for the flow. They share the final norm."""

    def __init__(self, raw: RawConfig) -> None:
        raw.expect("model_type", "yue2")
        raw = raw.with_defaults(**DEFAULTS)
        self.tied = bool(raw.get("tie_word_embeddings"))
        self.tokens = DecoderConfig.from_config(raw, "model", head_norms=True)
        self.flow = replace(self.tokens, names=FLOW_NAMES)
        self.vocabulary = raw.size("vocab_size", FIRST_CODE + CODES)
        self.context = raw.size("max_position_embeddings")
        self.latent_width = raw.size("latent_dim")
        self._latent_positions = raw.size("max_latent_frames")
        self.time_shift = raw.number("timestep_shift")

    def shapes(self) -> Shapes:
        width = self.tokens.width
        return {
            **dict.fromkeys((TABLE,) if self.tied else (TABLE, HEAD), (self.vocabulary, width)),
            **self.tokens.shapes(),
            **self.flow.shapes(),
            **biased_shapes("vae2llm", width, self.latent_width),
            **biased_shapes("llm2vae", self.latent_width, width),
            **biased_shapes(TIME_LAYERS[0], width, TIME_FEATURES),
            **biased_shapes(TIME_LAYERS[1], width, width),
            POSITIONS: (self._latent_positions, width),
        }
