"""Kyutai's Mimi as an option of the `codec` group."""

from stepgraph.components.codecs.mimi_layout import UNUSED_TENSORS, MimiLayout
from stepgraph.components.codecs.option import CodecOption, find_codec
from stepgraph.components.errors import CheckpointError
from stepgraph.components.loading.weights import FileWeights, RandomWeights, WeightSource
from stepgraph.components.models.dia2 import Dia2


class Mimi(CodecOption):
    """The codec in a folder or on the hub; by default, the one that the model's checkpoint names."""

    def open(self, model: Dia2) -> tuple[MimiLayout, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched."""
        config, file = find_codec(self.checkpoint, self.revision, model.codec_checkpoint, model.weights, self._stand_in)
        layout = MimiLayout(config, model.layout.codebooks)
        if layout.codebook_size != model.layout.codes:
            raise CheckpointError(
                f"The codec of {config.origin} has codebooks of {layout.codebook_size} codes, and the model's have "
                f"{model.layout.codes}. Set codec.checkpoint to the model's own."
            )
        if file is None:
            return layout, RandomWeights(layout.shapes())
        return layout, FileWeights([file], layout.shapes(), UNUSED_TENSORS)
