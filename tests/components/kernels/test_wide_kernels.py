"""The kernels for wide batches and long passes, against their twins. Those in Gluon run only on a Hopper card."""

import pytest
import torch

from stepgraph.components.kernels.base import ConvUnit, Linear, Norm, Snake
from stepgraph.components.kernels.plain import PlainKernels
from tests.components.kernels import test_twins
from tests.components.kernels.test_int8_attention import distance
from tests.components.kernels.test_twins import assert_close, quantized

pytest.importorskip("triton")
from stepgraph.components.kernels.fused import projection_tiles, wide_tiles
from stepgraph.components.kernels.fused.kernels import FusedKernels

plain = PlainKernels()
random = test_twins.random
on_hopper = pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
TOLERANCES = {torch.bfloat16: 0.005, torch.float32: 2e-5}
WIDE_TILES = [
    *((tile, torch.bfloat16) for tile, _ in wide_tiles.BFLOAT16_TILES),
    (wide_tiles.WIDEST_TILE, torch.bfloat16),
    *((tile, torch.float32) for tile, _ in wide_tiles.FLOAT32_TILES),
]
WIDE_CHOICES = sorted(
    {
        (next((role for role in ("gated", "added") if role in key), ""), text)
        for key, choices in projection_tiles.HOPPER.items()
        for text in choices.values()
        if text.startswith("wide")
    }
)


class NamedLaunches(FusedKernels):
    """The kernels of a Hopper card beside a model in bfloat16. They note the name of each kernel that they launch."""

    def __init__(self):
        super().__init__(pdl=True, exact=False, hopper=True)
        self.names = []

    def launch(self, kernel, *arguments, **options):
        self.names.append(kernel.fn.__name__)
        super().launch(kernel, *arguments, **options)


@pytest.fixture
def wide(hopper):
    return NamedLaunches()


def activation_of(kind, channels, random):
    return Snake(random(channels).sigmoid() * 2, random(channels).sigmoid()) if kind == "snake" else kind


@on_hopper
@pytest.mark.parametrize(("tile", "dtype"), WIDE_TILES, ids=str)
@pytest.mark.parametrize(
    ("rows", "steps", "stride", "kind", "accumulate", "keep"),
    [(3, 250, 1, "snake", True, True), (37, 7, 2, "snake", False, True), (131, 5, 1, "elu", False, False)],
)
def test_a_wide_convolution_writes_what_its_twin_does_and_nothing_else(
    wide, random, monkeypatch, tile, dtype, rows, steps, stride, kind, accumulate, keep
):
    monkeypatch.setattr(wide_tiles, "for_convolution", lambda *_: tile)
    inputs = 72  # which no block divides
    outputs = 2 * tile.outputs
    channels = outputs // stride
    then = activation_of(kind, channels, random)
    tensors = [
        random(rows, steps + 6, inputs),
        random(outputs, 3 * inputs) / 15,
        random(outputs),
        random(rows, steps * stride, channels),
        random(rows, 5 + steps * stride, channels),
    ]

    def results(kernels, own):
        x, weight, bias, residual, extended = (tensor.to(dtype).to(own, copy=True) for tensor in tensors)
        options = {"residual": residual if keep else None, "accumulate": accumulate, "keep": keep}
        kernels.convolve(x, Linear(weight, bias, 3, 3), then, extended[:, 5:], **options)
        return extended[:, :5], extended[:, 5:], residual

    got, expected = results(wide, dtype), results(plain, torch.float32)
    assert wide.names[-1] == "convolve_wide"
    assert torch.equal(got[0].float(), expected[0])
    assert max(map(distance, got, expected)) < TOLERANCES[dtype]


@on_hopper
def test_a_wide_projection_reads_steps_that_overlap_and_no_row_leaks(wide, random):
    linear = Linear(random(256, 3 * 192) / 24, random(256), taps=3, dilation=50)
    flat = random(16, 600 * 64)
    got = wide.project(flat.unfold(1, 192, 64), linear)
    assert distance(got, plain.project(flat.unfold(1, 192, 64), linear)) < TOLERANCES[torch.float32]
    flat[1:] = torch.nan
    assert torch.equal(wide.project(flat.unfold(1, 192, 64), linear)[0], got[0])
    assert set(wide.names) == {"split_weights", "convolve_wide"}


@on_hopper
@pytest.mark.parametrize("tile", [tile for tile, _ in wide_tiles.UNIT_TILES], ids=str)
@pytest.mark.parametrize(("kind", "keep"), [("snake", True), ("elu", False)])
def test_a_fused_unit_gives_what_two_convolutions_do(wide, random, monkeypatch, tile, kind, keep):
    monkeypatch.setattr(wide_tiles, "for_unit", lambda *_: tile)
    channels = tile.outputs
    steps = 7001
    between, then = (activation_of(kind, channels, random) for _ in range(2))
    tensors = [
        random(9, steps + 18, channels),
        random(9, steps, channels) / 4,
        random(channels, 7 * channels) / (28 * channels) ** 0.5,
        random(channels) / 4,
        random(channels, channels) / (4 * channels) ** 0.5,
        random(channels) / 4,
    ]

    def result(kernels, dtype):
        x, residual, first, first_bias, second, second_bias = (tensor.bfloat16().to(dtype) for tensor in tensors)
        unit = ConvUnit(Linear(first, first_bias, 7, 3), between, Linear(second, second_bias))
        extended = x.new_zeros(9, 5 + steps, channels)
        kernels.convolve_unit(x, unit, then, extended[:, 5:], residual, keep)
        return torch.cat([extended, residual], 1)

    assert distance(result(wide, torch.bfloat16), result(plain, torch.float32)) < TOLERANCES[torch.bfloat16]
    assert wide.names == ["convolve_unit"]


@pytest.mark.parametrize("tokens", [64, 128])
def test_a_wide_tile_s_blocks_of_tokens_are_never_mostly_empty(tokens):
    tile = wide_tiles.WideTile(tokens, 128, 32, 3)
    for rows, steps in [(1, 7680), (64, 5), (64, 16), (49, 449), (8, 3854), (128, 12)]:
        block_rows, block_steps = tile.rows_and_steps(rows, steps)
        assert block_rows * block_steps == tokens
        assert -(-rows // block_rows) * -(-steps // block_steps) * tokens < 2.01 * rows * steps


@pytest.mark.parametrize(("outputs", "inputs", "has_bias"), [(1, 40, False), (2, 150, True)])
def test_a_convolution_of_one_or_two_outputs(fused, random, outputs, inputs, has_bias):
    linear = Linear(random(outputs, 3 * inputs) / 12, random(outputs) if has_bias else None, taps=3, dilation=4)
    x = random(2, 90 * 10 + inputs).unfold(1, inputs, 10)
    expected = random(2, 90, outputs)
    got = expected.clone()
    plain.project(x, linear, out=expected[:, :83])
    fused.project(x, linear, out=got[:, :83])
    assert_close(got, expected)


def assert_int8_layer_is_right(fused, random, rows, width, inner_width, dtype, tolerance):
    def projection(outputs, inputs):
        return quantized(random(outputs, inputs) * random(outputs, 1) / inputs**0.5)

    up = projection(2 * inner_width, width)
    down = projection(width, inner_width)
    qkv = projection(2 * width, width)
    x = random(rows, 2, width).to(dtype)[:, 1:]
    gain = random(width).to(dtype)

    def results(kernels, dtype):
        norm = Norm(gain.to(dtype), 1e-6)
        hidden = x.to(dtype).clone()
        normed = torch.zeros_like(hidden)
        inner = kernels.project(x.to(dtype), up, norm=norm, activation="swiglu")
        kernels.add_projection(inner, down, hidden, norm, normed)
        return inner, hidden, normed, kernels.project(normed, qkv)

    assert max(map(distance, results(fused, dtype), results(plain, torch.float32))) < tolerance


def test_int8_weights_that_are_widened_for_cublas(fused, random, monkeypatch):
    monkeypatch.setattr(projection_tiles, "WIDENED_PASS", 8)
    assert_int8_layer_is_right(fused, random, 19, 64, 96, torch.float32, 1e-5)


@on_hopper
@pytest.mark.parametrize("rows", [3, 12, 30, 64, 100, 200, 500])
@pytest.mark.parametrize(("width", "inner_width"), [(2048, 6144), (1024, 3072), (768, 2048), (3072, 8192)])
def test_int8_weights_in_a_wide_batch(wide, random, rows, width, inner_width):
    assert_int8_layer_is_right(wide, random, rows, width, inner_width, torch.bfloat16, 0.01)
    assert wide.names.count("int8_gemm") + wide.names.count("widen") == 3


def test_int8_weights_take_another_kernel_for_tokens_that_are_not_aligned():
    linear = quantized(torch.randn(4096, 1024))
    tokens = torch.zeros(64, 1, 1040, dtype=torch.bfloat16)
    chosen = [projection_tiles.choose(64, tokens[:, :, at : at + 1024], linear, "", True, True) for at in (16, 2)]
    assert [choice.kernel for choice in chosen] == ["int8", "split_k"]


@on_hopper
def test_int8_weights_with_a_bias_an_activation_and_a_residual(wide, random):
    linear = quantized(random(512, 1024) / 32, random(512))
    x = random(20, 2, 1024).bfloat16()
    residual = random(20, 2, 512).bfloat16()
    got = wide.project(x, linear, activation="gelu", out=residual.clone(), accumulate=True)
    expected = plain.project(x.float(), linear, activation="gelu", out=residual.float(), accumulate=True)
    assert distance(got, expected) < TOLERANCES[torch.bfloat16]
    assert wide.names == ["int8_gemm"]


@on_hopper
@pytest.mark.parametrize(("role", "text"), WIDE_CHOICES)
def test_a_wide_projection_gives_what_its_twin_does(wide, random, monkeypatch, role, text):
    linear = Linear((random(832, 1024) / 32).bfloat16())  # of which the last block is not whole, as the tokens' is not
    monkeypatch.setitem(projection_tiles.HOPPER, projection_tiles.key_of(linear, role), {"9999": text})
    x = random(27, 11, 1024).bfloat16()
    residual = random(27, 11, 832).bfloat16()

    def result(kernels, dtype):
        own = Linear(linear.weight.to(dtype))
        if role != "added":
            return kernels.project(x.to(dtype), own, activation="swiglu" if role else None)
        hidden = residual.to(dtype, copy=True)
        kernels.add_projection(x.to(dtype), own, hidden, None, hidden)
        return hidden

    assert distance(result(wide, torch.bfloat16), result(plain, torch.float32)) < TOLERANCES[torch.bfloat16]
    assert wide.names[0] == "wide_gemm"


@on_hopper
@pytest.mark.parametrize("activation", [None, "gelu", "swiglu"])
@pytest.mark.parametrize("accumulate", [False, True])
def test_a_wide_projection_takes_a_bias_and_a_float32_result_but_no_residual(
    wide, random, monkeypatch, activation, accumulate
):
    weight = (random(400, 256) / 16).bfloat16()
    bias = random(400).bfloat16()
    key = "256 to 400 gated" if activation == "swiglu" else "256 to 400"
    monkeypatch.setitem(projection_tiles.HOPPER, key, {"512": "wide 64 96 64 4 3"})
    x = random(70, 1, 256).bfloat16()
    out = random(70, 1, 200 if activation == "swiglu" else 400)
    options = {"activation": activation, "accumulate": accumulate}
    expected = plain.project(x.float(), Linear(weight.float(), bias.float()), out=out.clone(), **options)
    assert distance(wide.project(x, Linear(weight, bias), out=out, **options), expected) < 1e-4
    assert wide.names == ["gemm" if accumulate else "wide_gemm"]


def test_tokens_that_the_copy_engine_cannot_address_take_another_kernel(monkeypatch):
    linear = Linear(torch.zeros(256, 64, dtype=torch.bfloat16))
    monkeypatch.setitem(projection_tiles.HOPPER, "64 to 256", {"512": "wide 128 128 64 8 3"})
    tokens = torch.zeros(64, 8, 64, dtype=torch.bfloat16)
    chosen = [projection_tiles.choose(256, x, linear, "", True, True) for x in (tokens[:32], tokens[:, :4])]
    assert [choice.kernel for choice in chosen] == ["wide", "cublas"]


@pytest.mark.parametrize(("rows", "values", "scale"), [(1, 256, 2.0), (5, 24, 1)])
def test_a_flow_s_step_gives_what_its_twin_does(fused, random, rows, values, scale):
    start = random(rows, values)
    velocities = random(2, rows, values)
    velocities[:, 1:2] = 0  # which must not divide by zero

    def results(kernels):
        latents = start.clone()
        copies = torch.zeros_like(velocities)
        kernels.step_flow(latents, velocities, 0.2, scale, copies)
        return torch.cat([latents[None], copies])

    assert_close(results(fused), results(plain))
