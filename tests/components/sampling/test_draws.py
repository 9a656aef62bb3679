"""What a draw does, on the plain sampler, on the fused one and on the one compiled for a CPU."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import NumbaKernels
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.runtime.rows import Halt, RowState
from stepgraph.components.sampling.noise import gumbel_noise, noise_key
from stepgraph.components.sampling.samplers import SamplingValues
from stepgraph.components.sampling.state import Guidance, GuidanceState, HeadState, Sample
from tests.support import batch_of

GREEDY = SamplingValues(temperature=0)


@pytest.fixture
def scanning(monkeypatch):
    """Makes all but the tiniest vocabularies take the kernels for a large one."""
    monkeypatch.setattr(pytest.importorskip("stepgraph.components.kernels.fused.tiles"), "WIDEST_DRAW", 2)


@pytest.fixture(params=["plain", "fused", "scanning", "numba"])
def kernels(request, device):
    if request.param == "numba":
        if device.type != "cpu":
            pytest.skip("they run on a CPU")
        return NumbaKernels().select(device, torch.float32)[0]
    if request.param == "scanning":
        request.getfixturevalue("scanning")
    return PlainKernels() if request.param == "plain" else request.getfixturevalue("fused")


class Drawer:
    """One slot for each of `values`, seeded by its number."""

    def __init__(self, kernels, device, values, vocabulary, open_ids=None, end_ids=None, min_frames=0, compounds=False):
        slots = len(values)
        self.kernels, self.device, self.rows = kernels, device, RowState(slots, 2, device)
        head = HeadState(slots, device, vocabulary, 99 if compounds else None)
        keys = [noise_key(slot) for slot in range(slots)]
        self.rows.start(range(slots), position=0, min_frames=min_frames, max_frames=99, noise_key=keys)
        head.start(dict(enumerate(values)))
        table = torch.arange(vocabulary, device=device).float()[:, None].repeat(1, 5)
        ends = end_ids and torch.tensor(end_ids, device=device)
        self.draw = Sample(self.rows, head, 1, open_ids or vocabulary, ends, table)
        self.batch = batch_of(list(reversed(range(slots))), [0] * slots, [1] * slots, device)
        self.embedded = torch.zeros(slots, 1, 5, device=device)

    def __call__(self, logits):
        logits = torch.as_tensor(logits, device=self.device).float().expand(self.rows.slots, -1)[:, None].contiguous()
        self.kernels.sample(logits, self.draw, self.batch, self.embedded)
        self.rows.advance()
        return self.rows.codes[1].tolist()


@pytest.mark.parametrize("vocabulary", [150, 3072, 9000, pytest.param(151_936, marks=pytest.mark.gpu)])
def test_fused_draws_equal_plain_ones(fused, device, vocabulary):
    values = [
        SamplingValues(temperature, top_k, top_p, penalty, window)
        for temperature, penalty, window in [(0, 1.3, None), (0.9, 1.05, None), (2.5, 2.0, 2)]
        for top_k, top_p in [(0, 1), (1, 1), (7, 1), (999, 0.9), (20, 0.5), (0, 1e-6), (8500, 1)]
    ]
    pair = [
        Drawer(kernels, device, values, vocabulary, vocabulary - 50, [vocabulary - 30, 5], min_frames=3)
        for kernels in (fused, PlainKernels())
    ]
    generator = torch.Generator().manual_seed(0)
    for frame in range(6):
        logits = torch.randn(len(values), vocabulary, generator=generator) * 2
        logits = logits.round() if frame % 2 else logits  # many ties, and both zeros
        assert pair[0](logits) == pair[1](logits)
        assert torch.equal(pair[0].rows.report, pair[1].rows.report)
        assert torch.equal(pair[0].draw.head.tally, pair[1].draw.head.tally)
        assert torch.equal(pair[0].embedded, pair[1].embedded)


@pytest.mark.parametrize(
    "kernels", ["plain", *(pytest.param(k, marks=pytest.mark.gpu) for k in ("fused", "scanning"))], indirect=True
)
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (SamplingValues(), [0.4, 0.3, 0.1, 0.1, 0.06, 0.04]),
        (SamplingValues(temperature=0.5), [0.16, 0.09, 0.01, 0.01, 0.0036, 0.0016]),
        (SamplingValues(top_k=3), [0.4, 0.3, 0.1, 0.1, 0, 0]),  # the tie stays
        (SamplingValues(top_p=0.6), [0.4, 0.3, 0, 0, 0, 0]),
        (SamplingValues(top_k=2, top_p=0.5), [1, 0, 0, 0, 0, 0]),  # the nucleus is of what top-k left
    ],
)
def test_draws_follow_the_distribution(kernels, device, values, expected):
    drawer = Drawer(kernels, device, [values] * 100, 6)
    logits = torch.tensor([0.4, 0.3, 0.1, 0.1, 0.06, 0.04]).log()
    counts = torch.tensor([drawer(logits) for _ in range(60)]).flatten().bincount(minlength=6)
    mean = 6000 * torch.tensor(expected) / sum(expected)
    assert ((counts - mean).abs() <= 4 * (mean * (1 - mean / 6000)).sqrt()).all()


def test_penalty_counts_a_code_once_and_only_in_its_window(kernels, device):
    values = [SamplingValues(0, repetition_penalty=2, penalty_window=window) for window in (None, 1)]
    drawer = Drawer(kernels, device, values, 3)
    assert [drawer([4.0, 3.0, -1.0]) for _ in range(5)] == [[0, 0], [1, 1], [0, 0], [0, 1], [0, 0]]
    assert Drawer(kernels, device, values, 3)([-1.0, -1.5, -3.0]) == [0, 0]


def test_a_compounding_penalty_counts_each_occurrence_in_its_window(kernels, device):
    windows, logits = (1, 3, 5, None), np.array([4.0, 3.1, 0.9, -0.5, -0.6], np.float32)
    values = [SamplingValues(0, repetition_penalty=1.7, penalty_window=window) for window in windows]
    drawer, drawn = Drawer(kernels, device, values, 5, compounds=True), [[] for _ in windows]
    for frame in range(10):
        shifted = logits - 5 * (frame % 2)  # all negative, every other frame
        for window, codes in zip(windows, drawn, strict=True):
            factors = 1.7 ** np.bincount(codes[-(window or 99) :], minlength=5)
            codes.append(int(np.where(shifted < 0, shifted * factors, shifted / factors).argmax()))
        assert drawer(shifted) == [codes[-1] for codes in drawn]
    drawer.rows.pause(np.arange(drawer.rows.slots) == 1)
    before = drawer.draw.head.tally[1].clone()
    drawer(logits)
    assert torch.equal(drawer.draw.head.tally[1], before)


@pytest.mark.parametrize("penalty", [0.01, 100])
def test_a_penalty_that_compounds_for_long_breaks_no_logit(kernels, device, penalty):
    drawer = Drawer(kernels, device, [SamplingValues(0, repetition_penalty=penalty)], 3, compounds=True)
    drawer.draw.head.tally.fill_(500)
    assert ([drawer(logits) for logits in ([1, 2, 0], [-3, -2, -1])], drawer.rows.halt.item()) == ([[1], [2]], 0)


def test_barred_ids_and_the_end(kernels, device):
    drawer = Drawer(kernels, device, [GREEDY], 5, open_ids=2, end_ids=[3], min_frames=2)
    assert [drawer([0, 1, 9, 5, 9]) for _ in range(4)] == [[1], [1], [3], [3]]
    assert (drawer.rows.halt.item(), drawer.rows.frames.item()) == (Halt.END, 2)


@pytest.mark.parametrize("logits", [[0, math.nan, 1], [-math.inf] * 3, [0, math.inf, 1]])
def test_broken_logits_give_a_code_in_range_and_a_fault(kernels, device, logits):
    drawer = Drawer(kernels, device, [GREEDY, SamplingValues(top_k=2, top_p=0.9)], 3)
    assert all(0 <= code < 3 for code in drawer(logits))
    assert drawer.rows.halt.tolist() == [Halt.FAULT] * 2
    assert drawer.rows.frames.tolist() == [0, 0]


def test_minus_infinity_bars_an_id(kernels, device):
    values = [GREEDY, *(SamplingValues(9, top_k, top_p) for top_k in (0, 3) for top_p in (0.99, 1))]
    drawer = Drawer(kernels, device, values, 4)
    assert {code for _ in range(4) for code in drawer([-math.inf, 0, -math.inf, 1])} == {1, 3}
    assert not drawer.rows.halt.any()


def test_a_paused_row_changes_nothing(kernels, device):
    drawer = Drawer(kernels, device, [GREEDY, GREEDY], 3)
    drawer.rows.pause(np.arange(drawer.rows.slots) == 0)
    assert drawer([0, 1, 2]) == [0, 2]
    assert drawer.rows.frames.tolist() == [0, 1]
    assert (drawer.draw.head.tally[0] < 0).all()


def test_noise_is_independent_across_seed_frame_and_codebook():
    def noise(seed, frame, codebook):
        return gumbel_noise(torch.tensor([[noise_key(seed)]]), torch.tensor([[frame]]), codebook, torch.arange(20_000))

    series = torch.cat([noise(0, 0, 0), noise(1, 0, 0), noise(2**64 - 1, 0, 0), noise(0, 1, 0), noise(0, 0, 1)])
    assert (series.corrcoef() - torch.eye(5)).abs().max() < 0.03
    assert (series.mean(1) - 0.5772).abs().max() < 0.04


def guided_drawer(kernels, device, values, guidances, vocabulary, open_ids):
    """Returns a function from both branches' logits to the codes, and the drawer."""
    drawer, state = (
        Drawer(kernels, device, values, vocabulary, open_ids),
        GuidanceState(len(values), 1, device, picks_candidates=True),
    )
    state.set({slot: Guidance([weight], filter_k) for slot, (weight, filter_k) in enumerate(guidances)})
    draw, drawer.embedded = (
        replace(drawer.draw, guidance=state, adds=True),
        torch.ones(len(values), 2, 5, device=device),
    )

    def sample(logits):
        logits = torch.as_tensor(logits, device=device).float().expand(len(values), 2, -1).contiguous()
        kernels.sample(logits, draw, drawer.batch, drawer.embedded)
        drawer.rows.advance()
        return drawer.rows.codes[1].tolist()

    return sample, drawer


def test_guidance_picks_candidates_and_the_main_branch_chooses_among_them(kernels, device):
    main, other = [4, 3, 2, 1, 0], [9, 3, 0, -2, -9]  # at weight 1 they mix to -1, 3, 4, 4, 9; the last is barred
    guidances = [(1, 0), (1, 1), (1, 2), (1, 4), (1, 99), (0, 2)]
    sample, drawer = guided_drawer(kernels, device, [GREEDY] * 6, guidances, 5, 4)
    assert sample([main, other]) == [0, 0, 2, 1, 0, 0]
    assert drawer.embedded.flip(0)[:, :, 0].tolist() == [[1 + code] * 2 for code in (0, 0, 2, 1, 0, 0)]
    sample([main, [math.nan] * 5])
    assert (drawer.rows.halt == Halt.FAULT).tolist() == [False, True, True, True, False, True]


@pytest.mark.parametrize("vocabulary", [2, 130, 2050])
def test_fused_guided_draws_equal_plain_ones(fused, device, vocabulary):
    cases = [
        (SamplingValues(2, top_k, top_p), (2, k)) for top_k, top_p in [(0, 1), (5, 1), (50, 0.7)] for k in (1, 9, 50)
    ]
    values, guidances = zip(*cases, strict=True)
    pair = [
        guided_drawer(k, device, values, guidances, vocabulary, max(vocabulary - 2, 2)) for k in (fused, PlainKernels())
    ]
    generator = torch.Generator().manual_seed(0)
    for frame in range(4):
        logits = torch.randn(len(values), 2, vocabulary, generator=generator) * 2
        logits = logits.round() if frame % 2 else logits
        assert pair[0][0](logits) == pair[1][0](logits)
        assert torch.equal(pair[0][1].embedded, pair[1][1].embedded)


def test_guidance_that_mixes_sums_its_branches_after_the_soft_cap(kernels, device):
    weights, logits = (
        [(), (1.5,), (0, 3), (2, 0.7)],
        40 * torch.randn(4, 3, 50, generator=torch.Generator().manual_seed(1)),
    )
    drawer, state = Drawer(kernels, device, [GREEDY] * 4, 50), GuidanceState(4, 2, device, picks_candidates=False)
    state.set(dict(enumerate(map(Guidance, weights))))
    kernels.sample(
        logits.flip(0).to(device), replace(drawer.draw, guidance=state, soft_cap=30.0), drawer.batch, drawer.embedded
    )

    def best(logits):
        mixes = (
            x[0] + sum(w * (x[0] - other) for w, other in zip(own, x[1:], strict=False))
            for own, x in zip(weights, logits, strict=True)
        )
        return [int(mix.argmax()) for mix in mixes]

    assert drawer.rows.codes[1].tolist() == best(30 * (logits / 30).tanh()) != best(logits)
