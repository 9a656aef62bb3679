"""Speech judged by its words: the small voice's sentences, and what Whisper base hears."""

import re
from functools import cache

import numpy as np
import soxr

from stepgraph.components.text.word_errors import word_errors
from tests.support import ROOT, fetched

DATA = ROOT / "tests" / "data" / "small-voice"
SENTENCES = (DATA / "sentences.txt").read_text(encoding="utf-8").splitlines()
WHISPER = "openai/whisper-base"
TINY_WHISPER = "openai/whisper-tiny"
MOST_WORD_ERRORS = 0.06  # in running speech
# The gate has a speaker and a sentence for each turn. `benchmarks.word_errors --gate` measures the original on them.
GATE_TURNS = [(number // 10, text) for number, text in enumerate(SENTENCES[:20])]
ORIGINAL_WORD_ERRORS = 0.063  # of `transformers` 5.27: the mean of four seeds, which gave 4.9% to 8.6%
GATE_MARGIN = 0.03  # five of the 163 words, which covers what another seed changes
RATE, WINDOW_SECONDS, PAUSE_SECONDS = 24000, 30, 0.5
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@cache
def fetch_trained_models():
    fetched(
        "import stepgraph; stepgraph.Talker(stepgraph.SmallVoice(), device='cpu')\n"
        f"from stepgraph.components.audio.whisper import find_whisper; find_whisper('whisper', {WHISPER!r})"
    )


def fetch_tiny_whisper():
    fetched(f"from stepgraph.model_tools import find_whisper; find_whisper('whisper', {TINY_WHISPER!r})")


@cache
def _whisper():
    from transformers import AutoProcessor, WhisperForConditionalGeneration

    from stepgraph.components.audio.whisper import find_whisper

    folder = find_whisper("whisper", WHISPER)
    return AutoProcessor.from_pretrained(folder), WhisperForConditionalGeneration.from_pretrained(folder)


def heard_in(clips):
    """A transcript of each clip, which has up to 30 s."""
    processor, model = _whisper()
    assert max(map(len, clips)) <= WINDOW_SECONDS * RATE
    texts = []
    for first in range(0, len(clips), 8):
        batch = [soxr.resample(clip, RATE, 16000) for clip in clips[first : first + 8]]
        features = processor(batch, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
        texts += processor.batch_decode(model.generate(**features, language="en"), skip_special_tokens=True)
    return texts


def words_of(text):
    """Whisper writes digits where it likes."""
    return " ".join(re.findall("[a-z']+", re.sub(r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower())))


def passages_of(clips):
    """The clips in order, with a pause after each, and as many at a time as Whisper hears at once."""
    passages = [np.zeros(0, np.float32)]
    for clip in (np.pad(clip, (0, int(PAUSE_SECONDS * RATE))) for clip in clips):
        fits = len(passages[-1]) + len(clip) <= WINDOW_SECONDS * RATE
        passages.append(np.concatenate([passages.pop(), clip]) if fits else clip)
    return passages


def word_error_rate(texts, clips, apart=False):
    """Returns the rate of running speech, or of sentences that Whisper hears `apart`, each with no context."""
    if apart:
        pairs = zip(texts, heard_in(clips), strict=True)
    else:
        pairs = [(" ".join(texts), " ".join(heard_in(passages_of(clips))))]
    spellings = _whisper()[0].tokenizer.english_spelling_normalizer
    errors, words = np.sum([word_errors(text, heard, "en", spellings) for text, heard in pairs], axis=0)
    return errors / words
