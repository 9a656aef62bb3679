from dataclasses import dataclass

import pytest
import torch

import stepgraph
from stepgraph import CaptureError, Eager, Greedy, InputError, PerLayer, TritonKernels, WholeStep, WindowedCache
from tests.dialogues import MIMI, MODEL
from tests.own_parts import Babbler, KeepsPrompt, KeepsShortKeys, Smear, babbled, babbler, exactly
from tests.support import ENGINES, running_ahead, tiny_talker

WINDOW, TEXTS = 18, {"Hello.": 14, "Eighteen letters..": 3, "A": 9, "Hi": 2}


def kept_by_short_keys(ids):
    """Which tokens each token sees."""
    module = Babbler().build()
    with torch.no_grad():
        layer, hidden = module.layers[0], module.embed(torch.tensor(ids), torch.arange(len(ids)))
        lengths = layer.qkv(layer.norm(hidden)).chunk(3, 1)[1].square().sum(1).tolist()
    visible, kept = torch.zeros(len(ids), len(ids), dtype=torch.bool), []
    for position in range(len(ids)):
        if len(kept) == WINDOW:
            kept.remove(max(kept, key=lengths.__getitem__))
        kept.append(position)
        visible[position, kept] = True
    return visible


@pytest.fixture(scope="module")
def expected():
    codes = [babbled(text, frames, kept_by_short_keys) for text, frames in TEXTS.items()]
    assert codes[0] != babbled("Hello.", 14)
    return codes


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
@pytest.mark.parametrize(("policy", "rows"), [(WholeStep(), 1), (WholeStep(), 3), (PerLayer(resident_gb=0), 2)])
def test_a_token_sees_what_the_rule_kept(expected, device, kernels, policy, rows):
    with babbler(
        device=device, kernels=kernels, graph=policy, cache=KeepsShortKeys(window=WINDOW), rows=rows
    ) as talker:
        speeches = running_ahead(talker).generate([exactly(frames, text) for text, frames in TEXTS.items()])
    assert [speech.codes.tolist() for speech in speeches] == expected


def test_the_fused_kernels_see_the_same(expected, fused, device):
    with babbler(device=device, kernels=TritonKernels(), graph=Eager(), cache=KeepsShortKeys(window=WINDOW)) as talker:
        assert talker.generate(exactly(2, "Eighteen letters..")).codes.tolist() == expected[1][:2]


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_the_rule_of_a_window_gives_that_cache_s_codes_with_rope(device, kernels):
    def codes(cache):
        with tiny_talker(
            device=device, kernels=kernels, cache=cache, sampler=Greedy(), rows=2, codec=Smear()
        ) as talker:
            return [speech.codes.tolist() for speech in talker.generate([exactly(14, "Hi."), exactly(5, "Well.")])]

    assert codes(KeepsPrompt(window=20)) == codes(WindowedCache(window=20)) != codes(WindowedCache(window=64))


def test_it_does_under_guidance_too():
    def codes(cache):
        with stepgraph.Dialogue(
            MODEL, codec=stepgraph.Mimi(MIMI), cache=cache, graph=Eager(), device="cpu"
        ) as dialogue:
            return dialogue.generate(stepgraph.DialogueRequest("[S1] Ready? [S2] Yes.", max_frames=4)).codes.tolist()

    assert codes(KeepsPrompt(window=6)) == codes(WindowedCache(window=6)) != codes(WindowedCache(window=64))


@pytest.mark.parametrize(
    ("scores", "error", "message"),
    [
        (lambda entries: entries.position, InputError, r"gave \[1, 1\]. Return scores of \[1, 8\]"),
        (lambda entries: entries.positions * int(entries.prompt), CaptureError, "makes the host wait"),
    ],
)
def test_a_slip_in_a_rule_is_named(scores, error, message):
    @dataclass(frozen=True, kw_only=True)
    class Slip(stepgraph.EvictingCache):
        def scores(self, entries):
            return scores(entries)

    with pytest.raises(error, match=message):
        babbler(cache=Slip(window=8)).load()


def test_what_it_cannot_hold_is_refused():
    with pytest.raises(InputError, match=r"The prompt takes 6 positions, and cache\.window is 5"):
        babbler(cache=KeepsPrompt(window=5)).check(exactly(1))
    with pytest.raises(InputError, match="only a pipeline runs"):
        stepgraph.AttentionCache(KeepsPrompt(), layers=1, kv_heads=1, head_dim=2, device="cpu")
    config = {"model_type": "qwen2", "vocab_size": 9, "hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1}
    config |= {"head_dim": 2, "use_sliding_window": True, "max_window_layers": 0}
    sliding = stepgraph.CausalLM("a/b", weights="random", dummy={"checkpoint": "a/b", "config": config})
    with pytest.raises(InputError, match="has a sliding window"):
        stepgraph.LM(sliding, cache=KeepsPrompt(), device="cpu").load()
