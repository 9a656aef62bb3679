"""A data set and a book, as the command makes them, on the 1.7B's shapes with random weights.

    python -m benchmarks.long_jobs [--sentences 5000] [--hours 10] batch|book|m4b [KEY=VALUE ...]

Random weights end their speech only by chance, so each text is stopped at its ordinary reading time, and the book's
pieces may not end sooner. Lengths are as mixed as the texts are. Those stops are no faults and nothing is made again,
so trained weights add what their bad pieces cost.
`batch` first runs task=benchmark at 256 rows. `m4b` encodes recorded speech, since noise takes an encoder longer.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepgraph.components.text.pace import speaking_seconds

ROOT = Path(__file__).resolve().parent.parent
MODEL = ["model=qwen3_tts_1.7b", "model.weights=random", "logger=none"]
WORDS = (ROOT / "tests" / "data" / "small-voice" / "sentences.txt").read_text().lower().replace(".", "").split()
CHAPTER_SECONDS = 1200


def sentence(draw):
    """Of 3 to 60 words, and 16 on average."""
    length = min(max(round(draw.lognormvariate(2.6, 0.6)), 3), 60)
    return " ".join(draw.choices(WORDS, k=length)).capitalize() + "."


def command(folder, name, *arguments):
    """Its output, its seconds, and its result if it has one."""
    begin, line = time.perf_counter(), [sys.executable, ROOT / "run.py", *MODEL, f"hydra.run.dir={folder / name}"]
    output = subprocess.run([*line, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output, flush=True)
    result = folder / name / "result.json"
    return output, time.perf_counter() - begin, json.loads(result.read_text()) if result.exists() else None


def batch(folder, options):
    draw = random.Random(0)
    (folder / "rows.jsonl").write_text(
        "\n".join(json.dumps({"text": sentence(draw)}) for _ in range(options.sentences))
    )
    timing = ["task=benchmark", "batch.rows=256", "task.repeats=3", "task.divergence=false"]
    _, _, result = command(folder, "benchmark", *timing, *options.keys)
    most = result["metrics"]["frames_per_s"] * result["audio_seconds"] / result["frames"]
    table = [f"task.requests_file={folder / 'rows.jsonl'}", f"task.output_dir={folder / 'data'}"]
    output, seconds, _ = command(folder, "batch", "task=batch", *table, *options.keys)
    rate = float(re.search(r"at (\S+)x real time", output)[1])
    print(
        f"task=batch: {rate:.0f}x real time, {rate / most:.0%} of task=benchmark's {most:.0f}x; {seconds:.1f} s in all"
    )


def book(folder, options):
    """Paragraphs of one to eight sentences. The hours are of speech, and the pauses come on top."""
    draw, paragraphs, seconds, chapters = random.Random(0), [], 0.0, 0
    while seconds < 3600 * options.hours:
        if seconds >= chapters * CHAPTER_SECONDS:
            paragraphs.append(f"Chapter {(chapters := chapters + 1)}")
        paragraphs.append(" ".join(sentence(draw) for _ in range(draw.randint(1, 8))))
        seconds += speaking_seconds(paragraphs[-1])
    (folder / "book.txt").write_text("\n\n".join(paragraphs))
    files = [f"input.text_file={folder / 'book.txt'}", f"output.path={folder / 'book.wav'}"]
    _, taken, result = command(folder, "book", *files, f"min_frames={round(seconds * 12.5)}", *options.keys)
    startup, hours = result["metrics"]["startup_s"], result["audio_seconds"] / 3600
    print(f"{hours:.2f} hours in {taken - startup:.1f} s from loaded to the process's exit, after {startup:.1f} s")


def m4b(folder, options):
    import numpy as np
    import soundfile

    from stepgraph.components.audio.export import check_export, export

    speech, rate = soundfile.read(ROOT / "tests" / "data" / "small-voice" / "recording.wav", dtype="int16")
    with soundfile.SoundFile(folder / "book.wav", "w", rate, 1) as file:
        for _ in range(round(60 * options.hours)):
            file.write(np.resize(speech, 60 * rate))
    begin, path = time.perf_counter(), folder / "book.m4b"
    export(folder / "book.wav", path, check_export("output.path", path, rate))
    seconds, megabytes = time.perf_counter() - begin, path.stat().st_size / 1e6
    print(f"{options.hours:g} hours as {megabytes:.0f} MB of M4B in {seconds:.1f} s, on {os.cpu_count()} cores")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sentences", type=int, default=5000)
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("job", choices=["batch", "book", "m4b"])
    parser.add_argument("keys", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"batch": batch, "book": book, "m4b": m4b}[options.job](Path(folder), options)
