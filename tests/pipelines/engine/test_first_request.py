"""What stands between a request and its first sound."""

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from stepgraph.cli.assemble import build_pipeline, build_requests
from stepgraph.components.graph.runner import Runner
from stepgraph.pipelines.engine.loop import GenerationLoop
from tests import dialogues, music
from tests.support import DATA, QUICK, TINY_BASE, TINY_CODEC, composed

CLONE = [f"input.ref_audio={DATA / 'ref_short.wav'}", "input.ref_text=Calm.", "input.text=Hello."]
FAMILIES = {
    "talker": QUICK,
    "clone": [*QUICK, f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}", *CLONE],
    "dialogue": [*dialogues.QUICK, "cache.capacity=208"],
    "music": music.QUICK,
}
SAME_KERNEL = {"zero_": "fill_"}


def config_of(family):
    return composed(*FAMILIES[family], "device=cpu", "max_frames=4", "min_frames=4")


class Operations(TorchDispatchMode):
    """The names of those that this thread runs inside it, but for views."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view:
            name = operation.overloadpacket.__name__
            self.names.add(SAME_KERNEL.get(name, name))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("family", FAMILIES)
def test_between_its_steps_the_loop_launches_nothing_that_loading_has_not(family, monkeypatch):
    """CUDA loads a kernel at its first launch, which can take longer than all of first audio."""
    config = config_of(family)
    loading, running, advance, run_step = Operations(), Operations(), GenerationLoop._advance, Runner.__call__

    def watched_advance(loop):
        with running:
            return advance(loop)

    def unwatched_step(runner):  # a recording replays its operations one by one
        before = set(running.names)
        run_step(runner)
        running.names = before

    monkeypatch.setattr(GenerationLoop, "_advance", watched_advance)
    monkeypatch.setattr(Runner, "__call__", unwatched_step)
    with build_pipeline(config, ()) as pipeline:
        with loading:
            pipeline.load()
        pipeline.generate(build_requests(config, pipeline, {})[0])
    assert "_foreach_zero_" in running.names
    assert running.names - loading.names == set()


@pytest.mark.parametrize(("family", "frames_queued"), [("talker", 1), ("dialogue", 1), ("music", 2)])
def test_no_frame_is_queued_beside_a_lone_requests_first_sound(family, frames_queued, monkeypatch):
    """Music's first frame is silent, so its second is the one that counts."""
    config, queued = config_of(family), []
    with build_pipeline(config, ()) as pipeline:
        loop = pipeline.load()._loop
        loop.frames_ahead, deliver = 2, loop._deliver  # as on a GPU

        def watched_deliver(seat, codes, output):
            queued.append(seat.job.queued - seat.job.lag)
            deliver(seat, codes, output)

        monkeypatch.setattr(loop, "_deliver", watched_deliver)
        pipeline.generate(build_requests(config, pipeline, {})[0])
    assert queued[pipeline.silent_frames] == frames_queued
