"""The three caches inside someone else's attention, against masked attention over the whole sequence."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings, strategies as st

from stepgraph import (
    AttentionCache,
    AutoKernels,
    FlashCache,
    GraphRunner,
    InputError,
    StaticCache,
    TokenSampler,
    TopK,
    TorchKernels,
    TritonKernels,
    WindowedCache,
)

SIZES = {"layers": 2, "kv_heads": 1, "head_dim": 8}


@pytest.fixture(params=["torch", "triton", "auto"])
def kernels(request, device):
    if request.param == "auto":
        return AutoKernels()
    if request.param == "triton":
        request.getfixturevalue("fused")
    return TritonKernels() if request.param == "triton" else TorchKernels()


def heads_for(length, device="cpu", rows=1):
    generator = torch.Generator().manual_seed(length)
    return [torch.randn(rows, heads, length, 8, generator=generator).to(device) for heads in (2, 1, 1)]


def masked_attention(heads, window=10**6, pinned=0):
    places = torch.arange(heads[0].shape[2], device=heads[0].device)
    ages = places[:, None] - places
    visible = (ages >= 0) & ((places < pinned) | (ages < window - pinned))
    return F.scaled_dot_product_attention(*(x.double() for x in heads), visible, enable_gqa=True).float()


def one_pass(cache, *heads):
    mixed = cache.attend(1, *heads)
    cache.advance(heads[0].shape[2])
    return mixed


def prompt_then_replays(cache, heads, prompt):
    cache.reset(prompt)
    outputs = [one_pass(cache, *(x[:, :, :prompt] for x in heads))]
    with GraphRunner("token", lambda *token: one_pass(cache, *token)) as step:
        outputs += [step(*(x[:, :, [t]] for x in heads)) for t in range(prompt, heads[0].shape[2])]
    return torch.cat(outputs, 2)


@pytest.mark.parametrize("pin", [True, False])
def test_a_window_of_16_wrapped_three_times_equals_masked_full_attention(kernels, device, pin):
    cache = AttentionCache(WindowedCache(window=16, pin_prompt=pin), **SIZES, device=device, kernels=kernels)
    heads = heads_for(100, device)  # past the ring's spare room too
    got = prompt_then_replays(cache, heads, 5)
    torch.testing.assert_close(got, masked_attention(heads, 16, 5 * pin))
    torch.testing.assert_close(got[:, :, :16], masked_attention(heads)[:, :, :16])
    assert not torch.allclose(got[:, :, 16], masked_attention(heads)[:, :, 16])


@pytest.mark.parametrize("option", [StaticCache, FlashCache])
def test_a_fixed_cache_is_full_attention_and_refuses_the_replay_that_would_overfill_it(kernels, device, option):
    cache = AttentionCache(option(capacity=75), **SIZES, rows=2, device=device, kernels=kernels)
    heads = heads_for(76, device, rows=2)
    with pytest.raises(InputError, match="75 of its 75 positions"):
        prompt_then_replays(cache, heads, 70)
    heads = [x[:, :, :75] for x in heads]
    torch.testing.assert_close(prompt_then_replays(cache, heads, 70), masked_attention(heads))
    assert cache.positions(2).tolist() == [[75, 76]] * 2


@settings(max_examples=40)
@given(st.integers(2, 40), st.integers(0, 39), st.lists(st.integers(1, 90), min_size=1, max_size=5))
def test_a_window_holds_however_the_tokens_are_cut_into_passes(window, pinned, passes):
    pinned %= window
    cache = AttentionCache(WindowedCache(window=window), **SIZES, device="cpu")
    cache.reset(pinned)
    heads = heads_for(sum(passes))
    got = [one_pass(cache, *piece) for piece in zip(*(x.split(passes, 2) for x in heads), strict=True)]
    torch.testing.assert_close(torch.cat(got, 2), masked_attention(heads, window, pinned))


@pytest.mark.parametrize("option", [StaticCache, WindowedCache, FlashCache])
def test_only_flash_splits_the_keys(kernels, device, option, monkeypatch):
    cache, merges = AttentionCache(option(), **SIZES, device=device, kernels=kernels), []
    if cache.kernels == "numba":
        pytest.skip("these kernels take the keys in parts under every cache")
    if cache.kernels == "triton":
        from stepgraph.components.kernels.fused.split_attention import merge_parts as owner

        name = "run"
    else:
        owner, name = torch.Tensor, "logsumexp"  # each part's share of the whole
    merge = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: merges.append(1) or merge(*args, **kwargs))
    cache.reset(1)
    cache.attend(0, *heads_for(1, device))
    assert bool(merges) == (option is FlashCache)


def test_a_module_with_a_cache_and_a_sampler_inside_is_captured_whole():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(30, 32), torch.nn.Linear(16, 30)
            self.cache = AttentionCache(WindowedCache(window=6), **SIZES, device="cpu")
            self.draw = TokenSampler(TopK(top_k=5, repetition_penalty=2), vocabulary=30, device="cpu")

        def forward(self, ids):
            heads = self.table(ids).unflatten(2, (4, 8)).transpose(1, 2).split([2, 1, 1], 1)
            return self.draw(self.head(one_pass(self.cache, *heads)[:, :, -1].flatten(1)))[:, None]

    def run(step):
        model.cache.reset(3)
        model.draw.reset(seed=1)
        tokens = [model(torch.tensor([[1, 2, 3]]))]
        for _ in range(20):
            tokens.append(step(tokens[-1]))
        return torch.cat(tokens, 1).tolist()

    model = Model()
    runner = GraphRunner("model", model, state=[model.cache, model.draw])
    assert run(runner) == run(model) == run(runner)


def test_mistakes_are_named():
    cache, heads = AttentionCache(WindowedCache(window=4), **SIZES, device="cpu"), heads_for(2)
    for mistake, message in [
        (lambda: cache.attend(0, *heads), r"reset\(prompt_length\)"),
        (lambda: cache.reset(4), "would fill"),
        (lambda: cache.attend(2, *heads), "layer is 2"),
        (lambda: cache.attend(0, heads[0], heads[0], heads[2]), r"key is float32\[1, 2, 2, 8\].*\[1, 1, tokens, 8\]"),
        (lambda: cache.attend(0, heads[0].double(), *heads[1:]), "query is float64"),
        (lambda: AttentionCache("flash", **SIZES), "StaticCache"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


@pytest.mark.gpu
def test_in_16_bits_torchs_own_flash_kernel_splits_the_keys():
    sizes = {"layers": 1, "kv_heads": 1, "head_dim": 8, "device": "cuda", "dtype": torch.float16}
    cache, heads = AttentionCache(FlashCache(capacity=4096), **sizes, kernels=TorchKernels()), heads_for(3000, "cuda")
    cache.attend(0, *(x[:, :, :-1].half() for x in heads))
    cache.advance(2999)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        got = cache.attend(0, *(x[:, :, -1:].half() for x in heads)).float().cpu()
    assert any("splitkv_combine" in event.name for event in profiler.events())
    torch.testing.assert_close(got, masked_attention(heads)[:, :, -1:].cpu(), atol=1e-3, rtol=0)
