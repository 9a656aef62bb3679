import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT


def test_the_real_shapes_compile_for_hopper_with_pdl_within_a_small_cards_shared_memory():
    pytest.importorskip("triton")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.components.kernels.compile_real_shapes", "90"]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    names, shared_bytes, waits = zip(*json.loads(run.stdout), strict=True)
    assert set(names) == {
        *("project_few", "project_many", "attend_one", "attend_many", "attend_part", "merge_parts"),
        *("extend", "normalize", "sample", "score_block", "draw_scored", "gate", "place_heads"),
    }
    assert max(shared_bytes) <= 99 * 1024
    assert all(waits)
