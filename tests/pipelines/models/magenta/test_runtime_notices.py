"""TensorFlow Lite's own notice stays off the terminal."""

import os
import subprocess
import sys

from stepgraph.pipelines.models.magenta.runtime_notices import without_runtime_notices
from tests.music import MODEL
from tests.support import ROOT


def test_a_prompt_is_encoded_in_silence():
    script = f"""
from pathlib import Path
from stepgraph.pipelines.models.magenta.musiccoca import MusicCoCa
MusicCoCa(Path({str(MODEL)!r})).embed_text("input.prompt", "jazz")
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_all_else_that_is_written_meanwhile_is_passed_on(capfd):
    with without_runtime_notices():
        os.write(2, b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\nERROR: The graph is damaged.\n")
    os.write(2, b"later\n")
    assert capfd.readouterr().err == "ERROR: The graph is damaged.\nlater\n"
