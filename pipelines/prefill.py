"""Passes over a prompt of any length, from a few graphs."""

from collections.abc import Callable, Sequence

import torch

from ..components.graph.policy import GraphPolicy
from ..components.graph.runner import Runner
from ..components.graph.step import Segment, Stage, Step
from ..components.runtime.rows import Batch, HostBatch, bucket_for, buckets
from ..components.runtime.streams import CudaStream

SHORTEST_BUCKET, LONGEST_BUCKET = 16, 128  # tokens


def prefill_step(
    span: Batch, hidden: torch.Tensor, embed: Callable[[torch.Tensor], torch.Tensor], layers: Sequence[Segment]
) -> Step:
    """`embed` gives the input of `layers`, which work on `hidden`, for positions of `[rows, tokens]`."""
    offsets = torch.arange(hidden.shape[1], device=hidden.device)

    def fill() -> None:
        hidden.copy_(embed(span.start[:, None] + offsets))

    return Step("prefill", [Stage("backbone", [Segment(fill), *layers])])


class BucketedPass:
    """A step over one request's tokens, captured for each length bucket. A longer range takes several replays.

    `describe(span, tokens)` gives the step for one bucket. No bucket is longer than `limit`.
    """

    def __init__(
        self,
        describe: Callable[[Batch, int], Step],
        limit: int,
        policy: GraphPolicy,
        cuda_stream: CudaStream,
        shortest: int = SHORTEST_BUCKET,
        rows: int = 1,
    ) -> None:
        self._span = HostBatch(rows, cuda_stream.device)
        self._sizes = buckets(shortest, min(LONGEST_BUCKET, limit))
        self._runners = {
            size: Runner(describe(self._span, size), policy, cuda_stream) for size in reversed(self._sizes)
        }

    def __call__(self, slot: int, end: int, start: int = 0, rows: int = 1) -> None:
        """Run over positions `start` to `end - 1`, in `rows` slots from `slot` on."""
        while start < end:
            size = bucket_for(end - start, self._sizes)
            self._span.assign(dict.fromkeys(range(slot, slot + rows), (start, min(size, end - start))))
            self._runners[size]()
            start += size

    def release(self) -> None:
        for runner in self._runners.values():
            runner.release()
