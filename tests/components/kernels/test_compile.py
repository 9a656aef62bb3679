import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT


def report_for(card, *setups):
    """The script checks the card's shared memory, and that every kernel waits if the card has PDL."""
    pytest.importorskip("triton")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "benchmarks.compile_real_shapes", card, *setups]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_the_real_shapes_compile_for_hopper_with_pdl():
    """These setups reach every kernel. The script's whole list takes minutes for each card."""
    setups = ("cache=windowed", "pipeline=song", "model.quantize=int8 batch.rows=32", "model=voxcpm2")
    names = re.search(r"memory: (.*)", report_for("90", "--few", *setups))[1]
    assert set(names.split()) == {
        *("gemv", "split_k", "gemm", "attend_decode", "attend_prefill", "attend_part", "merge_parts"),
        *("extend", "normalize", "sample", "score_block", "draw_scored", "gate", "place_heads"),
        *("attend_grouped", "add_and_normalize", "swap_history", "advance", "attend_and_project", "embed", "locate"),
        *("held_gemm", "convolve_depthwise", "convolve_narrow", "convolve_wide", "convolve_unit", "split_weights"),
        *("int8_gemm", "widen", "attend_in_warp", "attend_within_rows", "wide_gemm", "step_flow"),
    }


def test_the_default_talker_s_and_the_song_s_kernels_fit_a_small_card_s_shared_memory():
    kib, names = re.search(r"at most (\S+) of .*: (.*)", report_for("86", "pipeline=talker", "pipeline=song")).groups()
    assert {"gemv", "gemm", "attend_decode", "attend_prefill", "gate"} <= set(names.split())
    assert float(kib) <= 99


@pytest.mark.parametrize(
    ("card", "setup", "kernels"),
    [
        (
            "86",
            "pipeline=lm model.quantize=int8",
            "attend_prefill attend_decode draw_scored normalize split_k gemv",
        ),
        ("120", "pipeline=lm cache=flash", "attend_part draw_scored merge_parts normalize split_k gemv"),
    ],
)
def test_real_shapes_compile_for_a_small_card_within_its_shared_memory(card, setup, kernels):
    assert set(kernels.split()) <= set(report_for(card, setup).split())
