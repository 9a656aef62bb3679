"""`Kernels` on a CPU, in machine code. What is small or rare stays with the plain twin, which this extends."""

from collections.abc import Sequence

import torch

from ...cache.kv_cache import LayerCache
from ...graph.recording import launch
from ...runtime.rows import Batch
from ...sampling.plain import guided
from ...sampling.state import Sample
from ..base import Activation, Attention, BoundAttention, ConvActivation, Linear, Norm
from ..plain import PlainKernels, join_groups
from .fitting import (
    are_floats,
    are_tokens,
    attention_fits,
    batch_fits,
    curve_fits,
    draw_fits,
    norm_fits,
    product_fits,
)
from .planning import OperationPlanner
from .program import CpuOperation, CpuProgram
from .team import Team


class SingleOperations(PlainKernels):
    """Each method is one launch. Activations are float32, and weights may be float32, bfloat16 or int8."""

    name = "numba"
    widens_weights = True

    def __init__(self, team: Team) -> None:
        super().__init__(reference=False)
        self.team = team
        self._plan = OperationPlanner(team)

    def new_tensor(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Return memory for an operation's result, or for its scratch."""
        return torch.empty(shape, dtype=dtype, device="cpu")

    def run(self, *operations: CpuOperation) -> None:
        """Launch operations, so that a recording of the step holds them."""
        program = CpuProgram(self.team)
        for operation in operations:
            program.add(operation)
        tensors, program.tensors = program.tensors, []  # a recording must not keep the step's temporaries alive
        launch(program.launch_on, *tensors)

    def project(
        self,
        x: torch.Tensor,
        linear: Linear,
        *,
        norm: Norm | None = None,
        activation: Activation | None = None,
        out: torch.Tensor | None = None,
        accumulate: bool = False,
        settled: bool = False,
    ) -> torch.Tensor:
        outputs = linear.outputs // 2 if activation == "swiglu" else linear.outputs
        shape = (len(x), x.shape[1] - linear.left_context, outputs)
        if not (product_fits(x, linear) and norm_fits(norm, x.shape[2]) and are_floats(shape, out)):
            return super().project(x, linear, norm=norm, activation=activation, out=out, accumulate=accumulate)
        addend = out if accumulate else None
        out = self.new_tensor(*shape) if out is None else out
        preparing, x, scales = self._prepared(x, linear, norm)
        self.run(*preparing, self._plan.product(x, scales, linear, out, activation=activation, addend=addend))
        return out

    def _prepared(
        self, x: torch.Tensor, linear: Linear, norm: Norm | None
    ) -> tuple[list[CpuOperation], torch.Tensor, torch.Tensor | None]:
        """Return the operations that make a product's input, that input, and its tokens' scales if it is rounded."""
        operations = []
        if norm is not None:
            normed = self.new_tensor(*x.shape)
            operations.append(self._plan.normalize(x, norm, normed, accumulate=False))
            x = normed
        if linear.scale is None:
            return operations, x, None
        rounded = self.new_tensor(*x.shape, dtype=torch.int16)
        scales = self.new_tensor(*x.shape[:2])
        return [*operations, self._plan.round_inputs(x, rounded, scales)], rounded, scales

    def add_projection(
        self, x: torch.Tensor, linear: Linear, hidden: torch.Tensor, norm: Norm | None, normed: torch.Tensor
    ) -> None:
        self.project(x, linear, out=hidden, accumulate=True)
        if norm is not None:
            self.normalize(hidden, norm, normed)

    def normalize(
        self, x: torch.Tensor, norm: Norm, out: torch.Tensor | None = None, accumulate: bool = False
    ) -> torch.Tensor:
        if not (are_tokens(x) and norm_fits(norm, x.shape[2]) and are_floats(x.shape, out)):
            return super().normalize(x, norm, out, accumulate)
        result = self.new_tensor(*x.shape) if out is None else out
        self.run(self._plan.normalize(x, norm, result, accumulate and out is not None))
        return result

    def attend(self, qkv: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch) -> torch.Tensor:
        if not attention_fits(qkv, attention, cache, batch):
            return super().attend(qkv, attention, cache, batch)
        shape = (*qkv.shape[:2], attention.heads * attention.head_dim)
        queries = self.new_tensor(*shape)
        out = self.new_tensor(*shape)
        self.run(*self._plan.attention(qkv, attention, cache, batch, queries, out))
        return out

    def bind(self, layers: Sequence[tuple[Attention, LayerCache]], batch: Batch, steps: int) -> list[BoundAttention]:
        if any(cache.keys_values.dtype != torch.float32 for _, cache in layers):
            return super().bind(layers, batch, steps)
        return [BoundAttention(self, attention, cache, batch) for attention, cache in layers]

    def extend(
        self,
        x: torch.Tensor,
        history: torch.Tensor | None,
        batch: Batch,
        steps_per_token: int,
        before: ConvActivation,
        margin: int = 0,
    ) -> torch.Tensor:
        x = join_groups(x, margin)
        if not (are_tokens(x) and curve_fits(before, x.shape[2])):
            return super().extend(x, history, batch, steps_per_token, before)
        rows, steps, channels = x.shape
        context = 0 if history is None else history.shape[1]
        extended = self.new_tensor(rows, context + steps, channels)
        self.run(self._plan.activate(x, before, extended[:, context:]))
        if history is not None:
            self.swap_history(extended, history, batch, steps_per_token)
        return extended

    def convolve(
        self,
        x: torch.Tensor,
        linear: Linear,
        then: ConvActivation,
        activated: torch.Tensor,
        *,
        residual: torch.Tensor | None = None,
        accumulate: bool = False,
        keep: bool = False,
    ) -> None:
        targets_fit = are_floats(activated.shape, activated, residual) and all(
            target is None or target[0].is_contiguous() for target in (activated, residual)
        )
        if not (product_fits(x, linear) and curve_fits(then, activated.shape[2]) and targets_fit):
            super().convolve(x, linear, then, activated, residual=residual, accumulate=accumulate, keep=keep)
            return
        shape = (len(x), x.shape[1] - linear.left_context, linear.outputs)  # a step has all the phases of a stride
        sums = None if residual is None else residual.view(shape)
        preparing, x, scales = self._prepared(x, linear, None)
        addend = sums if accumulate else None
        kept = sums if keep else None
        product = self._plan.product(x, scales, linear, activated.view(shape), addend=addend, kept=kept, then=then)
        self.run(*preparing, product)

    def swap_history(self, extended: torch.Tensor, history: torch.Tensor, batch: Batch, steps_per_token: int) -> None:
        if are_tokens(extended) and are_tokens(history) and extended.shape[2] == history.shape[2] and batch_fits(batch):
            self.run(self._plan.swap_history(extended, history, batch, steps_per_token))
        else:
            super().swap_history(extended, history, batch, steps_per_token)

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        if not draw_fits(logits, draw, batch, out):
            super().sample(logits, draw, batch, out)
            return
        if draw.guidance is not None or draw.soft_cap is not None:
            logits = guided(logits, draw, batch.slots)[:, None]
        scores = self.new_tensor(len(logits), 2, logits.shape[2])
        self.run(self._plan.draw(logits, scores, draw, batch, out))
