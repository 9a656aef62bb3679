"""Reading the decoder of Qwen3-TTS's 12 Hz codec."""

from collections.abc import Iterator

from ..loading.weights import WeightReader
from .codebook import read_output_table
from .convolution import CausalConv, read_conv, read_depthwise_conv, read_snake, read_transposed_conv
from .decoder import CodecWeights, ConvNeXtBlock, ResidualBlock
from .qwen3_tts_config import DILATIONS, TRANSFORMER, Qwen3TTSCodecConfig

LAYER_NORM_EPS = 1e-6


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
