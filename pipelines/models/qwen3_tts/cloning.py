"""From a reference recording to a `Voice`."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ....components.audio.recording import read_recording
from ....components.audio.resampling import resample
from ....components.audio.silence import spoken_seconds, trim_silence
from ....components.codecs.mimi_encoder import MimiEncoder
from ....components.codecs.qwen3_tts_config import Qwen3TTSCodecConfig
from ....components.errors import GenerationError, InputError
from ....components.loading.weights import WeightReader, WeightSource
from ....components.runtime.on_demand import OnDemand
from ....components.text.pace import speaking_seconds
from ....components.text.sentences import has_speech
from .model import Qwen3TTS
from .request import Reference, SpeechRequest
from .speaker_encoder import SpeakerEncoder
from .variants import BASE_BY_WIDTH, require_base
from .voice import Voice

log = logging.getLogger(__name__)

LONGEST_SECONDS = 60  # 750 of the cache's 2,048 positions
MISMATCH, MISMATCH_SECONDS = 2.5, 3  # a transcript is suspect when it is out by both this factor and this much


@dataclass(frozen=True)
class Clip:
    """A checked reference, at the codec's rate."""

    audio: np.ndarray
    padding: int  # samples of silence that follow it in context
    text: str | None  # None for the embedding alone


class Cloner:
    def __init__(
        self, model: Qwen3TTS, codec: Qwen3TTSCodecConfig, codec_source: WeightSource, device: torch.device
    ) -> None:
        self._model, self._codec, self._device = model, codec, device
        self.encoders = OnDemand(device, partial(_load_encoders, model, codec, codec_source, device))

    def read(self, reference: Reference) -> Clip:
        """Check a reference, on the host alone."""
        require_base("input.ref_audio", self._model.config)
        text, rate = None if reference.xvector_only else reference.ref_text or "", self._codec.sample_rate
        if text is not None and not has_speech(text):
            raise InputError(
                "input.ref_text is empty or not set. Give the words that input.ref_audio says, "
                "or clone without them by input.xvector_only=true."
            )
        audio = read_recording("input.ref_audio", reference.ref_audio, rate, LONGEST_SECONDS)
        audio = trim_silence(audio, rate) if reference.ref_trim else audio
        return Clip(audio, round(reference.ref_pad_seconds * rate), text)

    def dummy_for(self, clip: Clip) -> Voice:
        """As large as `encode` would give, so that a prompt can be checked before the device is touched."""
        frames = -(-(len(clip.audio) + clip.padding) // self._codec.samples_per_frame)
        codes = None if clip.text is None else np.zeros((frames, self._codec.codebooks), np.int64)
        return Voice(np.zeros(self._model.config.talker.width, np.float32), codes, clip.text)

    def encode(self, clip: Clip) -> Voice:
        rate, config = self._codec.sample_rate, self._model.config.speaker_encoder
        assert config is not None
        if clip.text is not None:
            _compare_lengths(spoken_seconds(clip.audio, rate), speaking_seconds(clip.text))
        with self.encoders.use() as (speaker_encoder, codec_encoder):
            embedding = speaker_encoder.embed(torch.from_numpy(resample(clip.audio, rate, config.sample_rate)))
            if not embedding.isfinite().all():
                raise GenerationError("The speaker encoder produced NaN. Check that its checkpoint is intact.")
            if clip.text is None:
                return Voice(embedding.cpu().numpy())
            codes = codec_encoder.encode(torch.from_numpy(np.pad(clip.audio, (0, clip.padding))).to(self._device))
            return self._checked(Voice(embedding.cpu().numpy(), codes.cpu().numpy(), clip.text))

    def checked_voice(self, request: SpeechRequest) -> Voice | None:
        if request.voice is None:
            return None
        voice = request.voice if isinstance(request.voice, Voice) else Voice.load(request.voice)
        return self._checked(Voice(voice.embedding) if request.xvector_only else voice)

    def _checked(self, voice: Voice) -> Voice:
        config, width = self._model.config, len(voice.embedding)
        if width != config.talker.width:
            raise InputError(
                f"The voice was prepared for a talker {width} wide, and this one is {config.talker.width} wide. "
                f"Use {BASE_BY_WIDTH.get(width, 'the checkpoint that made it')}, or prepare it again with this one."
            )
        codes = min(config.first_codes, config.depth_vocabulary)
        if voice.codes is not None and (voice.codes.shape[1] != config.codebooks or voice.codes.max() >= codes):
            raise InputError(
                f"The voice's codes are not this model's {config.codebooks} codebooks of {codes}. "
                "Prepare it again with this checkpoint and its own codec."
            )
        return voice


def _load_encoders(
    model: Qwen3TTS, codec: Qwen3TTSCodecConfig, codec_source: WeightSource, device: torch.device
) -> tuple[SpeakerEncoder, MimiEncoder]:
    assert model.config.speaker_encoder is not None
    return (
        SpeakerEncoder(model.config.speaker_encoder, WeightReader(model.source, device, torch.float32)),
        MimiEncoder(codec.encoder(), WeightReader(codec_source, device, torch.float32)),
    )


def _compare_lengths(spoken: float, written: float) -> None:
    """A transcript that misses part of its recording is a known cause of endless noise."""
    shorter, longer = sorted((spoken, written))
    if longer > max(MISMATCH * shorter, shorter + MISMATCH_SECONDS):
        log.warning(
            "input.ref_text is far too %s for input.ref_audio: it takes about %.1f s to say, and the recording has "
            "%.1f s of sound. Give exactly the words that it says, or use input.xvector_only=true.",
            *("short" if written < spoken else "long", written, spoken),
        )
