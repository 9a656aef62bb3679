"""A recording on a CPU shows the same mistakes as a CUDA graph."""

from types import SimpleNamespace

import pytest
import torch

from stepgraph import CaptureError, Eager, WholeStep
from stepgraph.components.graph.runner import Runner
from stepgraph.components.graph.step import Segment, Stage, Step
from stepgraph.components.kernels.operands import Linear
from stepgraph.components.runtime.lane import Lane


@pytest.fixture
def lane(device):
    lane = Lane(device)
    with lane.active():
        yield lane


def runner(run, lane, policy=None):
    return Runner(Step("example", [Stage("only", [Segment(run)])]), policy or WholeStep(), lane)


def test_a_replay_reads_new_tensor_values_and_runs_no_python(lane):
    x, out, calls = torch.zeros(4, device=lane.device), torch.zeros(2, device=lane.device), []

    def step():
        calls.append(None)
        first, second = (x * 2).chunk(2)
        first += 1  # in place, through a view of a temporary
        out.copy_(torch.cat([first, second]).view(2, 2).sum(1))

    run = runner(step, lane)
    calls.clear()
    x.copy_(torch.arange(4))
    run()
    run()
    assert (out.tolist(), calls) == ([4, 10], [])


@pytest.mark.parametrize(("policy", "expected"), [(Eager(), 15), (WholeStep(), 2)])
def test_python_values_and_rebound_tensors_freeze_in_a_capture(lane, policy, expected):
    state, out = SimpleNamespace(factor=2, x=torch.ones(1, device=lane.device)), torch.zeros(1, device=lane.device)
    captured = state.x
    run = runner(lambda: out.copy_(state.x * state.factor), lane, policy)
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
    lane, x = Lane(torch.device("cpu")), torch.ones(1, dtype=torch.int64)
    with lane.active(), pytest.raises(CaptureError, match=r"'example'.*host wait"):
        runner(lambda: sync(x + 1), lane)


def test_an_empty_capture_is_an_error(lane):
    with pytest.raises(CaptureError, match="'example'"):
        runner(lambda: None, lane)


def test_a_triton_launch_is_captured(fused, lane):
    x, out = torch.zeros(2, 1, 1, 8, device=lane.device)
    double = Linear(2 * torch.eye(8, device=lane.device))
    run = runner(lambda: out.copy_(fused.project(x + 1, double)), lane)
    x.fill_(2)
    run()
    assert out.unique().tolist() == [6]
