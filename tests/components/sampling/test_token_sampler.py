"""The sampler captured alone, around an eager model."""

import math
from dataclasses import dataclass

import pytest
import torch

from stepgraph import GraphRunner, Greedy, InputError, TokenSampler, TopK, TopP
from stepgraph.components.graph import function_runner

SHARES = torch.tensor([0.35, 0.25, 0.16, 0.12, 0.08, 0.04])
CHI_SQUARED_LIMITS = [1e-6, 15.1, 18.4, 21.1, 23.5, 25.7]  # passed once in 10,000 times, by degrees of freedom


@dataclass(frozen=True, kw_only=True)
class Without(TopK):
    name = "without"
    token: int = 0

    def adjust(self, logits):
        return logits.index_fill(1, torch.full((1,), self.token, device=logits.device), -math.inf)


@pytest.mark.parametrize("vocabulary", [6, pytest.param(20_000, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Greedy(), torch.eye(6)[0]),
        (TopK(), SHARES),
        (TopK(temperature=2, top_k=4), SHARES.sqrt() * (torch.arange(6) < 4)),
        (TopP(top_p=0.7), SHARES * (torch.arange(6) < 3)),
        (TopP(temperature=0.5, top_k=3, top_p=0.8), SHARES.square() * (torch.arange(6) < 2)),
        (Without(token=0), SHARES * (torch.arange(6) != 0)),
    ],
)
def test_each_sampler_draws_from_its_distribution(device, vocabulary, sampler, weights):
    if device.type == "cpu" and vocabulary > 6:
        pytest.skip("the plain sampler has one path for any size")
    draw, spacing = TokenSampler(sampler, vocabulary=vocabulary, rows=200, device=device), vocabulary // 6
    logits = torch.full((200, vocabulary), -99.0, device=device)
    logits[:, : 6 * spacing : spacing] = SHARES.log().to(device)
    counts = torch.cat([draw(logits) for _ in range(50)]).bincount(minlength=vocabulary)[: 6 * spacing : spacing].cpu()
    kept, expected = weights > 0, 10_000 * weights / weights.sum()
    assert counts[kept].sum() == 10_000
    assert ((counts - expected)[kept].square() / expected[kept]).sum() < CHI_SQUARED_LIMITS[kept.sum() - 1]


def test_new_values_and_seeds_need_no_new_capture_and_equal_a_fresh_sampler(device, monkeypatch):
    model = torch.nn.Embedding(50, 50).to(device)

    def run(draw):
        tokens = [torch.zeros(2, dtype=torch.int64, device=device)]
        for _ in range(12):
            tokens.append(draw(model(tokens[-1])))
        return torch.stack(tokens).tolist()

    def fresh(sampler, seed):
        return TokenSampler(sampler, vocabulary=50, rows=2, seed=seed, device=device)

    other = TopP(temperature=0.7, repetition_penalty=2)
    draw, expected = fresh(TopK(top_k=9), 1), run(fresh(other, 2))
    inner = fresh(other, 2)
    assert run(GraphRunner("model and sampler", lambda logits: inner(logits * 1))) == expected
    first = run(draw)
    monkeypatch.setattr(function_runner, "capture", None)
    draw.reset(seed=2, sampler=other)
    assert run(draw) == expected != first


def test_the_prompt_is_penalised_and_nan_is_flagged(device):
    draw = TokenSampler(Greedy(repetition_penalty=2, penalty_window=2), vocabulary=3, rows=3, device=device)
    draw.reset(prompt=torch.tensor([[1, 1, 0], [0, 2, 2], [1, 1, 1]]))
    assert draw(torch.tensor([[4, 3, 2.5], [4, 3, 2.5], [math.nan, 0, 0]], device=device))[:2].tolist() == [2, 0]
    assert draw.failed.tolist() == [False, False, True]


def test_mistakes_are_named():
    draw = TokenSampler(Without(token=1), vocabulary=3, device="cpu")
    draw.reset(sampler=Without(token=1, temperature=2))
    for mistake, message in [
        (lambda: draw(torch.zeros(3)), r"\[3\] on cpu\. Give \[1, 3\]"),
        (lambda: draw.reset(prompt=[[3]]), "from 0 to 2"),
        (lambda: draw.reset(prompt=[0, 1]), "1 list"),
        (lambda: draw.reset(sampler=Without(token=2)), "was captured"),
        (lambda: draw.reset(sampler=TopK()), "was captured"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
