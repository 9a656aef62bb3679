"""Scoring what `task=evaluate` spoke, from the run's `audio.wav`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from ...components.audio.recording import Recording, read_recording
from ...components.audio.resampling import resample
from ...components.audio.speaker_verifier import SpeakerVerifier
from ...components.audio.whisper import SAMPLE_RATE
from ...components.progress import ProgressMeter
from ...components.text.lexicon import LexiconSource
from ...components.text.word_errors import seed_tts_error_rate
from ...components.tracking.tracker import Metrics
from ...components.tracking.utterances import Utterance, clip_of
from ..speech.proofreader import Proofreader, SpeechSample
from ..speech.reference import LONGEST_RECORDING_SECONDS
from .intervals import with_interval

BATCHES_AT_ONCE = 8  # of Whisper's, whose sound is in memory together


def score_words(
    utterances: Sequence[Utterance],
    audio: Path,
    proofreader: Proofreader,
    lexicon: LexiconSource | None = None,
    normalized: Collection[Utterance] = (),
) -> Metrics:
    """Fill in each utterance's language, transcript and errors. One with no sound has lost all its words.

    The numbers of the `normalized` ones were spelled out for the model.
    """
    size = BATCHES_AT_ONCE * proofreader.clips_at_once
    with ProgressMeter("transcribing", len(utterances)) as progress:
        for first in range(0, len(utterances), size):
            batch = utterances[first : first + size]
            samples = [
                SpeechSample(_heard(audio, each), SAMPLE_RATE, each.text, each.language, lexicon, each in normalized)
                for each in batch
            ]
            for each, hearing in zip(batch, proofreader.listen(samples), strict=True):
                each.transcript = hearing.transcript
                each.language = hearing.language
                each.errors = hearing.errors
                each.words = hearing.words
            progress.advance(len(batch))
    return with_interval("word_error_rate", *zip(*((each.errors, each.words) for each in utterances), strict=True)) | {
        "word_error_rate_by_sentence": float(np.mean([each.errors / each.words for each in utterances])),
        "cut_or_looped": float(np.mean([each.finish_reason not in ("end", "failed") for each in utterances])),
        "failed_requests": float(np.mean([each.finish_reason == "failed" for each in utterances])),
    }


def seed_tts_rate(utterances: Sequence[Utterance]) -> Metrics:
    """Return the mean of scored utterances' rates by Seed-TTS-eval's own rules, where those cover their language."""
    rates = [seed_tts_error_rate(each.text or "", each.transcript or "", each.language or "") for each in utterances]
    covered = [rate for rate in rates if rate is not None]
    return {"seed_tts_word_error_rate": float(np.mean(covered))} if covered else {}


def score_speakers(clones: Mapping[Utterance, Recording], audio: Path, verifier: SpeakerVerifier) -> Metrics:
    """Fills in each one's similarity to its recording. One with no sound has 0."""
    with ProgressMeter("comparing speakers", len(clones)) as progress:
        for each, recording in clones.items():
            each.speaker_similarity = 0.0
            if each.seconds:
                reference = read_recording("input.ref_audio", recording, SAMPLE_RATE, LONGEST_RECORDING_SECONDS)
                each.speaker_similarity = verifier.similarity(_heard(audio, each), reference)
            progress.advance(1)
    return with_interval("speaker_similarity", [each.speaker_similarity or 0 for each in clones], [1] * len(clones))


def _heard(audio: Path, utterance: Utterance) -> np.ndarray:
    if not utterance.seconds:
        return np.zeros(0, np.float32)
    samples, rate = clip_of(audio, utterance.start, utterance.seconds)
    return resample(samples.mean(1), rate, SAMPLE_RATE)
