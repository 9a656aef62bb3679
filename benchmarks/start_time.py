"""Seconds from starting the command's process to its first audio, for each of a few runs with these overrides.

python -m benchmarks.start_time model.checkpoint=DIR
"""

import re
import subprocess
import sys
import tempfile
import time

RUNS = 4  # the first compiles the kernels, if no earlier run has
COMMAND = """
import time
from stepgraph.cli.main import main
from stepgraph.pipelines.tasks.writer import OutputWriter

add = OutputWriter.add
OutputWriter.add = lambda writer, chunk: (print("chunk at", time.time()), add(writer, chunk))
main()
"""


def seconds_to_first_audio(overrides):
    with tempfile.TemporaryDirectory() as folder:
        started = time.time()
        line = [sys.executable, "-c", COMMAND, f"hydra.run.dir={folder}", *overrides]
        output = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
    return float(re.search(r"chunk at (\S+)", output)[1]) - started


if __name__ == "__main__":
    for _ in range(RUNS):
        print(f"{seconds_to_first_audio(sys.argv[1:]):.2f} s", flush=True)
