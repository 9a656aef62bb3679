"""VoxCPM2 on the host: its files, what a request may ask of it, and its voices."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from ....components.codecs.audio_vae import AudioVAE
from ....components.codecs.base import CodecSpec
from ....components.errors import InputError, unknown_choice, unused_key
from ....components.loading.checkpoint import RawConfig
from ....components.loading.tokenizer import JSON_TOKENIZER_FILES, DummyTokenizer
from ....components.loading.weights import Shapes, WeightReader
from ....components.sampling.samplers import SamplingValues
from ....components.text.languages import base_language
from ....components.validation import between, validated
from ...contract.model import Pretrained
from ...contract.network import Network
from ...contract.results import Generation
from ...contract.setup import Setup
from ...speech.model import SpeechModel
from ...speech.prompted_pieces import Prompter
from ...speech.reference import Reference
from ...speech.request import SpeechRequest
from ...speech.voice import Voice
from .config import VoxCPM2Config
from .network import read_network
from .prompt import VoxCPM2Prompter
from .tokenizer import CharacterSplittingTokenizer

LANGUAGES = {  # that its makers list, by their ISO codes
    **{"ar": "arabic", "my": "burmese", "zh": "chinese", "da": "danish", "nl": "dutch", "en": "english"},
    **{"fi": "finnish", "fr": "french", "de": "german", "el": "greek", "he": "hebrew", "hi": "hindi"},
    **{"id": "indonesian", "it": "italian", "ja": "japanese", "km": "khmer", "ko": "korean", "lo": "lao"},
    **{"ms": "malay", "no": "norwegian", "pl": "polish", "pt": "portuguese", "ru": "russian", "es": "spanish"},
    **{"sw": "swahili", "sv": "swedish", "tl": "tagalog", "th": "thai", "tr": "turkish", "vi": "vietnamese"},
}


class VoxCPM2(Pretrained, SpeechModel):
    """OpenBMB's VoxCPM2 speech model, for a `Talker`. The checkpoint is `openbmb/VoxCPM2` by default.

    Each frame takes `flow_steps` steps of diffusion, from 2 to 100. A higher `guidance_scale`, from 0 to 10, keeps
    closer to the text and the voice. The other arguments are those of `Pretrained`.
    """

    default_checkpoint = "openbmb/VoxCPM2"
    files = JSON_TOKENIZER_FILES
    codec_type = AudioVAE
    makes_latents = True
    languages = ("auto", *LANGUAGES.values())
    takes_instruction = True
    needs_transcript = False
    continues_voice = True  # with no recording, it makes one up
    shortest_live_piece = 1  # it needs a piece's whole text first
    min_frames = 3  # its makers ignore a stop until it has so many
    frame_budget = 4096

    @validated("model.")
    def __init__(
        self,
        checkpoint: str | os.PathLike | None = None,
        *,
        flow_steps: Annotated[int, between(2, 100)] = 10,
        guidance_scale: Annotated[float, between(0, 10)] = 2.0,
        **options: Any,
    ) -> None:
        self.flow_steps = flow_steps
        self.guidance_scale = guidance_scale
        self.sampling = {"main": SamplingValues(), "action": SamplingValues(temperature=0)}  # the noise, and the stop
        super().__init__(checkpoint, **options)

    @property
    def needs_voice(self) -> bool:
        return False

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = config = VoxCPM2Config(raw)
        self.codebooks = config.patch_size * config.latent_width
        self.cache_sizes = (config.base.layers + config.residual.layers, config.base.kv_heads, config.base.head_dim)
        self.max_positions = config.max_positions
        return config.shapes()

    def open_files(self, folder: Path | None) -> None:
        config = self.config
        self._tokenizer = (
            DummyTokenizer(config.vocabulary)
            if folder is None
            else CharacterSplittingTokenizer(folder, config.vocabulary)
        )
        self.codec = CodecSpec(
            self.codebooks,
            config.latent_width,
            self.origin,
            random=folder is None,
            encodes=True,
            takes_context=True,
            raw=config.vae,
        )

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, reader, self.flow_steps, self.guidance_scale)

    def check(self, request: SpeechRequest) -> None:
        if request.speaker is not None:
            raise InputError(
                "input.speaker is set, but this model has no speakers by name. "
                "Describe a voice in input.instruct, or clone one with input.ref_audio."
            )
        language = base_language(request.language or "auto")
        if LANGUAGES.get(language, language) not in self.languages:
            raise unknown_choice("input.language", request.language, self.languages)
        for key in ("stream_text", "xvector_only"):
            if getattr(request, key):
                raise unused_key(f"input.{key}")

    def encode_recording(self, reference: Reference, setup: Setup) -> np.ndarray:
        """Speech goes on from a recording that has words, so the silence that completes its frames comes first."""
        with setup.encoders.use(setup.codec.load_encoder) as encoder:
            silence = -len(reference.padded) % encoder.samples_per_frame if reference.has_words else 0
            return encoder.encode(np.pad(reference.padded, (silence, 0)))

    def following(self, request: SpeechRequest, text: str, speech: Generation, setup: Setup) -> SpeechRequest:
        """Later pieces take the voice without its words, so that they follow any instruction too."""
        return replace(request, voice=Voice(codes=speech.codes))

    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter:
        return VoxCPM2Prompter(self._tokenizer.encode, self.codebooks, voice, request.instruct)
