"""`model.quantize=int8` on every family."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from benchmarks import int8_quality
from stepgraph.cli.assemble import build_pipeline, build_requests
from stepgraph.components.kernels import choice
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.loading.weights import WeightReader
from tests import dialogues, music, songs
from tests.support import QUICK, TINY_CODEC, TINY_WIDE, composed, fetched, results

BRIEF_SONG = ["score.mode=none", "flow.steps=1", "cache.capacity=640", "input.style=folk", "input.lyrics=La la"]


@given(st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 40), st.sampled_from([torch.float32, torch.bfloat16]))
def test_each_weight_is_within_half_a_step_of_its_own_row(seed, outputs, inputs, dtype):
    generator = torch.Generator().manual_seed(seed)
    sizes = 10.0 ** torch.randint(-6, 4, (outputs, 1), generator=generator) * (torch.arange(outputs)[:, None] != 1)
    weight = (torch.randn(outputs, inputs, generator=generator) * sizes).to(dtype)
    linear = WeightReader(None, weight.device, dtype, int8=True).packed(weight)
    assert linear.weight.dtype == torch.int8
    assert ((linear.weight * linear.scale[:, None] - weight).abs() <= 0.5001 * linear.scale[:, None]).all()
    assert linear.weight.abs().amax(1).tolist() == [0 if row == 1 else 127 for row in range(outputs)]


class Widening:
    """A reader's `packed` that keeps the rounding, in float32."""

    def __init__(self, packed):
        self._packed = packed

    def __get__(self, reader, kind):
        def packed(weight, bias=None):
            linear = self._packed(reader, weight, bias)
            return type(linear)(linear.weight * linear.scale[:, None], bias) if reader.int8 else linear

        return packed


@pytest.mark.parametrize(
    ("device", "kernels"), [("cpu", "torch"), pytest.param("cuda", "triton", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize("family", ["talker", "dialogue", "music", "song"])
def test_int8_gives_what_its_rounded_weights_would_from_fewer_bytes_and_streams_too(
    family, device, kernels, yue2, monkeypatch
):
    overrides = {
        "talker": [*QUICK, f"model.checkpoint={TINY_WIDE}", f"codec.checkpoint={TINY_CODEC}"],
        "dialogue": [*dialogues.QUICK, "cache.capacity=208"],
        "music": music.QUICK,
        "song": ["pipeline=song", f"model.checkpoint={yue2}", f"codec.checkpoint={songs.VAE}", *BRIEF_SONG],
    }[family]
    overrides = [*overrides, f"device={device}", f"kernels={kernels}", "dtype=float32", "model.quantize=int8"]

    monkeypatch.setattr(choice, "PlainKernels", lambda reference: PlainKernels())  # the quick product has a twin test

    def run(*policy):
        config = composed(*overrides, *policy, "max_frames=4", "min_frames=4")
        with build_pipeline(config) as pipeline:
            return pipeline.generate(build_requests(config, pipeline, {})[0]).codes, pipeline.info

    (codes, info), (streamed, streamed_info) = run("graph=eager"), run("graph=per_layer", "graph.resident_gb=0")
    monkeypatch.setattr(WeightReader, "packed", Widening(WeightReader.packed))
    widened, widened_info = run("graph=eager")
    np.testing.assert_array_equal(codes, widened)
    np.testing.assert_array_equal(codes, streamed)
    assert (info.quantize, streamed_info.streamed_bytes > 0) == ("int8", True)
    share = 0.9 if family == "music" else 0.6  # the tiny music model is mostly codec
    assert info.weight_bytes_per_frame < share * widened_info.weight_bytes_per_frame


def test_the_command_reports_it_and_refuses_another_kind(command, tmp_path):
    status, output, errors = command(*QUICK, "model.quantize=int8")
    (result,) = results(tmp_path).values()
    assert (status, result["quantize"], "model.quantize=int8" in output, errors) == (0, "int8", True, "")
    assert "Give int8" in command(*QUICK, "model.quantize=int4")[2]


@pytest.mark.parametrize("is_plain", [True, False])
def test_a_trained_models_perplexity_rises_by_under_one_in_a_hundred(is_plain):
    fetched("import stepgraph; stepgraph.CausalLM()")
    own, rounded, agreement = int8_quality.compare(windows=1, tokens=512, is_plain=is_plain)
    assert (own < 30, own != rounded, rounded < 1.01 * own, agreement > 0.9) == (True,) * 4
