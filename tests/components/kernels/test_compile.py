import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("card", "setup", "kernels"),
    [
        ("86", "model=qwen3_tts_1.7b model.quantize=int8", "attend_many attend_one extend normalize project_batch"),
        ("120", "pipeline=lm cache=flash", "attend_part draw_scored merge_parts normalize project_batch project_few"),
    ],
)
def test_real_shapes_compile_for_a_small_card_within_its_shared_memory(card, setup, kernels):
    """The script's whole list takes minutes for each card."""
    pytest.importorskip("triton")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.components.kernels.compile_real_shapes", card, setup]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (run.returncode, kernels in run.stdout) == (0, True), run.stdout + run.stderr
