"""Greedy float32 output equals the original's."""

import pytest

from stepgraph import AutoKernels, Eager, TorchKernels, WholeStep
from tests.support import CASES, DATA, assert_same_speech, case_output, case_request, tiny_talker

ENGINES = [
    pytest.param("cpu", AutoKernels, "numba", id="cpu-numba"),
    pytest.param("cpu", TorchKernels, "torch", id="cpu"),
    pytest.param("cuda", AutoKernels, "triton", id="cuda-triton", marks=pytest.mark.gpu),
    pytest.param("cuda", TorchKernels, "torch", id="cuda-torch", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize("checkpoint_name", sorted({case["checkpoint"] for case in CASES.values()}))
@pytest.mark.parametrize("policy", [Eager, WholeStep])
@pytest.mark.parametrize(("place", "kernels", "kernels_name"), ENGINES)
def test_requests_one_after_another_equal_the_original(place, kernels, kernels_name, policy, checkpoint_name):
    with tiny_talker(DATA / checkpoint_name, place, graph=policy(), kernels=kernels()) as talker:
        for name, case in CASES.items():
            if case["checkpoint"] == checkpoint_name:
                speech = talker.generate(case_request(name))
                assert_same_speech([speech], *case_output(name))
                assert (speech.finish_reason, speech.sample_rate) == (case["finish_reason"], 24000)
        assert (talker.info.kernels, talker.info.graph) == (kernels_name, policy.name)
