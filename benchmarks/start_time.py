"""From starting the command's process to its first audio, with these overrides: on a new machine, and from then on.

python -m benchmarks.start_time model.checkpoint=DIR
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 5  # after the one that compiles the kernels
COMMAND = """
import time
from stepgraph.cli.main import main
from stepgraph.pipelines.tasks.writer import OutputWriter

add = OutputWriter.add
OutputWriter.add = lambda writer, chunk: (print("chunk at", time.time()), add(writer, chunk))
main()
"""


def first_audio(overrides, kernels):
    """Seconds from the process's start, and milliseconds from its request."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-c", COMMAND, f"hydra.run.dir={folder}", *overrides]
        started, environment = time.time(), os.environ | {"TRITON_CACHE_DIR": kernels}
        output = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True, env=environment).stdout
        metrics = json.loads(Path(folder, "result.json").read_text())["metrics"]
    return round(float(re.search(r"chunk at (\S+)", output)[1]) - started, 2), metrics["first_audio_ms"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        print(f"with no kernel compiled: {first_audio(sys.argv[1:], cache)[0]} s", flush=True)
        runs = [first_audio(sys.argv[1:], cache) for _ in range(RUNS)]
    for unit, values in zip(("s from the start", "ms from the request"), zip(*runs, strict=True), strict=True):
        print(f"{statistics.median(values)} {unit}, the median of {values}")
