"""Scoring what `task=evaluate` spoke, from the run's `audio.wav`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from ...components.audio.recognition import CLIPS_AT_ONCE, WINDOW_SECONDS, Recognizer, SpeakerVerifier
from ...components.audio.recording import Recording, read_recording
from ...components.audio.resampling import resample
from ...components.audio.transcribing import SAMPLE_RATE
from ...components.text.word_errors import language_by_script, word_errors
from ...components.tracking.tracker import Metrics
from ...components.tracking.utterances import Utterance, clip_of
from ..speech.reference import LONGEST_SECONDS
from .intervals import with_interval


def score_words(utterances: Sequence[Utterance], audio: Path, whisper: Path, device: torch.device) -> Metrics:
    """Fills in each one's language, transcript and errors. One with no sound has lost all its words."""
    recognizer, groups = Recognizer(whisper, device), defaultdict(list)
    for each in utterances:
        known = recognizer.code_of(each.language) or language_by_script(each.text)
        each.language = known or (recognizer.language_in(_heard(audio, each)) if each.seconds else "en")
        if each.seconds:
            groups[each.language, each.seconds > WINDOW_SECONDS].append(each)
    with tqdm(desc="transcribing", total=len(utterances), leave=False, disable=None) as progress:
        for (language, _), group in groups.items():
            for first in range(0, len(group), size := CLIPS_AT_ONCE[device.type]):
                batch = group[first : first + size]
                transcripts = recognizer.transcribe([_heard(audio, each) for each in batch], language)
                for each, transcript in zip(batch, transcripts, strict=True):
                    each.transcript = transcript
                progress.update(len(batch))
    for each in utterances:
        each.errors, each.words = word_errors(each.text, each.transcript, each.language, recognizer.spellings)
    return with_interval("word_error_rate", *zip(*((each.errors, each.words) for each in utterances), strict=True)) | {
        "word_error_rate_by_sentence": float(np.mean([each.errors / each.words for each in utterances])),
        "cut_or_looped": float(np.mean([each.finish_reason not in ("end", "failed") for each in utterances])),
        "failed_requests": float(np.mean([each.finish_reason == "failed" for each in utterances])),
    }


def score_speakers(clones: Mapping[Utterance, Recording], audio: Path, verifier: SpeakerVerifier) -> Metrics:
    """Fills in each one's similarity to its recording. One with no sound has 0."""
    for each, recording in tqdm(clones.items(), desc="comparing speakers", leave=False, disable=None):
        each.speaker_similarity = 0.0
        if each.seconds:
            reference = read_recording("input.ref_audio", recording, SAMPLE_RATE, LONGEST_SECONDS)
            each.speaker_similarity = verifier.similarity(_heard(audio, each), reference)
    return with_interval("speaker_similarity", [each.speaker_similarity or 0 for each in clones], [1] * len(clones))


def _heard(audio: Path, utterance: Utterance) -> np.ndarray:
    samples, rate = clip_of(audio, utterance.start, utterance.seconds)
    return resample(samples.mean(1), rate, SAMPLE_RATE)
