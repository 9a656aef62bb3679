"""The compiled kernels for a CPU against their plain twins, on this processor and with narrower vectors."""

import math
from dataclasses import replace

import pytest
import torch

from stepgraph.components.cache.kv_cache import KVCache
from stepgraph.components.kernels.base import Attention, Linear, Norm, Snake
from stepgraph.components.kernels.cpu.library import machine_code_for
from stepgraph.components.kernels.cpu.processor import Processor, this_processor
from stepgraph.components.kernels.cpu.stacks import CpuKernels
from stepgraph.components.kernels.cpu.team import Team
from stepgraph.components.kernels.plain import PlainKernels
from tests.components.kernels import test_twins
from tests.components.kernels.test_twins import assert_close, quantized
from tests.components.sampling import test_draws
from tests.support import batch_of

plain = PlainKernels()
HOST = this_processor()
# Without AVX2, the kernels take the same portable instructions as on Arm.
PROCESSORS = {
    "host": HOST,
    "avx2": Processor(HOST.triple, "haswell", "+avx2,+fma"),
    "portable": Processor(HOST.triple, "generic", ""),
}


class Counting(CpuKernels):
    launches = 0

    def run(self, *operations):
        self.launches += 1
        super().run(*operations)


@pytest.fixture
def device():
    return torch.device("cpu")


@pytest.fixture(params=PROCESSORS)
def code(request):
    if request.param == "avx2" and HOST.lanes <= 8:
        pytest.skip("this processor has no AVX2, or has nothing wider")
    return machine_code_for(PROCESSORS[request.param])


@pytest.fixture
def fused(code, request):
    """It has the name that the cases shared with the GPU's kernels ask for. A case must not end up in the twin."""
    if request.node.get_closest_marker("gpu"):
        pytest.skip("that case is for a GPU")
    kernels = Counting(Team(code, threads=3))
    yield kernels
    assert kernels.launches


@pytest.fixture
def any_kernel():
    return "by head"


random = test_twins.random
test_project = test_twins.test_project
test_project_after_a_layer_norm = test_twins.test_project_after_a_layer_norm
test_project_with_taps_is_a_convolution = test_twins.test_project_with_taps_is_a_convolution
test_normalize_adds_to_a_residual = test_twins.test_normalize_adds_to_a_residual
test_attend = test_twins.test_attend
test_attend_in_scattered_blocks = test_twins.test_attend_in_scattered_blocks_is_as_in_slots_of_their_own
test_attend_to_packed_rows = test_twins.test_attend_to_packed_rows_is_as_to_each_row_alone
test_extend = test_twins.test_extend
test_swap_history = test_twins.test_swap_history
test_convolve_into_the_next_ones_input = test_twins.test_convolve_into_the_next_ones_input
test_draws_equal_plain_ones = test_draws.test_fused_draws_equal_plain_ones
test_guided_draws_equal_plain_ones = test_draws.test_fused_guided_draws_equal_plain_ones


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize(
    ("tokens", "inputs", "outputs", "activation"),
    [
        (1, 4133, 531, None),
        (2, 64, 1027, "swiglu"),
        (5, 2080, 9, "gelu"),
        (7, 33, 300, "swiglu"),
        (203, 1100, 70, None),
    ],
)
def test_each_type_of_weight_in_several_blocks_and_pieces(fused, random, kind, tokens, inputs, outputs, activation):
    rows = 2 * outputs if activation == "swiglu" else outputs
    weight = (random(rows, inputs) / inputs**0.5).bfloat16()
    bias = random(rows)
    linear = quantized(weight.float(), bias) if kind == "int8" else Linear(weight.to(getattr(torch, kind)), bias)
    x = random(1, tokens, inputs)
    options = {"norm": Norm(random(inputs), 1e-6), "activation": activation}
    got = fused.project(x, linear, **options)
    expected = plain.project(x, linear, **options)
    assert (got - expected).norm() < (2e-4 if kind == "int8" else 2e-6) * expected.norm()


def test_bfloat16_weights_give_the_bits_of_their_widened_copy(fused, random):
    weight = random(70, 1111).bfloat16()
    x = random(2, 5, 1111)
    assert torch.equal(fused.project(x, Linear(weight)), fused.project(x, Linear(weight.float())))


@pytest.mark.parametrize("int8", [False, True])
def test_a_tokens_bits_depend_on_neither_its_neighbours_nor_the_threads(fused, code, random, int8):
    linear = (quantized if int8 else Linear)(random(602, 2100), random(602))
    x = random(1, 110, 2100)
    options = {"norm": Norm(random(2100), 1e-6), "activation": "swiglu"}
    x[0, 1::2] = math.nan
    together = fused.project(x, linear, **options)
    alone = CpuKernels(Team(code, threads=1))
    for token in (0, 6, 108):
        assert torch.equal(alone.project(x[:, token : token + 1], linear, **options)[0, 0], together[0, token])


@pytest.mark.parametrize("value", [0.0, 1e-20, -1e20, math.inf, math.nan])
def test_int8_takes_tokens_of_any_size_and_overflows_no_sum(fused, value):
    linear = quantized(torch.ones(3, 2**14))
    x = torch.zeros(2, 1, 2**14)
    x[0] = value
    x[1, 0, 7] = value
    got = fused.project(x, linear)
    expected = plain.project(x, linear)
    assert torch.equal(got.isfinite(), expected.isfinite())
    torch.testing.assert_close(got[got.isfinite()], expected[got.isfinite()], atol=0, rtol=1e-4)


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh", "elu", "snake"])
def test_each_activation_is_exact_over_its_whole_range_and_keeps_nan(fused, device, activation):
    sizes = torch.cat([torch.linspace(0, 12, 4001), torch.logspace(-20, 6, 400)])
    x = torch.cat([sizes, -sizes, torch.tensor([math.nan])])[None, :, None]

    def result(kernels, x):
        one = x.new_ones(1)
        if activation in ("elu", "snake"):
            function = Snake(one, one) if activation == "snake" else activation
            return kernels.extend(x, None, batch_of([0], [0], [0], device), 1, function)
        return kernels.project(x, Linear(one[None]), activation=activation)

    torch.testing.assert_close(
        result(fused, x), result(plain, x.double()).float(), atol=4e-7, rtol=1e-6, equal_nan=True
    )


@pytest.mark.parametrize(("heads", "kv_heads", "head_dim"), [(4, 2, 128), (9, 3, 64), (14, 1, 80)])
@pytest.mark.parametrize(("steps", "start"), [(1, 100_000), (9, 140)])
def test_attend_with_heads_of_real_sizes(fused, random, device, heads, kv_heads, head_dim, steps, start):
    frequencies = (1e6 ** -(torch.arange(0, head_dim, 2) / head_dim)).repeat(2)
    norm = Norm(random(head_dim), 1e-6)
    attention = Attention(heads, kv_heads, head_dim, head_dim**-0.5, frequencies, norm, norm)
    before = random(1, 2, 1, kv_heads, 200, head_dim)
    qkv = random(1, steps, (heads + 2 * kv_heads) * head_dim)

    def result(kernels):
        cache = KVCache(before.clone())
        return kernels.attend(qkv, attention, cache.layers[0], batch_of([0], [start], [steps], device)), cache.storage

    assert_close(result(fused), result(plain))


def test_operands_that_the_machine_code_cannot_read_go_to_the_twin(random):
    kernels = Counting(Team(machine_code_for(HOST), threads=1))
    x = random(2, 3, 16)
    linear = Linear(random(5, 16))
    for own_x, own_linear in [
        (random(2, 16, 3).mT, linear),
        (x, Linear(random(16, 5).T)),
        (x.bfloat16(), Linear(linear.weight.bfloat16())),
        (x, replace(quantized(random(5, 32)), taps=2)),
    ]:
        assert_close(kernels.project(own_x, own_linear), plain.project(own_x, own_linear))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        kernels.project(random(2, 3, 15), linear)
    assert kernels.launches == 0
