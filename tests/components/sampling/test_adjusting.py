"""What a sampler's own rule sees."""

import pytest
import torch

from stepgraph import Eager, Greedy, InputError, TokenSampler
from tests.own_parts import CODES, babbler, exactly
from tests.support import ENGINES, at_rest, running_ahead, tiny_talker


class Sums(Greedy):
    """Each code is the sum of its place, the frame's earlier codes, and its codebook's last three."""

    history_frames = 3

    def adjust_draw(self, logits, draw):
        code = (draw.frame + draw.codebook + draw.earlier.sum(1) + draw.history[:, 0] + 2 * draw.history.sum(1)) % CODES
        return torch.zeros_like(logits).scatter(1, code[:, None], 1.0)


def sums(frames, codebooks):
    made = [[-1] * codebooks] * 3
    for frame in range(frames):
        made.append([])
        for codebook in range(codebooks):
            history = [codes[codebook] for codes in made[-4:-1]]
            made[-1].append((frame + codebook + sum(made[-1]) + history[0] + 2 * sum(history)) % CODES)
    return made[3:]


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_it_sees_its_row_s_own_history_through_pauses_and_in_a_used_slot(device, kernels):
    with babbler(device=device, kernels=kernels, sampler=Sums(), rows=2) as talker:
        paused = running_ahead(talker).stream(exactly(30))
        at_rest(talker)
        for frames in (7, 5):
            assert talker.generate(exactly(frames)).codes.tolist() == sums(frames, 3)
        assert [frame for chunk in paused for frame in chunk.codes.tolist()] == sums(30, 3)


def test_it_sees_the_head():
    class SilencesDepth(Greedy):
        def adjust_draw(self, logits, draw):
            return logits.index_fill(1, torch.arange(1), 1e4) if draw.head == "depth" else logits

    with tiny_talker(sampler=SilencesDepth(), graph=Eager()) as talker:
        codes = talker.generate(exactly(3)).codes
        with pytest.raises(InputError, match="adjusts logits otherwise"):
            talker.check(exactly(3, sampler=Greedy()))
    assert (codes[:, 0].all(), codes[:, 1:].any()) == (True, False)


def test_it_has_a_history_on_its_own_too(device):
    sampler, logits = TokenSampler(Sums(), vocabulary=CODES, device=device), torch.zeros(1, CODES, device=device)
    for _ in range(2):
        assert [sampler(logits).tolist() for _ in range(6)] == sums(6, 1)
        sampler.reset()


def test_a_rule_that_returns_nothing_is_named():
    with pytest.raises(InputError, match=r"'greedy' gave None. Return logits of \[1, 25\]"):
        babbler(sampler=type("Slip", (Greedy,), {"adjust": lambda *_: None})()).load()
