"""Speech judged by its words: the small voice's sentences, and what Whisper base hears."""

import re
from functools import cache

import soxr

from tests.support import ROOT, fetched

DATA = ROOT / "tests" / "data" / "small-voice"
SENTENCES = (DATA / "sentences.txt").read_text(encoding="utf-8").splitlines()
WHISPER = "openai/whisper-base"
MOST_WORD_ERRORS = 0.06  # through `transformers`, the small voice has 3%
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@cache
def fetch_trained_models():
    fetched(
        "import stepgraph; stepgraph.Talker(stepgraph.SmallVoice(), device='cpu')\n"
        f"from stepgraph.components.audio.transcribing import find_whisper; find_whisper('whisper', {WHISPER!r})"
    )


@cache
def _whisper():
    from transformers import AutoProcessor, WhisperForConditionalGeneration

    from stepgraph.components.audio.transcribing import find_whisper

    folder = find_whisper("whisper", WHISPER)
    return AutoProcessor.from_pretrained(folder), WhisperForConditionalGeneration.from_pretrained(folder)


def heard_in(clips, rate=24000):
    """A transcript of each clip, which has up to 30 s."""
    processor, model = _whisper()
    assert max(map(len, clips)) <= 30 * rate
    texts = []
    for first in range(0, len(clips), 8):
        batch = [soxr.resample(clip, rate, 16000) for clip in clips[first : first + 8]]
        features = processor(batch, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
        texts += processor.batch_decode(model.generate(**features, language="en"), skip_special_tokens=True)
    return texts


def words_of(text):
    """Whisper writes digits where it likes."""
    return " ".join(re.findall("[a-z']+", re.sub(r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower())))


def word_error_rate(texts, clips):
    import jiwer

    return jiwer.wer(list(map(words_of, texts)), list(map(words_of, heard_in(clips))))
