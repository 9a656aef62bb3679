"""The step's and the codec's graphs replay at once, so they must not share a cuBLAS workspace.

Torch keeps a workspace for each pair of a cuBLAS handle and a stream, and a graph keeps the address that it was
captured with. Freeing any graph frees the workspaces of its stream.
"""

import pytest
import torch

from stepgraph import TorchKernels, TritonKernels
from stepgraph.components.graph.capture import CudaGraph
from stepgraph.components.graph.recording import RecordedGraph
from stepgraph.components.runtime.memory import free_workspaces
from stepgraph.pipelines.tasks.profile import time_stages
from tests.own_parts import exactly
from tests.support import engine_of, tiny_talker

SMALLEST_WORKSPACE = 2**20  # bytes


def allocated_blocks():
    """Return the stream of each large block that torch has allocated on the GPU, by the block's address."""
    return {
        block["address"]: segment["stream"]
        for segment in torch.cuda.memory_snapshot()
        for block in segment["blocks"]
        if block["state"] == "active_allocated" and block["size"] >= SMALLEST_WORKSPACE
    }


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", [TritonKernels(), TorchKernels()], ids=["triton", "torch"])
def test_the_step_and_the_codec_are_captured_on_the_streams_that_replay_them(kernels, monkeypatch):
    captured = {}  # by graph: its step's name and its stream
    replayed = set()
    capture = CudaGraph.__init__
    replay = CudaGraph.replay

    def watched_capture(graph, name, *arguments):
        captured[graph] = name, torch.cuda.current_stream().cuda_stream
        capture(graph, name, *arguments)

    def watched_replay(graph):
        replayed.add((captured[graph][0], torch.cuda.current_stream().cuda_stream))
        return replay(graph)

    monkeypatch.setattr(CudaGraph, "__init__", watched_capture)
    monkeypatch.setattr(CudaGraph, "replay", watched_replay)
    with tiny_talker(device="cuda", kernels=kernels, rows=2) as talker:
        talker.generate([exactly(6)] * 2)
        steps = engine_of(talker).stream.handle.cuda_stream
        codec = engine_of(talker).output.stream.handle.cuda_stream
    assert steps != codec
    assert set(captured.values()) == replayed == {("prefill", steps), ("frame", steps), ("codec", codec)}


@pytest.mark.gpu
def test_the_step_and_the_codec_each_have_a_workspace_of_their_own():
    """A workspace is a block that clearing the workspaces frees. Torch's kernels use cuBLAS at any size."""
    free_workspaces()
    with tiny_talker(device="cuda", kernels=TorchKernels(), rows=2) as talker:
        engine = engine_of(talker)
        engine.settle()
        streams = {stream.handle.cuda_stream for stream in (engine.stream, engine.output.stream)}
        before = allocated_blocks()
        free_workspaces()  # no graph is replayed after this
        workspaces = before.keys() - allocated_blocks().keys()
    assert len(streams) == 2
    assert streams <= {before[address] for address in workspaces}


def test_timing_the_stages_frees_no_graph_while_others_are_in_use(device, monkeypatch):
    kind = CudaGraph if device.type == "cuda" else RecordedGraph
    released = []
    release = kind.release
    monkeypatch.setattr(kind, "release", lambda graph: released.append(graph) or release(graph))
    with tiny_talker(device=device) as talker:
        time_stages(talker.load(), exactly(2), rows=1)
        assert not released
    assert released
