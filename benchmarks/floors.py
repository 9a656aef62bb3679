"""The least time that a batch could take: that to read its bytes, or that to do its arithmetic.

Both are worked out from the model itself. The arithmetic is that of the projections and convolutions, counted by
running one row's steps on tensors that have no values. Attention is charged only for reading the cache.

The rates are those of torch's own copy and product. On a GPU those are near the card's limits. On a CPU our kernels can
beat them, so a time there can be below its floor.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from stepgraph import Eager
from stepgraph.components.graph.placement import Placement
from stepgraph.components.graph.step import Step
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.loading.weights import RandomWeights
from stepgraph.components.runtime.memory import measure_bandwidth
from stepgraph.components.runtime.streams import CudaStream
from stepgraph.pipelines.contract.prompt import Prompt
from stepgraph.pipelines.contract.results import Phase
from stepgraph.pipelines.engine.runner import ModelRunner
from stepgraph.pipelines.pipeline import Pipeline
from stepgraph.pipelines.tasks.benchmark import bytes_per_frame
from stepgraph.pipelines.tasks.measure import TimedRequest

META = torch.device("meta")
FLOAT32_COST = 6  # in bfloat16 products: tensor cores make a float32 one of three in TF32, which has half the rate
PRODUCT_SIDES = {"cuda": 8192, "cpu": 512}  # of the square matrices that show a device's rate


@dataclass(frozen=True)
class Rates:
    """What a device can do in a second: bytes of memory, and multiplications and additions in the model's dtype."""

    bytes: float
    operations: float


@dataclass(frozen=True)
class Arithmetic:
    """One request's multiplications and additions, in the model's dtype."""

    step: float  # of all its branches
    codec: float  # for a frame
    prefill: float  # for a token


@dataclass(frozen=True)
class Floor:
    """The least seconds of a whole batch, by what bounds each part of its work."""

    bytes: float = 0.0
    arithmetic: float = 0.0

    @property
    def seconds(self) -> float:
        return self.bytes + self.arithmetic

    @property
    def bound(self) -> str:
        return "bytes" if self.bytes >= self.arithmetic else "arithmetic"


class ProductCounter(TorchFunctionMode):
    """Counts the multiplications and additions of the projections and convolutions that run inside it."""

    operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (F.linear, F.conv1d):  # the weight has a row for each output
            self.operations += 2 * result.numel() * args[1][0].numel()
        elif function is F.conv_transpose1d:  # the weight has a row for each input
            self.operations += 2 * args[0].numel() * args[1][0].numel()
        elif function is torch.Tensor.addmm_:
            self.operations += 2 * result.numel() * len(args[2])
        return result


class StepCollector(Eager):
    """A policy that captures nothing, and keeps the first step of each name. The largest are built first."""

    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}

    def cut(self, step: Step) -> None:
        self.steps.setdefault(step.name, step)


def measure_rates(device: torch.device, dtype: torch.dtype) -> Rates:
    """Time a large copy and a large product."""
    stream = CudaStream(device)
    side = PRODUCT_SIDES[device.type]
    seconds = []
    with stream.active():
        matrix = torch.randn(side, side, device=device, dtype=dtype)
        for _ in range(4):
            stream.synchronize()
            start = time.perf_counter()
            F.linear(matrix, matrix)
            stream.synchronize()
            seconds.append(time.perf_counter() - start)
    return Rates(measure_bandwidth(stream), 2 * side**3 / min(seconds))


class Rehearsal:
    """One row of a pipeline with random weights, built on tensors that have no values. It takes no memory."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._collector = StepCollector()
        self._setup = replace(pipeline.setup, device=META, graph=self._collector, rows=1)
        kernels = PlainKernels()
        stream = CudaStream(META)
        placement = Placement(META)
        with stream.active(), patch.object(RandomWeights, "fill"):
            output = pipeline.model.load_output(self._setup, kernels, placement, stream)
            self.runner = ModelRunner(pipeline.model, self._setup, kernels, stream, placement, output)
            if self.runner.ring is not None:
                output.capture(self.runner.ring)

    @torch.inference_mode()
    def arithmetic(self, branches: int) -> Arithmetic:
        """Count the work of a request with so many branches of guidance."""
        steps = self._collector.steps
        codec = _operations_of(steps.get("codec")) / self.runner.output.chunk_frames
        if codec and self._setup.codec.reader(META, self._setup.dtype).dtype != self._setup.dtype:
            codec *= FLOAT32_COST
        prefill = 0.0
        if "prefill" in steps:
            prefill = _operations_of(steps["prefill"]) / self.runner._prefill._passes[0].tokens
        return Arithmetic(_operations_of(self.runner.steps[1, branches].step), codec, prefill)


def _operations_of(step: Step | None) -> int:
    with ProductCounter() as counter:
        for segment in step.segments if step else ():
            segment.run()
    return counter.operations


def floor_of_batch(
    pipeline: Pipeline, batch: Sequence[TimedRequest], prompt: Prompt, work: Arithmetic, rates: Rates
) -> Floor:
    """Return the floor of a batch whose requests all have this prompt. A shared prefix costs nothing."""
    frames = batch[0].frames
    steps = frames + pipeline.model.pattern.delay
    prefilled = min(prompt.prefill_tokens, sum(max(len(ids) - prompt.shared, 0) for ids in prompt.ids))
    prefill = len(batch) * prefilled * work.prefill / rates.operations
    computing = len(batch) * (steps * work.step + frames * work.codec) / rates.operations
    reading = steps * bytes_per_frame(pipeline, [batch]) / rates.bytes
    return Floor(reading, prefill) if reading > computing else Floor(0.0, computing + prefill)


def floor_of_phases(phases: Sequence[Phase], rates: Rates) -> Floor:
    """Return the floor of a request that counts its own work, as a song does."""
    reading = sum(phase.bytes_read or 0 for phase in phases) / rates.bytes
    computing = sum(phase.operations or 0 for phase in phases) / rates.operations
    return Floor(reading, computing)
