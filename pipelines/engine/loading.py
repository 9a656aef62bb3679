"""Loading an engine: the weights, the kernels and every graph."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial

from ...components.graph.placement import Placement
from ...components.graph.runner import build_together
from ...components.kernels.steps import KernelChoice, StepKernels
from ...components.loading.weights import keeping_files_open
from ...components.runtime import device as devices
from ...components.runtime.streams import CudaStream
from ...components.sampling.adjusting import with_adjustment
from ..contract.mistakes import CannotRehearseError
from ..contract.model import Model
from ..contract.setup import Setup
from .loop import EngineLoop
from .messages import PipelineInfo, TurnOutput
from .runner import ModelRunner

log = logging.getLogger(__name__)

URGENT_ROWS = 128  # up to here the steps go before the codec; a wider batch makes more sound if neither does


def load_engine(
    model: Model,
    setup: Setup,
    kernel_choice: KernelChoice,
    callers_notices: Iterable[str],
    publish: Callable[[TurnOutput], None],
) -> tuple[EngineLoop, PipelineInfo]:
    """Return a loop that has not started, and what it runs on. Every fallback is logged."""
    _rehearse(model)
    device = setup.device
    kernels, kernel_notices = kernel_choice.select(device, setup.dtype)
    notices = [*callers_notices, *kernel_notices, *_notices_of_weights(model, setup, kernels)]
    notices += _notices_of_cache(setup, kernels)
    for notice in notices:
        log.warning(notice)

    stream = CudaStream(device, urgent=setup.rows <= URGENT_ROWS)
    placement = Placement(device, setup.resident_gb)
    with stream.active():
        ops = with_adjustment(kernels, setup.sampler)
        compiling = kernels.compiling(device) if device.type == "cuda" else nullcontext()
        runner = build_together(partial(_build_runner, model, setup, ops, stream, placement), compiling)
        placement.log_notices()
        for notice in kernels.persistent_use.notices:
            log.warning(notice)
        loop = EngineLoop(model, setup, runner, publish)
    devices.synchronize(device)

    return loop, PipelineInfo(
        checkpoint=model.record_name(),
        weights=model.weights,
        weights_id=model.fingerprint(),
        device=str(device),
        device_name=devices.device_name(device),
        dtype=devices.dtype_name(setup.dtype),
        graph=setup.graph.name,
        cache=setup.cache.name,
        kernels=kernels.name,
        rows=setup.rows,
        weight_bytes=placement.resident_bytes,
        streamed_bytes=placement.streamed_bytes,
        uploaded_bytes_per_frame=placement.uploaded_bytes * model.pattern.passes,
        weight_bytes_per_frame=runner.bytes_read + runner.output.bytes_per_frame,
        cache_bytes_per_position=runner.cache.bytes_per_position,
        cache_positions=runner.cache.window,
        notices=(*notices, *placement.notices, *kernels.persistent_use.notices),
        quantize="int8" if model.int8 else None,
        persistent=kernels.persistent_use.tokens,
    )


def _rehearse(model: Model) -> None:
    """Working out a model's cache builds its network with no weights, which shows its mistakes at once."""
    with suppress(CannotRehearseError):
        getattr(model, "cache_sizes", None)


def _notices_of_weights(model: Model, setup: Setup, kernels: StepKernels) -> Iterator[str]:
    if model.weights == "random":
        noise = "sound" if setup.opened_codec else "text"
        yield f"The weights are random, so the {noise} is noise. Speed is the same for any values."
    if model.int8 and kernels.name == "torch" and setup.device.type != "cpu":
        yield "Torch's kernels widen int8 weights for each product. That saves memory and costs time."


def _notices_of_cache(setup: Setup, kernels: StepKernels) -> Iterator[str]:
    if not setup.cache.is_int8:
        return
    if kernels.name == "numba":
        yield (
            "The compiled kernels for a CPU can't read cache.dtype=int8, so PyTorch runs the backbone's attention. "
            "That saves memory and costs time."
        )
    elif kernels.name == "torch" and setup.device.type != "cpu":
        yield "Torch's kernels widen an int8 cache for each step. That saves memory and costs time."


def _build_runner(
    model: Model, setup: Setup, ops: StepKernels, stream: CudaStream, placement: Placement
) -> ModelRunner:
    with keeping_files_open():
        output = model.load_output(setup, ops, placement, stream)
        runner = ModelRunner(model, setup, ops, stream, placement, output)
    if runner.ring is not None:
        stream.synchronize()
        output.capture(runner.ring)
    return runner
