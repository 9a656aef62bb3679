"""Qwen3-TTS as an option of the `model` group."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ....components.audio.resampling import resample
from ....components.codecs.base import CodecSpec
from ....components.codecs.qwen3_tts import Qwen3TTSCodec
from ....components.errors import GenerationError, InputError
from ....components.loading.checkpoint import GENERATION_CONFIG, RawConfig
from ....components.loading.tokenizer import QWEN2_FILES, DummyTokenizer, Qwen2Tokenizer
from ....components.loading.weights import Shapes, WeightReader
from ...contract.model import Pretrained
from ...contract.network import Network
from ...contract.results import Generation
from ...contract.setup import Setup
from ...speech.model import SpeechModel
from ...speech.prompted_pieces import Prompter
from ...speech.reference import LONGEST_RECORDING_SECONDS, Reference
from ...speech.request import SpeechRequest
from ...speech.voice import Voice
from .config import Qwen3TTSConfig
from .network import read_network
from .prompt import PromptWriter, speaker_named
from .speaker_encoder import SpeakerEncoder
from .variants import BASE_BY_WIDTH, check_variant, languages

# What the original uses for a key that generation_config.json lacks.
DEPTH_DEFAULTS = {"temperature": 0.9, "top_k": 50, "top_p": 1.0}
FIRST_DEFAULTS = DEPTH_DEFAULTS | {"repetition_penalty": 1.05}
DEFAULT_MAX_NEW_TOKENS = 8192
REF_PAD_SECONDS = 0.5  # a clone goes on from its reference's last frame, and would finish a sound that is cut there
CLONER = "Qwen/Qwen3-TTS-12Hz-1.7B-Base"
DEMO_VOICE = "A warm, clear voice, speaking at an easy pace."  # for VoiceDesign


class Qwen3TTS(Pretrained, SpeechModel):
    """The Qwen3-TTS speech model, for a `Talker`. Its arguments are those of `Pretrained`.

    The checkpoint is of the CustomVoice, VoiceDesign or Base kind, and is `Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice` by
    default.
    """

    default_checkpoint = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
    files = (GENERATION_CONFIG, *QWEN2_FILES)
    unused_tensors = r"speaker_encoder\."  # a fine-tuned checkpoint has no use for it
    codec_type = Qwen3TTSCodec

    def configure(self, raw: RawConfig) -> Shapes:
        self.config = config = Qwen3TTSConfig(raw)
        self.codebooks = config.codebooks
        self.cache_sizes = config.talker.cache_sizes
        self.speakers = sorted(config.speaker_ids)
        self.languages = languages(config)
        self.takes_instruction = config.takes_instruction
        self.embedding_width = config.talker.width
        self.needs_cloner = config.kind == "voice_design" and self.weights != "random"  # noise has no voice to keep
        self.codec = CodecSpec(
            config.codebooks,
            max(config.first_codes, config.depth_vocabulary),
            self.origin,
            random=self.weights == "random",
            encodes=config.kind == "base",
            takes_context=config.kind == "base",
            subfolder="speech_tokenizer/",
        )
        return config.shapes()

    def open_files(self, folder: Path | None) -> None:
        vocabulary, generation = self.config.text_vocabulary, self.generation
        self.tokenizer = DummyTokenizer(vocabulary) if folder is None else Qwen2Tokenizer(folder, vocabulary)
        self.sampling = {
            "main": generation.sampling("", FIRST_DEFAULTS),
            "depth": generation.sampling("subtalker_", DEPTH_DEFAULTS),
        }
        new_tokens = generation.with_defaults(max_new_tokens=DEFAULT_MAX_NEW_TOKENS).size("max_new_tokens", 2)
        self.frame_budget = new_tokens - 1  # the original's last token never becomes a frame

    def load(self, reader: WeightReader) -> Network:
        return read_network(self.config, reader)

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        designs = self.config.kind == "voice_design" and fields.get("text") is None
        return super().demo(fields) | ({"instruct": DEMO_VOICE} if designs else {})

    def served(self, defaults: SpeechRequest) -> SpeechRequest:
        designs = self.config.kind == "voice_design" and not defaults.instruct
        return replace(defaults, instruct=DEMO_VOICE) if designs else defaults

    def check(self, request: SpeechRequest) -> None:
        check_variant(request, self.config)

    def speaker_of(self, request: SpeechRequest) -> str | None:
        return speaker_named(request.speaker, self.config)

    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter:
        return PromptWriter(request, self.config, self.tokenizer, voice)

    def cloner(self) -> str:
        """Return the Base folder beside VoiceDesign's own, or else the official Base checkpoint."""
        folder = self.origin.local_folder
        beside = folder and folder.with_name(folder.name.replace("VoiceDesign", "Base"))
        return str(beside) if beside and beside != folder and beside.is_dir() else CLONER

    def following(self, request: SpeechRequest, text: str, speech: Generation, setup: Setup) -> SpeechRequest:
        recording = speech.audio[: LONGEST_RECORDING_SECONDS * speech.sample_rate], speech.sample_rate
        voice = self.prepare_voice(SpeechRequest(text, ref_audio=recording, ref_text=text), setup)
        return replace(request, instruct=None, voice=voice)

    def stable_length(self, text: str) -> int:
        return self.tokenizer.stable_length(text)

    def check_voice(self, voice: Voice) -> None:
        if voice.embedding is None:
            raise InputError("The voice has no speaker's embedding, so it is another model's. Prepare it again.")
        if (width := len(voice.embedding)) != self.embedding_width:
            raise InputError(
                f"The voice was prepared for a talker {width} wide, and this one is {self.embedding_width} wide. "
                f"Use {BASE_BY_WIDTH.get(width, 'the checkpoint that made it')}, or prepare it again with this one."
            )
        super().check_voice(voice)

    def embed_speaker(self, reference: Reference, setup: Setup) -> np.ndarray:
        assert self.config.speaker_encoder is not None
        audio = resample(reference.audio, reference.rate, self.config.speaker_encoder.sample_rate)
        with setup.encoders.use(self._load_speaker_encoder) as encoder:
            embedding = encoder.embed(torch.from_numpy(audio)).cpu().numpy()
        if not np.isfinite(embedding).all():
            raise GenerationError("The speaker encoder produced NaN. Check that its checkpoint is intact.")
        return embedding

    def _read_reference(self, request: SpeechRequest, setup: Setup) -> Reference:
        padded = replace(request, ref_pad_seconds=REF_PAD_SECONDS) if request.ref_pad_seconds is None else request
        return super()._read_reference(padded, setup)

    def _load_speaker_encoder(self, device: torch.device) -> SpeakerEncoder:
        assert self.config.speaker_encoder is not None
        return SpeakerEncoder(self.config.speaker_encoder, WeightReader(self.source, device, torch.float32))
