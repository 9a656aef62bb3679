"""Qwen3-TTS's 12 Hz codec as an option of the `codec` group, and reading its decoder."""

from collections.abc import Iterator
from functools import partial

from ..errors import CheckpointError
from ..loading.weights import WeightReader
from .base import Codec, CodecOption, CodecSpec
from .codebook import read_output_table
from .convolution import CausalConv, read_conv, read_depthwise_conv, read_snake, read_transposed_conv
from .decoder import CodecWeights, ConvNeXtBlock, ResidualBlock, TransformerCodecDecoder
from .mimi_encoder import MimiEncoder
from .qwen3_tts_config import DILATIONS, TRANSFORMER, UNUSED_TENSORS, UNUSED_WHEN_CLONING, Qwen3TTSCodecConfig

LAYER_NORM_EPS = 1e-6


class Qwen3TTSCodec(CodecOption):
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
        return Codec(
            self,
            open_weights(shapes, UNUSED_WHEN_CLONING if encoder else UNUSED_TENSORS),
            shapes,
            config.sample_rate,
            config.samples_per_frame,
            lambda reader, slots: TransformerCodecDecoder(read_decoder(config, reader), slots, self.chunk_frames),
            partial(MimiEncoder, encoder) if encoder else None,
        )


def read_decoder(config: Qwen3TTSCodecConfig, reader: WeightReader) -> CodecWeights:
    last = len(config.strides) + 1
    return CodecWeights(
        table=read_output_table(reader, config.codebook_names(), "embedding_sum"),
        pre_conv=read_conv(reader, "decoder.pre_conv.conv"),
        transformer=config.transformer.load(reader),
        projections=(reader.linear(f"{TRANSFORMER}.input_proj"), reader.linear(f"{TRANSFORMER}.output_proj")),
        blocks=list(_read_blocks(config, reader)),
        to_audio=read_conv(reader, f"decoder.decoder.{last + 1}.conv", read_snake(reader, f"decoder.decoder.{last}")),
    )


def _read_blocks(config: Qwen3TTSCodecConfig, reader: WeightReader) -> Iterator[ConvNeXtBlock | ResidualBlock]:
    for n, stride in enumerate(config.first_strides):
        block = f"decoder.upsample.{n}"
        yield ConvNeXtBlock(
            upsample=read_transposed_conv(reader, f"{block}.0.conv", stride),
            depthwise=read_depthwise_conv(reader, f"{block}.1.dwconv.conv"),
            norm=reader.norm(f"{block}.1.norm", LAYER_NORM_EPS),
            widen=reader.linear(f"{block}.1.pwconv1"),
            narrow=reader.linear(f"{block}.1.pwconv2", scale=f"{block}.1.gamma"),
        )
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
