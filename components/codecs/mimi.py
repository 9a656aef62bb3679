"""Kyutai's Mimi as an option of the `codec` group, and reading its decoder."""

from functools import partial

from ..errors import CheckpointError
from ..loading.weights import WeightReader
from .base import Codec, CodecOption, CodecSpec
from .convolution import CausalConv, read_conv, read_transposed_conv
from .decoder import CodecWeights, ResidualBlock, TransformerCodecDecoder, read_output_table
from .mimi_config import STEPS_PER_FRAME, UNUSED_TENSORS, UPSAMPLE, ConvConfig, MimiConfig, UpsamplerConfig
from .mimi_encoder import MimiEncoder

PUBLISHED_MIMI = "kyutai/mimi"


class Mimi(CodecOption):
    """Kyutai's Mimi, the codec of `CSM`, `SmallVoice` and `Dia2`. Its arguments are the command's `codec.*` keys."""

    published = PUBLISHED_MIMI

    def open(self, spec: CodecSpec) -> Codec:
        raw, open_weights = self.locate(spec)
        config = MimiConfig(raw, spec.codebooks)
        if config.codebook_size != spec.codebook_size:
            raise CheckpointError(
                f"The codec of {raw.origin} has codebooks of {config.codebook_size} codes, and the model's have "
                f"{spec.codebook_size}. Set codec.checkpoint to the model's own."
            )
        source, encoder = open_weights(config.shapes(), UNUSED_TENSORS), partial(MimiEncoder, config.encoder)

        def decoder(reader: WeightReader, slots: int) -> TransformerCodecDecoder:
            return TransformerCodecDecoder(read_decoder(config, reader), slots, self.chunk_frames)

        return Codec(self, source, config.sample_rate, config.samples_per_frame, decoder, encoder, config=raw)


def read_upsampler(config: UpsamplerConfig, reader: WeightReader) -> tuple[list[ResidualBlock], CausalConv]:
    """Return the blocks after the decoder's transformer, and the last convolution."""

    def after_elu(conv: ConvConfig) -> CausalConv:
        return read_conv(reader, conv.name, "elu", conv.dilation)

    blocks = [ResidualBlock(read_conv(reader, config.entry.name))]
    for upsample, units in config.stages:
        entry = read_transposed_conv(reader, upsample.name, upsample.stride, "elu")
        blocks.append(ResidualBlock(entry, [(after_elu(first), after_elu(second)) for first, second in units]))
    return blocks, after_elu(config.exit)


def read_decoder(config: MimiConfig, reader: WeightReader) -> CodecWeights:
    blocks, to_audio = read_upsampler(config.upsampler, reader)
    return CodecWeights(
        table=read_output_table(reader, config.encoder.codebook_names(), "embed_sum"),
        pre_conv=read_transposed_conv(reader, UPSAMPLE, STEPS_PER_FRAME, groups=config.upsample_groups),
        transformer=config.transformer.load(reader),
        projections=None,
        blocks=blocks,
        to_audio=to_audio,
    )
