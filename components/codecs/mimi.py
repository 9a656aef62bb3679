"""Kyutai's Mimi as an option of the `codec` group."""

from stepgraph.components.codecs.mimi_layout import UNUSED_TENSORS, MimiLayout
from stepgraph.components.codecs.option import FILES, CodecOption
from stepgraph.components.errors import CheckpointError
from stepgraph.components.loading.checkpoint import find_checkpoint
from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import FileWeights, RandomWeights, WeightSource
from stepgraph.components.models.dia2 import Dia2


class Mimi(CodecOption):
    """The codec in a folder or on the hub; by default, the one that the model's checkpoint names."""

    def open(self, model: Dia2) -> tuple[MimiLayout, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched."""
        random, folder = self.checkpoint is None and model.weights == "random", None
        if not (random and self._stand_in):
            checkpoint = model.codec_checkpoint if self.checkpoint is None else self.checkpoint
            folder = find_checkpoint("codec.checkpoint", checkpoint, self.revision, FILES[:1] if random else FILES)
        config = Config.read(folder / FILES[0]) if folder else Config(self._stand_in or {}, "codec.stand_in")
        layout = MimiLayout(config, model.layout.codebooks)
        if layout.codebook_size != model.layout.codes:
            raise CheckpointError(
                f"The codec of {config.origin} has codebooks of {layout.codebook_size} codes, and the model's have "
                f"{model.layout.codes}. Set codec.checkpoint to the model's own."
            )
        if random or folder is None:
            return layout, RandomWeights(layout.shapes())
        return layout, FileWeights([folder / FILES[1]], layout.shapes(), UNUSED_TENSORS)
