"""Qwen3-TTS's 12 Hz codec: its config, and its decoder."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..errors import CheckpointError
from ..layers.config import DecoderConfig
from ..loading.checkpoint import RawConfig
from ..loading.weights import Shapes, WeightReader, biased_shapes
from .base import Codec, CodecOption, CodecSpec
from .convolution import CausalConv, read_conv, read_depthwise_conv, read_snake, read_transposed_conv, snake_shapes
from .decoder import CodecWeights, ConvNeXtBlock, ResidualBlock, TransformerCodecDecoder, read_output_table
from .mimi_config import MimiEncoderConfig
from .mimi_encoder import MimiEncoder

# The decoder's way to codes; the encoder's later codebooks and its way back from codes.
UNUSED_WHEN_CLONING = r"decoder\.quantizer\.rvq_\w+\.input_proj\.|encoder\.quantizer\."
UNUSED_TENSORS = rf"{UNUSED_WHEN_CLONING}|encoder\."
DILATIONS = (1, 3, 9)  # of the three residual units after each upsampling
TRANSFORMER = "decoder.pre_transformer"
DECODER_DEFAULTS: dict[str, Any] = {  # the original's
    **{"codebook_size": 2048, "num_quantizers": 16, "latent_dim": 1024, "decoder_dim": 1536, "sliding_window": 72},
    **{"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 8, "num_attention_heads": 16},
    **{"num_key_value_heads": 16, "hidden_act": "silu", "rms_norm_eps": 1e-5, "rope_theta": 10_000},
    **{"upsample_rates": [8, 5, 4, 3], "upsampling_ratios": [2, 2]},
}
LAYER_NORM_EPS = 1e-6


class Qwen3TTSCodecConfig:
    def __init__(self, raw: RawConfig) -> None:
        raw.expect("model_type", "qwen3_tts_tokenizer_12hz")
        self._raw, decoder = raw, raw.section("decoder_config").with_defaults(**DECODER_DEFAULTS)
        self.sample_rate = raw.with_defaults(output_sample_rate=24000).size("output_sample_rate")
        self.codebooks = decoder.size("num_quantizers", 2)
        self.codebook_size = decoder.size("codebook_size")
        self.code_width = decoder.size("codebook_dim", 2)
        self.latent_width = decoder.size("latent_dim")
        self.first_strides = decoder.sizes("upsampling_ratios")
        self.strides = decoder.sizes("upsample_rates")
        self.widths = [decoder.size("decoder_dim") // 2**n for n in range(len(self.strides) + 1)]
        self.samples_per_frame = math.prod(self.first_strides + self.strides)
        self.window = decoder.size("sliding_window")  # frames
        self.transformer = DecoderConfig.from_config(decoder, TRANSFORMER, layer_scales=True, window=self.window)

    def encoder(self) -> MimiEncoderConfig:
        """Only cloning needs it. As the original does, it attends to the whole past, whatever the config's window."""
        raw = self._raw.section("encoder_config")
        config = MimiEncoderConfig(raw, "encoder.", self.codebooks, window=None)
        for key, value, decoders in (
            ("sampling_rate", config.sample_rate, self.sample_rate),
            ("upsampling_ratios", config.samples_per_frame, self.samples_per_frame),
            ("codebook_size", config.codebook_size, self.codebook_size),
        ):
            if value != decoders:
                raise raw.fault(key, f"in step with the decoder's {decoders}")
        return config

    def codebook_names(self) -> list[tuple[str, str]]:
        """For each codebook, the names of its quantizer and of its table."""
        places = [("first", 0), *(("rest", n) for n in range(self.codebooks - 1))]
        quantizers = [(f"decoder.quantizer.rvq_{group}", n) for group, n in places]
        return [(quantizer, f"{quantizer}.vq.layers.{n}._codebook") for quantizer, n in quantizers]

    def shapes(self) -> Shapes:
        """The decoder's."""
        latent, hidden = self.latent_width, self.transformer.width
        shapes = self.transformer.shapes()
        for quantizer, table in self.codebook_names():
            shapes[f"{quantizer}.output_proj.weight"] = (self.code_width, self.code_width // 2, 1)
            shapes[f"{table}.embedding_sum"] = (self.codebook_size, self.code_width // 2)
            shapes[f"{table}.cluster_usage"] = (self.codebook_size,)
        shapes |= biased_shapes("decoder.pre_conv.conv", latent, self.code_width, 3)
        shapes |= biased_shapes(f"{TRANSFORMER}.input_proj", hidden, latent)
        shapes |= biased_shapes(f"{TRANSFORMER}.output_proj", latent, hidden)
        for n, stride in enumerate(self.first_strides):
            block = f"decoder.upsample.{n}"
            shapes |= biased_shapes(f"{block}.0.conv", latent, latent, stride)
            shapes |= biased_shapes(f"{block}.1.dwconv.conv", latent, 1, 7)
            shapes |= biased_shapes(f"{block}.1.norm", latent)
            shapes |= biased_shapes(f"{block}.1.pwconv1", 4 * latent, latent)
            shapes |= biased_shapes(f"{block}.1.pwconv2", latent, 4 * latent)
            shapes[f"{block}.1.gamma"] = (latent,)
        shapes |= biased_shapes("decoder.decoder.0.conv", self.widths[0], latent, 7)
        for n, stride in enumerate(self.strides, 1):
            block, before, width = f"decoder.decoder.{n}.block", self.widths[n - 1], self.widths[n]
            shapes |= snake_shapes(f"{block}.0", before)
            shapes |= biased_shapes(f"{block}.1.conv", before, width, 2 * stride, outputs=width)
            for unit in range(2, 2 + len(DILATIONS)):
                for half, taps in ((1, 7), (2, 1)):
                    shapes |= snake_shapes(f"{block}.{unit}.act{half}", width)
                    shapes |= biased_shapes(f"{block}.{unit}.conv{half}.conv", width, width, taps)
        last = len(self.strides) + 1
        shapes |= snake_shapes(f"decoder.decoder.{last}", self.widths[-1])
        return shapes | biased_shapes(f"decoder.decoder.{last + 1}.conv", 1, self.widths[-1], 7)


class Qwen3TTSCodec(CodecOption):
    """The 12 Hz codec of `Qwen3TTS`. Its arguments are the command's `codec.*` keys."""

    def open(self, spec: CodecSpec) -> Codec:
        raw, open_weights = self.locate(spec)
        config = Qwen3TTSCodecConfig(raw)
        if config.codebooks != spec.codebooks or config.codebook_size < spec.codebook_size:
            raise CheckpointError(
                f"The codec of {raw.origin} decodes {config.codebooks} codebooks of {config.codebook_size} codes, and "
                f"the model makes {spec.codebooks} of {spec.codebook_size}. Set codec.checkpoint to the model's own."
            )
        encoder = config.encoder() if spec.encodes else None
        shapes = config.shapes() | (encoder.shapes() if encoder else {})
        source = open_weights(shapes, UNUSED_WHEN_CLONING if encoder else UNUSED_TENSORS)
        read_encoder = partial(MimiEncoder, encoder) if encoder else None

        def decoder(reader: WeightReader, slots: int) -> TransformerCodecDecoder:
            return TransformerCodecDecoder(read_decoder(config, reader), slots, self.chunk_frames)

        return Codec(self, source, config.sample_rate, config.samples_per_frame, decoder, read_encoder, config=raw)


def read_decoder(config: Qwen3TTSCodecConfig, reader: WeightReader) -> CodecWeights:
    last = len(config.strides) + 1
    return CodecWeights(
        table=read_output_table(reader, config.codebook_names(), "embedding_sum"),
        pre_conv=read_conv(reader, "decoder.pre_conv.conv"),
        transformer=config.transformer.load(reader),
        projections=(reader.linear(f"{TRANSFORMER}.input_proj"), reader.linear(f"{TRANSFORMER}.output_proj")),
        first_blocks=list(_read_first_blocks(config, reader)),
        blocks=list(_read_blocks(config, reader)),
        to_audio=read_conv(reader, f"decoder.decoder.{last + 1}.conv", read_snake(reader, f"decoder.decoder.{last}")),
    )


def _read_first_blocks(config: Qwen3TTSCodecConfig, reader: WeightReader) -> Iterator[ConvNeXtBlock]:
    for n, stride in enumerate(config.first_strides):
        block = f"decoder.upsample.{n}"
        yield ConvNeXtBlock(
            upsample=read_transposed_conv(reader, f"{block}.0.conv", stride),
            depthwise=read_depthwise_conv(reader, f"{block}.1.dwconv.conv"),
            norm=reader.norm(f"{block}.1.norm", LAYER_NORM_EPS),
            widen=reader.linear(f"{block}.1.pwconv1"),
            narrow=reader.linear(f"{block}.1.pwconv2", scale=f"{block}.1.gamma"),
        )


def _read_blocks(config: Qwen3TTSCodecConfig, reader: WeightReader) -> Iterator[ResidualBlock]:
    yield ResidualBlock(read_conv(reader, "decoder.decoder.0.conv"))
    for n, stride in enumerate(config.strides, 1):
        block = f"decoder.decoder.{n}.block"
        entry = read_transposed_conv(reader, f"{block}.1.conv", stride, read_snake(reader, f"{block}.0"))
        units = [_read_unit(reader, f"{block}.{unit}", dilation) for unit, dilation in enumerate(DILATIONS, 2)]
        yield ResidualBlock(entry, units)


def _read_unit(reader: WeightReader, unit: str, dilation: int) -> tuple[CausalConv, CausalConv]:
    return (
        read_conv(reader, f"{unit}.conv1.conv", read_snake(reader, f"{unit}.act1"), dilation),
        read_conv(reader, f"{unit}.conv2.conv", read_snake(reader, f"{unit}.act2")),
    )
