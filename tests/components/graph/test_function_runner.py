"""The public runner, as a CUDA graph and as a recording."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from stepgraph import CaptureError, GraphRunner, InputError
from stepgraph.components.kernels.base import Linear
from tests.support import ROOT


@pytest.fixture
def x(device):
    return torch.arange(4.0, device=device)


@pytest.fixture
def model(device):
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).to(device).eval()


def test_every_call_returns_what_an_eager_one_would_and_replays_run_no_python(x):
    state, undeclared, calls = SimpleNamespace(totals=[torch.ones_like(x)]), torch.zeros_like(x), []

    def step(x):
        calls.append(None)
        undeclared.add_(1)
        return {"sum": state.totals[0].add_(x), "pair": (x * undeclared, None)}

    runner = GraphRunner("step", step, state=state)
    first, python_runs = runner(x), len(calls)
    second = runner(10 * x)
    assert (first["sum"].tolist(), first["pair"][0].tolist()) == ([1, 2, 3, 4], [0, 1, 2, 3])
    assert (second["sum"].tolist(), second["pair"][0].tolist()) == ([1, 12, 23, 34], [0, 20, 40, 60])
    assert (second["pair"][1], len(calls)) == (None, python_runs)
    second["sum"].zero_()  # it is the caller's own, and no inference tensor


def test_declared_state_is_restored_after_a_kernel_that_torch_can_not_see(fused, x):
    total, identity = torch.zeros(1, 1, 4, device=x.device), Linear(torch.eye(4, device=x.device))
    runner = GraphRunner(
        "add", lambda x: fused.project(x[None, None], identity, out=total, accumulate=True), state=total
    )
    assert [runner(x).sum().item() for _ in range(2)] == [6, 12]


def test_warm_up_uses_none_of_torchs_randomness_and_an_input_changed_in_place_comes_back(x):
    runner, given = GraphRunner("noise", lambda x: x.add_(torch.rand_like(x))), x.clone()
    torch.manual_seed(1)
    expected = x + torch.rand_like(x) + torch.rand_like(x)
    torch.manual_seed(1)
    runner(given)
    runner(given)
    assert torch.equal(given, expected)


def test_a_mismatch_names_the_runner_and_both_signatures(x):
    runner = GraphRunner("double", lambda *xs: xs[0] * 2)
    runner(x)
    for inputs, said in [((), "0 inputs"), ((x, x), "2 inputs"), ((x[:3],), r"\[3\]"), ((x.long(),), "int64")]:
        with pytest.raises(InputError, match=rf"'double'.*1 input \(float32\[4\] on {x.device}\).*{said}"):
            runner(*inputs)
    with pytest.raises(InputError, match=r"'double'.*on meta"):
        runner(x.to("meta"))
    with pytest.raises(InputError, match="Input 0 of runner 'double' is 3"):
        runner(3)
    assert runner(x).tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model[0].double().float(), r"Sequential\.0\.weight was moved"),
        (lambda model: model[0].bias.untyped_storage().resize_(0), r"0\.bias was moved"),
        (lambda model: setattr(model[1], "running_var", model[1].running_var * 4), r"1\.running_var was replaced"),
        (lambda model: model.__setitem__(0, torch.nn.Identity()), r"Sequential\.0.* was replaced"),
    ],
)
def test_a_moved_weight_or_a_rebound_buffer_is_an_error(model, x, change, message):
    batch = torch.stack([x, -x])
    runner = GraphRunner("model", model)
    runner(batch)
    change(model)
    with pytest.raises(CaptureError, match=f"'model'.*{message}"):
        runner(batch)


def test_undeclared_weights_are_watched_too_and_release_captures_anew(model, x):
    layer = model[0]
    runner = GraphRunner("closure", lambda x: layer(x))
    runner(x)
    layer.load_state_dict({"weight": torch.eye(4), "bias": torch.ones(4)})  # in place, so the graph sees it
    assert runner(x).tolist() == [1, 2, 3, 4]
    layer.bias.data = torch.zeros_like(x)
    with pytest.raises(CaptureError, match="was moved"):
        runner(x)
    runner.release()
    runner.release()
    assert runner(x).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["keys", "length"])
def test_state_that_the_function_assigns_is_refused_and_put_back(x, name):
    state = SimpleNamespace(keys=x, length=0, total=torch.zeros_like(x))

    def step(x):
        setattr(state, name, getattr(state, name) + 1)
        return state.total.add_(x)

    with pytest.raises(CaptureError, match=rf"'step'.*assigns to state\.{name}"):
        GraphRunner("step", step, state=state)(x)
    assert (state.keys is x, state.length, state.total.sum().item()) == (True, 0, 0)


@pytest.mark.parametrize(
    "function",
    [lambda x: x, lambda x: x.view(2, 2).T, lambda x: x * x.sum().item(), lambda x: x[x > 1], lambda x: x.tolist()],
)
def test_an_empty_capture_or_a_host_sync_is_an_error_and_spoils_nothing(x, function):
    with pytest.raises(CaptureError, match="'broken'"):
        GraphRunner("broken", function)(x)
    with GraphRunner("sound", torch.rand_like) as runner:
        assert not torch.equal(runner(x), torch.rand_like(x))


def test_forms_that_only_look_like_a_host_sync_are_captured(x):
    def step(x):
        y, ids = x.clone(), x.long()
        y[y > 1] = -1
        return y, torch.nn.functional.one_hot(ids, 4), y.repeat_interleave(ids, output_size=6)

    runner = GraphRunner("lookalikes", step)
    runner(x)
    assert all(map(torch.equal, runner(x.flip(0)), step(x.flip(0))))


def test_a_runner_inside_another_becomes_part_of_it(x):
    count = torch.zeros_like(x)
    inner = GraphRunner("inner", lambda x: x + count.add_(1), state=count)
    inner(x)
    outer = GraphRunner("outer", lambda x: inner(x) * 2)
    assert [outer(x)[0].item(), outer(x)[0].item(), inner(x)[0].item()] == [4, 6, 4]


def test_a_capture_sees_nothing_of_another_thread(x):
    counter, turns = torch.zeros_like(x), threading.Barrier(2, timeout=30)
    counter.add_(0).sum().item()  # loads these kernels

    def step(x):
        turns.wait()
        turns.wait()
        return x + 1

    def neighbour():
        for _ in ("warm-up", "capture"):
            turns.wait()
            counter.add_(1).sum().item()
            turns.wait()

    runner = GraphRunner("step", step)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(neighbour)
        runner(x)
        done.result()
    assert (runner(x).tolist(), counter.tolist()) == ([1, 2, 3, 4], [2] * 4)


@pytest.mark.gpu
def test_release_frees_everything():
    x = torch.ones(2048, 2048, device="cuda")
    reserved = []
    for _ in range(4):
        with GraphRunner("product", lambda x: (x @ x).sum()) as runner:
            assert runner(x).item() == 2048**3
            during = torch.cuda.memory_reserved()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[1:] == reserved[:-1]
    assert during - reserved[-1] >= x.nbytes


@pytest.mark.gpu
def test_a_capture_that_cuda_itself_breaks_off_is_an_error():
    script = (
        "import torch, stepgraph\n"
        "stepgraph.GraphRunner('waits', lambda x: (x + 1, torch.cuda.synchronize()))(torch.ones(1, device='cuda'))"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "CaptureError: Step 'waits'" in run.stderr


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_capture_is_on_the_models_device_whichever_is_current():
    runner = GraphRunner("double", lambda x: x * 2)
    assert [runner(torch.full((1,), value, device="cuda:1")).item() for value in (1, 2)] == [2, 4]
