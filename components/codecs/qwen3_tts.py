"""Qwen3-TTS's 12 Hz codec as an option of the `codec` group."""

from stepgraph.components.codecs.option import FILES, CodecOption
from stepgraph.components.codecs.qwen3_tts_layout import UNUSED_TENSORS, UNUSED_WHEN_CLONING, Qwen3TTSCodecLayout
from stepgraph.components.errors import CheckpointError
from stepgraph.components.loading.checkpoint import find_checkpoint
from stepgraph.components.loading.config import Config
from stepgraph.components.loading.weights import FileWeights, RandomWeights, WeightSource
from stepgraph.components.models.qwen3_tts import Qwen3TTS

SUBFOLDER = "speech_tokenizer"


class Qwen3TTSCodec(CodecOption):
    """The codec in a folder or on the hub; by default, the one inside the model's checkpoint."""

    def open(self, model: Qwen3TTS) -> tuple[Qwen3TTSCodecLayout, WeightSource]:
        """Check the files, and that they can decode what `model` makes. No GPU is touched.

        The source holds the encoder too if `model` clones.
        """
        random = self.checkpoint is None and model.weights == "random"
        if self.checkpoint is not None:
            folder = find_checkpoint("codec.checkpoint", self.checkpoint, self.revision, FILES)
        elif random and model.folder is None and self._stand_in:
            folder = None
        else:
            wanted = [f"{SUBFOLDER}/{name}" for name in (FILES[:1] if random else FILES)]
            remedy = f"set codec.checkpoint to a {SUBFOLDER} folder"
            folder = find_checkpoint("model.checkpoint", model.checkpoint, model.revision, wanted, remedy) / SUBFOLDER
        config = Config.read(folder / FILES[0]) if folder else Config(self._stand_in or {}, "codec.stand_in")
        layout = Qwen3TTSCodecLayout(config)

        codes = max(model.layout.first_codes, model.layout.depth_vocabulary)
        if layout.codebooks != model.layout.codebooks or layout.codebook_size < codes:
            raise CheckpointError(
                f"The codec of {config.origin} decodes {layout.codebooks} codebooks of {layout.codebook_size} codes, "
                f"and the model makes {model.layout.codebooks} of {codes}. Set codec.checkpoint to the model's own."
            )
        clones = model.layout.speaker_encoder is not None
        shapes = layout.shapes() | (layout.encoder().shapes() if clones else {})
        if random or folder is None:
            return layout, RandomWeights(shapes)
        return layout, FileWeights([folder / FILES[1]], shapes, UNUSED_WHEN_CLONING if clones else UNUSED_TENSORS)
