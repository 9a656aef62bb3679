"""Kyutai's Mimi as an option of the `codec` group."""

from ...pipelines.models.dia2.model import Dia2
from ..errors import CheckpointError
from ..loading.weights import FileWeights, RandomWeights, WeightSource
from .mimi_config import UNUSED_TENSORS, MimiConfig
from .option import CodecOption, find_codec


class Mimi(CodecOption):
    """The codec in a folder or on the hub; by default, the one that the model's checkpoint names."""

    def open(self, model: Dia2) -> tuple[MimiConfig, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched."""
        raw, file = find_codec(self.checkpoint, self.revision, model.codec_checkpoint, model.weights, self._dummy)
        config = MimiConfig(raw, model.config.codebooks)
        if config.codebook_size != model.config.codes:
            raise CheckpointError(
                f"The codec of {raw.origin} has codebooks of {config.codebook_size} codes, and the model's have "
                f"{model.config.codes}. Set codec.checkpoint to the model's own."
            )
        if file is None:
            return config, RandomWeights(config.shapes())
        return config, FileWeights([file], config.shapes(), UNUSED_TENSORS)
