"""First audio for recordings that the process has not heard before, on the 1.7B Base's shapes with random weights.

python -m benchmarks.new_recordings [KEY=VALUE ...]

Each recording is noise of another length, with a transcript of about as many words as speech would have.
"""

import statistics
import sys
import time

import numpy as np

from stepgraph import SpeechRequest
from stepgraph.cli.assemble import build_pipeline
from tests.support import composed

RATE = 24_000
WORDS_A_SECOND = 2.5
SECONDS = (5, 10, 30)
REPEATS = 9


def first_audio_ms(pipeline, seconds):
    samples = round(seconds * RATE)
    noise = np.random.default_rng(samples).uniform(-0.1, 0.1, samples).astype(np.float32)
    transcript = "word " * round(WORDS_A_SECOND * seconds)
    request = SpeechRequest("The harbour was quiet that morning.", ref_audio=(noise, RATE), ref_text=transcript)
    begin = time.perf_counter()
    with pipeline.stream(request.cut_short(4)) as stream:
        next(stream)
        taken = time.perf_counter() - begin
        list(stream)
    return 1e3 * taken


def measure(pipeline):
    print(f"The process's first recording: {first_audio_ms(pipeline, 3):.0f} ms")
    for seconds in SECONDS:
        times = [first_audio_ms(pipeline, seconds + (repeat - REPEATS // 2) / 10) for repeat in range(REPEATS)]
        print(f"{seconds} s: a median of {statistics.median(times):.1f} ms, and at most {max(times):.1f}")


if __name__ == "__main__":
    with build_pipeline(composed("model=qwen3_tts_1.7b_base", "model.weights=random", *sys.argv[1:])) as loaded:
        measure(loaded.load())
