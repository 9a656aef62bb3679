import threading
from contextlib import nullcontext
from contextvars import copy_context
from types import SimpleNamespace

import pytest
import torch

from stepgraph import WholeStep
from stepgraph.components.graph.runner import Runner, build_together, is_rehearsing
from stepgraph.components.graph.step import Segment, Stage, Step
from stepgraph.components.runtime.streams import CudaStream


def test_kernels_compile_side_by_side_and_are_loaded_by_the_caller_alone(monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.runtime._async_compile import active_mode

    from stepgraph.components.kernels.fused.compiling import compiling

    events, both = [], threading.Barrier(2, timeout=30)

    def note(event):
        events.append((event, threading.current_thread() is threading.main_thread()))

    class Kernel:
        src, metadata = SimpleNamespace(signature={"x": "*fp32"}), None
        run = property(lambda _: note("load"))

        def __init__(self):
            both.wait()
            note("compile")

    def compile_two():
        with compiling(torch.device("cpu")):
            for key in "ab":
                active_mode.get().submit(key, Kernel, lambda _: None)

    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    driver = SimpleNamespace(active=SimpleNamespace(launcher_cls=lambda *_: note("launcher")))
    monkeypatch.setattr(triton.runtime, "driver", driver)
    copy_context().run(compile_two)
    assert events == [("compile", False)] * 2 + [("launcher", False)] + [("load", True)] * 2


@pytest.mark.gpu
def test_steps_that_are_built_together_are_all_rehearsed_before_any_is_captured():
    stream, runs = CudaStream(torch.device("cuda", 0)), []

    def build():
        x = torch.zeros(1, device="cuda")
        step = Step("example", [Stage("only", [Segment(lambda: (runs.append(is_rehearsing()), x.add_(1)))])])
        return [Runner(step, WholeStep(), stream) for _ in range(2)]

    with stream.active():
        assert [len(runner.graphs) for runner in build_together(build, nullcontext())] == [1, 1]
    assert runs == [True, True, False, False]
