"""A pipeline's step, captured in every shape that a batch can have."""

from collections.abc import Mapping

from stepgraph.components.graph.policy import GraphPolicy
from stepgraph.components.graph.runner import Runner
from stepgraph.components.graph.timing import StageTimer, TimedRunner
from stepgraph.components.runtime.lane import Lane
from stepgraph.components.runtime.rows import HostSpan, bucket_for, buckets
from stepgraph.pipelines.job import Job
from stepgraph.pipelines.parts import FrameMaker

PRELUDE = 0  # in place of a number of branches


class FrameSteps:
    """Make it and use it inside `lane.active()`. Capturing runs the steps, so every row must be idle then."""

    def __init__(self, maker: FrameMaker, policy: GraphPolicy, lane: Lane) -> None:
        self._maker, self._policy, self._lane = maker, policy, lane
        self._sizes = buckets(1, maker.rows.slots)
        self._spans = {size: HostSpan(size, lane.device) for size in self._sizes}
        self.runners: dict[tuple[int, int], Runner] = {}  # by batch size and branches
        self._timed: dict[tuple[int, int], TimedRunner] = {}
        self.timer: StageTimer | None = None
        self.batch: list[int] = []
        self.capture()
        step = self.runners[1, maker.branch_counts[0]].step
        self.bytes_read, self.are_graphs = step.bytes_read, lane.stream is not None and policy.cut(step) is not None

    def capture(self) -> None:
        """Does nothing unless they were released."""
        if self.runners:
            return
        try:
            for size, span in reversed(self._spans.items()):  # largest first, so the others fit in its scratch memory
                steps = {branches: self._maker.step(span, branches) for branches in reversed(self._maker.branch_counts)}
                for form, step in (steps | {PRELUDE: self._maker.prelude_step(span)}).items():
                    if step is not None:
                        self.runners[size, form] = Runner(step, self._policy, self._lane)
            self.time_with(self.timer)
        except Exception:
            self.release()  # a part of them must not pass for all
            raise

    def time_with(self, timer: StageTimer | None) -> None:
        self._release_timed()
        if timer is not None:
            self._timed = {
                shape: TimedRunner(runner.step, self._policy, self._lane, timer)
                for shape, runner in self.runners.items()
            }
        self.timer = timer

    def run(self, jobs: Mapping[int, Job]) -> None:
        """One step of the jobs, by slot."""
        size = bucket_for(len(jobs), self._sizes)
        if list(jobs) != self.batch:
            self.batch = list(jobs)
            self._spans[size].assign(dict.fromkeys(jobs, (0, 0)))  # the step finds each row's start and count itself
        shape = size, max(PRELUDE if job.is_prelude else job.branches for job in jobs.values())
        self._timed.get(shape, self.runners[shape])()

    def release(self) -> None:
        """The device must have finished with them."""
        self._release_timed()
        for runner in self.runners.values():
            runner.release()
        self.runners = {}

    def _release_timed(self) -> None:
        for runner in self._timed.values():
            runner.release()
        self._timed = {}
