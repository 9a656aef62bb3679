import math
from dataclasses import replace

import pytest

from stepgraph import Greedy, InputError, TopK, TopP
from stepgraph.components.sampling.samplers import SamplingValues

OWN = SamplingValues(temperature=0.9, top_k=50, top_p=1.0, repetition_penalty=1.05)


def test_values_not_given_are_the_models_own():
    assert TopK().first_values(OWN) == OWN
    assert TopK().first_values(replace(OWN, top_p=0.8)).top_p == 1
    assert TopP().first_values(OWN).top_p == TopP().head_values("depth", OWN).top_p == 0.95
    assert TopP().first_values(replace(OWN, top_p=0.8)).top_p == 0.8
    assert Greedy().first_values(OWN) == SamplingValues(0, 0, 1, 1.05)
    assert Greedy().head_values("depth", OWN).temperature == 0


def test_each_head_takes_its_own_values():
    sampler = TopP(temperature=0.5, penalty_window=8, depth={"top_k": 3, "top_p": None})
    assert sampler.first_values(OWN) == SamplingValues(0.5, 50, 0.95, 1.05, 8)
    assert sampler.head_values("depth", OWN) == replace(OWN, top_k=3, top_p=0.95)


@pytest.mark.parametrize(
    ("sampler", "values", "message"),
    [
        (TopK, {"temperature": -1}, "sampler.temperature is -1. Give a number from 0 to 100"),
        (TopK, {"temperature": math.nan}, "sampler.temperature is nan"),
        (TopK, {"temperature": "hot"}, "sampler.temperature is 'hot'"),
        (TopK, {"top_k": 2.5}, "sampler.top_k is 2.5"),
        (TopK, {"top_k": True}, "sampler.top_k is True"),
        (TopP, {"top_p": 0}, "sampler.top_p is 0"),
        (TopP, {"depth": {"top_p": 1.5}}, "sampler.depth.top_p is 1.5"),
        (TopK, {"depth": {"top_p": 0.5}}, "one of: temperature, top_k"),
        (Greedy, {"depth": {"top_k": 5}}, "takes no sampler.depth.top_k"),
        (Greedy, {"repetition_penalty": 0}, "sampler.repetition_penalty is 0"),
        (Greedy, {"penalty_window": 0}, "sampler.penalty_window is 0"),
    ],
)
def test_a_bad_value_is_named(sampler, values, message):
    with pytest.raises(InputError, match=message):
        sampler(**values)
