"""A job's peak memory on a CPU."""

import sys

import numpy as np
import pytest
import torch

from stepgraph.components.runtime.memory import PeakMemory


def peak_of_a_job(megabytes):
    peak = PeakMemory(torch.device("cpu"))
    np.ones(megabytes * 10**6, np.uint8)
    return peak.megabytes()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can reset a process's peak.")
def test_what_an_earlier_job_used_or_left_behind_is_no_part_of_a_later_one_s_peak():
    first = peak_of_a_job(100)
    assert peak_of_a_job(400) == pytest.approx(first + 300, abs=30)
    left_behind = np.ones(200 * 10**6, np.uint8)
    assert peak_of_a_job(100) == pytest.approx(first, abs=30)
    del left_behind
