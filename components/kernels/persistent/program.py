"""A table of operations on the host: writing it, and launching a range of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from inspect import getsource

import torch

from ...cache.kv_cache import LayerCache
from ...graph.step import Span
from ...layers.decoder import Layer
from ...sampling.state import Sample
from ..base import Linear, Norm
from ..fused.attention_parts import NO_WINDOW
from ..fused.launching import launch_kernel
from . import operations, plan as plans
from .kernel import run_operations
from .mailboxes import EMPTY, FLAG_BYTES
from .operations import DrawOperation, HeadOperation, LayerOperation, Operation
from .plan import PROGRAMS, WARPS, Constants, KernelPlan

MOST_POLLS = 2**22  # of one mailbox; they take a second or two, and none while another process has the card
LINE_BYTES = 128  # every mailbox begins a line of L2
# Triton keys its cache by the kernel's source, which leaves out the plain Python that the kernel reads from these.
REVISION = sha256("".join(map(getsource, [operations, plans])).encode()).hexdigest()

Argument = torch.Tensor | int | None


@dataclass(frozen=True)
class Streaming:
    """How a stack's weights are copied. Neither value changes any result."""

    copies_in_flight: int
    chunks_kept_in_l2: int = 0  # of every 16; that pays only for weights which a step reads many times


class PersistentProgram:
    """Add its operations in order, and then call `upload`. Each `add_` method returns the span that runs what it added.

    It holds the addresses of tensors, so it keeps them alive. `arguments` are those of the kernel that describe the
    batch, the cache and the sampling values.
    """

    def __init__(self, plan: KernelPlan, streaming: Streaming, arguments: Mapping[str, Argument]) -> None:
        self.plan = plan
        self._streaming = streaming
        self._arguments = arguments
        self._operations: list[Operation] = []
        self._tensors: list[torch.Tensor] = []
        self._mailbox_bytes = 0

    def add_layer(self, layer: Layer, cache: LayerCache, hidden: torch.Tensor, position: int = 0) -> Span:
        """`hidden` is `[steps, rows, 1, width]`, and is changed in place. `position` is for a depth stack."""
        plan, attention = self.plan, layer.attention
        steps, rows = hidden.shape[:2]
        tokens = steps * rows
        is_backbone = plan.attention.depth_positions is None
        input_box, reads_source = self._input_box(hidden)
        return self._add(
            LayerOperation(
                tokens=tokens,
                steps=steps,
                position=position,
                sliding_window=min(attention.window or NO_WINDOW, NO_WINDOW),
                source=self._address(hidden),
                reads_source=reads_source,
                target=self._address(hidden),
                target_bytes=hidden.nbytes,
                input_box=input_box,
                qkv_box=self._new_box(tokens * plan.qkv.outputs * 2),
                splits_box=self._new_box(PROGRAMS * attention.head_dim * 8 if is_backbone else 0),
                attended_box=self._new_box(tokens * plan.out.inputs * 2),
                middle_box=self._new_box(hidden.nbytes),
                inner_box=self._new_box(tokens * plan.down.inputs * 2),
                output_box=self._new_box(hidden.nbytes),
                copies_in_flight=self._streaming.copies_in_flight,
                chunks_kept_in_l2=self._streaming.chunks_kept_in_l2,
                attention_gain=self._gain(layer.attention_norm),
                qkv_weight=self._address(layer.qkv.weight),
                qkv_scale=self._address(layer.qkv.scale),
                query_gain=self._gain(attention.query_norm),
                key_gain=self._gain(attention.key_norm),
                keys=self._address(cache.keys),
                values=self._address(cache.values),
                out_weight=self._address(layer.attention_out.weight),
                out_scale=self._address(layer.attention_out.scale),
                mlp_gain=self._gain(layer.mlp_norm),
                up_weight=self._address(layer.up.weight),
                up_scale=self._address(layer.up.scale),
                down_weight=self._address(layer.down.weight),
                down_scale=self._address(layer.down.scale),
            )
        )

    def add_head(self, norm: Norm | None, linear: Linear, hidden: torch.Tensor, logits: torch.Tensor) -> Span:
        """The head reads `hidden`, `[rows, 1, width]`, and writes float32 `logits`."""
        input_box, reads_source = self._input_box(hidden)
        return self._add(
            HeadOperation(
                tokens=len(hidden),
                source=self._address(hidden),
                reads_source=reads_source,
                target=self._address(logits),
                target_bytes=logits.nbytes,
                input_box=input_box,
                output_box=self._new_box(logits.nbytes),
                copies_in_flight=self._streaming.copies_in_flight,
                chunks_kept_in_l2=0,
                final_gain=self._gain(norm),
                head_weight=self._address(linear.weight),
                head_scale=self._address(linear.scale),
            )
        )

    def add_draw(self, sample: Sample, next_input: torch.Tensor | None) -> Span:
        """The draw reads the logits of the head that was just added, and its span runs that head too."""
        assert self.plan.draw is not None
        head = self._operations[-1]
        target_bytes = 0 if next_input is None else next_input.nbytes
        span = self._add(
            DrawOperation(
                tokens=head.tokens,
                source=0,
                reads_source=0,
                target=self._address(next_input),
                target_bytes=target_bytes,
                input_box=head.output_box,
                noise_box=self._new_box(head.target_bytes // self.plan.draw.branches),
                output_box=self._new_box(target_bytes),
                copies_in_flight=0,
                chunks_kept_in_l2=0,
                codebook=sample.codebook,
                codes=self._address(sample.rows.codes[sample.codebook]),
                open_ids=sample.open_ids,
                table=self._address(None if next_input is None else sample.table),
            )
        )
        return Span(self, span.first - 1, span.end)

    def upload(self) -> None:
        rows = [operation.row() for operation in self._operations]
        self._table = torch.tensor(rows, dtype=torch.int64, device="cpu").to(self._tensors[0].device)

    def launch(self, first: int, end: int) -> None:
        """The mailboxes of a range lie side by side, and each launch gets empty ones as scratch memory."""
        first_box = self._operations[first].input_box
        last = self._operations[end - 1]
        size = FLAG_BYTES.value + last.output_box + last.target_bytes - first_box
        mailboxes = self._table.new_full((size // 4,), EMPTY.value, dtype=torch.int32)
        launch_kernel(
            run_operations,
            (PROGRAMS,),
            *(self._table, first, end, mailboxes, first_box, MOST_POLLS),
            **self._arguments,
            PLAN=Constants(self.plan),
            REVISION=REVISION,
            num_warps=WARPS,
            launch_cooperative_grid=True,
        )

    def _add(self, operation: Operation) -> Span:
        self._operations.append(operation)
        return Span(self, len(self._operations) - 1, len(self._operations))

    def _input_box(self, tokens: torch.Tensor) -> tuple[int, int]:
        """The mailbox for an operation that reads this tensor, and whether it has to be filled from there.

        It need not be if the tensor is the last operation's result, or the end of that.
        """
        if self._operations:
            last = self._operations[-1]
            offset = tokens.data_ptr() - last.target
            if offset >= 0 and offset + tokens.nbytes == last.target_bytes:
                return last.output_box + offset, False
        return self._new_box(tokens.nbytes), True

    def _new_box(self, size: int) -> int:
        offset = self._mailbox_bytes
        self._mailbox_bytes += -(-size // LINE_BYTES) * LINE_BYTES
        return offset

    def _gain(self, norm: Norm | None) -> int:
        return self._address(None if norm is None else norm.gain)

    def _address(self, tensor: torch.Tensor | None) -> int:
        if tensor is None:
            return 0
        self._tensors.append(tensor)
        return tensor.data_ptr()
