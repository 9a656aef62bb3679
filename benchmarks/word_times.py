"""How far the times in a book's `words.srt` are from those of a forced alignment, on the small voice.

    python -m benchmarks.word_times [KEY=VALUE ...]

The book has the small voice's 40 test sentences, two to a paragraph, in its two voices by turns. The reference is
another kind of model than Whisper: wav2vec 2.0, whose letters are aligned with the known text in steps of 20 ms.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from torchaudio.functional import forced_align, merge_tokens
from transformers import AutoModelForCTC, AutoProcessor

from stepgraph.components.audio.whisper import SAMPLE_RATE, clip_of
from tests.listening import SENTENCES, WHISPER, words_of
from tests.support import ROOT

ALIGNER = "facebook/wav2vec2-base-960h"
STEP_SECONDS = 0.02


def make_book(folder, keys):
    pairs = [" ".join(SENTENCES[first : first + 2]) for first in range(0, len(SENTENCES), 2)]
    paragraphs = [f'<voice name="{number % 2}">{pair}</voice>' for number, pair in enumerate(pairs)]
    (folder / "book.txt").write_text("\n\n".join(paragraphs))
    book = [f"input.text_file={folder / 'book.txt'}", f"hydra.run.dir={folder}", f"task.asr={WHISPER}"]
    subprocess.run([sys.executable, ROOT / "run.py", "model=small_voice", "logger=none", *book, *keys], check=True)


def written_times(folder):
    """Return the start and the end of each word in `words.srt`, in seconds."""
    clocks = re.findall(r"(\d+):(\d+):(\d+),(\d+)", (folder / "words.srt").read_text())
    return (np.array(clocks, float) @ [3600, 60, 1, 0.001]).reshape(-1, 2)


def aligned_times(folder):
    """Return the start of each word's first letter and the end of its last, in seconds."""
    processor = AutoProcessor.from_pretrained(ALIGNER)
    model = AutoModelForCTC.from_pretrained(ALIGNER)
    audio, rate = soundfile.read(folder / "audio.wav", dtype="float32")
    prose = (folder / "prose.txt").read_text()
    times = []
    for piece in json.loads((folder / "result.json").read_text())["pieces"]:
        words = words_of(prose[piece["text_start"] : piece["text_end"]]).upper().split()
        clip = clip_of(audio[round(piece["start"] * rate) : round(piece["end"] * rate)], rate)
        with torch.inference_mode():
            logits = model(**processor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt")).logits
        letters = torch.tensor([processor.tokenizer(" ".join(words)).input_ids])
        path, scores = forced_align(logits.log_softmax(-1), letters)
        spans = merge_tokens(path[0], scores[0])
        first = 0
        for word in words:
            steps = spans[first].start, spans[first + len(word) - 1].end
            times.append(piece["start"] + STEP_SECONDS * np.array(steps))
            first += len(word) + 1
    return np.array(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make_book(Path(name), sys.argv[1:])
        errors = 1000 * (written_times(Path(name)) - aligned_times(Path(name)))
    for label, each in zip(("starts", "ends"), errors.T, strict=True):
        median, most = np.percentile(np.abs(each), [50, 95])
        bias = np.median(each)
        print(f"{len(each)} {label}: median error {median:.0f} ms, 95th percentile {most:.0f} ms, bias {bias:+.0f} ms")
