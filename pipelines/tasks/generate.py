"""`task=generate`."""

from collections.abc import Mapping, Sequence

from tqdm import tqdm

from stepgraph.pipelines.pipeline import Pipeline
from stepgraph.pipelines.request import Request
from stepgraph.pipelines.tasks.measure import Outcome, speed_metrics, timed_batch, timed_load


class Generate:
    name = "generate"
    prompts: Mapping[str, str] = {}

    def run(self, pipeline: Pipeline, requests: Sequence[Request], started: float) -> Outcome:
        (request,) = requests
        startup, peak = timed_load(pipeline, started)
        with tqdm(desc="generating", total=request.max_frames, unit=" frames", leave=False, disable=None) as progress:
            batch = timed_batch(pipeline, [request], progress.update)
        metrics = speed_metrics(pipeline, [batch], peak) | startup
        return Outcome(batch[0], metrics, 1, [])
