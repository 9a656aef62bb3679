"""VoxCPM2 beside its makers' package, in one run: `python -m benchmarks.voxcpm_peer`.

Install theirs with `pip install --no-deps voxcpm einops librosa`. Both sides have random weights at the real shapes,
in bfloat16 with a float32 codec, and make as many frames. The time is from the text to the sound on the host.
The makers' side is compiled with CUDA graphs, as their `optimize=True` does, and decodes once, at the end. It has no
batches, so many requests take it as long as they do one after another.
"""

import argparse
import statistics
import time
from contextlib import redirect_stderr
from dataclasses import replace
from io import StringIO
from types import SimpleNamespace

import torch

from stepgraph import SpeechRequest, Talker
from stepgraph.cli.assemble import build
from stepgraph.components.loading.tokenizer import DummyTokenizer
from tests.support import composed

TEXT = "The old farmer cleaned the broken window before breakfast, and the queen opened the wooden door on Monday."
FRAME_SECONDS = 0.16
WARM_UPS = 2
CONTEXT = 32_768


def makers_config():
    """Return the real sizes, with the keys that the makers' classes need and that change no shape."""
    config = composed("model=voxcpm2")["model"]["dummy"]["config"]
    factors = [1.0] * (config["lm_config"]["kv_channels"] // 2)
    rope = {"type": "longrope", "long_factor": factors, "short_factor": factors}
    config["lm_config"] |= {
        **{"bos_token_id": 1, "eos_token_id": 2, "scale_emb": 12, "dim_model_base": 256, "scale_depth": 1.4},
        "max_position_embeddings": CONTEXT,
        "rope_scaling": rope | {"original_max_position_embeddings": CONTEXT},
    }
    config["dit_config"]["cfm_config"] = {}
    return config


def median_seconds(run, repeats):
    """`run` returns only when its sound is on the host."""
    times = []
    for _ in range(WARM_UPS + repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UPS:])


def time_makers(config, device, frames, repeats):
    """Return the seconds of one request."""
    from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
    from voxcpm.modules.audiovae import AudioVAEV2

    config = VoxCPMConfig.model_validate(config)
    with torch.device(device):
        vae = AudioVAEV2(config.audio_vae_config)
        model = VoxCPM2Model(config, SimpleNamespace(vocab={}), vae, device=device)
    model.to(torch.bfloat16).audio_vae.float()
    model.text_tokenizer = DummyTokenizer(config.lm_config.vocab_size).encode
    model.eval().optimize()

    def speak():
        with redirect_stderr(StringIO()):  # its progress bar
            audio = model.generate(TEXT, min_len=frames, max_len=frames, retry_badcase_ratio_threshold=frames)
        assert audio.shape[-1] == frames * config.patch_size * vae.decode_chunk_size

    return median_seconds(speak, repeats)


def time_ours(config, device, frames, repeats, rows):
    """Return the seconds of so many requests at once."""
    settings = composed("model=voxcpm2", "model.weights=random")
    settings["model"]["dummy"]["config"] = config
    request = SpeechRequest(TEXT, min_frames=frames, max_frames=frames)
    requests = [replace(request, seed=seed) for seed in range(rows)]
    with Talker(build(settings, "model"), device=device, rows=rows) as talker:

        def speak():
            assert all(len(speech.codes) == frames for speech in talker.generate(requests))

        return median_seconds(speak, repeats)


def main(config, device, frames, repeats, rows):
    sound = frames * FRAME_SECONDS
    alone = sound / time_ours(config, device, frames, repeats, 1)
    together = rows * sound / time_ours(config, device, frames, repeats, rows)
    makers = sound / time_makers(config, device, frames, repeats)
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else device}, {frames} frames a request")
    print(f"voxcpm: {makers:.1f}x real time, for one request or for {rows} in turn")
    print(f"stepgraph, one request: {alone:.1f}x real time, {alone / makers:.1f}x voxcpm")
    print(f"stepgraph, {rows} requests: {together:.1f}x real time, {together / alone:.1f}x one request's sound")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--frames", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rows", type=int, default=64)
    main(makers_config(), **vars(parser.parse_args()))
