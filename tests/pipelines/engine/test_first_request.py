"""What stands between a request and its first sound."""

from contextlib import contextmanager

import numpy as np
import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from stepgraph import SpeechRequest, StaticCache
from stepgraph.cli.assemble import build_pipeline, build_requests
from stepgraph.components.graph.runner import Runner
from stepgraph.pipelines.engine import prefill
from stepgraph.pipelines.engine.demand import LoneRequest
from tests import dialogues, music
from tests.support import DATA, QUICK, TINY_BASE, TINY_CODEC, composed, engine_of, running_ahead, tiny_talker

CLONE = [f"input.ref_audio={DATA / 'ref_short.wav'}", "input.ref_text=Calm.", "input.text=Hello."]
FAMILIES = {
    "talker": QUICK,
    "clone": [*QUICK, f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}", *CLONE],
    "paged": [*QUICK, "batch.rows=2"],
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
def test_between_its_steps_the_engine_launches_nothing_that_loading_has_not(family, monkeypatch):
    """CUDA loads a kernel at its first launch, which can take longer than all of first audio."""
    config = config_of(family)
    loading, running, run_step = Operations(), Operations(), Runner.__call__

    @contextmanager
    def watched_turn():  # each turn makes the engine's stream active
        with active(), running:
            yield

    def unwatched_step(runner):  # a recording replays its operations one by one
        before = set(running.names)
        run_step(runner)
        running.names = before

    monkeypatch.setattr(Runner, "__call__", unwatched_step)
    with build_pipeline(config) as pipeline:
        with loading:
            active = engine_of(pipeline).stream.active
        monkeypatch.setattr(engine_of(pipeline).stream, "active", watched_turn)
        list(pipeline.stream(build_requests(config, pipeline, {})[0]))
    assert "index_fill_" in running.names
    assert running.names - loading.names == set()


@pytest.mark.parametrize(("family", "frames_queued"), [("talker", 1), ("dialogue", 1), ("music", 2)])
def test_no_frame_is_queued_beside_a_lone_requests_first_sound(family, frames_queued, monkeypatch):
    """Music's first frame is silent, so its second is the one that counts."""
    config, queued = config_of(family), []
    with build_pipeline(config) as pipeline:
        engine = engine_of(running_ahead(pipeline))
        deliver = engine.delivery._deliver

        def watched(*chunk):
            (slot,) = engine.scheduler.slots.values()
            queued.append(slot.sequence.queued - slot.sequence.pattern.delay)
            deliver(*chunk)

        monkeypatch.setattr(engine.delivery, "_deliver", watched)
        list(pipeline.stream(build_requests(config, pipeline, {})[0]))
    assert queued[pipeline.setup.codec.lookahead] == frames_queued


@pytest.mark.parametrize(("words", "graphs"), [(1, 1), (9, 1), (60, 4)])
def test_a_pipeline_fitted_to_a_short_prompt_captures_only_the_prefill_that_it_takes(words, graphs, monkeypatch):
    request, passes, run = SpeechRequest("Calm. " * words, max_frames=2), [], prefill._Pass.run
    monkeypatch.setattr(prefill._Pass, "run", lambda own, chunks: (passes.append(own.tokens), run(own, chunks)))
    with tiny_talker(cache=StaticCache(capacity=512)) as whole, tiny_talker(cache=StaticCache(capacity=512)) as fitted:
        fitted.plan_memory(LoneRequest(fitted.prepare(request).outline, chooses_rows=True))
        np.testing.assert_array_equal(fitted.generate(request).audio, whole.generate(request).audio)
        assert [len(engine_of(each).runner._prefill._passes) for each in (fitted, whole)] == [graphs, 4]
    assert passes == 2 * passes[: len(passes) // 2]
