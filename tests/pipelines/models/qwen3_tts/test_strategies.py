"""Every policy with every cache, on the tiny talker."""

from dataclasses import replace

import numpy as np
import pytest

from stepgraph import Eager, InputError, PerLayer, SpeechRequest, StaticCache, TopK, TopP, WindowedCache
from tests.support import (
    CACHES,
    ENGINES,
    POLICIES,
    STRATEGIES,
    assert_same_speech,
    case_output,
    case_request,
    engine_of,
    first_sequence,
    tiny_talker,
)

REQUESTS = [
    SpeechRequest("The first boat is in.", seed=1, min_frames=5, max_frames=5, sampler=TopK(temperature=1.5, top_k=9)),
    SpeechRequest(
        "Two.", speaker="vivian", seed=2, min_frames=6, max_frames=6, sampler=TopP(top_p=0.8, depth={"temperature": 2})
    ),
]


@pytest.fixture(scope="module")
def fresh_eager():
    outputs = {}

    def output(request_number, place, kernels):
        key = request_number, place, type(kernels)
        if key not in outputs:
            with tiny_talker(device=place, graph=Eager(), kernels=kernels) as talker:
                outputs[key] = talker.generate(REQUESTS[request_number])
        return outputs[key].codes, outputs[key].audio

    return output


@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
@pytest.mark.parametrize(("place", "kernels"), ENGINES)
def test_requests_back_to_back_equal_fresh_eager_runs_and_the_original(place, kernels, policy, cache, fresh_eager):
    """The codec's graphs are captured and replayed under the same policy, beside the frame's."""
    with tiny_talker(device=place, graph=policy, cache=cache, kernels=kernels) as talker:
        for number, request in enumerate(REQUESTS):
            assert_same_speech([talker.generate(request)], *fresh_eager(number, place, kernels))
        assert_same_speech([talker.generate(case_request("english"))], *case_output("english"))
        assert (talker.info.graph, talker.info.cache) == (policy.name, cache.name)
        assert bool(talker.info.streamed_bytes) == (getattr(policy, "resident_gb", None) == 0)


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_captures_what_its_name_says(name):
    with tiny_talker(graph=POLICIES[name], cache=CACHES["static"]) as talker:
        runner = engine_of(talker).runner.steps[1, 1]
        stages, segments = len(runner.step.stages), len(runner.step.segments)
        assert len(runner.graphs) == {"eager": 0, "whole_step": 1, "per_stage": stages, "per_layer": segments}[name]
        assert segments > 2 * stages > 2


def test_only_the_backbone_streams():
    with tiny_talker(graph=PerLayer(resident_gb=0)) as talker:
        network = engine_of(talker).runner.network
        assert all(layer.streamed for layer in network.backbone.layers)
        assert not any(layer.streamed for layer in network.heads[-1].depth.layers)


@pytest.mark.parametrize("pin", [True, False])
def test_a_window_equals_static_until_it_wraps_and_then_goes_on_past_any_capacity(device, pin):
    request = replace(case_request("one_token"), min_frames=40, max_frames=40)
    with tiny_talker(device=device, graph=Eager(), cache=StaticCache(capacity=64)) as talker:
        static, prompt = talker.generate(request).codes, first_sequence(talker, request).prompt.positions
    with tiny_talker(device=device, cache=WindowedCache(window=16, capacity=16, pin_prompt=pin)) as talker:
        speech = talker.generate(request)
        with pytest.raises(InputError, match=r"cache\.capacity is 16"):
            talker.check(SpeechRequest("1" * 30, stream_text=True))
    unwrapped = 16 - prompt + 1
    assert (unwrapped > 2, len(speech.codes), speech.finish_reason) == (True, 40, "max_frames")
    np.testing.assert_array_equal(speech.codes[:unwrapped], static[:unwrapped])
    assert not np.array_equal(speech.codes, static)
