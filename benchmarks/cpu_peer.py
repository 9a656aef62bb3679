"""Qwen3-TTS on a CPU, beside other engines on the same checkpoint, text and number of frames.

python -m benchmarks.cpu_peer CHECKPOINT [FRAMES]                     the official `qwen-tts`, in float32
python -m benchmarks.cpu_peer CHECKPOINT [FRAMES] --c-engine BINARY   stepgraph and gabriele-mastrapasqua/qwen3-tts

The first needs the `qwen-tts-hf` package. In the second, the engines take turns, and each run is the first request of
a new process. Every time is from the text to the last sample, so it includes the prefill and the codec.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TEXT = "The harbour was quiet that morning, and the first ferry left a long silver line on the water."
FRAME_SECONDS = 0.08
OFFICIAL_REPEATS = 3


class Timing(NamedTuple):
    ms_per_frame: float
    first_audio_ms: float
    peak_gb: float  # resident, of the whole process
    other_load: float  # the cores that other processes kept busy meanwhile


def time_official(checkpoint: str, frames: int) -> None:
    import torch
    from qwen_tts import Qwen3TTSModel
    from transformers import MimiConfig

    MimiConfig.rope_theta = 10000.0  # it reads this, which transformers 5 keeps elsewhere
    model = Qwen3TTSModel.from_pretrained(checkpoint, dtype=torch.float32)

    def ms_per_frame(frames: int) -> float:
        start = time.perf_counter()
        (audio,), rate = model.generate_custom_voice(TEXT, "ryan", "English", max_new_tokens=frames + 1)
        return 1e3 * (time.perf_counter() - start) * rate * FRAME_SECONDS / len(audio)

    ms_per_frame(2)
    times = [round(ms_per_frame(frames)) for _ in range(OFFICIAL_REPEATS)]
    print(f"{statistics.median(times)} ms a frame, of {times}")


def busy_seconds() -> float:
    """Return the time that all of Linux's cores have spent on programs."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def run_process(command: list[str]) -> tuple[str, float, float]:
    """Return what a command wrote, its peak memory in GB, and the load of other processes while it ran."""
    start = time.perf_counter()
    busy_before = busy_seconds()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed:\n{output}")
    others = busy_seconds() - busy_before - usage.ru_utime - usage.ru_stime
    return output, usage.ru_maxrss * 1024 / 1e9, max(others, 0) / (time.perf_counter() - start)


def time_stepgraph(checkpoint: str, frames: int, is_int8: bool, kernels: str) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        request = [f"input.text={TEXT}", "input.speaker=ryan", "input.language=English"]
        lengths = [f"min_frames={frames}", f"max_frames={frames}"]
        model = [f"model.checkpoint={checkpoint}", f"model.quantize={'int8' if is_int8 else 'null'}"]
        engine = ["device=cpu", f"kernels={kernels}", "logger=none", f"hydra.run.dir={folder}"]
        _, peak_gb, load = run_process([sys.executable, str(ROOT / "run.py"), *request, *lengths, *model, *engine])
        metrics = json.loads(Path(folder, "result.json").read_text())["metrics"]
    return Timing(metrics["ms_per_frame"], metrics["first_audio_ms"], peak_gb, load)


def time_c_engine(binary: str, checkpoint: str, frames: int, is_int8: bool) -> Timing:
    """Its figures are the ones that it prints, which leave out loading as ours do. Its first chunk has ten frames."""
    with tempfile.TemporaryDirectory() as folder:
        request = ["-t", TEXT, "-s", "ryan", "-l", "English", "-m", str(frames), "--seed", "1"]
        threads = len(os.sched_getaffinity(0))
        engine = ["-d", checkpoint, "-j", str(threads), "-o", f"{folder}/audio.wav", *["--int8"] * is_int8]
        output, peak_gb, load = run_process([binary, *request, *engine])
    real_time_factor = float(re.search(r"RTF ([\d.]+)", output)[1])
    first_audio_ms = float(re.search(r"TTFA: (\d+) ms", output)[1])
    return Timing(1e3 * FRAME_SECONDS * real_time_factor, first_audio_ms, peak_gb, load)


def compare(binary: str, checkpoint: str, frames: int, rounds: int, kernels: list[str]) -> None:
    timings = defaultdict(list)
    for _ in range(rounds):
        for is_int8 in (False, True):
            weights = "int8" if is_int8 else "default"
            timings[f"{weights}, the C engine"].append(time_c_engine(binary, checkpoint, frames, is_int8))
            for name in kernels:
                timings[f"{weights}, kernels={name}"].append(time_stepgraph(checkpoint, frames, is_int8, name))
    for name, runs in timings.items():
        median = Timing(*map(statistics.median, zip(*runs, strict=True)))
        print(
            f"{name:24} {median.ms_per_frame:4.0f} ms a frame, of {[round(run.ms_per_frame) for run in runs]}; "
            f"first audio {median.first_audio_ms:.0f} ms; {median.peak_gb:.2f} GB; other load {median.other_load:.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("frames", type=int, nargs="?", default=40)
    parser.add_argument("--c-engine", metavar="BINARY")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kernels", nargs="+", default=["auto"])
    options = parser.parse_args()
    if options.c_engine is None:
        time_official(options.checkpoint, options.frames)
    else:
        compare(options.c_engine, options.checkpoint, options.frames, options.rounds, options.kernels)
