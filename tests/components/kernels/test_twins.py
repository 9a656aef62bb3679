"""Each fused kernel against its plain twin, in float32 and at sizes that leave ragged edges."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph.components.cache.kv_cache import BLOCK_POSITIONS, KVCache, PagedKVCache, blocks_for
from stepgraph.components.kernels.base import Attention, Linear, Norm, Snake
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.loading.weights import WeightReader
from stepgraph.components.runtime.rows import Halt, HostBatch, Packing, RowState
from tests.support import batch_of

plain = PlainKernels()


@pytest.fixture
def random(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(*shape, generator=generator).to(device)


@pytest.fixture(params=["by head", "by group", "by warp"])
def any_kernel(request, fused, monkeypatch):
    """The last two are for wide batches, and here take a few rows too."""
    if request.param == "by warp":
        monkeypatch.setattr("stepgraph.components.kernels.fused.tiles.suits_warps", lambda *_: True)
    elif request.param == "by group":
        monkeypatch.setattr("stepgraph.components.kernels.fused.tiles.GROUPED_PROGRAMS", 0)
    else:
        monkeypatch.setattr("stepgraph.components.kernels.fused.tiles.MOST_GROUPED_STEPS", 1)
    return request.param


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("rows", "steps"), [(1, 1), (2, 2), (3, 1), (3, 7)])
@pytest.mark.parametrize(
    ("inputs", "normed", "biased", "activation", "accumulate"),
    [
        (56, True, False, None, False),
        (56, True, True, "swiglu", False),
        (40, False, True, "silu", False),
        (28, False, True, "gelu", True),
        (28, True, True, "gelu_tanh", False),
        (1100, True, False, None, True),
    ],
)
def test_project(fused, random, rows, steps, inputs, normed, biased, activation, accumulate):
    stacked = 46 if activation == "swiglu" else 23
    linear = Linear(random(stacked, inputs) / inputs**0.5, random(stacked) if biased else None)
    options = {"norm": Norm(random(inputs), 1e-6) if normed else None, "activation": activation}
    x = random(rows, steps + 1, inputs)[:, 1:]  # strided, as the predictor's last position is
    expected = random(rows, steps + 1, 23)
    got = expected.clone()
    plain.project(x, linear, **options, out=expected[:, :steps], accumulate=accumulate)
    fused.project(x, linear, **options, out=got[:, :steps], accumulate=accumulate)
    assert_close(got, expected)


def quantized(weight, bias=None):
    return WeightReader(None, weight.device, weight.dtype, int8=True).packed(weight, bias)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(("activation", "accumulate"), [("swiglu", False), (None, True)])
@pytest.mark.parametrize(
    ("rows", "kernel", "tile"),
    [
        (2, "gemv", {"BLOCK_N": 8, "BLOCK_K": 64, "GROUPS": 2}),
        (3, "split_k", {"BLOCK_M": 8, "BLOCK_N": 16, "BLOCK_K": 16, "PARTS": 4, "HELD": True, "PREFETCH": False}),
        (19, "split_k", {"BLOCK_M": 16, "BLOCK_N": 8, "BLOCK_K": 16, "PARTS": 4, "HELD": False, "PREFETCH": False}),
        (19, "gemm", {"BLOCK_M": 16, "BLOCK_N": 16, "BLOCK_K": 64, "PREFETCH": False}),
    ],
)
def test_each_projection_kernel(fused, random, monkeypatch, rows, kernel, tile, activation, accumulate, int8):
    from stepgraph.components.kernels.fused import projection_tiles

    monkeypatch.setattr(projection_tiles, "choose", lambda *_: projection_tiles.Choice(kernel, tile))
    stacked = 46 if activation else 23
    linear = (quantized if int8 else Linear)(random(stacked, 148) * random(stacked, 1) / 12, random(stacked))
    x, norm, residual = random(rows, 2, 148)[:, 1:] + 1, Norm(random(148), 1e-6), random(rows, 1, 23)
    options = {"norm": norm if activation else None, "activation": activation, "accumulate": accumulate}
    assert_close(*(kernels.project(x, linear, **options, out=residual.clone()) for kernels in (fused, plain)))


@pytest.mark.parametrize("rows", [5, 19])
@pytest.mark.parametrize("activation", [None, "swiglu"])
def test_held_weights(fused, random, monkeypatch, rows, activation):
    from stepgraph.components.kernels.fused import projection_tiles

    def choose(tokens, x, *_):
        return projection_tiles.Choice.parse(f"held 16 32 32 4 1 x{x.shape[2] // 32}")

    monkeypatch.setattr(projection_tiles, "choose", choose)
    stacked = 192 if activation else 96
    up, down = Linear(random(stacked, 32) / 6, random(stacked)), Linear(random(32, 96) / 10)
    x, norm, residual = random(rows, 2, 32)[:, 1:], Norm(random(32), 1e-6), random(rows, 1, 96)

    def results(kernels):
        hidden, normed = x.clone(), torch.zeros_like(x)
        inner = kernels.project(
            x, up, norm=norm, activation=activation, out=residual.clone(), accumulate=not activation
        )
        kernels.add_projection(inner, down, hidden, norm, normed)
        return inner, hidden, normed

    assert_close(results(fused), results(plain))


def few_tokens_in_bfloat16(fused, x, linear, gain=None, activation=None):
    """The fused result, and the plain one in float32. This kernel widens for itself, so the interpreter can run it."""
    exact = linear if linear.scale is not None else Linear(linear.weight.float())
    norm, exact_norm = (None, None) if gain is None else (Norm(gain, 1e-6), Norm(gain.float(), 1e-6))
    expected = plain.project(x.float(), exact, norm=exact_norm, activation=activation)
    return fused.project(x, linear, norm=norm, activation=activation, out=torch.empty_like(expected)), expected


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(("rows", "inputs", "activation"), [(1, 1100, "swiglu"), (2, 36, None)])
def test_few_tokens_in_bfloat16_lose_far_less_than_its_rounding(fused, random, rows, inputs, activation, int8):
    linear = (quantized if int8 else Linear)((random(14, inputs) / inputs**0.5).bfloat16())
    x, gain = random(rows, 1, inputs).bfloat16(), random(inputs).bfloat16()
    x[:, :, 5] *= 3000  # as trained models have
    got, expected = few_tokens_in_bfloat16(fused, x, linear, gain, activation)
    assert (got - expected).norm() < 2e-4 * expected.norm()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy
@pytest.mark.parametrize("value", [0.0, 1e-20, -1e20, torch.inf, torch.nan])
def test_int8_takes_tokens_of_any_size_and_hides_no_broken_one(fused, random, value):
    linear = quantized(torch.ones_like(random(3, 64)).bfloat16())
    x = torch.zeros_like(random(2, 1, 64)).bfloat16()
    x[0], x[1, 0, 7] = value, value
    got, expected = few_tokens_in_bfloat16(fused, x, linear)
    assert torch.equal(got.isfinite(), expected.isfinite())
    torch.testing.assert_close(got[got.isfinite()], expected[got.isfinite()], atol=0, rtol=1e-4)


@pytest.mark.parametrize(("start", "inputs", "width"), [(0, 30, 30), (1, 32, 34), (0, 32, 33)])
@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)])
def test_project_rows_that_are_not_whole_words(fused, random, start, inputs, width, dtype):
    x, linear = random(2, 1, width).to(dtype)[:, :, start : start + inputs], quantized(random(5, inputs).to(dtype))
    expected = plain.project(x.float(), linear)
    assert (fused.project(x, linear) - expected).norm() < 0.01 * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 3, 11, 22, 64, 160, 256, 320, 1024, 2048])
@pytest.mark.parametrize(("outputs", "inputs", "gated"), [(3072, 1024, True), (2048, 6144, False), (200, 576, False)])
def test_project_at_real_sizes_in_bfloat16_is_exact_enough_and_a_row_never_leaks(
    fused, random, rows, outputs, inputs, gated, int8
):
    weight, gain, x = (
        random(*shape).bfloat16() for shape in ([outputs * (1 + gated), inputs], [inputs], [rows, 1, inputs])
    )
    linear = (quantized if int8 else Linear)(weight / 32)

    def project(kernels, x):
        own = linear if int8 else Linear(linear.weight.to(x.dtype))
        options = {"norm": Norm(gain.to(x.dtype), 1e-6), "activation": "swiglu"} if gated else {}
        return kernels.project(x, own, **options).float()

    exact, got = project(plain, x.float()), project(fused, x)
    assert (got - exact).norm() <= 2 * (project(plain, x) - exact).norm()
    x[1:] = torch.nan
    assert torch.equal(project(fused, x)[0], got[0])


@pytest.mark.parametrize(("activation", "accumulate"), [(None, False), ("swiglu", False), (None, True)])
def test_project_a_long_pass(fused, random, monkeypatch, activation, accumulate):
    monkeypatch.setattr("stepgraph.components.kernels.fused.projection_tiles.LONG_PASS", 2)
    x, linear, residual = random(2, 3, 56), Linear(random(46, 56) / 7), random(2, 3, 46)
    options = {"norm": Norm(random(56), 1e-6), "activation": activation, "accumulate": accumulate}
    assert_close(
        *(k.project(x, linear, **options, out=residual.clone() if accumulate else None) for k in (fused, plain))
    )


@pytest.mark.parametrize(("head_dim", "normed"), [(16, True), (24, False)])
def test_attend_both_ways(fused, random, device, head_dim, normed):
    frequencies = (1e4 ** -(torch.arange(0, head_dim, 2, device=device) / head_dim)).repeat(2)
    norms = [Norm(random(head_dim), 1e-6) if normed else None for _ in "qk"]
    attention = Attention(6, 2, head_dim, 0.3, frequencies, *norms)
    qkv, known = random(1, 7, 10 * head_dim), random(2, 2, 40, head_dim)[:, :, :19]
    assert_close(fused.attend_bidirectional(qkv, attention, known), plain.attend_bidirectional(qkv, attention, known))


@pytest.mark.parametrize(
    ("head_dim", "normed", "steps", "kv_heads"), [(16, True, 5, 2), (24, False, 19, 2), (16, False, 11, 3)]
)
def test_attend_within_rows(fused, random, device, monkeypatch, head_dim, normed, steps, kv_heads):
    monkeypatch.setattr("stepgraph.components.kernels.fused.tiles.ENOUGH_PROGRAMS", 1)  # so a program takes a pair
    frequencies = (1e4 ** -(torch.arange(0, head_dim, 2, device=device) / head_dim)).repeat(2)
    norms = [Norm(random(head_dim), 1e-6) if normed else None for _ in "qk"]
    attention = Attention(6, kv_heads, head_dim, 0.3, frequencies, *norms)
    qkv = random(3, steps, (6 + 2 * kv_heads) * head_dim)
    nothing_known = random(2, kv_heads, 0, head_dim)
    expected = torch.cat([plain.attend_bidirectional(row[None], attention, nothing_known) for row in qkv])
    assert_close(plain.attend_within_rows(qkv, attention), expected)
    assert_close(fused.attend_within_rows(qkv, attention), expected)


@pytest.mark.parametrize(("dilation", "steps", "channels"), [(1, 3, 150), (9, 70, 20)])
def test_convolve_depthwise(fused, random, dilation, steps, channels):
    linear = Linear(random(channels, 7) / 3, random(channels), 7, dilation)
    snake = Snake(random(channels), random(channels))
    x = random(2, steps + linear.left_context, channels)
    weight = linear.weight[:, None].double()
    mixed = torch.conv1d(x.mT.double(), weight, linear.bias.double(), dilation=dilation, groups=channels).mT.float()
    for kernels in (plain, fused):
        out = x.new_zeros(2, steps + 2, channels)
        kernels.convolve_depthwise(x, linear, snake, out[:, 2:])
        assert_close(out[:, 2:], mixed + snake.amplitude * (snake.frequency * mixed).sin() ** 2)
        assert not out[:, :2].any()


@pytest.mark.parametrize(
    ("choice", "norm"), [("gemm 16 16 16 4 2 x4", "rms"), ("gemm 16 16 32 4 2", None), ("cublas", "layer")]
)
def test_add_projection(fused, random, monkeypatch, choice, norm):
    from stepgraph.components.kernels.fused import projection_tiles

    monkeypatch.setattr(projection_tiles, "choose", lambda *_: projection_tiles.Choice.parse(choice))
    x, linear, hidden = random(9, 2, 128), Linear(random(23, 128) / 11), random(2, 9, 23)
    norm = norm and Norm(random(23), 1e-6, random(23) if norm == "layer" else None)
    results = [(hidden.clone().transpose(0, 1), x.new_zeros(9, 2, 23)) for _ in range(2)]
    for kernels, (own, normed) in zip((fused, plain), results, strict=True):
        kernels.add_projection(x, linear, own, norm, normed)
    assert_close(*results)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("rows", [12, 24, 64, 160, 256, 320, 1024])
@pytest.mark.parametrize(("outputs", "inputs"), [(1024, 3072), (2048, 6144)])
def test_add_projection_at_real_sizes_in_bfloat16(fused, random, rows, outputs, inputs):
    tensors = [random(rows, 1, inputs), random(outputs, inputs) / 64, random(rows, 1, outputs), random(outputs)]

    def result(kernels, dtype):
        x, weight, hidden, gain = (tensor.bfloat16().to(dtype) for tensor in tensors)
        kernels.add_projection(x, Linear(weight), hidden, Norm(gain, 1e-6), normed := torch.empty_like(hidden))
        return torch.cat([hidden, normed]).float()

    exact = result(plain, torch.float32)
    assert (result(fused, torch.bfloat16) - exact).norm() <= 2 * (result(plain, torch.bfloat16) - exact).norm()


@pytest.mark.parametrize("layer_norm", [False, True])
def test_normalize_adds_to_a_residual(fused, random, layer_norm):
    x, norm = random(3, 3, 56)[:, 1:] + 1, Norm(random(56), 1e-6, random(56) if layer_norm else None)
    got = random(3, 4, 56)
    expected = got.clone()
    fused.normalize(x, norm, got[:, :2], accumulate=True)
    plain.normalize(x, norm, expected[:, :2], accumulate=True)
    assert_close(got, expected)


def test_project_after_a_layer_norm(fused, random):
    x, gain, shift, linear = random(2, 3, 20) + 1, random(20), random(20), Linear(random(9, 20))
    expected = torch.layer_norm(x, [20], gain, shift, 1e-5) @ linear.weight.T
    for kernels in (plain, fused):
        assert_close(kernels.project(x, linear, norm=Norm(gain, 1e-5, shift)), expected)


@pytest.mark.parametrize(("taps", "dilation", "steps", "outputs"), [(3, 1, 1, 28), (7, 9, 70, 12), (7, 1, 33, 1)])
def test_project_with_taps_is_a_convolution(fused, random, taps, dilation, steps, outputs):
    weight, bias = random(outputs, 20, taps) / 10, random(outputs)
    linear = Linear(weight.transpose(1, 2).flatten(1).contiguous(), bias, taps, dilation)
    x = random(2, steps + linear.left_context, 20)
    expected = torch.conv1d(x.mT.double(), weight.double(), bias.double(), dilation=dilation).mT.float()
    assert_close(plain.project(x, linear), expected)
    assert_close(fused.project(x, linear), expected)


@pytest.mark.parametrize(("taps", "inputs"), [(3, 250), (7, 100)])
def test_a_float32_convolution_in_parts(fused, random, taps, inputs):
    from stepgraph.components.kernels.fused.projection_tiles import choose

    linear = Linear(random(20, taps * inputs) / 25, random(20), taps, dilation=2)
    x, out = random(2, 5 + linear.left_context, inputs), random(2, 7, 20)[:, :5]
    assert choose(10, x, linear, "", False, False, may_part=True).parts > 1
    type(fused)(pdl=fused.pdl, exact=False).project(x, linear, out=out)
    assert_close(out, plain.project(x, linear))


@pytest.mark.parametrize(("head_dim", "normed"), [(16, True), (24, False)])
@pytest.mark.parametrize(
    ("steps", "start", "count", "capacity", "options"),
    [
        (1, [0, 7], [1, 1], 8, {}),
        (1, [299, 40], [1, 0], 300, {}),
        (1, [100, 3], [1, 1], 12, {"window": 12}),
        (1, [700, 0], [1, 1], 303, {"window": 300}),
        (1, [100, 3], [1, 1], 12, {"pinned": [5, 0, 11]}),
        (1, [700, 299], [1, 1], 303, {"window": 300, "pinned": [270, 0, 9]}),
        (1, [60, 21], [1, 1], 40, {"pinned": [20, 0, 30], "reach": 35}),
        (1, [1099, 130], [1, 1], 1100, {"sink": True}),
        (1, [4200, 65], [1, 1], 4096, {}),
        (1, [0, 7], [1, 1], 9, {"split_keys": True}),
        (1, [2199, 65], [1, 1], 2200, {"split_keys": True}),
        (1, [299, 40], [1, 0], 300, {"split_keys": True, "reach": 100}),
        (1, [20, 7], [1, 1], 40, {"rope_start": [19, 30]}),
        (1, [299, 40], [1, 1], 300, {"rope_start": [298, 0], "split_keys": True}),
        (20, [9, 0], [20, 18], 40, {"rope_start": [8, 5]}),
        (1, [0, 30], [1, 1], 6, {"sink": True}),
        (1, [100, 3], [1, 1], 42, {"sink": True}),
        (1, [100, 3], [1, 1], 42, {"sink": True, "split_keys": True}),
        (5, [3, 0], [5, 4], 16, {"sink": True}),
        (2, [0, 0], [2, 2], 16, {}),
        (40, [70, 5], [37, 0], 110, {}),
        (4, [101, 2], [4, 3], 15, {"reach": 12}),
        (3, [90, 8], [3, 2], 22, {"window": 20, "pinned": [10, 0, 7], "sink": True}),
        (40, [90, 0], [40, 33], 44, {"window": 5}),
        (40, [90, 3], [40, 33], 59, {"window": 20, "pinned": [10, 0, 7]}),
        (40, [30, 0], [40, 33], 89, {"window": 50, "pinned": [20, 0, 40], "reach": 45}),
    ],
)
def test_attend(fused, any_kernel, random, device, head_dim, normed, steps, start, count, capacity, options):
    most_steps = {"by group": 8, "by warp": 1}.get(any_kernel)
    if most_steps and (steps > most_steps or "split_keys" in options or not normed):
        pytest.skip("the other case takes the same kernel, or differs only in a shared part")
    frequencies = (1e4 ** -(torch.arange(0, head_dim, 2, device=device) / head_dim)).repeat(2)
    norms = [Norm(random(head_dim), 1e-6) if normed else None for _ in "qk"]
    attention = Attention(
        4,
        2,
        head_dim,
        head_dim**-0.5,
        frequencies,
        *norms,
        options.get("reach"),
        random(2, 2, head_dim) if "sink" in options else None,
    )
    before, qkv = random(1, 2, 3, 2, capacity, head_dim), random(2, steps, 8 * head_dim)
    batch = batch_of([2, 0], start, count, device)
    batch.rope_start = torch.tensor(options["rope_start"], device=device) if "rope_start" in options else None
    kind = {"pins": "pinned" in options, "split_keys": "split_keys" in options}
    fused_cache, plain_cache = (KVCache(before.clone(), options.get("window"), **kind) for _ in range(2))
    for cache in (fused_cache, plain_cache) if "pinned" in options else ():
        cache.pinned.copy_(torch.tensor(options["pinned"]))

    got = fused.attend(qkv, attention, fused_cache.layers[0], batch)
    expected = plain.attend(qkv, attention, plain_cache.layers[0], batch)

    for row, tokens in enumerate(count):
        assert_close(got[row, :tokens], expected[row, :tokens])
    assert got.isfinite().all()
    assert not fused_cache.layers[0].arrivals.any()
    assert_close(fused_cache.storage, plain_cache.storage)
    written = (fused_cache.storage != before).any(-1).sum((0, 1, 3, 4)) // 4  # positions, by slot
    assert written.tolist() == [count[1], 0, count[0]]


@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_dim", "position", "normed", "int8", "adds", "dtype"),
    [
        (12, 6, 16, 7, True, False, True, torch.float32),
        (3, 1, 24, 0, False, True, False, torch.float32),
        (12, 6, 128, 13, True, False, True, torch.bfloat16),
        (3, 1, 128, 0, False, True, False, torch.bfloat16),
        (4, 4, 8, 11, True, True, True, torch.bfloat16),
        pytest.param(16, 8, 128, 16, True, False, True, torch.bfloat16, marks=pytest.mark.gpu),
        pytest.param(16, 8, 128, 3, True, True, True, torch.bfloat16, marks=pytest.mark.gpu),
        pytest.param(8, 2, 128, 30, False, False, True, torch.bfloat16, marks=pytest.mark.gpu),
    ],
)
def test_a_depth_stacks_attention_with_its_projection(
    fused, random, device, heads, kv_heads, head_dim, position, normed, int8, adds, dtype
):
    frequencies = (1e4 ** -(torch.arange(0, head_dim, 2, device=device) / head_dim)).repeat(2)
    shapes = [(2, head_dim), (1, 2, 2, kv_heads, 31, head_dim), (2, 1, (heads + 2 * kv_heads) * head_dim), (2, 1, 14)]
    tensors, weight = [random(*shape).to(dtype) for shape in shapes], (random(14, heads * head_dim) / 8).to(dtype)
    batch = batch_of([1, 0], [0, 0], [0, 0], device).at(position)

    def result(project, dtype):
        gains, storage, qkv, hidden = (tensor.to(dtype, copy=True) for tensor in tensors)
        attention = Attention(heads, kv_heads, head_dim, 0.2, frequencies, *(Norm(g, 1e-6) for g in gains if normed))
        linear = quantized(weight) if int8 else Linear(weight.to(dtype))
        out = project(attention, KVCache(storage).layers[0], qkv, linear, hidden if adds else None)
        return out.float(), storage.float()

    def apart(attention, cache, qkv, linear, add_to):
        mixed = plain.attend(qkv, attention, cache, replace(batch, position=None))
        return plain.project(mixed, linear, out=add_to, accumulate=adds)

    expected = result(apart, torch.float32)
    for kernels in (fused, plain):
        got = result(lambda a, cache, *rest, k=kernels: k.bind([(a, cache)], batch, 1)[0].project(*rest), dtype)
        for own, exact in zip(got, expected, strict=True):
            assert (own - exact).norm() <= (1e-5 if dtype == torch.float32 else 1e-2) * exact.norm()


@pytest.mark.parametrize("rows", [1, 5])
def test_a_cpus_quick_int8_product_is_as_near_as_bfloat16(rows):
    weight, bias, x = torch.randn(23, 48), torch.randn(23), torch.randn(rows, 2, 48)
    got, exact = (kernels.project(x, quantized(weight, bias)) for kernels in (PlainKernels(reference=False), plain))
    assert 0 < (got - exact).norm() < 2**-8 * exact.norm()


@pytest.mark.parametrize(("taps", "steps"), [(1, 4), (2, 7), (4, 130)])
def test_a_cpus_quick_products(taps, steps):
    linear = Linear(torch.randn(1030, 1024) / 32, torch.randn(1030), taps, dilation=3)
    x = torch.randn(2, steps, 1024 // taps)[:, 1:]
    assert_close(PlainKernels(reference=False).project(x, linear), plain.project(x, linear))


@pytest.mark.parametrize("streams", [1, 5])
def test_embed(fused, random, device, streams):
    table, ids = random(50, 300), torch.randint(10, (3, 2, 7), device=device)[:, :, 1 : 1 + streams]
    offsets = torch.arange(streams, device=device) * 10 if streams > 1 else None
    assert_close(*(kernels.embed(ids, table, offsets, torch.float32) for kernels in (fused, plain)))


@pytest.mark.parametrize("fed", [0, 2])
def test_locate(fused, device, fed):
    rows, feed = RowState(4, 3, device), torch.randint(99, (4, 6, fed), device=device) if fed else None
    rows.start([3, 0], position=[2, 9], min_frames=0, max_frames=9, noise_key=0, codes=[[1, 2, 3], [4, 5, 6]])
    batches = [batch_of([3, 1, 0], [7] * 3, [7] * 3, device) for _ in range(2)]
    ids = [kernels.locate(rows, batch, feed) for kernels, batch in zip((fused, plain), batches, strict=True)]
    assert torch.equal(*ids)
    assert [(batch.start.tolist(), batch.count.tolist()) for batch in batches] == [([2, 0, 9], [1, 0, 1])] * 2


@pytest.mark.parametrize(
    ("capacity", "options", "kernel"),
    [
        (2048, {}, "attend_decode"),
        (4096, {}, "attend_part"),
        (4096, {"pins": True}, "attend_decode"),
        (4100, {"window": 4096}, "attend_decode"),
    ],
)
def test_a_long_static_cache_takes_flash_decoding(fused, random, device, monkeypatch, capacity, options, kernel):
    launched, cache = [], KVCache(random(1, 2, 1, 1, capacity, 16), **options)
    monkeypatch.setattr(fused, "launch", lambda kernel, *_, **__: launched.append(kernel.fn.__name__))
    fused.attend(
        random(1, 1, 48), Attention(1, 1, 16, 0.25, random(16)), cache.layers[0], batch_of([0], [5], [1], device)
    )
    assert launched[0] == kernel


def scattered(own, lengths, split_keys=False):
    """A paged cache with the first `lengths[slot]` indices of `own` in shuffled blocks, and NaN in all the rest.
    Also the block of each index of each slot, and its place in that."""
    (slots, _, capacity, _), device = own.storage.shape[2:], own.storage.device
    each, own.split_keys = blocks_for(capacity), split_keys
    paged = PagedKVCache(own, slots, slots * each + 2, device)
    paged.storage[:, :, :-1] = torch.nan
    if own.pinned is not None:
        paged.pinned.copy_(own.pinned)
    blocks = torch.randperm(slots * each + 2, generator=torch.Generator().manual_seed(0))[2:].view(slots, each)
    indices = torch.arange(capacity)
    places = blocks[:, indices // BLOCK_POSITIONS].to(device), (indices % BLOCK_POSITIONS).to(device)
    for slot, length in lengths.items():
        paged.assign([(slot, *entry) for entry in enumerate(blocks[slot].tolist())])
        paged.storage[:, :, places[0][slot, :length], :, places[1][:length]] = own.storage[
            :, :, slot, :, :length
        ].movedim(3, 0)
    return paged, places


def assert_holds_only(paged, places, own, lengths):
    for slot, length in lengths.items():
        held = paged.storage[:, :, places[0][slot, :length], :, places[1][:length]]
        assert_close(held, own.storage[:, :, slot, :, :length].movedim(3, 0))
    positions = sum(min(length, own.capacity) for length in lengths.values())
    assert (~paged.storage[:, :, :-1].isnan()).sum() == positions * own.storage[:, :, 0, :, 0].numel()
    assert not paged.storage[:, :, -1].any()


def packed_batch(ranges, rows, tokens, longest, device):
    """`ranges` is `slot: (start, count)`, and the rest of `rows` and of `tokens` is padding."""
    batch = HostBatch(rows, device)
    starts, counts = np.array([*ranges.values()], np.int64).reshape(-1, 2).T
    batch.assign(list(ranges), starts, counts, counts.cumsum() - counts)
    positions = [position for start, count in ranges.values() for position in range(start, start + count)]
    positions = torch.tensor(positions + [0] * (tokens - len(positions)), device=device)
    batch.packing = Packing(batch.offsets, positions, longest)
    return batch


def normed_attention(random, device, reach=None):
    frequencies = (1e4 ** -(torch.arange(0, 16, 2, device=device) / 16)).repeat(2)
    return Attention(4, 2, 16, 0.25, frequencies, Norm(random(16), 1e-6), Norm(random(16), 1e-6), reach)


@pytest.mark.parametrize(
    ("steps", "start", "capacity", "split_keys", "reach"),
    [
        (1, [29, 16, 9], 30, False, None),
        (1, [299, 0, 9], 300, False, None),
        (1, [287, 48, 9], 300, False, 100),
        (1, [299, 41, 9], 40, False, None),
        (1, [33, 0, 9], 40, True, None),
        (1, [299, 128, 9], 300, True, None),
        (1, [287, 47, 9], 300, True, 100),
        (5, [35, 14, 9], 40, False, None),
        (40, [70, 0, 9], 110, False, None),
        (20, [70, 3, 9], 110, False, 25),
    ],
)
def test_attend_in_scattered_blocks_is_as_in_slots_of_their_own(
    fused, any_kernel, random, device, steps, start, capacity, split_keys, reach
):
    if any_kernel == "by warp" and (steps > 1 or split_keys):
        pytest.skip("the other cases take the same kernel")
    attention = normed_attention(random, device, reach)
    own, qkv = KVCache(random(1, 2, 3, 2, capacity, 16)), random(3, steps, 8 * 16)
    slots, count = [2, 0, 1], [steps, max(steps - 2, 1), 0]
    batch = batch_of(slots, start, count, device)
    caches = [scattered(own, dict(zip(slots, start, strict=True)), split_keys) for _ in range(2)]
    expected = plain.attend(qkv, attention, own.layers[0], batch)
    for kernels, (paged, places) in zip((fused, plain), caches, strict=True):
        got = kernels.attend(qkv, attention, paged.layers[0], batch)
        for row, tokens in enumerate(count):
            assert_close(got[row, :tokens], expected[row, :tokens])
        assert got.isfinite().all()
        assert_holds_only(paged, places, own, {slot: start[row] + count[row] for row, slot in enumerate(slots)})


@pytest.mark.parametrize(
    ("kind", "ranges"),
    [
        *(
            (kind, {3: (41, 19), 0: (0, 33), 4: (16, 1)})
            for kind in ("static", "windowed", "pinned", "paged", "paged ring")
        ),
        *((kind, {1: (5, 0), 2: (7, 16)}) for kind in ("static", "paged")),
        *((kind, {}) for kind in ("static", "paged")),
    ],
)
def test_attend_to_packed_rows_is_as_to_each_row_alone(fused, random, device, kind, ranges):
    attention, qkv = normed_attention(random, device), random(1, 60, 8 * 16)
    pins = kind in ("pinned", "paged ring")
    window = 20 if pins or kind == "windowed" else None
    before = random(1, 2, 6, 2, 52 if window else 70, 16)

    def new_cache():
        cache = KVCache(before.clone(), window, pins=pins)
        if pins:
            cache.pinned.copy_(torch.tensor([10, 0, 0, 7, 17, 0]))
        return cache

    alone, expected, used = new_cache(), qkv.new_empty(1, 60, 4 * 16), 0
    for slot, (start, count) in ranges.items():
        if count:
            batch, tokens = batch_of([slot], [start], [count], device), slice(used, used := used + count)
            expected[:, tokens] = plain.attend(qkv[:, tokens], attention, alone.layers[0], batch)
    qkv[:, used:] = torch.nan
    for kernels in (fused, plain):
        cache = new_cache()
        if "paged" in kind:
            cache, places = scattered(cache, {slot: start for slot, (start, _) in ranges.items()})
        got = kernels.attend(qkv, attention, cache.layers[0], packed_batch(ranges, 5, 60, 33, device))
        assert got.shape == expected.shape
        assert_close(got[:, :used], expected[:, :used])
        if "paged" in kind:
            assert_holds_only(cache, places, alone, {slot: sum(extent) for slot, extent in ranges.items()})
        else:
            assert_close(cache.storage, alone.storage)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("kind", ["decode", "split_keys", "packed"])
def test_attend_in_real_sized_scattered_blocks_in_bfloat16(fused, random, device, kind):
    frequencies = (1e6 ** -(torch.arange(0, 128, 2, device=device) / 128)).repeat(2)
    starts = {2: 1900, 0: 0, 3: 777}
    if kind == "packed":
        batch, shape = packed_batch({2: (1900, 128), 0: (0, 27), 3: (777, 101)}, 4, 256, 128, device), (1, 256)
    else:
        batch, shape = batch_of(list(starts), list(starts.values()), [1, 1, 1], device), (3, 1)
    tensors = [random(128), random(1, 2, 4, 8, 2048, 128), random(*shape, 32 * 128)]

    def attend(kernels, dtype, paged):
        gain, storage, qkv = (tensor.bfloat16().to(dtype) for tensor in tensors)
        attention = Attention(16, 8, 128, 128**-0.5, frequencies, Norm(gain, 1e-6), Norm(gain, 1e-6))
        cache = scattered(KVCache(storage), starts, kind == "split_keys")[0] if paged else KVCache(storage)
        return kernels.attend(qkv, attention, cache.layers[0], batch).float()

    exact = attend(plain, torch.float32, paged=False)
    stock_error = (attend(plain, torch.bfloat16, paged=False) - exact).norm()
    for kernels in (fused, plain):
        assert (attend(kernels, torch.bfloat16, paged=True) - exact).norm() <= 2 * stock_error


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(("rows", "steps"), [(1, 1), (8, 1), (1, 128), (256, 1), (256, 2)])
@pytest.mark.parametrize("split_keys", [False, True])
def test_attend_deep_in_a_real_sized_cache_in_bfloat16(fused, random, device, rows, steps, split_keys):
    frequencies = (1e6 ** -(torch.arange(0, 128, 2, device=device) / 128)).repeat(2)
    tensors = [random(128), torch.randn(1, 2, rows, 8, 2048, 128, device=device), random(rows, steps, 32 * 128)]
    starts = [(1900 - 250 * row) % 1901 for row in range(rows)]
    batch = batch_of(list(reversed(range(rows))), starts, [steps] * rows, device)

    def attend(kernels, dtype, split_keys=False):
        gain, storage, qkv = (tensor.bfloat16().to(dtype) for tensor in tensors)
        attention = Attention(16, 8, 128, 128**-0.5, frequencies, Norm(gain, 1e-6), Norm(gain, 1e-6))
        return kernels.attend(qkv, attention, KVCache(storage, split_keys=split_keys).layers[0], batch).float()

    exact = attend(plain, torch.float32)
    stock_error = (attend(plain, torch.bfloat16) - exact).norm()
    for kernels in (fused, plain):
        assert (attend(kernels, torch.bfloat16, split_keys) - exact).norm() <= 2 * stock_error


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize(
    ("rows", "steps", "split_keys"), [(2, 1, False), (2, 1, True), (256, 1, False), (2, 40, False)]
)
def test_attend_past_two_to_the_31_elements_of_one_layer(fused, random, device, paged, rows, steps, split_keys):
    """The rows' keys lie at the far end of a large cache, and give what they do in a small one."""
    frequencies = (1e6 ** -(torch.arange(0, 128, 2, device=device) / 128)).repeat(2)
    attention, qkv = Attention(16, 8, 128, 128**-0.5, frequencies), random(rows, steps, 32 * 128).bfloat16()
    small = KVCache(random(1, 2, rows, 8, 128, 128).bfloat16(), split_keys=split_keys)
    first, batch = 2**31 // (8 * 128 * 128), batch_of(list(range(rows)), [70] * rows, [steps] * rows, device)
    far = batch if paged else batch_of(list(range(first, first + rows)), [70] * rows, [steps] * rows, device)
    if paged:
        large = PagedKVCache(small, rows, 8 * (first + rows), device)
        large.assign([(row, place, 8 * (first + row) + place) for row in range(rows) for place in range(8)])
        end = large.storage[:, :, 8 * first : -1].unflatten(2, (rows, 8)).transpose(3, 4)
    else:
        large = KVCache(small.storage.new_empty(1, 2, first + rows, 8, 128, 128), split_keys=split_keys)
        end = large.storage[:, :, first:]
    end.copy_(small.storage.view(end.shape))
    got, expected = (
        fused.attend(qkv, attention, large.layers[0], far),
        fused.attend(qkv, attention, small.layers[0], batch),
    )
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(end, small.storage.view(end.shape))


@pytest.mark.parametrize(
    ("reach", "steps_per_token", "activation"),
    [(0, 5, "snake"), (2, 1, None), (54, 8, "snake"), (6, 40, "snake"), (0, 3, "elu"), (2, 30, "elu")],
)
def test_extend(fused, random, device, reach, steps_per_token, activation):
    activation = Snake(random(36).exp(), random(36).exp()) if activation == "snake" else activation
    x, before = random(3, 4 * steps_per_token, 36), random(4, reach, 36)
    batch = batch_of([3, 0, 1], [0, 0, 0], [4, 1, 0], device)
    fused_history, plain_history = before.clone(), before.clone()

    got = fused.extend(x, fused_history if reach else None, batch, steps_per_token, activation)
    expected = plain.extend(x, plain_history if reach else None, batch, steps_per_token, activation)

    assert_close(got, expected)
    assert_close(fused_history, plain_history)
    assert torch.equal(fused_history[1:3], before[1:3])  # the paused slot, and the one outside the batch


@pytest.mark.parametrize(("values", "margin"), [(12, 4), (1024, 16)])
def test_extend_lays_groups_side_by_side_between_margins(fused, random, device, values, margin):
    x = random(2, 5, 2, values + 6)[:, :, :, 6:]
    before = random(3, 2, 2 * (values + 2 * margin))
    batch = batch_of([2, 0], [0, 0], [1, 1], device)
    expected_history = before.clone()
    expected = plain.extend(torch.nn.functional.pad(x, (margin, margin)).flatten(2), expected_history, batch, 5, "elu")
    for kernels in (fused, plain):
        history = before.clone()
        assert_close(kernels.extend(x, history, batch, 5, "elu", margin), expected)
        assert_close(history, expected_history)


@pytest.mark.parametrize(("context", "steps_per_token"), [(2, 1), (54, 8), (6, 40)])
def test_swap_history(fused, random, device, context, steps_per_token):
    extended, history = random(3, context + 4 * steps_per_token, 36), random(4, 2, context, 36)
    batch, results = batch_of([3, 0, 1], [0, 0, 0], [4, 1, 0], device), []
    for kernels in (fused, plain):
        results.append((extended.clone(), history.clone()))
        kernels.swap_history(results[-1][0], results[-1][1][:, 1], batch, steps_per_token)
    assert_close(*results)
    assert torch.equal(results[0][0][:, :context], history[[3, 0, 1], 1])


@pytest.mark.parametrize(
    ("taps", "stride", "then", "accumulate", "keep"),
    [(7, 1, "snake", False, False), (2, 3, "snake", False, True), (1, 1, "elu", True, True), (1, 1, None, True, False)],
)
@pytest.mark.parametrize(
    ("rows", "dtype", "tolerance"),
    [(2, torch.float32, 1e-5), pytest.param(256, torch.bfloat16, 0.01, marks=pytest.mark.gpu)],
)
def test_convolve_into_the_next_ones_input(fused, random, rows, dtype, tolerance, taps, stride, then, accumulate, keep):
    then = Snake(random(24).exp(), random(24).exp()) if then == "snake" else then
    x, residual = random(rows, 70 + 3 * (taps - 1), 40), random(rows, 70 * stride, 24)
    weight, bias, results = random(24 * stride, taps * 40) / (taps * 40) ** 0.5, random(24 * stride), []
    for kernels, own in ((fused, dtype), (plain, torch.float32)):
        x, weight, bias, residual = (tensor.to(own) for tensor in (x, weight, bias, residual))
        extended, kept = x.new_zeros(rows, 5 + 70 * stride, 24), residual.clone()
        options = {"residual": kept if accumulate or keep else None, "accumulate": accumulate, "keep": keep}
        kernels.convolve(x, Linear(weight, bias, taps, 3), then, extended[:, 5:], **options)
        results.append(torch.cat([extended, kept], 1).float())
        assert (torch.equal(kept, residual), extended[:, :5].any()) == (not keep, False)
    assert (results[0] - results[1]).norm() < tolerance * results[1].norm()


@pytest.mark.parametrize("ring", [(0, 0), (3, 4)])
def test_advance(fused, device, ring):
    states = [RowState(5, 4, device, *ring) for _ in range(2)]
    for kernels, rows in zip((fused, plain), states, strict=True):
        first_frames = [1, 0, -2][: ring[0]]
        rows.start([0, 1, 3], position=7, min_frames=0, max_frames=[9, 2, 9], noise_key=0, first_frames=first_frames)
        for step in range(6):
            rows.pause(np.arange(5) == (3 if step == 2 else -1))
            rows.codes.copy_(100 * step + torch.arange(20).view(4, 5))
            kernels.advance(rows)
    got, expected = ([rows.report, rows.position, rows.ring] for rows in states)
    assert_close(got, expected)
    assert (states[0].frames.tolist(), states[0].halt[1]) == ([6, 2, 0, 5, 0], Halt.LIMIT)
