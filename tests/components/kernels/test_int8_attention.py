"""Attention over an int8 cache: the plain twin against a cache of floats, and each fused kernel against the twin."""

import pytest
import torch

from stepgraph import FlashCache, StaticCache, WindowedCache
from stepgraph.components.cache.int8 import round_heads, widen_heads
from stepgraph.components.cache.kv_cache import CacheShape, KVCache, PagedKVCache, blocks_for
from stepgraph.components.kernels.base import Attention, Norm
from stepgraph.components.kernels.plain import PlainKernels
from tests.support import batch_of

plain = PlainKernels()
PINNED = 7  # positions of each row's prompt


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def attention_of(heads, kv_heads, head_dim, device, dtype=torch.float32, has_sink=False):
    frequencies = (1e4 ** -(torch.arange(0, head_dim, 2, device=device) / head_dim)).repeat(2)
    norm = Norm(random(head_dim).to(device, dtype), 1e-6)
    sink = random(2, kv_heads, head_dim).to(device, dtype) if has_sink else None
    return Attention(heads, kv_heads, head_dim, head_dim**-0.5, frequencies, norm, norm, sink=sink)


def filled_cache(option, attention, slots, is_paged, dtype=torch.float32):
    """Return an int8 cache whose every position has a scale of its own. A paged one has its blocks shuffled."""
    device = attention.frequencies.device
    shape = CacheShape(1, attention.kv_heads, attention.head_dim, device, dtype)
    cache = option.allocate(shape, slots, prompt_pass=40, later_pass=3)
    if is_paged:
        each = blocks_for(cache.capacity)
        cache = PagedKVCache(cache, slots, slots * each, device)
        blocks = random(slots * each).argsort()
        cache.block_table.copy_(blocks.view(slots, each))
    cache.clear(range(slots), [PINNED] * slots)
    homes = slice(-1 if is_paged else None)
    generator = torch.Generator(device).manual_seed(0)
    cache.storage[:, :, homes].random_(-127, 128, generator=generator)
    cache.scales[:, :, homes].uniform_(0.002, 0.02, generator=generator)
    return cache


def distance(got, expected):
    return ((got.float() - expected).norm() / expected.norm()).item()


def test_each_head_is_within_half_a_step_of_its_own_scale():
    heads = random(5, 3, 24) * torch.tensor([1e-20, 1e-3, 0, 1, 1e20])[:, None, None]
    steps, scales = round_heads(heads)
    assert ((widen_heads(steps, scales, torch.float32) - heads).abs() <= 0.5001 * scales).all()
    assert steps.abs().amax(2)[:, 0].tolist() == [127, 127, 0, 127, 127]


def test_the_twin_gives_what_a_cache_of_floats_does_but_for_the_rounding(device):
    attention = attention_of(4, 2, 24, device)
    cache = filled_cache(StaticCache(capacity=40, dtype="int8"), attention, 2, is_paged=False)
    floats = KVCache(cache.storage * cache.scales)
    qkv = random(2, 5, 8 * 24).to(device)
    batch = batch_of([1, 0], [30, 0], [5, 5], device)
    got = plain.attend(qkv, attention, cache.layers[0], batch)
    assert 0 < distance(got, plain.attend(qkv, attention, floats.layers[0], batch)) < 0.01
    assert 0 < distance(cache.storage * cache.scales, floats.storage) < 0.005


@pytest.mark.parametrize("is_paged", [False, True])
@pytest.mark.parametrize(
    ("kernel", "option", "steps", "start"),
    [
        ("attend_decode", StaticCache(capacity=20, dtype="int8"), 1, [19, 2, 5]),
        ("attend_decode", StaticCache(capacity=300, dtype="int8"), 1, [290, 0, 5]),
        ("attend_decode", WindowedCache(window=40, dtype="int8"), 1, [100, 9, 5]),
        ("merge_parts", FlashCache(capacity=300, dtype="int8"), 1, [290, 1, 5]),
        ("attend_grouped", StaticCache(capacity=160, dtype="int8"), 1, [150, 1, 5]),
        ("attend_grouped", WindowedCache(window=40, dtype="int8"), 3, [100, 8, 5]),
        ("attend_prefill", StaticCache(capacity=64, dtype="int8"), 20, [41, 0, 5]),
        ("attend_prefill", WindowedCache(window=12, pin_prompt=False, dtype="int8"), 20, [70, 0, 5]),
    ],
)
def test_each_fused_kernel_gives_and_stores_what_the_twin_does(
    fused, device, monkeypatch, kernel, option, steps, start, is_paged
):
    """The last row is padding. A key on the edge between two steps may round either way."""
    if kernel == "attend_grouped":
        monkeypatch.setattr("stepgraph.components.kernels.fused.tiles.GROUPED_PROGRAMS", 0)
    launched = []
    launch = fused.launch

    def watched_launch(kernel, *arguments, **options):
        launched.append(kernel.fn.__name__)
        launch(kernel, *arguments, **options)

    monkeypatch.setattr(fused, "launch", watched_launch)
    attention = attention_of(2, 1, 24, device, has_sink=is_paged)
    own, twins = (filled_cache(option, attention, 3, is_paged) for _ in range(2))
    qkv = random(3, steps, 4 * 24).to(device)
    count = [steps, max(steps - 1, 1), 0]
    batch = batch_of([2, 0, 1], start, count, device)

    got = fused.attend(qkv, attention, own.layers[0], batch)
    expected = plain.attend(qkv, attention, twins.layers[0], batch)

    assert launched[-1] == kernel
    for row in range(2):
        assert distance(got[row, : count[row]], expected[row, : count[row]]) < 5e-4
    assert (own.storage.int() - twins.storage.int()).abs().sum() <= 2
    torch.testing.assert_close(own.scales, twins.scales, atol=0, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy
@pytest.mark.parametrize("value", [0.0, torch.inf, torch.nan])
def test_rounding_hides_no_broken_value_and_breaks_no_empty_head(fused, device, value):
    attention = attention_of(2, 1, 16, device)
    qkv = random(1, 1, 4 * 16).to(device)
    spoiled = qkv.clone()
    spoiled[:, :, -16:] = 0
    spoiled[:, :, -1] = value
    for kernels in (fused, plain):
        layer = filled_cache(StaticCache(capacity=40, dtype="int8"), attention, 1, is_paged=False).layers[0]
        kernels.attend(spoiled, attention, layer, batch_of([0], [3], [1], device))
        later = kernels.attend(qkv, attention, layer, batch_of([0], [4], [1], device))
        assert later.isfinite().all() == (value == 0)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(("heads", "head_dim"), [(16, 128), (32, 64)])
@pytest.mark.parametrize(
    ("kind", "rows", "steps"),
    [
        (StaticCache, 1, 1),
        (StaticCache, 16, 1),
        (StaticCache, 64, 1),
        (StaticCache, 512, 1),
        (StaticCache, 4, 128),
        (FlashCache, 2, 1),
        (WindowedCache, 256, 1),
    ],
)
def test_at_real_sizes_in_bfloat16_it_is_as_exact_as_stock(fused, device, kind, rows, steps, heads, head_dim):
    option = kind(window=512, dtype="int8") if kind is WindowedCache else kind(capacity=1024, dtype="int8")
    qkv = random(rows, steps, (heads + 16) * head_dim).bfloat16()
    starts = [(890 - 250 * row) % 891 for row in range(rows)]
    batch = batch_of(list(reversed(range(rows))), starts, [steps] * rows, device)

    def attend(kernels, dtype):
        attention = attention_of(heads, 8, head_dim, device, dtype)
        cache = filled_cache(option, attention, rows, rows > 1, dtype)
        return kernels.attend(qkv.to(device, dtype), attention, cache.layers[0], batch)

    exact = attend(plain, torch.float32)
    assert distance(attend(fused, torch.bfloat16), exact) <= 2 * distance(attend(plain, torch.bfloat16), exact) < 0.05
