"""Qwen3-TTS's 12 Hz codec as an option of the `codec` group."""

from ...pipelines.models.qwen3_tts.model import Qwen3TTS
from ..errors import CheckpointError
from ..loading.checkpoint import find_checkpoint
from ..loading.config import RawConfig
from ..loading.weights import FileWeights, RandomWeights, WeightSource
from .option import FILES, CodecOption
from .qwen3_tts_config import UNUSED_TENSORS, UNUSED_WHEN_CLONING, Qwen3TTSCodecConfig

SUBFOLDER = "speech_tokenizer"


class Qwen3TTSCodec(CodecOption):
    """The codec in a folder or on the hub; by default, the one inside the model's checkpoint."""

    def open(self, model: Qwen3TTS) -> tuple[Qwen3TTSCodecConfig, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched.

        The source holds the encoder too if `model` clones.
        """
        random = self.checkpoint is None and model.weights == "random"
        if self.checkpoint is not None:
            folder = find_checkpoint("codec.checkpoint", self.checkpoint, self.revision, FILES)
        elif random and model.folder is None and self._dummy:
            folder = None
        else:
            wanted = [f"{SUBFOLDER}/{name}" for name in (FILES[:1] if random else FILES)]
            remedy = f"set codec.checkpoint to a {SUBFOLDER} folder"
            folder = find_checkpoint("model.checkpoint", model.checkpoint, model.revision, wanted, remedy) / SUBFOLDER
        raw = RawConfig.read(folder / FILES[0]) if folder else RawConfig(self._dummy or {}, "codec.dummy")
        config = Qwen3TTSCodecConfig(raw)

        codes = max(model.config.first_codes, model.config.depth_vocabulary)
        if config.codebooks != model.config.codebooks or config.codebook_size < codes:
            raise CheckpointError(
                f"The codec of {raw.origin} decodes {config.codebooks} codebooks of {config.codebook_size} codes, "
                f"and the model makes {model.config.codebooks} of {codes}. Set codec.checkpoint to the model's own."
            )
        clones = model.config.speaker_encoder is not None
        shapes = config.shapes() | (config.encoder().shapes() if clones else {})
        if random or folder is None:
            return config, RandomWeights(shapes)
        return config, FileWeights([folder / FILES[1]], shapes, UNUSED_WHEN_CLONING if clones else UNUSED_TENSORS)
