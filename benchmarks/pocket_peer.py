"""Pocket TTS beside the makers' `pocket-tts` package, on one random checkpoint of the real shapes.

python -m benchmarks.pocket_peer [--device cuda] [--variant NAME] [--stored-as float32] [--rows 64]

Both speak one sentence in a saved voice, for a fixed number of frames. A time is from the text to the last sample, so
it includes the prefill and the codec. The engines take turns, each in a new process with its own thread settings.
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

TEXT = "The harbour was quiet that morning, and the first ferry left a long silver line on the water."
FRAME_SECONDS = 0.08
VOICE_SECONDS = 10
NEVER = 1000.0  # as the threshold of stopping

Speak = Callable[[], Iterator[int]]  # yields the samples of each chunk


def makers(options: argparse.Namespace, is_int8: bool) -> tuple[Speak, int]:
    import yaml

    from benchmarks.pocket_reference import load

    config = yaml.safe_load((options.folder / "config.yaml").read_text(encoding="utf-8"))
    model = load(options.folder, config, eos_threshold=NEVER, quantize=is_int8).to(options.device)
    model._estimate_max_gen_len = lambda tokens: options.frames
    state = model.get_state_for_audio_prompt(options.folder / "embeddings" / "alba.safetensors")
    return lambda: (len(chunk.cpu()) for chunk in model.generate_audio_stream(state, TEXT)), model.sample_rate


def ours(options: argparse.Namespace, is_int8: bool, rows: int) -> tuple[Speak, int]:
    from stepgraph import PocketTTS, SpeechRequest, Talker

    model = PocketTTS(options.folder, quantize="int8" if is_int8 else None)
    talker = Talker(model, device=options.device, rows=rows).load()
    lengths = {"min_frames": options.frames, "max_frames": options.frames}
    requests = [SpeechRequest(TEXT, seed=seed, **lengths) for seed in range(rows)]
    if rows > 1:
        return lambda: (len(speech.audio) for speech in talker.generate(requests)), talker.sample_rate
    return lambda: (len(chunk.audio) for chunk in talker.stream(requests[0])), talker.sample_rate


def time_engine(options: argparse.Namespace) -> None:
    """Print each repeat's multiple of real time and its milliseconds to the first sound. One more warms up."""
    name, weights, rows = options.engine
    is_int8 = weights == "int8"
    speak, rate = makers(options, is_int8) if name == "pocket-tts" else ours(options, is_int8, int(rows))
    timings = []
    for _ in range(1 + options.repeats):
        start = time.perf_counter()
        chunks = speak()
        samples = next(chunks)
        first_sound = time.perf_counter() - start
        samples += sum(chunks)
        assert samples == int(rows) * round(options.frames * FRAME_SECONDS * rate)
        timings.append((samples / rate / (time.perf_counter() - start), 1e3 * first_sound))
    print(json.dumps(timings[1:]))


def compare(options: argparse.Namespace) -> None:
    import torch

    from benchmarks.pocket_reference import makers_config, write_checkpoint

    if not (options.folder / "config.yaml").is_file():
        write_checkpoint(
            options.folder, makers_config(options.variant), getattr(torch, options.stored_as), VOICE_SECONDS
        )
    engines = [("pocket-tts", "default", "1"), ("stepgraph", "default", "1")]
    if options.device == "cpu":  # the package's int8 runs only there
        engines += [("pocket-tts", "int8", "1"), ("stepgraph", "int8", "1")]
    if options.rows > 1:
        engines.append(("stepgraph", "default", str(options.rows)))
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--folder", str(options.folder), "--engine"]
    timings = defaultdict(list)
    for _ in range(options.rounds):
        for engine in engines:
            output = subprocess.run([*command, *engine], stdout=subprocess.PIPE, text=True, check=True).stdout
            timings[engine] += json.loads(output.splitlines()[-1])
    for (name, weights, rows), runs in timings.items():
        speeds, first_sounds = zip(*runs, strict=True)
        first_sound = f"; first sound {statistics.median(first_sounds):.0f} ms" if rows == "1" else ""
        print(
            f"{name:10} {weights:7} {rows:>3} row(s): {statistics.median(speeds):6.1f} times real time, "
            f"from {min(speeds):.1f} to {max(speeds):.1f}{first_sound}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--variant", default="english")
    parser.add_argument("--stored-as", choices=["bfloat16", "float32"], default="bfloat16", help="in the weights' file")
    parser.add_argument("--rows", type=int, default=1, help="also time a batch of so many requests")
    parser.add_argument("--frames", type=int, default=75)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="in each round")
    parser.add_argument("--folder", type=Path, help="keep the checkpoint here, and use one that is here already")
    parser.add_argument("--engine", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.getLogger("pocket_tts").setLevel(logging.ERROR)  # it warns of each speech that is cut at its length
    with tempfile.TemporaryDirectory() as scratch:
        arguments.folder = arguments.folder or Path(scratch)
        (time_engine if arguments.engine else compare)(arguments)
