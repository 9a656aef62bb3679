"""CSM-1B in `transformers`, with static caches and compiled: `python -m benchmarks.csm_peer`.

It has random weights at the real shapes, in bfloat16. The time is for the codes alone, with no codec.
"""

import statistics
import sys
import time
from pathlib import Path

import torch
from transformers import CsmConfig, CsmForConditionalGeneration

FRAMES, PROMPT_TOKENS, WARM_UPS, REPEATS = 125, 16, 2, 3


def main(go_file=None):
    """With a `go_file`, it compiles at once and times only when that exists, so that it can have the card alone."""
    with torch.device("cuda"):
        model = CsmForConditionalGeneration(CsmConfig()).to(torch.bfloat16).eval()
    for config in (model.generation_config, model.depth_decoder.generation_config):
        config.update(cache_implementation="static", do_sample=True, temperature=0.9, top_k=50)
    model.generation_config.update(max_length=PROMPT_TOKENS + FRAMES, max_new_tokens=None)
    ids = torch.randint(1000, (1, PROMPT_TOKENS), device="cuda")

    def ms_per_frame():
        torch.cuda.synchronize()
        start = time.perf_counter()
        codes = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids))
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start) / codes.shape[1]

    print("warm-ups:", [round(ms_per_frame(), 2) for _ in range(WARM_UPS)], flush=True)
    compiled = [hasattr(part, "_compiled_call") for part in (model, model.depth_decoder)]
    while go_file and not Path(go_file).exists():
        time.sleep(0.1)
    times = [ms_per_frame() for _ in range(REPEATS)]
    print(f"{torch.cuda.get_device_name()}: {statistics.median(times):.2f} ms a frame; compiled: {compiled}")


if __name__ == "__main__":
    main(*sys.argv[1:])
