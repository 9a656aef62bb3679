"""Running a whole backbone or depth loop in one launch, with no Python between its operations.

The stack's own code runs once, on kernels that only note each operation. So no layer's logic is written again here.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ...graph.step import Segment, Span
from ...layers.passes import BackbonePass, DepthLoop, DepthPass
from .fitting import draw_fits
from .kernels import SingleOperations
from .program import CpuOperation, CpuProgram
from .team import Team


class CpuKernels(SingleOperations):
    """The kernels of `kernels=numba`. A stack that needs any of the twin's operations is launched one at a time."""

    def bind_backbone(self, backbone: BackbonePass) -> list[Segment] | None:
        notes = _Notes(self.team)
        try:
            return [notes.as_span(segment) for segment in backbone.unroll(notes)]
        except _NeedsTorchError:
            return None

    def bind_depth(self, loop: DepthLoop) -> list[list[Segment]] | None:
        notes = _Notes(self.team)
        try:
            return [
                [*map(notes.as_span, loop.layers_of(each, notes)), *self._readout(notes, each, loop.hidden_of(each))]
                for each in loop.passes
            ]
        except _NeedsTorchError:
            return None

    def _readout(self, notes: "_Notes", depth_pass: DepthPass, hidden: torch.Tensor) -> list[Segment]:
        """Return the segments of a pass's head and draw. Code that is not the kernels' own ends a launch."""
        readout = depth_pass.readout
        last = hidden[:, -1:]
        if readout.linear is None:
            return [readout.segment(last)]
        logits = hidden.new_zeros(len(hidden), 1, readout.linear.outputs, dtype=torch.float32)
        linear = readout.linear

        def project() -> None:
            notes.project(last, linear, norm=depth_pass.decoder.norm, out=logits)

        head = notes.as_span(Segment(project, readout.weights))
        sample = readout.sample
        is_plain = sample.guidance is None and sample.soft_cap is None
        is_own = readout.sampler == self.sample and readout.after_draw is None
        if is_own and is_plain and draw_fits(logits, sample, readout.batch, readout.next_input):
            return [head, notes.as_span(Segment(partial(replace(readout, sampler=notes.sample).draw, logits)))]
        return [head, Segment(partial(readout.draw, logits))]


class _NeedsTorchError(Exception):
    """A segment computes something with torch, which a program can't hold."""


class _RefusingTorch(TorchDispatchMode):
    """Under it, torch may make views and empty tensors, and nothing else."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: tuple[type, ...],
        args: tuple[object, ...] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if not func.is_view and func is not torch.ops.aten.empty.memory_format:
            raise _NeedsTorchError
        return func(*args, **(kwargs or {}))


class _Notes(SingleOperations):
    """Kernels that add each operation to one program, and run none."""

    def __init__(self, team: Team) -> None:
        super().__init__(team)
        self._program = CpuProgram(team)
        self._scratch: dict[tuple[int, tuple[int, ...], torch.dtype], torch.Tensor] = {}
        self._made = 0  # tensors, in the segment that is being noted

    def new_tensor(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """A segment hands on nothing that it made, so the next one takes the same memory."""
        self._made += 1
        key = (self._made, shape, dtype)
        if key not in self._scratch:
            self._scratch[key] = super().new_tensor(*shape, dtype=dtype)
        return self._scratch[key]

    def run(self, *operations: CpuOperation) -> None:
        for operation in operations:
            self._program.add(operation)

    def as_span(self, segment: Segment) -> Segment:
        """Note the operations of a segment that runs on these kernels, and return one that launches them."""
        first = self._program.end
        self._made = 0
        with _RefusingTorch():
            segment.run()
        return replace(segment, run=Span(self._program, first, self._program.end))
