"""The Mimi of Kyutai's Pocket TTS, which has continuous latents in place of codes. It is stored with its model."""

import math
from functools import partial

import numpy as np
import torch

from ..errors import InputError
from ..layers.config import DecoderConfig, LayerNames
from ..loading.checkpoint import RawConfig
from ..loading.weights import Shapes, WeightReader
from .base import Codec, CodecOption, CodecSpec
from .convolution import transposed_conv
from .decoder import CodecWeights, LatentScale, TransformerCodecDecoder
from .mimi import read_upsampler
from .mimi_config import UpsamplerConfig, conv_shapes, encoder_blocks
from .mimi_encoder import LatentEncoder

MEAN, DEVIATION = "flow_lm.emb_mean", "flow_lm.emb_std"
WIDEN, UPSAMPLE, DOWNSAMPLE = "mimi.quantizer.output_proj", "mimi.upsample.convtr.convtr", "mimi.downsample.conv.conv"
FADE_SECONDS = 0.005  # a new stream opens with a small step, which would be heard as a click
NORM_EPS = 1e-5
LAYER_NAMES = LayerNames(
    attention_norm="norm1",
    qkv=("in_proj",),
    attention_out="out_proj",
    mlp_norm="norm2",
    mlp="",
    up=("linear1",),
    down="linear2",
    attention_scale="layer_scale_1.scale",
    mlp_scale="layer_scale_2.scale",
)
SEANET_KEYS = {  # by the names that `transformers` gives them
    "hidden_size": "dimension",
    "num_filters": "n_filters",
    "num_residual_layers": "n_residual_layers",
    "dilation_growth_rate": "dilation_base",
    **{key: key for key in ("kernel_size", "residual_kernel_size", "last_kernel_size", "compress")},
}


def kyutai_transformer(raw: RawConfig, prefix: str, layer_scales: bool = False) -> DecoderConfig:
    """Describe a transformer of the `pocket-tts` package, without a final norm. Its backbone is one too."""
    width, heads, layers = raw.size("d_model"), raw.size("num_heads"), raw.size("num_layers")
    raw = raw.with_defaults(attn_dim=width, num_kv_heads=heads, max_period=10_000)
    head_dim = raw.size("attn_dim") // heads
    if raw.size("attn_dim") % (2 * heads) or heads % raw.size("num_kv_heads"):
        raise raw.fault("num_heads", "a multiple of num_kv_heads that leaves each head an even width")
    pairs = torch.arange(head_dim // 2, dtype=torch.float32, device="cpu")
    frequencies = torch.exp(pairs * (-2 * math.log(raw.number("max_period")) / head_dim))
    return DecoderConfig(
        prefix=prefix,
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=raw.size("num_kv_heads"),
        head_dim=head_dim,
        mlp=raw.size("dim_feedforward") if "dim_feedforward" in raw else width * raw.size("hidden_scale"),
        eps=NORM_EPS,
        frequencies=tuple(frequencies.tolist()),
        windows=(raw.size("context") if "context" in raw else None,) * layers,
        layer_scales=layer_scales,
        gated=False,
        layer_norms=True,
        final_norm=False,
        names=LAYER_NAMES,
        gelu="gelu_tanh",
        interleaved_rope=True,
    )


class LatentMimiConfig:
    """The `mimi` section of a `pocket-tts` config. The decoder may be smaller than the encoder."""

    def __init__(self, raw: RawConfig) -> None:
        raw.expect("channels", 1)
        self.sample_rate = raw.size("sample_rate")
        self.samples_per_frame = round(self.sample_rate / raw.number("frame_rate"))
        self.latent_width = raw.section("quantizer").size("dimension")
        raw.expect("inner_dim", self.latent_width)  # the first release's encoder made wider latents than its model
        self.encoder_transformer, encoder = self._half(raw, "encoder")
        self.decoder_transformer, decoder = self._half(raw, "decoder")
        self.encoder_blocks = list(encoder_blocks(encoder, "mimi.encoder.model"))
        self.upsampler = UpsamplerConfig(decoder, "mimi.decoder.model", transposed="convtr")
        self.steps_per_frame, rest = divmod(self.samples_per_frame, math.prod(encoder.sizes("upsampling_ratios")))
        if rest or self.steps_per_frame < 2:
            raise raw.fault("frame_rate", "a rate at which a frame is two or more whole steps of the transformer")

    @staticmethod
    def _half(raw: RawConfig, half: str) -> tuple[DecoderConfig, RawConfig]:
        """Return the transformer of the encoder or the decoder, and the sizes of its convolutions."""
        seanet, transformer = (
            raw.section(f"{half}_{part}" if f"{half}_{part}" in raw else part) for part in ("seanet", "transformer")
        )
        seanet.expect("pad_mode", "constant")
        transformer.expect("d_model", seanet.size("dimension"))
        transformer.size("context")
        sizes = {own: seanet.size(key) for own, key in SEANET_KEYS.items()}
        convolutions = RawConfig({**sizes, "upsampling_ratios": seanet.sizes("ratios")}, raw.origin)
        return kyutai_transformer(transformer, f"mimi.{half}_transformer.transformer", layer_scales=True), convolutions

    def shapes(self) -> Shapes:
        taps = 2 * self.steps_per_frame
        return {
            **dict.fromkeys((MEAN, DEVIATION), (self.latent_width,)),
            **conv_shapes(conv for block in self.encoder_blocks for conv in block),
            **self.encoder_transformer.shapes(),
            f"{DOWNSAMPLE}.weight": (self.latent_width, self.encoder_transformer.width, taps),
            f"{WIDEN}.weight": (self.decoder_transformer.width, self.latent_width, 1),
            f"{UPSAMPLE}.weight": (self.decoder_transformer.width, 1, taps),
            **self.decoder_transformer.shapes(),
            **self.upsampler.shapes(),
        }


class LatentMimi(CodecOption):
    """The codec of `PocketTTS`, whose weights are always in the model's own file.

    Its arguments are the command's `codec.*` keys.
    """

    def open(self, spec: CodecSpec) -> Codec:
        if self.checkpoint is not None:
            raise InputError("codec.checkpoint is set, and this codec is part of its model's weights. Leave it out.")
        raw, open_weights = self.locate(spec)
        config = LatentMimiConfig(raw)

        def decoder(reader: WeightReader, slots: int) -> TransformerCodecDecoder:
            return TransformerCodecDecoder(_read_decoder(config, reader), slots, self.chunk_frames, warms_up=False)

        source = open_weights(config.shapes(), r"flow_lm\.")
        encoder = partial(LatentMimiEncoder, config)
        return Codec(self, source, config.sample_rate, config.samples_per_frame, decoder, encoder, config=raw)


class LatentMimiEncoder:
    """It runs once for a voice. Its latents are the codec's own, and not scaled as the model's frames are."""

    def __init__(self, config: LatentMimiConfig, reader: WeightReader) -> None:
        self._frame = config.samples_per_frame
        self._latents = LatentEncoder(config.encoder_blocks, config.encoder_transformer, DOWNSAMPLE, reader)

    def encode(self, audio: np.ndarray) -> np.ndarray:
        """From `[samples]` to float32 `[frames, width]`. Silence completes the last frame."""
        return self._latents(np.pad(audio, (0, -len(audio) % self._frame))).cpu().numpy()


def _read_decoder(config: LatentMimiConfig, reader: WeightReader) -> CodecWeights:
    # The widening and the depthwise upsampling after it are one small transposed convolution.
    widen, upsample = reader.exact(f"{WIDEN}.weight"), reader.exact(f"{UPSAMPLE}.weight")
    joined = (widen * upsample).transpose(0, 1).to(reader.dtype)  # [latent width, width, taps]
    blocks, to_audio = read_upsampler(config.upsampler, reader)
    fade_in = torch.linspace(0, 1, int(FADE_SECONDS * config.sample_rate), dtype=torch.float32, device=reader.device)
    return CodecWeights(
        table=LatentScale(reader.exact(MEAN), reader.exact(DEVIATION)),
        pre_conv=transposed_conv(joined, None, config.steps_per_frame),
        transformer=config.decoder_transformer.load(reader),
        projections=None,
        blocks=blocks,
        to_audio=to_audio,
        fade_in=fade_in[:, None],
    )
