"""How steps are bound to the persistent kernel, and whole pipelines that run through it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from stepgraph import (
    Eager,
    GenerationError,
    PerLayer,
    PerStage,
    SpeechRequest,
    StaticCache,
    Talker,
    TopK,
    TritonKernels,
    WholeStep,
)
from stepgraph.cli.assemble import build
from stepgraph.components.graph.step import Span, joined_runs
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.sampling.divergence import Probe
from stepgraph.pipelines.models.csm import CSMNetwork
from stepgraph.pipelines.tasks.divergence import measure_divergence
from tests.stacks import Sizes, backbone_pass
from tests.support import composed, engine_of

binding = pytest.importorskip("stepgraph.components.kernels.persistent.binding")
program = pytest.importorskip("stepgraph.components.kernels.persistent.program")

FRAMES = 20
REQUEST = SpeechRequest("Did the ferry go at noon?", seed=5, min_frames=FRAMES, max_frames=FRAMES)
STACK = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
MIMI = {"num_filters": 4, "hidden_size": 32, "intermediate_size": 32, "upsample_groups": 32, "num_hidden_layers": 1}
SMALL_CSM = {
    **STACK,
    "model_type": "csm",
    "num_hidden_layers": 3,
    "num_codebooks": 4,
    "text_vocab_size": 300,
    "depth_decoder_config": STACK | {"num_hidden_layers": 2},
    "codec_config": MIMI | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "num_quantizers": 4},
}
BUSY_PROCESS = """
import torch
x = torch.randn(4096, 4096, device="cuda")
print("ready", flush=True)
while True:
    (x @ x).sum().item()
"""


class EvenCodes(TopK):
    def adjust(self, logits):
        return logits.masked_fill(torch.arange(logits.shape[1], device=logits.device) % 2 == 1, -torch.inf)


class BindsOnly(PlainKernels):
    """Kernels that bind steps to the persistent kernel on a CPU, where the fixture `unlaunched` launches nothing."""

    def __init__(self, is_forced=True):
        super().__init__()
        self._binder = binding.PersistentBinder(is_forced=is_forced)
        self.persistent_use = self._binder.use

    def select(self, device, dtype):
        return self, []

    def bind_backbone(self, backbone):
        return self._binder.bind_backbone(backbone)

    def bind_depth(self, loop):
        return self._binder.bind_depth(loop, self.sample)


@pytest.fixture
def unlaunched(monkeypatch):
    """A list of the arguments of each launch, none of which takes place."""
    launches = []
    monkeypatch.setattr(binding, "suitable_card", lambda device: "NVIDIA H200")
    monkeypatch.setattr(program, "launch_kernel", lambda kernel, grid, *args, **_: launches.append(args))
    return launches


def small_talker(kernels, **options):
    config = composed("model=csm_1b", "model.weights=random")
    config["model"]["dummy"]["config"] = SMALL_CSM
    options = {"device": "cpu", "dtype": "bfloat16", "graph": Eager(), "cache": StaticCache(capacity=64)} | options
    return Talker(build(config, "model"), kernels=kernels, **options)


def real_talker(**options):
    config = composed("model=qwen3_tts_0.6b", "model.weights=random")
    options = {"device": "cuda", "kernels": TritonKernels(persistent=True)} | options
    return Talker(build(config, "model"), codec=build(config, "codec"), **options)


def launches_of(talker, policy, rows=1):
    """How many operations each launch of the persistent kernel has, in one step."""
    graphs = policy.cut(engine_of(talker).runner.steps[rows, 1].step)
    return [run.end - run.first for graph in graphs for run in joined_runs(graph) if isinstance(run, Span)]


def test_a_policy_decides_how_many_operations_share_a_launch(unlaunched):
    with small_talker(BindsOnly(), rows=3) as talker:
        assert launches_of(talker, WholeStep()) == [3, 12]  # each depth pass has two layers, a head and a draw
        assert launches_of(talker, PerStage()) == [3, 4, 4, 4]
        assert launches_of(talker, PerLayer()) == [1, 1, 1, *[1, 1, 2] * 3]
        assert launches_of(talker, WholeStep(), rows=3) == [3, 14]  # six tokens take two passes
        assert talker.info.persistent == {"backbone": [1, 2, 3], "depth": [1, 2, 3]}
        bytes_read = engine_of(talker).runner.steps[3, 1].step.bytes_read
    with small_talker(None) as talker:
        assert engine_of(talker).runner.bytes_read == bytes_read
        assert talker.info.persistent == {}


def test_a_custom_sampler_or_a_probe_ends_a_launch_at_every_head(unlaunched):
    with small_talker(BindsOnly(), sampler=EvenCodes()) as talker:
        assert launches_of(talker, WholeStep()) == [3, 3, 3, 3]
    with small_talker(Probe(BindsOnly(), FRAMES)) as talker:
        assert launches_of(talker, WholeStep()) == [3, 3, 3, 3]


@pytest.mark.parametrize(("hooked_heads", "launches"), [(None, [3, 3, 3, 3]), ((0,), [3, 12]), ((2,), [3, 7, 4])])
def test_a_launch_ends_at_each_head_that_the_network_follows(unlaunched, monkeypatch, hooked_heads, launches):
    followed = []
    monkeypatch.setattr(CSMNetwork, "after_head", lambda network, index, rows: followed.append(index))
    monkeypatch.setattr(CSMNetwork, "hooked_heads", hooked_heads)
    with small_talker(BindsOnly()) as talker:
        assert launches_of(talker, WholeStep()) == launches
        talker.generate(replace(REQUEST, min_frames=1, max_frames=1))
    assert followed == list(hooked_heads or range(4))


def test_every_launch_empties_all_the_mailboxes_that_it_uses_and_uses_none_twice(unlaunched):
    from stepgraph.components.kernels.persistent.operations import PLACES

    with small_talker(BindsOnly(), rows=3) as talker, torch.inference_mode():
        for step in engine_of(talker).runner.steps.values():
            for graph in (*WholeStep().cut(step.step), *PerLayer().cut(step.step)):
                for span in filter(lambda run: isinstance(run, Span), joined_runs(graph)):
                    span()
    assert len(unlaunched) > 40
    for table, first, end, mailboxes, first_box, _ in unlaunched:
        rows = table[first:end]
        starts, sizes = rows[:, PLACES["output_box"]], rows[:, PLACES["target_bytes"]]
        assert (mailboxes == -1).all()
        assert rows[:, PLACES["input_box"]].min() == first_box
        assert (starts + sizes).max() - first_box + program.FLAG_BYTES.value == mailboxes.nbytes
        assert all(start + size <= later for (start, size), (later, _) in pairwise(zip(starts, sizes, strict=True)))


def test_a_stack_that_was_asked_for_and_does_not_fit_is_reported(unlaunched):
    with small_talker(BindsOnly(), rows=12) as talker:
        assert talker.info.persistent["depth"] == [1, 2, 3, 4, 6, 8]
        assert sum("more than 8 tokens" in notice for notice in talker.info.notices) == 2
    with small_talker(BindsOnly(), dtype="float32") as talker:
        assert talker.info.persistent == {}
        assert sum("not bfloat16" in notice for notice in talker.info.notices) == 2
        assert len(talker.generate(replace(REQUEST, min_frames=2, max_frames=2)).codes) == 2


def test_by_default_a_shape_that_was_never_measured_takes_the_other_kernels(unlaunched):
    with small_talker(BindsOnly(is_forced=False)) as talker:
        assert talker.info.persistent == {}
        assert not any("persistent" in notice for notice in talker.info.notices)


@pytest.mark.parametrize(
    ("card", "rows", "capacity", "is_bound"),
    [("NVIDIA H200", 2, 2048, True), ("NVIDIA H100", 1, 2048, False), ("NVIDIA H200", 1, 4096, False)],
)
def test_by_default_a_measured_shape_takes_it_only_on_the_measured_card_and_contexts(
    monkeypatch, card, rows, capacity, is_bound
):
    monkeypatch.setattr(binding, "suitable_card", lambda device: card)
    sizes = Sizes(width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072)
    backbone = backbone_pass(sizes, [5] * rows, torch.device("cpu"), layers=1, capacity=capacity)
    assert (BindsOnly(is_forced=False).bind_backbone(backbone) is not None) == is_bound
    assert BindsOnly(is_forced=False).bind_backbone(replace(backbone, cache_size_varies=True)) is None


@pytest.mark.gpu
def test_the_record_says_which_stacks_it_ran(hopper, command, tmp_path):
    settings = ["model.weights=random", "logger=none", "max_frames=3", "kernels.persistent=true", "hydra.run.dir=run"]
    status, output, _ = command("input.text=Hello.", *settings)
    assert status == 0
    assert "persistent backbone and depth" in output
    assert json.loads((tmp_path / "run" / "result.json").read_text())["persistent"] == {"backbone": [1], "depth": [1]}


@pytest.mark.gpu
def test_every_policy_gives_the_same_sound_with_the_draws_inside_the_kernel(hopper):
    sounds = []
    for policy in (WholeStep(), PerStage(), PerLayer(resident_gb=0), Eager()):
        with real_talker(graph=policy) as talker:
            sounds.append(talker.generate(REQUEST).audio)
        np.testing.assert_array_equal(sounds[-1], sounds[0])


@pytest.mark.gpu
def test_a_custom_sampler_is_obeyed_and_a_divergence_run_measures_this_kernel(hopper):
    with real_talker(sampler=EvenCodes()) as talker:
        codes = talker.generate(REQUEST).codes
        assert set(talker.info.persistent) == {"backbone", "depth"}
    assert not (codes % 2).any()
    assert len(np.unique(codes)) > 100
    request = replace(REQUEST, min_frames=4, max_frames=4)
    own, others = (
        measure_divergence(talker, TritonKernels(persistent=on), [request], 1, "one") for on in (True, False)
    )
    assert own["kl_divergence"] != others["kl_divergence"]
    assert own["kl_divergence"] < 2 * others["kl_divergence"]


@pytest.mark.gpu
def test_a_second_pipeline_and_another_process_on_the_card_change_no_bit(hopper):
    request = replace(REQUEST, min_frames=150, max_frames=150)
    with real_talker() as first, real_talker() as second, ThreadPoolExecutor(2) as threads:
        alone = first.generate(request).audio
        second.load()
        beside = list(threads.map(lambda talker: talker.generate(request).audio, (first, second)))
        with subprocess.Popen([sys.executable, "-c", BUSY_PROCESS], stdout=subprocess.PIPE, text=True) as other:
            try:
                assert other.stdout.readline() == "ready\n"
                beside += threads.map(lambda talker: talker.generate(request).audio, (first, second))
                assert other.poll() is None
            finally:
                other.kill()
    for sound in beside:
        np.testing.assert_array_equal(sound, alone)


@pytest.mark.gpu
def test_a_wait_that_is_given_up_fails_its_request_and_the_next_one_runs(hopper, monkeypatch):
    with real_talker(graph=Eager()) as talker:
        expected = talker.generate(REQUEST).codes
        with monkeypatch.context() as patch:
            patch.setattr(program, "PROGRAMS", 100)  # the others never deliver
            patch.setattr(program, "MOST_POLLS", 2**12)
            with pytest.raises(GenerationError, match=r"kernels\.persistent=false"):
                talker.generate(REQUEST)
        np.testing.assert_array_equal(talker.generate(REQUEST).codes, expected)
