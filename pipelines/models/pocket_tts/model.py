"""Pocket TTS as an option of the `model` group."""

import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Annotated

import numpy as np

from ....components.codecs.base import CodecSpec, random_weights
from ....components.codecs.latent_mimi import DEVIATION, MEAN, LatentMimi
from ....components.errors import InputError, brief, unknown_choice, unused_key
from ....components.loading.checkpoint import Checkpoint
from ....components.loading.content_ids import id_of_files, id_of_values
from ....components.loading.tokenizer import DummyTokenizer
from ....components.loading.weights import FileWeights, RandomWeights, WeightReader
from ....components.sampling.samplers import SamplingValues
from ....components.text.languages import base_language
from ....components.validation import Text, between, validated
from ...contract.model import Quantization, Weights
from ...contract.network import Network
from ...contract.prompt import CachedPrefix, Prompt
from ...contract.setup import Setup
from ...speech.model import SpeechModel
from ...speech.prompted_pieces import Prompter
from ...speech.reference import Reference
from ...speech.request import SpeechRequest
from ...speech.voice import Voice
from .config import PocketTTSConfig
from .files import KEY, PocketFiles
from .network import FIRST_TOKEN, LATENT, SPEECH_START, VOICE_START, read_network
from .text import TextRules, open_tokenizer
from .variants import GATED_REPOSITORY, LANGUAGES, VOICES, language_of
from .voices import ending_in_pause, read_voice_state

CODEC_TENSORS = "|".join(map(re.escape, ("mimi.", MEAN, DEVIATION)))
RANDOM_VOICE_POSITIONS = 126  # a mark and ten seconds
CANNOT_CLONE = (
    "These weights can't clone a voice. Use a built-in one by input.speaker, or accept the terms at "
    f"https://huggingface.co/{GATED_REPOSITORY}, run `hf auth login`, and set {KEY}={GATED_REPOSITORY}."
)


class PocketTTS(SpeechModel):
    """Kyutai's Pocket TTS, a small speech model of continuous latents, for a `Talker`.

    - `checkpoint` is one of the makers' two repositories, a folder with their files, or a hub id with a `config.yaml`.
    - `variant` names a published language and size, and is `english` by default.
    - `config` is a YAML config of the `pocket-tts` package, in place of a variant.
    - `flow_steps` is the number of passes of the flow head for each frame, and is 1 by default.
    - `stop_threshold` is the logit above which the speech ends. By default it is the variant's.

    The other arguments mean what those of `Pretrained` do.
    """

    default_checkpoint = GATED_REPOSITORY
    makes_latents = True
    needs_transcript = False
    codec_type = LatentMimi
    longest_piece = 160  # characters: about the 50 tokens that the makers allow
    shortest_live_piece = 1
    min_frames = 6  # some voices ask to stop in the silence before the first word

    @validated("model.")
    def __init__(
        self,
        checkpoint: str | os.PathLike = default_checkpoint,
        *,
        variant: Text | None = None,
        config: str | os.PathLike | None = None,
        revision: str | None = None,
        weights: Weights = "checkpoint",
        quantize: Quantization = None,
        flow_steps: Annotated[int, between(1, 64)] | None = None,
        stop_threshold: Annotated[float, between(-1000, 1000)] | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.weights = weights
        self.int8 = quantize == "int8"
        origin = Checkpoint(KEY, checkpoint, revision)
        self._files = files = PocketFiles(origin, variant, config)
        self.config = PocketTTSConfig(files.config, flow_steps, stop_threshold)
        self.codebooks = self.config.latent_width
        self.cache_sizes = self.config.backbone.cache_sizes
        self.sampling = {"main": SamplingValues(self.config.temperature), "action": SamplingValues(temperature=0)}
        self._rules = TextRules(files.config)
        self._voice_state = lru_cache(len(VOICES))(self._read_voice_state)

        self._language = language_of(files.variant or "")
        self.languages = ("auto",) if self._language is None else ("auto", self._language)
        usual_voice = LANGUAGES[self._language or "english"].default_voice
        self.speakers = sorted(files.voice_names(), key=lambda name: name != usual_voice)

        spec = partial(CodecSpec, self.codebooks, 0, origin, raw=files.config.section("mimi"))
        self._small_files = list(files.own_voices().values())
        if weights == "random":
            self.source = RandomWeights(self.config.shapes())
            self.codec = spec(random=True, encodes=True, open_weights=random_weights)
            self._encode_text: Callable[[str], list[int]] = DummyTokenizer(self.config.vocabulary).encode
            return
        path, clones = files.find_weights()
        open_weights = partial(FileWeights, [path], described_by=files.config.origin)
        self.source = open_weights(self.config.shapes(), CODEC_TENSORS)
        self.codec = spec(random=False, encodes=clones, open_weights=open_weights)
        self._small_files.append(files.find_tokenizer())
        self._encode_text = open_tokenizer(self._small_files[-1], self.config.vocabulary)

    def content_id(self) -> str:
        return id_of_values(self.source.content_id(), self._files.config.content_id(), id_of_files(self._small_files))

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, reader)

    def check(self, request: SpeechRequest) -> None:
        for key in ("instruct", "stream_text", "xvector_only"):
            if getattr(request, key):
                raise unused_key(f"input.{key}")
        self._check_language(request.language or "auto")
        has_recording = request.is_set("ref_audio") or request.is_set("voice")
        if has_recording and not self.codec.encodes:
            raise InputError(CANNOT_CLONE)
        if not has_recording and not self.speakers:
            raise InputError("These weights have no built-in voice. Give input.ref_audio or input.voice.")
        if not has_recording and self.speaker_of(request) not in self.speakers:
            raise unknown_choice("input.speaker", request.speaker, self.speakers)

    def speaker_of(self, request: SpeechRequest) -> str | None:
        """A cloned voice takes the place of any speaker, such as a server's default one."""
        if request.is_set("ref_audio") or request.is_set("voice"):
            return None
        name = super().speaker_of(request) or ""
        return name if name in self.speakers else name.lower()

    def encode_recording(self, reference: Reference, setup: Setup) -> np.ndarray:
        audio = ending_in_pause(reference.audio, reference.rate, len(reference.padded) - len(reference.audio))
        with setup.encoders.use(setup.codec.load_encoder) as encoder:
            latents = encoder.encode(audio)
        if not latents.any():  # the open repository's encoder is all zeros, and a folder may hold a copy of it
            raise InputError(CANNOT_CLONE)
        return latents

    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter:
        """The voice comes first, then the text, and then the mark from which the first frame is made."""
        if voice is None or voice.codes is None:
            cached = self._voice_state(self.speaker_of(request))
            opening = [LATENT] * cached.positions
            recording = np.zeros((0, self.codebooks), np.float32)
        else:
            cached = None
            opening = [VOICE_START] * self.config.marks_voice + [LATENT] * len(voice.codes)
            recording = voice.codes

        def write(text: str, is_complete: bool) -> Prompt:
            prepared = self._rules.prepare(text)
            ids = [*opening, *(FIRST_TOKEN + token for token in self._encode_text(prepared)), SPEECH_START]
            return Prompt(
                [np.array(ids)[:, None]],
                shared=len(opening),
                latents=np.pad(recording, ((len(opening) - len(recording), len(ids) - len(opening)), (0, 0))),
                closing_frames=self._rules.closing_frames(prepared),
                cached=cached,
            )

        return write

    def _read_voice_state(self, name: str) -> CachedPrefix:
        backbone = self.config.backbone
        if self.weights == "random":
            shape = (backbone.layers, 2, backbone.kv_heads, RANDOM_VOICE_POSITIONS, backbone.head_dim)
            return CachedPrefix(np.random.default_rng(list(name.encode())).standard_normal(shape, np.float32))
        return read_voice_state(self._files.find_voice(name), backbone)

    def _check_language(self, language: str) -> None:
        """A variant speaks one language. Nothing says which one other weights speak, so they take any."""
        wanted = base_language(language)
        if self._language is not None and wanted not in (*self.languages, *LANGUAGES[self._language].iso_codes):
            raise InputError(
                f"input.language is {brief(language)}, and this variant speaks {self._language}. "
                f"Leave it out, or set model.variant to one of: {', '.join(LANGUAGES)}."
            )
