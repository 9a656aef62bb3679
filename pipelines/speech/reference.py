"""A recording to speak in the voice of."""

import logging

import numpy as np

from ...components.audio.recording import read_recording
from ...components.audio.silence import spoken_seconds, trim_silence
from ...components.codecs.base import Codec
from ...components.errors import InputError
from ...components.text.pace import speaking_seconds
from ...components.text.sentences import has_speech
from .request import SpeechRequest

log = logging.getLogger(__name__)

LONGEST_SECONDS = 60  # 750 of the cache's 2,048 positions
MISMATCH, MISMATCH_SECONDS = 2.5, 3  # a transcript is suspect when it is out by both this factor and this much


class Reference:
    """A request's, read and checked on the host alone."""

    def __init__(self, request: SpeechRequest, codec: Codec, has_embeddings: bool) -> None:
        assert request.ref_audio is not None
        self.text = None if request.xvector_only else request.ref_text or ""  # None is for the embedding alone
        if self.text is not None and not has_speech(self.text):
            raise InputError(
                "input.ref_text is empty or not set. Give the words that input.ref_audio says"
                + (", or clone without them by input.xvector_only=true." if has_embeddings else ".")
            )
        self.rate = codec.sample_rate
        audio = read_recording("input.ref_audio", request.ref_audio, self.rate, LONGEST_SECONDS)
        self.audio = trim_silence(audio, self.rate) if request.ref_trim else audio
        self.padded = np.pad(self.audio, (0, round((request.ref_pad_seconds or 0) * self.rate)))  # as in context
        self.frames = -(-len(self.padded) // codec.samples_per_frame)

    def warn_of_mismatch(self) -> None:
        """A transcript that misses part of its recording is a known cause of endless noise."""
        spoken, written = spoken_seconds(self.audio, self.rate), speaking_seconds(self.text or "")
        shorter, longer = sorted((spoken, written))
        if longer > max(MISMATCH * shorter, shorter + MISMATCH_SECONDS):
            log.warning(
                "input.ref_text is far too %s for input.ref_audio: it takes about %.1f s to say, and the recording has "
                "%.1f s of sound. Give exactly the words that it says.",
                *("short" if written < spoken else "long", written, spoken),
            )
