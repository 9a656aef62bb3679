"""A pipeline's step, captured in every shape that a batch can have."""

from collections.abc import Mapping

from ...components.graph.policy import GraphPolicy
from ...components.graph.runner import Runner
from ...components.graph.timing import StageTimer, TimedRunner
from ...components.runtime.rows import HostBatch, bucket_for, buckets
from ...components.runtime.streams import CudaStream
from ..parts import FrameMaker
from .sequence import Job

PRELUDE = 0  # in place of a number of branches


class FrameSteps:
    """Make it and use it inside `cuda_stream.active()`. Capturing runs the steps, so every row must be idle then."""

    def __init__(self, maker: FrameMaker, policy: GraphPolicy, cuda_stream: CudaStream) -> None:
        self._maker, self._policy, self._cuda_stream = maker, policy, cuda_stream
        self._sizes = buckets(1, maker.rows.slots)
        self._spans = {size: HostBatch(size, cuda_stream.device) for size in self._sizes}
        self.runners: dict[tuple[int, int], Runner] = {}  # by batch size and branches
        self._timed: dict[tuple[int, int], TimedRunner] = {}
        self.timer: StageTimer | None = None
        self.batch: list[int] = []
        self.capture()
        step = self.runners[1, maker.branch_counts[0]].step
        self.bytes_read, self.are_graphs = (
            step.bytes_read,
            cuda_stream.handle is not None and policy.cut(step) is not None,
        )

    def capture(self) -> None:
        """Does nothing unless they were released."""
        if self.runners:
            return
        try:
            for size, span in reversed(self._spans.items()):  # largest first, so the others fit in its scratch memory
                steps = {branches: self._maker.step(span, branches) for branches in reversed(self._maker.branch_counts)}
                for form, step in (steps | {PRELUDE: self._maker.prelude_step(span)}).items():
                    if step is not None:
                        self.runners[size, form] = Runner(step, self._policy, self._cuda_stream)
            self.time_with(self.timer)
        except Exception:
            self.release()  # a part of them must not pass for all
            raise

    def time_with(self, timer: StageTimer | None) -> None:
        self._release_timed()
        if timer is not None:
            self._timed = {
                shape: TimedRunner(runner.step, self._policy, self._cuda_stream, timer)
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
