"""Reading Mimi's decoder."""

from stepgraph.components.codecs.codebook import read_output_table
from stepgraph.components.codecs.convolution import CausalConv, read_conv, read_transposed_conv
from stepgraph.components.codecs.decoder import CodecWeights, ResidualBlock
from stepgraph.components.codecs.mimi_layout import STEPS_PER_FRAME, UPSAMPLE, ConvLayout, MimiLayout
from stepgraph.components.loading.weights import WeightReader


def read_decoder(layout: MimiLayout, reader: WeightReader) -> CodecWeights:
    def after_elu(conv: ConvLayout) -> CausalConv:
        return read_conv(reader, conv.name, "elu", conv.dilation)

    blocks = [ResidualBlock(read_conv(reader, layout.entry.name))]
    for upsample, units in layout.stages:
        entry = read_transposed_conv(reader, upsample.name, upsample.stride, "elu")
        blocks.append(ResidualBlock(entry, [(after_elu(first), after_elu(second)) for first, second in units]))
    return CodecWeights(
        table=read_output_table(reader, layout.encoder.codebook_names(), "embed_sum"),
        pre_conv=read_transposed_conv(reader, UPSAMPLE, STEPS_PER_FRAME, groups=layout.upsample_groups),
        transformer=layout.transformer.load(reader),
        projections=None,
        blocks=blocks,
        to_audio=after_elu(layout.exit),
    )
