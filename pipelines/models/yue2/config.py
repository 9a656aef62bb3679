"""The sizes and tensors that a YuE2 config describes, and the ids of its protocol, which no file holds."""

from dataclasses import replace

from ....components.layers.config import DecoderConfig, LayerNames
from ....components.loading.config import RawConfig
from ....components.loading.weights import Shapes, biased_shapes
from ..lm.config import HEAD, TABLE

TEXT_IDS = OPENING = 151_643  # the id after the text's opens every prompt
ABC_START, ABC_END, MUSIC_START, MUSIC_END = 151_847, 151_848, 151_851, 151_852
FIRST_CODE, CODES = 151_853, 32_768
TIME_FEATURES = 256
POSITIONS, TIME_LAYERS = "latent_pos_embed.pe", ("time_embedder.mlp.0", "time_embedder.mlp.2")
FLOW_NAMES = LayerNames(
    attention_norm="nar_input_layernorm", attention="nar_self_attn", mlp_norm="nar_pre_mlp_layernorm", mlp="nar_mlp"
)


class YuE2Config:
    """Every layer holds the block twice: for the tokens, and for the flow. They share the final norm."""

    def __init__(self, raw: RawConfig) -> None:
        raw.expect("model_type", "yue2")
        self.tokens = DecoderConfig.from_config(raw.with_defaults(hidden_act="silu"), "model", head_norms=True)
        self.flow = replace(self.tokens, names=FLOW_NAMES)
        self.vocabulary, self.context = (
            raw.size("vocab_size", FIRST_CODE + CODES),
            raw.size("max_position_embeddings"),
        )
        self.latent_width, self._latent_positions = raw.size("latent_dim"), raw.size("max_latent_frames")
        self.time_shift = raw.number("timestep_shift")

    def shapes(self) -> Shapes:
        width = self.tokens.width
        return {
            **dict.fromkeys((TABLE, HEAD), (self.vocabulary, width)),
            **self.tokens.shapes(),
            **self.flow.shapes(),
            **biased_shapes("vae2llm", width, self.latent_width),
            **biased_shapes("llm2vae", self.latent_width, width),
            **biased_shapes(TIME_LAYERS[0], width, TIME_FEATURES),
            **biased_shapes(TIME_LAYERS[1], width, width),
            POSITIONS: (self._latent_positions, width),
        }
