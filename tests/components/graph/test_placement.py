"""Streamed layers against resident ones."""

import pytest
import torch
from hypothesis import given, strategies as st
from torch.overrides import TorchFunctionMode

from stepgraph import PerLayer, WholeStep
from stepgraph.components.graph.placement import ALIGNMENT, BUFFERS, Placement, StreamedLayer
from stepgraph.components.graph.runner import Runner
from stepgraph.components.graph.step import Stage, Step
from stepgraph.components.kernels.base import bytes_of
from stepgraph.components.kernels.choice import AutoKernels
from stepgraph.components.loading.checkpoint import RawConfig
from stepgraph.components.loading.weights import RandomWeights, WeightReader
from stepgraph.components.runtime.streams import CudaStream
from stepgraph.pipelines.models.lm.causal_lm import CausalLMConfig
from tests.support import batch_of

CONFIG = {"model_type": "qwen2", "num_hidden_layers": 7, "hidden_size": 56, "intermediate_size": 72, "vocab_size": 9}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4}
DECODER = CausalLMConfig(RawConfig(CONFIG | HEADS, "test")).decoder


class Backbone:
    def __init__(self, device, resident_gb):
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        self.stream, self.placement = (
            CudaStream(device),
            Placement(device, resident_gb and resident_gb * dtype.itemsize),
        )
        with self.stream.active():
            reader = WeightReader(RandomWeights(DECODER.shapes()), device, dtype, placement=self.placement)
            self.decoder = DECODER.load(reader, resident=[])
            self.hidden, kernels = self.decoder.new_hidden(1, 3), AutoKernels().select(device, dtype)[0]
            segments = self.decoder.segments(
                kernels, self.hidden, self.decoder.new_cache(1, 4), batch_of([0], [0], [3], device)
            )
            policy = WholeStep() if resident_gb is None else PerLayer()
            self.runner = Runner(Step("backbone", [Stage("layers", segments)]), policy, self.stream)

    def outputs(self):
        outputs = []
        with self.stream.active():
            for number in range(4):  # with no wait between them
                self.hidden.copy_(torch.arange(56, device=self.hidden.device).sin() + number)
                self.runner()
                outputs.append(self.hidden.clone())
            return torch.stack(outputs).cpu()


class BeforeUploads(TorchFunctionMode):
    """Inside it, `call` gets a layer's bytes on the host just before their copy is queued, on that copy's stream."""

    def __init__(self, call):
        super().__init__()
        self.call = call

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.copy_ and args[0].dtype == torch.uint8:
            self.call(args[1])
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("resident_gb", "streamed"), [(0, 7), (1.1e-4, 5), (1.6e-4, 3), (1, 0)])
def test_streamed_layers_give_the_same_bits_within_the_budget(device, resident_gb, streamed):
    backbone = Backbone(device, resident_gb)
    assert torch.equal(backbone.outputs(), Backbone(device, None).outputs())
    assert sum(layer.streamed is not None for layer in backbone.decoder.layers) == streamed
    frequencies = backbone.decoder.layers[0].attention.frequencies
    assert bytes_of(backbone.decoder) - frequencies.nbytes == backbone.placement.resident_bytes
    assert bool(backbone.placement.notices) == (resident_gb == 0)


def test_a_streamed_matrix_is_read_straight_into_its_buffer():
    source, filled, buffer = RandomWeights({"a.weight": (3, 4), "b.weight": (2, 4)}), [], torch.zeros(5, 4)
    source.fill = lambda name, target: filled.append(target.data_ptr())
    WeightReader(source, buffer.device, buffer.dtype, allocate=lambda shape, dtype: buffer).linear("a", "b")
    assert filled == [buffer.data_ptr(), buffer[3].data_ptr()]


def test_a_pass_that_was_broken_off_spoils_no_later_one(device):
    backbone = Backbone(device, 0)
    with backbone.stream.active():
        for segment in backbone.runner.step.segments[:3]:
            segment.streamed.run(segment.run)
    assert torch.equal(backbone.outputs(), Backbone(device, None).outputs())


def test_each_layer_is_uploaded_once_a_pass_and_ahead_of_its_turn(monkeypatch):
    run, events = StreamedLayer.run, []
    monkeypatch.setattr(StreamedLayer, "run", lambda layer, call: run(layer, lambda: (events.append("run"), call())))
    backbone = Backbone(torch.device("cpu"), 0)
    backbone.outputs()
    events.clear()
    with BeforeUploads(lambda host: events.append("upload")):
        backbone.outputs()
    assert events == ["run", "upload"] * 7 * 4  # it is there when needed, and the next sets out when it is done


@pytest.mark.gpu
@pytest.mark.parametrize("slow", ["uploads", "layers"])
def test_neither_stream_overtakes_the_other(slow):
    device, hosts = torch.device("cuda", 0), []
    expected, backbone = Backbone(device, None).outputs(), Backbone(device, 0)

    def delay(host):
        hosts.append(host)
        with torch.cuda.stream(torch.cuda.current_stream() if slow == "uploads" else backbone.stream.handle):
            torch.cuda._sleep(2_000_000)

    with BeforeUploads(delay):
        got = backbone.outputs()
    assert torch.equal(got, expected)
    assert len({host.data_ptr() for host in hosts if host.is_pinned()}) == 7


@given(st.integers(1, 12), st.integers(1, 9), st.integers(0, 20), st.integers(0, 140))
def test_a_budget_is_met_with_as_few_streamed_layers_as_can_be_or_there_is_a_notice(layers, size, fixed, budget):
    size, fixed, budget = size * ALIGNMENT, fixed * ALIGNMENT, budget * ALIGNMENT + 1
    placement = Placement(torch.device("cpu"), budget / 1e9)
    placement.keep(fixed)
    streamed = layers - placement.place([[size]] * layers).count(None)
    least = fixed + size * max(1, min(BUFFERS, layers - 1))
    assert bool(placement.notices) == (least > budget)
    assert placement.resident_bytes <= max(budget, least)
    assert not streamed or placement.resident_bytes + size > budget
