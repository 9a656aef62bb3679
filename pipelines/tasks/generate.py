"""`task=generate`."""

from tqdm import tqdm

from stepgraph.pipelines.pipeline import Pipeline, Request
from stepgraph.pipelines.tasks.measure import Outcome, speed_metrics, timed_load, timed_request


class Generate:
    name = "generate"

    def run(self, pipeline: Pipeline, request: Request, started: float) -> Outcome:
        startup = timed_load(pipeline, started)
        with tqdm(desc="generating", total=request.max_frames, unit=" frames", leave=False, disable=None) as progress:
            timed = timed_request(pipeline, request, progress.update)
        return Outcome(timed.generation, speed_metrics(pipeline, [timed]) | startup)
