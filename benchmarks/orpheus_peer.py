"""Orpheus 3B in `transformers`, with a static cache and compiled: `python -m benchmarks.orpheus_peer`.

It has random weights at the real shapes, in bfloat16, and samples as Orpheus does. The time is for the tokens alone,
with no codec.
"""

import statistics
import sys
import time
from pathlib import Path

import torch
import yaml
from transformers import AutoModelForCausalLM, LlamaConfig

FRAMES, TOKENS_PER_FRAME, PROMPT_TOKENS, WARM_UP_FRAMES, REPEATS = 40, 7, 20, 2, 3
CONFIG = yaml.safe_load((Path(__file__).parents[1] / "conf/model/orpheus_3b.yaml").read_text())["dummy"]["config"]


def main(go_file=None, device="cuda"):
    """With a `go_file`, it compiles at once and times only when that exists, so that it can have the card alone."""
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**CONFIG), dtype=torch.bfloat16).eval()
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 0, "top_p": 0.8, "repetition_penalty": 1.3}
    cache = {"cache_implementation": "static", "max_cache_len": PROMPT_TOKENS + FRAMES * TOKENS_PER_FRAME}
    model.generation_config.update(**sampling, **cache, eos_token_id=None, pad_token_id=0)
    ids = torch.randint(1000, (1, PROMPT_TOKENS), device=device)

    def ms_per_frame(frames):
        start = time.perf_counter()
        tokens = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=frames * TOKENS_PER_FRAME
        ).cpu()
        return 1e3 * (time.perf_counter() - start) * TOKENS_PER_FRAME / (tokens.shape[1] - PROMPT_TOKENS)

    print("warm-ups:", [round(ms_per_frame(frames), 2) for frames in (FRAMES, WARM_UP_FRAMES)], flush=True)
    while go_file and not Path(go_file).exists():
        time.sleep(0.1)
    times = [round(ms_per_frame(FRAMES), 2) for _ in range(REPEATS)]
    print(f"{statistics.median(times)} ms a frame, of {times}; compiled: {hasattr(model, '_compiled_call')}")


if __name__ == "__main__":
    main(*sys.argv[1:])
