"""Whole steps on the compiled kernels for a CPU, with the features that change how a step is built or loaded."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import (
    CheckpointError,
    NumbaKernels,
    PerLayer,
    Qwen3TTS,
    SpeechRequest,
    TopP,
    TorchKernels,
    WindowedCache,
)
from stepgraph.components.graph.step import Span, joined_runs
from stepgraph.components.kernels import choice
from stepgraph.components.kernels.base import tensors_of
from stepgraph.components.kernels.cpu import planning
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.layers.decoder import Layer
from stepgraph.components.loading import weights
from stepgraph.components.loading.file_table import FileTable
from stepgraph.components.loading.weights import WeightReader
from stepgraph.pipelines.tasks.divergence import measure_divergence
from tests.components.loading.test_adapters import save_adapter_of_tensors
from tests.support import (
    CACHES,
    POLICIES,
    TINY,
    TINY_WIDE,
    NeverEnds,
    assert_same_speech,
    case_output,
    case_request,
    engine_of,
    tiny_talker,
)

REQUESTS = [
    SpeechRequest(text, seed=seed, min_frames=frames, max_frames=frames)
    for seed, (text, frames) in enumerate([("The first boat is in.", 9), ("Two.", 4), ("And a third.", 6)])
]
WRAPPING = WindowedCache(window=12, pin_prompt=False)
ADAPTED = "talker.model.layers.0.mlp.down_proj"


@pytest.fixture
def threads(monkeypatch):
    """Three threads share every operation, however small."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(planning, "LEAST_TASK_VALUES", 1)
    monkeypatch.setattr(planning, "LEAST_TASK_PRODUCTS", 1)


def speeches_of(model, **options):
    with tiny_talker(model, **options) as talker:
        return talker.generate(REQUESTS)


def adapter_in(folder):
    save_adapter_of_tensors(folder, {ADAPTED: Qwen3TTS(TINY_WIDE).source.shapes[f"{ADAPTED}.weight"]})
    return folder


@pytest.mark.parametrize(
    ("policy", "cache", "rows", "quantize", "own_sampler", "is_adapted"),
    [
        (POLICIES["eager"], CACHES["static"], 3, "int8", False, False),
        (POLICIES["eager"], WRAPPING, 1, None, True, True),
        (POLICIES["whole_step"], WRAPPING, 2, "int8", False, True),
        (POLICIES["whole_step"], CACHES["flash"], 3, None, True, False),
        (POLICIES["per_stage"], CACHES["static"], 1, "int8", True, False),
        (POLICIES["per_stage"], CACHES["flash"], 2, None, False, True),
        (POLICIES["per_layer"], WRAPPING, 3, None, False, False),
        (PerLayer(resident_gb=0), CACHES["static"], 2, "int8", True, True),
    ],
)
def test_features_together_give_the_twins_speech(
    policy, cache, rows, quantize, own_sampler, is_adapted, threads, tmp_path, monkeypatch
):
    monkeypatch.setattr(choice, "PlainKernels", lambda reference: PlainKernels())  # whose int8 products are exact
    model = Qwen3TTS(TINY_WIDE, quantize=quantize, adapter=adapter_in(tmp_path) if is_adapted else None)
    options = {"cache": cache, "sampler": NeverEnds() if own_sampler else TopP(top_p=0.9)}
    got = speeches_of(model, kernels=NumbaKernels(), graph=policy, rows=rows, **options)
    expected = speeches_of(model, kernels=TorchKernels(), graph=POLICIES["eager"], **options)
    for speech, twins in zip(got, expected, strict=True):
        assert_same_speech([speech], twins.codes, twins.audio)


def test_two_pipelines_speak_side_by_side(threads):
    def speak(_):
        with tiny_talker(kernels=NumbaKernels()) as talker:
            return talker.generate(case_request("english"))

    with ThreadPoolExecutor(2) as pool:
        for speech in pool.map(speak, range(2)):
            assert_same_speech([speech], *case_output("english"))


def test_a_divergence_run_sees_every_draw_in_int8():
    talker = tiny_talker(Qwen3TTS(TINY, quantize="int8"), rows=2)
    talker.close()
    metrics = measure_divergence(talker, NumbaKernels(), REQUESTS[1:2], 2, None)
    assert 0 < metrics["kl_divergence"] < 0.01


def launches_of(talker):
    """How many launches of a whole program a step takes."""
    return sum(isinstance(run, Span) for run in joined_runs(engine_of(talker).runner.steps[1, 1].step.segments))


def test_each_stack_is_one_launch_unless_a_sampler_comes_between_its_passes():
    with tiny_talker() as talker:
        assert launches_of(talker) == 2
    with tiny_talker(sampler=NeverEnds()) as talker:
        assert launches_of(talker) == talker.model.codebooks


def test_a_layer_that_computes_with_torch_is_not_passed_over(monkeypatch):
    run = Layer.run

    def run_and_shift(layer, kernels, hidden, *rest, **options):
        run(layer, kernels, hidden, *rest, **options)
        hidden += 0.5

    monkeypatch.setattr(Layer, "run", run_and_shift)
    with tiny_talker(kernels=NumbaKernels()) as talker:
        assert launches_of(talker) == 0
        got = talker.generate(REQUESTS)
    for speech, twins in zip(got, speeches_of(TINY, kernels=TorchKernels()), strict=True):
        np.testing.assert_array_equal(speech.codes, twins.codes)


def test_matrices_stay_in_bfloat16_unless_an_adapter_has_changed_them(tmp_path):
    with tiny_talker(Qwen3TTS(TINY_WIDE, adapter=adapter_in(tmp_path))) as talker:
        first = engine_of(talker).runner.network.backbone.layers[0]
        assert (first.up.weight.dtype, first.down.weight.dtype) == (torch.bfloat16, torch.float32)
        compact_bytes = talker.info.weight_bytes
    with tiny_talker(TINY_WIDE, kernels=TorchKernels()) as talker:
        assert {tensor.dtype for tensor in tensors_of(engine_of(talker).runner.network.backbone)} == {torch.float32}
        assert compact_bytes < talker.info.weight_bytes


def test_only_a_compact_reader_narrows_and_only_what_loses_nothing():
    reader = WeightReader(None, torch.device("cpu"), torch.float32, may_compact=True)
    exact = torch.randn(4, 8).bfloat16().float()
    assert reader.packed(exact).weight.dtype == torch.float32
    assert reader.compact().packed(exact).weight.dtype == torch.bfloat16
    assert reader.compact().packed(exact + 1e-6).weight.dtype == torch.float32
    assert replace(reader, may_compact=False).compact().packed(exact).weight.dtype == torch.float32


def test_a_large_tensor_is_read_in_pieces(monkeypatch):
    source = Qwen3TTS(TINY).source
    reader = WeightReader(source, torch.device("cpu"), torch.float32)
    whole = reader.read(f"{ADAPTED}.weight")
    monkeypatch.setattr(weights, "COPIED_BYTES", 5 * whole[0].nbytes)
    assert torch.equal(reader.read(f"{ADAPTED}.weight"), whole)


@pytest.mark.parametrize("policy", ["eager", "whole_step"])
def test_a_table_that_stays_in_its_file_outlives_the_files_name(policy, checkpoint, monkeypatch):
    monkeypatch.setattr(weights, "LARGE_TABLE", 1)
    with tiny_talker(checkpoint, graph=POLICIES[policy]) as talker:
        assert isinstance(engine_of(talker).runner.network.text_table, FileTable)
        shutil.copy(TINY_WIDE / "model.safetensors", checkpoint / "new")
        (checkpoint / "new").replace(checkpoint / "model.safetensors")
        assert_same_speech([talker.generate(case_request("english"))], *case_output("english"))


def test_writing_over_that_file_fails_the_request_and_says_why(checkpoint, monkeypatch):
    monkeypatch.setattr(weights, "LARGE_TABLE", 1)
    with tiny_talker(checkpoint).load() as talker:
        os.truncate(checkpoint / "model.safetensors", 100)
        with pytest.raises(CheckpointError, match="was written over"):
            talker.generate(REQUESTS[0])
