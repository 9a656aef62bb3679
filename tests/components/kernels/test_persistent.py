"""The persistent kernel against its plain twin, on a card that can run it."""

from dataclasses import replace

import pytest
import torch

from stepgraph import TritonKernels
from stepgraph.components.graph.step import joined_runs
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.runtime.rows import Halt
from stepgraph.components.sampling.samplers import SamplingValues
from tests.stacks import Sizes, backbone_pass, depth_loop, run_joined

pytestmark = pytest.mark.gpu

PLAIN = PlainKernels()
REPEATED_LAUNCHES = 1000
SMALL = Sizes(width=96, heads=3, kv_heads=1, head_dim=32, mlp=256, head_norms=False)
UNEVEN = Sizes(width=1040, heads=6, kv_heads=2, head_dim=64, mlp=2576)
NARROW = Sizes(width=1024, heads=16, kv_heads=8, head_dim=128, mlp=3072)
WIDE = Sizes(width=2048, heads=16, kv_heads=8, head_dim=128, mlp=6144)
MANY_HEADS = Sizes(width=2048, heads=32, kv_heads=8, head_dim=64, mlp=8192, head_norms=False)
LONG_MLP = Sizes(width=1024, heads=8, kv_heads=2, head_dim=128, mlp=8192, head_norms=False)

BACKBONES = {
    "first position": (SMALL, [0], {}),
    "short": (NARROW, [100], {}),
    "split": (NARROW, [700], {"rope_shift": 9}),
    "long": (NARROW, [4000], {"capacity": 4096}),
    "uneven int8": (replace(UNEVEN, int8=True), [3, 300], {}),
    "paged with padding": (WIDE, [17, None, 400], {"paged": True, "capacity": 512}),
    "int8": (replace(WIDE, int8=True), [129], {}),
    "pinned ring": (UNEVEN, [1000, 20, 299, 300, 301], {"paged": True, "capacity": 300, "pinned": 11}),
    "sliding window": (replace(SMALL, window=40), [39, 40, 500], {"capacity": 64, "pinned": 0}),
    "eight rows": (MANY_HEADS, [1, 15, 16, 255, 256, 257, None, 500], {"paged": True, "capacity": 512}),
}
DEPTH_LOOPS = {
    "one token": (NARROW, 1, {}),
    "small and greedy": (SMALL, 2, {"values": SamplingValues(temperature=0.0), "vocabulary": 64}),
    "int8 with a nucleus": (replace(NARROW, int8=True), 3, {"values": SamplingValues(top_k=200, top_p=0.8)}),
    "filtered guidance": (NARROW, 1, {"branches": 2, "adds": True, "filter_k": 50}),
    "mixed guidance": (UNEVEN, 2, {"branches": 3, "vocabulary": 2056, "values": SamplingValues()}),
    "many passes": (LONG_MLP, 1, {"layers": 1, "passes": 19}),
    "eight rows": (NARROW, 8, {}),
}


@pytest.fixture
def kernels(hopper):
    return TritonKernels(persistent=True).select(hopper, torch.bfloat16)[0]


def assert_as_exact_as_stock(got, exact, stock):
    """Against float32, each row may err no more than it does with plain kernels in bfloat16, and a quarter again."""
    error, stock_error = ((x.float() - exact).flatten(1).norm(dim=1) for x in (got, stock))
    assert (error <= 1.25 * stock_error).all(), (error, stock_error)
    assert stock_error.norm() < 0.05 * exact.norm()


def flat(passes):
    return [segment for segments in passes for segment in segments]


class Recorder:
    """A sampler that keeps the logits which it is given. With `codes`, `[draws, slots]`, it draws those."""

    def __init__(self, kernels, codes=None):
        self.logits = []
        self._kernels = kernels
        self._codes = codes

    def __call__(self, logits, draw, batch, out):
        self.logits.append(logits.clone())
        if self._codes is not None:
            wanted = self._codes[draw.codebook, batch.slots]
            logits = 1e4 * torch.nn.functional.one_hot(wanted, logits.shape[2])[:, None].float()
            draw = replace(draw, guidance=None)
        self._kernels.sample(logits.clone(), draw, batch, out)


def state_of(loop):
    return loop.passes[0].readout.sample.rows


@pytest.mark.parametrize("case", BACKBONES)
def test_a_backbone_agrees_with_its_twin_however_it_is_launched(kernels, hopper, case):
    sizes, positions, options = BACKBONES[case]
    whole, by_layer, stock = (backbone_pass(sizes, positions, hopper, **options) for _ in range(3))
    exact = backbone_pass(sizes, positions, hopper, torch.float32, **options)
    before = whole.cache.storage.clone()
    run_joined(kernels.bind_backbone(whole))
    for segment in kernels.bind_backbone(by_layer):
        segment.run()
    for twin in (exact, stock):
        run_joined(twin.unroll(PLAIN))

    real = whole.batch.count > 0
    assert_as_exact_as_stock(whole.hidden[real], exact.hidden[real], stock.hidden[real])
    written = (exact.cache.storage != before).any(-1)
    assert torch.equal((whole.cache.storage != before).any(-1), written)
    assert_as_exact_as_stock(*(each.cache.storage[written][None] for each in (whole, exact, stock)))
    assert torch.equal(whole.hidden, by_layer.hidden)
    assert torch.equal(whole.cache.storage, by_layer.cache.storage)
    assert not whole.state.halt.any()


@pytest.mark.parametrize("case", DEPTH_LOOPS)
def test_a_depth_loop_agrees_with_its_twin_and_draws_as_the_sampling_kernel_does(kernels, hopper, case):
    sizes, sequences, options = DEPTH_LOOPS[case]
    whole = depth_loop(sizes, sequences, kernels, hopper, **options)
    segments = flat(kernels.bind_depth(whole))
    assert len(joined_runs(segments)) == 1
    run_joined(segments)
    codes = state_of(whole).codes

    recorder = Recorder(kernels)
    in_parts = depth_loop(sizes, sequences, kernels, hopper, sampler=recorder, **options)
    for segment in flat(kernels.bind_depth(in_parts)):
        segment.run()
    assert len(recorder.logits) == len(whole.passes)
    assert torch.equal(state_of(in_parts).codes, codes)
    assert torch.equal(in_parts.cache.storage, whole.cache.storage)
    assert not state_of(whole).halt.any()

    logits = [torch.cat(recorder.logits)]
    for dtype in (torch.float32, torch.bfloat16):
        forcing = Recorder(PLAIN, codes)
        run_joined(flat(depth_loop(sizes, sequences, PLAIN, hopper, dtype, sampler=forcing, **options).unroll(PLAIN)))
        logits.append(torch.cat(forcing.logits))
    assert_as_exact_as_stock(*logits)


def test_no_copy_overtakes_the_loads_from_its_slot_when_weights_come_at_once(kernels, hopper, monkeypatch):
    """Every layer has the same weights, which L2 keeps. Without the ring's fence about one launch in sixty differs."""
    from stepgraph.components.kernels.persistent import binding, program

    monkeypatch.setattr(binding, "streaming_for", lambda *_: program.Streaming(4, chunks_kept_in_l2=16))
    loop = depth_loop(NARROW, 8, kernels, hopper, layers=5, passes=15)
    layers = loop.passes[0].decoder.layers
    layers[:] = [layers[0]] * len(layers)
    segments = flat(kernels.bind_depth(loop))
    inputs = loop.inputs.clone()
    run_joined(segments)
    expected = loop.cache.storage.clone()
    for _ in range(REPEATED_LAUNCHES):
        loop.inputs.copy_(inputs)
        run_joined(segments)
        assert torch.equal(loop.cache.storage, expected)


def test_a_nan_with_the_bits_of_an_empty_mailbox_fails_its_own_row_and_stalls_nothing(kernels, hopper):
    sound, broken = (depth_loop(SMALL, 3, kernels, hopper) for _ in range(2))
    broken.inputs[0, 0].view(torch.int32).fill_(-1)
    for loop in (sound, broken):
        state_of(loop).halt[1] = Halt.PAUSED
        state_of(loop).codes.fill_(-7)
        run_joined(flat(kernels.bind_depth(loop)))
    assert state_of(broken).halt.tolist() == [0, Halt.PAUSED, Halt.FAULT]  # row 0 has the last slot
    assert torch.equal(state_of(broken).codes[:, 0], state_of(sound).codes[:, 0])
    assert (state_of(sound).codes[:, 0] >= 0).all()
    assert (state_of(broken).codes[:, 1] == -7).all()


def test_a_wait_that_nothing_ends_fails_the_running_rows_and_leaves_the_card_usable(kernels, hopper, monkeypatch):
    from stepgraph.components.kernels.persistent import program

    sound, stalled = (depth_loop(SMALL, 2, kernels, hopper) for _ in range(2))
    state_of(stalled).halt[0] = Halt.PAUSED
    with monkeypatch.context() as patch:
        patch.setattr(program, "PROGRAMS", 5)  # the others never deliver
        run_joined(flat(kernels.bind_depth(stalled)))
    assert state_of(stalled).halt.tolist() == [Halt.PAUSED, Halt.FAULT | Halt.STALLED]
    run_joined(flat(kernels.bind_depth(sound)))
    assert not state_of(sound).halt.any()
