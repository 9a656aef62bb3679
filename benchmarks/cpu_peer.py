"""The official `qwen-tts` on a CPU, in float32: `python -m benchmarks.cpu_peer CHECKPOINT [FRAMES]`.

It needs the `qwen-tts-hf` package. The time is from the text to the last sample.
"""

import statistics
import sys
import time

import torch
from qwen_tts import Qwen3TTSModel
from transformers import MimiConfig

TEXT = "The harbour was quiet that morning, and the first ferry left a long silver line on the water."
FRAME_SECONDS, REPEATS = 0.08, 3


def main(checkpoint, frames=40):
    MimiConfig.rope_theta = 10000.0  # it reads this, which transformers 5 keeps elsewhere
    model = Qwen3TTSModel.from_pretrained(checkpoint, dtype=torch.float32)

    def ms_per_frame(frames):
        start = time.perf_counter()
        (audio,), rate = model.generate_custom_voice(TEXT, "ryan", "English", max_new_tokens=frames + 1)
        return 1e3 * (time.perf_counter() - start) * rate * FRAME_SECONDS / len(audio)

    ms_per_frame(2)
    times = [round(ms_per_frame(int(frames))) for _ in range(REPEATS)]
    print(f"{statistics.median(times)} ms a frame, of {times}")


if __name__ == "__main__":
    main(*sys.argv[1:])
