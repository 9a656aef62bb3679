"""A recording on a CPU shows the same mistakes as a CUDA graph."""

from types import SimpleNamespace

import pytest
import torch

from stepgraph import CaptureError, Eager, WholeStep
from stepgraph.components.graph.runner import Runner
from stepgraph.components.graph.step import Segment, Stage, Step
from stepgraph.components.kernels.base import Linear
from stepgraph.components.runtime.streams import CudaStream


@pytest.fixture
def stream(device):
    stream = CudaStream(device)
    with stream.active():
        yield stream


def runner(run, stream, policy=None):
    return Runner(Step("example", [Stage("only", [Segment(run)])]), policy or WholeStep(), stream)


def test_a_replay_reads_new_tensor_values_and_runs_no_python(stream):
    x, out, calls = torch.zeros(4, device=stream.device), torch.zeros(2, device=stream.device), []

    def step():
        calls.append(None)
        first, second = (x * 2).chunk(2)
        first += 1  # in place, through a view of a temporary
        out.copy_(torch.cat([first, second]).view(2, 2).sum(1))

    run = runner(step, stream)
    calls.clear()
    x.copy_(torch.arange(4))
    run()
    run()
    assert (out.tolist(), calls) == ([4, 10], [])


@pytest.mark.parametrize(("policy", "expected"), [(Eager(), 15), (WholeStep(), 2)])
def test_python_values_and_rebound_tensors_freeze_in_a_capture(stream, policy, expected):
    state, out = SimpleNamespace(factor=2, x=torch.ones(1, device=stream.device)), torch.zeros(1, device=stream.device)
    captured = state.x
    run = runner(lambda: out.copy_(state.x * state.factor), stream, policy)
    state.factor, state.x = 5, captured * 3
    run()
    assert out.item() == expected


@pytest.mark.parametrize(
    "sync",
    [
        *(torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu, torch.Tensor.nonzero),
        *(bool, int, torch.unique, torch.where),
        lambda x: x[x > 0],
        lambda x: x.masked_select(x > 0),
        lambda x: x.repeat_interleave(x),
        lambda x: torch.equal(x, x),
        lambda x: torch.tensor([1.0]),
    ],
)
def test_a_host_sync_can_not_be_recorded(sync):
    stream, x = CudaStream(torch.device("cpu")), torch.ones(1, dtype=torch.int64)
    with stream.active(), pytest.raises(CaptureError, match=r"'example'.*host wait"):
        runner(lambda: sync(x + 1), stream)


def test_an_empty_capture_is_an_error(stream):
    with pytest.raises(CaptureError, match="'example'"):
        runner(lambda: None, stream)


def test_a_triton_launch_is_captured(fused, stream):
    x, out = torch.zeros(2, 1, 1, 8, device=stream.device)
    double = Linear(2 * torch.eye(8, device=stream.device))
    run = runner(lambda: out.copy_(fused.project(x + 1, double)), stream)
    x.fill_(2)
    run()
    assert out.unique().tolist() == [6]
