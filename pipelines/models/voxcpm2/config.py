"""VoxCPM2's `config.json`, and the tensors that it describes."""

from dataclasses import replace

from ....components.codecs.audio_vae import SECTION
from ....components.layers.config import DecoderConfig, attention_sizes
from ....components.layers.rope import rope_frequencies
from ....components.loading.checkpoint import RawConfig
from ....components.loading.weights import Shapes, biased_shapes

TEXT_TABLE = "base_lm.embed_tokens.weight"
ENCODER, ESTIMATOR = "feat_encoder", "feat_decoder.estimator"
AUDIO_START, REFERENCE_START, REFERENCE_END = 101, 103, 104  # text ids that the makers' code fixes
DEFAULTS = {  # the makers', for keys that are left out
    "patch_size": 4,
    "feat_dim": 64,
    "residual_lm_num_layers": 8,
    "scalar_quantization_latent_dim": 512,
    "scalar_quantization_scale": 9,
    "max_length": 8192,
}
LOCAL_DEFAULTS = {"hidden_dim": 1024, "ffn_dim": 4096, "num_heads": 16, "num_layers": 4}


class VoxCPM2Config:
    """The sizes of the four stacks. A frame is a patch of `patch_size` latents, each of `latent_width` values."""

    def __init__(self, raw: RawConfig) -> None:
        raw.expect("architecture", "voxcpm2")
        raw = raw.with_defaults(**DEFAULTS)
        self.patch_size = raw.size("patch_size")
        self.latent_width = raw.size("feat_dim")
        self.quantized_width = raw.size("scalar_quantization_latent_dim")
        self.quantizer_steps = raw.size("scalar_quantization_scale")  # to either side of zero
        self.max_positions = raw.size("max_length")
        self.vae = raw.section(SECTION)

        language_model = raw.section("lm_config")
        language_model.expect("use_mup", False)
        self.vocabulary = language_model.size("vocab_size", REFERENCE_END + 1)
        self.base = _base_stack(language_model)
        self.residual = _residual_stack(raw, self.base)
        self.encoder = _local_stack(raw.section("encoder_config"), f"{ENCODER}.encoder", self.base)
        self.estimator = _local_stack(raw.section("dit_config"), f"{ESTIMATOR}.decoder", self.base)
        raw.section("dit_config").with_defaults(dit_mean_mode=False).expect("dit_mean_mode", False)

    def shapes(self) -> Shapes:
        """Return the shapes of all the tensors of `model.safetensors`."""
        width = self.base.width
        encoder = self.encoder.width
        estimator = self.estimator.width
        projections = {  # each one's outputs and inputs
            f"{ENCODER}.in_proj": (encoder, self.latent_width),
            "enc_to_lm_proj": (width, encoder),
            "fsq_layer.in_proj": (self.quantized_width, width),
            "fsq_layer.out_proj": (width, self.quantized_width),
            "fusion_concat_proj": (width, 2 * width),
            "stop_proj": (width, width),
            "lm_to_dit_proj": (estimator, width),
            "res_to_dit_proj": (estimator, width),
            f"{ESTIMATOR}.in_proj": (estimator, self.latent_width),
            f"{ESTIMATOR}.cond_proj": (estimator, self.latent_width),
            f"{ESTIMATOR}.out_proj": (self.latent_width, estimator),
            f"{ESTIMATOR}.time_mlp.linear_1": (estimator, estimator),
            f"{ESTIMATOR}.time_mlp.linear_2": (estimator, estimator),
            f"{ESTIMATOR}.delta_time_mlp.linear_1": (estimator, estimator),
            f"{ESTIMATOR}.delta_time_mlp.linear_2": (estimator, estimator),
        }
        shapes: Shapes = {
            TEXT_TABLE: (self.vocabulary, width),
            f"{ENCODER}.special_token": (1, 1, 1, encoder),
            "stop_head.weight": (2, width),
        }
        for name, shape in projections.items():
            shapes |= biased_shapes(name, *shape)
        for stack in (self.base, self.residual, self.encoder, self.estimator):
            shapes |= stack.shapes()
        return shapes


def _base_stack(raw: RawConfig) -> DecoderConfig:
    width = raw.size("hidden_size")
    layers = raw.size("num_hidden_layers")
    raw = raw.with_defaults(kv_channels=width // raw.size("num_attention_heads"))
    heads, kv_heads, head_dim = attention_sizes(raw, "num_attention_heads", "num_key_value_heads", "kv_channels")
    return DecoderConfig(
        prefix="base_lm",
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        mlp=raw.size("intermediate_size"),
        eps=raw.number("rms_norm_eps"),
        frequencies=_long_rope_frequencies(raw, head_dim),
        windows=(None,) * layers,
    )


def _long_rope_frequencies(raw: RawConfig, head_dim: int) -> tuple[float, ...]:
    """Return the plain frequencies, each slowed by a factor of its own, as LongRoPE does within its first context."""
    plain = rope_frequencies(RawConfig({"rope_theta": raw.number("rope_theta")}, raw.origin), head_dim)
    if "rope_scaling" not in raw:
        return plain
    scaling = raw.section("rope_scaling")
    scaling.expect("original_max_position_embeddings", raw.size("max_position_embeddings"))
    factors = scaling.get("short_factor")
    is_list = isinstance(factors, list) and len(factors) == len(plain)
    if not is_list or not all(type(factor) in (int, float) and factor > 0 for factor in factors):
        raise scaling.fault("short_factor", f"a list of {len(plain)} positive numbers")
    return tuple(frequency / factor for frequency, factor in zip(plain, factors, strict=True))


def _residual_stack(raw: RawConfig, base: DecoderConfig) -> DecoderConfig:
    layers = raw.size("residual_lm_num_layers")
    frequencies = (0.0,) * len(base.frequencies) if raw.get("residual_lm_no_rope") else base.frequencies
    return replace(base, prefix="residual_lm", layers=layers, frequencies=frequencies, windows=(None,) * layers)


def _local_stack(raw: RawConfig, prefix: str, base: DecoderConfig) -> DecoderConfig:
    """Return a stack that works within one patch. It has the base stack's KV heads, head size and RoPE."""
    raw = raw.with_defaults(**LOCAL_DEFAULTS)
    width = raw.size("hidden_dim", 4)
    heads = raw.size("num_heads")
    layers = raw.size("num_layers")
    raw.with_defaults(kv_channels=width // heads).expect("kv_channels", base.head_dim)
    if heads % base.kv_heads:
        raise raw.fault("num_heads", f"a multiple of the {base.kv_heads} KV heads")
    mlp = raw.size("ffn_dim")
    return replace(base, prefix=prefix, layers=layers, width=width, heads=heads, mlp=mlp, windows=(None,) * layers)
