"""A recording to speak in the voice of."""

import logging

import numpy as np
import torch

from ...components.audio.recording import read_recording
from ...components.audio.silence import spoken_seconds, trim_silence
from ...components.audio.whisper import Whisper, clip_of, find_whisper
from ...components.codecs.base import Codec
from ...components.errors import CheckpointUnavailableError, InputError
from ...components.files import stamp_of
from ...components.runtime.memory import free_unused_memory
from ...components.text.pace import speaking_seconds
from ...components.text.sentences import has_speech, has_words
from ...components.text.ssml import without_tags
from .request import SpeechRequest
from .voice import Voice

log = logging.getLogger(__name__)

LONGEST_RECORDING_SECONDS = 60
"""The built-in speech models clone recordings of up to this many seconds."""

KEPT_REFERENCES = 32
MISMATCH, MISMATCH_SECONDS = 2.5, 3  # a transcript is suspect when it is out by both this factor and this much


class Reference:
    """A request's recording, which has been read and checked on the host. A `SpeechModel` is given it to encode."""

    def __init__(
        self, request: SpeechRequest, codec: Codec, has_embeddings: bool, needs_transcript: bool = True
    ) -> None:
        assert request.ref_audio is not None
        self.has_codes = not request.xvector_only
        """This says whether the voice needs the recording's codes, which it does not under `xvector_only`."""
        self.has_words = self.has_codes and (needs_transcript or bool(request.ref_text))
        """This says whether the voice will have a transcript."""
        self.text = request.ref_text and without_tags(request.ref_text)
        """The text is the transcript that the request gave. With None, Whisper finds any words that are needed."""
        self.voice: Voice | None = None  # once it is encoded
        self._remedy = "Give the words that input.ref_audio says" + (
            ", or clone without them by input.xvector_only=true." if has_embeddings else "."
        )
        if self.has_words and self.text is not None and not has_speech(self.text):
            raise InputError(f"input.ref_text is empty. {self._remedy}")
        self.rate = codec.encoder_sample_rate or codec.sample_rate
        """The samples have this rate, in Hz, which is the one that the codec's encoder reads."""
        audio = read_recording("input.ref_audio", request.ref_audio, self.rate, LONGEST_RECORDING_SECONDS)
        """The recording is mono float32 `[samples]`, trimmed if the request asks for that."""
        self.audio = trim_silence(audio, self.rate) if request.ref_trim else audio
        self.padded = np.pad(self.audio, (0, round((request.ref_pad_seconds or 0) * self.rate)))
        """This is `audio` followed by the request's `ref_pad_seconds` of silence."""
        self.frames = -(-len(self.padded) * codec.sample_rate // (self.rate * codec.samples_per_frame))
        """The padded recording makes this many of the codec's frames."""
        try:
            self._whisper = find_whisper("input.whisper", request.whisper) if self.has_words and not self.text else None
        except CheckpointUnavailableError as error:
            message = f"input.ref_text is not set, so Whisper must find the words, but {error} {self._remedy}"
            raise InputError(message) from None

    def transcript(self, device: torch.device) -> str | None:
        """None is for a voice that needs no words. Whisper is as large as the model, so it is let go at once."""
        if not self.has_words:
            return None
        if self._whisper is None:
            self._warn_of_mismatch()
            return self.text
        whisper = Whisper(self._whisper, device)
        clip = clip_of(self.audio, self.rate)
        (heard,) = whisper.transcribe([clip], [whisper.language_in(clip)])
        del whisper
        free_unused_memory()
        if not has_words(heard):
            raise InputError(f"Whisper heard no word in input.ref_audio. {self._remedy}")
        return heard

    def _warn_of_mismatch(self) -> None:
        """A transcript that misses part of its recording is a known cause of endless noise."""
        spoken, written = spoken_seconds(self.audio, self.rate), speaking_seconds(self.text or "")
        shorter, longer = sorted((spoken, written))
        if longer > max(MISMATCH * shorter, shorter + MISMATCH_SECONDS):
            log.warning(
                "input.ref_text is far too %s for input.ref_audio: it takes about %.1f s to say, and the recording has "
                "%.1f s of sound. Give exactly the words that it says.",
                *("short" if written < spoken else "long", written, spoken),
            )


class References:
    """Those of the files that were used last, so that many requests read and encode a recording once."""

    def __init__(self) -> None:
        self._kept: dict[tuple, Reference] = {}  # last used last

    def read(self, request: SpeechRequest, codec: Codec, has_embeddings: bool, needs_transcript: bool) -> Reference:
        if (stamp := stamp_of(request.ref_audio)) is None:
            return Reference(request, codec, has_embeddings, needs_transcript)
        options = request.ref_text, request.xvector_only, request.ref_pad_seconds, request.ref_trim
        key = stamp, codec, str(request.whisper), *options
        reference = self._kept.pop(key, None) or Reference(request, codec, has_embeddings, needs_transcript)
        self._kept = dict([*self._kept.items(), (key, reference)][-KEPT_REFERENCES:])
        return reference
