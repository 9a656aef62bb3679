"""A model of the test's own, from public names alone, and the runner's batch interface."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import stepgraph
from stepgraph import Delayed, Greedy, InputError, Pipeline, SpeechRequest, StaticCache, TorchKernels
from stepgraph.components.kernels.base import BoundAttention
from stepgraph.components.loading.weights import RandomWeights
from stepgraph.pipelines.contract.patterns import delay_frames
from stepgraph.pipelines.engine.messages import Pacing
from stepgraph.pipelines.engine.progress import Pace, Progress
from tests.dialogues import MIMI
from tests.support import ENGINES, STRATEGIES, engine_of, tiny_talker

BACKBONE = stepgraph.DecoderConfig("net", 2, 16, 2, 1, 8, 24, 1e-6, (1.0, 0.3, 0.1, 0.01), (None, None))
DELAYS, CODES = (1, 3), 128


@dataclass(frozen=True)
class Tune(stepgraph.SoundRequest):
    opening: tuple[int, ...] = (1,)


@dataclass(eq=False, kw_only=True)
class TuneNetwork(stepgraph.Network):
    embedding: stepgraph.SummedEmbedding

    def embed(self, ops, ids, batch):
        return self.embedding(ids)


class Hummer(stepgraph.AudioModel):
    """Two heads on the backbone, whose codes are delayed."""

    request_type, codec_type, codebooks, cache_sizes = Tune, stepgraph.Mimi, 2, BACKBONE.cache_sizes
    source = RandomWeights(BACKBONE.shapes() | {f"{name}{n}.weight": (CODES, 16) for name in "eh" for n in (0, 1)})
    codec = stepgraph.CodecSpec(2, CODES, stepgraph.Checkpoint("codec.checkpoint", MIMI), random=False)

    def __init__(self):
        self.sampling = {"main": stepgraph.SamplingValues()}

    def load(self, reader):
        embedding = stepgraph.SummedEmbedding.read(reader, ["e0.weight", "e1.weight"])
        heads = [stepgraph.Head(reader.linear(name)) for name in ("h0", "h1")]
        return TuneNetwork(backbone=BACKBONE.load(reader, [embedding, heads]), heads=heads, embedding=embedding)

    def plan(self, request, setup):
        ids = np.array([(code, -1) for code in request.opening])
        pattern, sampling = Delayed(DELAYS, ids[-1:]), setup.sampling_for(request)
        sequence = stepgraph.Sequence(stepgraph.Prompt([ids]), sampling, request.seed, pattern=pattern)
        sequence.stop_at(request.max_frames, "max_frames", None)
        return stepgraph.Plan(lambda: iter([sequence]))


TUNES = [Tune(tuple(range(length)), seed=length, max_frames=5) for length in (1, 2, 17, 30)]


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
def test_it_runs_under_every_strategy_and_batches(device, kernels, policy, cache):
    def hummed(groups, **parts):
        with Pipeline(Hummer(), device=device, dtype="float32", **parts) as pipeline:
            return [tune for group in groups for tune in pipeline.generate(group)]

    alone = hummed([[tune] for tune in TUNES], kernels=TorchKernels(), cache=StaticCache(capacity=64))
    together = hummed([TUNES], graph=policy, cache=cache, kernels=kernels, rows=3)
    assert [tune.codes.tolist() for tune in together] == [tune.codes.tolist() for tune in alone]
    assert (len({tune.codes.tobytes() for tune in alone}), alone[0].audio.shape) == (4, (5 * 1920,))


def test_it_is_asked_what_it_can_do():
    pipeline = Pipeline(Hummer(), device="cpu")
    assert pipeline.request_from({"opening": (3,)}, seed=2) == Tune((3,), seed=2)
    with pytest.raises(InputError, match="Give a Tune"):
        pipeline.check(SpeechRequest("Hi."))
    with pytest.raises(InputError, match=r"sampler\.depth\.top_k is set"):
        pipeline.check(Tune(sampler=stepgraph.TopK(depth={"top_k": 3})))


class CountsPasses(TorchKernels):
    """Notes the rows of each prefill that its first layer attends for."""

    def select(self, device, dtype):
        self.kernels, self.passes = super().select(device, dtype)[0], []
        return self, []

    def __getattr__(self, name):
        return getattr(self.kernels, name)

    def bind(self, layers, batch, steps):
        return [BoundAttention(self, *layer, batch) for layer in layers]

    def attend(self, qkv, attention, cache, batch):
        if batch.packing is not None:
            self.passes.append([count for count in batch.count.tolist() if count])
        return self.kernels.attend(qkv, attention, cache, batch)


def test_the_prompts_of_several_requests_share_a_pass_and_a_long_one_takes_several():
    kernels, lengths = CountsPasses(), (11, 21, 201)
    with Pipeline(Hummer(), graph=stepgraph.Eager(), kernels=kernels, device="cpu", rows=4) as pipeline:
        pipeline.generate([Tune((1,) * length, max_frames=1) for length in lengths])
    assert kernels.passes[:: BACKBONE.layers] == [[10, 20, 98], [102]]


def test_a_long_prompt_is_prefilled_between_the_frames_of_a_running_stream(monkeypatch):
    kernels, long = CountsPasses(), Tune((1,) * 600, max_frames=2)
    with Pipeline(Hummer(), graph=stepgraph.Eager(), kernels=kernels, device="cpu", rows=2) as pipeline:
        alone, runner, seen = pipeline.generate(long), engine_of(pipeline).runner, []
        engine_of(pipeline).scheduler.limits = replace(engine_of(pipeline).scheduler.limits, prefill_tokens=100)
        kernels.passes.clear()
        decode = runner.decode
        monkeypatch.setattr(runner, "decode", lambda slots: (seen.append(len(kernels.passes)), decode(slots)))
        _, beside = pipeline.generate([Tune(max_frames=9), long])
    assert [count // BACKBONE.layers for count in seen[:7]] == [0, 1, 2, 3, 4, 5, 5]
    assert beside.codes.tolist() == alone.codes.tolist()


@pytest.fixture(scope="module")
def talker():
    with tiny_talker(sampler=Greedy(), graph=stepgraph.Eager(), rows=4) as talker:
        yield talker


@settings(max_examples=10)
@given(st.lists(st.integers(1, 200), min_size=2, max_size=6))
def test_a_request_s_codes_are_the_same_whatever_it_is_packed_with(talker, lengths):
    requests = [SpeechRequest("x" + "zq." * (length // 3), max_frames=2) for length in lengths]
    alone = [talker.generate(request).codes.tolist() for request in requests]
    assert [speech.codes.tolist() for speech in talker.generate(requests)] == alone


@given(st.lists(st.integers(0, 4), min_size=1, max_size=4), st.integers(1, 6))
def test_delayed_steps_give_back_their_frames(delays, known):
    frames = np.arange(20 * len(delays)).reshape(20, -1)
    steps = delay_frames(frames, delays, 20, blank=-1)
    pattern, progress, slot = Delayed(delays, steps[:known]), Progress(1, len(delays), 32), np.zeros(1, np.int64)
    progress.start(
        0, sequence := stepgraph.Sequence(stepgraph.Prompt([steps]), {}, pattern=pattern), Pace(Pacing.WHOLE)
    )
    for step in steps[known:]:
        progress.record(slot, step[None], now=1.0)
    assert sequence.frames == 20 - max(delays)
    assert np.array_equal(progress.frames_from(slot, slot, sequence.frames)[0][0], frames[: sequence.frames])
