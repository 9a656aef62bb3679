"""Reading Mimi's decoder."""

from ..loading.weights import WeightReader
from .codebook import read_output_table
from .convolution import CausalConv, read_conv, read_transposed_conv
from .decoder import CodecWeights, ResidualBlock
from .mimi_config import STEPS_PER_FRAME, UPSAMPLE, ConvConfig, MimiConfig


def read_decoder(config: MimiConfig, reader: WeightReader) -> CodecWeights:
    def after_elu(conv: ConvConfig) -> CausalConv:
        return read_conv(reader, conv.name, "elu", conv.dilation)

    blocks = [ResidualBlock(read_conv(reader, config.entry.name))]
    for upsample, units in config.stages:
        entry = read_transposed_conv(reader, upsample.name, upsample.stride, "elu")
        blocks.append(ResidualBlock(entry, [(after_elu(first), after_elu(second)) for first, second in units]))
    return CodecWeights(
        table=read_output_table(reader, config.encoder.codebook_names(), "embed_sum"),
        pre_conv=read_transposed_conv(reader, UPSAMPLE, STEPS_PER_FRAME, groups=config.upsample_groups),
        transformer=config.transformer.load(reader),
        projections=None,
        blocks=blocks,
        to_audio=after_elu(config.exit),
    )
