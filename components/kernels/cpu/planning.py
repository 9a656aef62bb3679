"""From the tensors of a `Kernels` operation to its records, and how each is cut into tasks."""

import torch

from ...cache.kv_cache import BLOCK_POSITIONS, LayerCache
from ...runtime.rows import Batch
from ...sampling.state import Sample
from ..base import Activation, Attention, ConvActivation, Linear, Norm, Snake
from .operations import (
    MOST_BLOCK_OUTPUTS,
    MOST_BLOCK_TOKENS,
    TILE_OUTPUTS,
    Activate,
    Activations,
    Attend,
    CachedKeys,
    ChannelCurve,
    Curve,
    DrawCode,
    HeadSizes,
    Normalize,
    PassTokens,
    Product,
    RoundInputs,
    StoreKeys,
    SwapHistory,
    WeightType,
)
from .program import CpuOperation
from .team import Team

WEIGHT_TYPES = {torch.float32: WeightType.FLOAT32, torch.bfloat16: WeightType.BFLOAT16, torch.int8: WeightType.INT8}
NO_ACTIVATIONS = Activations(None, 1, 0, 0)
NO_WINDOW = 2**62

TASKS_PER_THREAD = 8  # so that the threads finish close together
LEAST_TASK_VALUES = 2**13  # a task with fewer is not worth handing to another core
LEAST_TASK_PRODUCTS = 2**16  # the same, for multiplications
BLOCK_WEIGHTS = 2**16  # that a block's tokens all read, and that should stay in the second-level cache meanwhile
PIECE_INPUTS = 1024  # of each row, that count towards those; the kernel takes longer rows in pieces
USUAL_KEYS = 256  # the work of attention is guessed from this, since only the step itself knows the lengths


def activations(tensor: torch.Tensor | None) -> Activations:
    if tensor is None:
        return NO_ACTIVATIONS
    row_stride, step_stride, _ = tensor.stride()
    return Activations(tensor, tensor.shape[1], row_stride, step_stride)


def _tokens_in(tensor: torch.Tensor) -> int:
    return tensor.shape[0] * tensor.shape[1]


def _channel_curve(function: ConvActivation, channels: int) -> ChannelCurve:
    if isinstance(function, Snake):
        return ChannelCurve(Curve.SNAKE, len(function.frequency), function.frequency, function.amplitude)
    return ChannelCurve(Curve.NONE if function is None else Curve.ELU, channels, None, None)


def _parts_of(whole: int, part: int) -> int:
    return -(-whole // part)


def _even_block(items: int, largest: int, multiple: int) -> int:
    """Return the size of blocks that cut `items` about evenly: a `multiple`, and no more than `largest` if it can."""
    units = _parts_of(items, multiple)
    blocks = _parts_of(units, max(largest // multiple, 1))
    return _parts_of(units, blocks) * multiple


class OperationPlanner:
    """Makes the operations for one team of threads. Each method's tensors are as `Kernels` describes them."""

    def __init__(self, team: Team) -> None:
        self._most_tasks = 1 if team.threads == 1 else team.threads * TASKS_PER_THREAD
        self._tile_tokens = team.processor.tile_tokens

    def _tasks_for(self, items: int, values: int) -> int:
        return min(items, self._most_tasks, max(values // LEAST_TASK_VALUES, 1))

    def normalize(self, x: torch.Tensor, norm: Norm, out: torch.Tensor, accumulate: bool) -> CpuOperation:
        tokens = _tokens_in(x)
        record = Normalize(
            activations(x), activations(out), tokens, x.shape[2], norm.gain, norm.shift, float(norm.eps), accumulate
        )
        return CpuOperation(record, self._tasks_for(tokens, x.numel()))

    def activate(self, x: torch.Tensor, function: ConvActivation, out: torch.Tensor) -> CpuOperation:
        tokens = _tokens_in(x)
        record = Activate(activations(x), activations(out), tokens, _channel_curve(function, x.shape[2]))
        return CpuOperation(record, self._tasks_for(tokens, x.numel()))

    def round_inputs(self, x: torch.Tensor, rounded: torch.Tensor, scales: torch.Tensor) -> CpuOperation:
        tokens = _tokens_in(x)
        record = RoundInputs(activations(x), tokens, x.shape[2], rounded, scales)
        return CpuOperation(record, self._tasks_for(tokens, x.numel()))

    def product(
        self,
        x: torch.Tensor,
        token_scales: torch.Tensor | None,
        linear: Linear,
        out: torch.Tensor,
        *,
        activation: Activation | None = None,
        addend: torch.Tensor | None = None,
        kept: torch.Tensor | None = None,
        then: ConvActivation = None,
    ) -> CpuOperation:
        """`out`, `addend` and `kept` are `[rows, steps, outputs]`. With int8 weights, `x` has been rounded."""
        weight = linear.weight
        tokens = _tokens_in(out)
        outputs = out.shape[2]
        block_tokens, block_outputs = self._block_of(max(tokens, 1), outputs, weight)
        record = Product(
            x=x,
            x_row_bytes=x.stride(0) * x.itemsize,
            x_step_bytes=x.stride(1) * x.itemsize,
            token_scales=token_scales,
            weight=weight,
            weight_type=WEIGHT_TYPES[weight.dtype],
            weight_row_bytes=weight.stride(0) * weight.itemsize,
            scale=linear.scale,
            bias=linear.bias,
            tokens=tokens,
            inputs=linear.inputs,
            outputs=outputs,
            taps=linear.taps,
            dilation=linear.dilation,
            block_tokens=block_tokens,
            block_outputs=block_outputs,
            activation=Curve.NONE if activation is None else Curve[activation.upper()],
            addend=activations(addend),
            kept=activations(kept),
            then=_channel_curve(then, outputs),
            out=activations(out),
        )
        return CpuOperation(record, _parts_of(tokens, block_tokens) * _parts_of(outputs, block_outputs))

    def _block_of(self, tokens: int, outputs: int, weight: torch.Tensor) -> tuple[int, int]:
        """Return the tokens and the outputs of one task of a product."""
        block_tokens = _even_block(tokens, MOST_BLOCK_TOKENS, self._tile_tokens)
        tasks = min(self._most_tasks, max(tokens * weight.numel() // LEAST_TASK_PRODUCTS, 1))
        largest = min(MOST_BLOCK_OUTPUTS, outputs * _parts_of(tokens, block_tokens) // tasks)
        if tokens > self._tile_tokens:
            rows_per_output = len(weight) // outputs
            largest = min(largest, BLOCK_WEIGHTS // (rows_per_output * min(weight.shape[1], PIECE_INPUTS)))
        return block_tokens, _even_block(outputs, largest, TILE_OUTPUTS)

    def swap_history(
        self, extended: torch.Tensor, history: torch.Tensor, batch: Batch, steps_per_token: int
    ) -> CpuOperation:
        record = SwapHistory(
            activations(extended), activations(history), history.shape[2], batch.slots, batch.count, steps_per_token
        )
        return CpuOperation(record, len(extended))

    def attention(
        self,
        qkv: torch.Tensor,
        attention: Attention,
        cache: LayerCache,
        batch: Batch,
        queries: torch.Tensor,
        out: torch.Tensor,
    ) -> list[CpuOperation]:
        """All the pass's keys are stored before any token attends. `queries` is scratch of the shape of `out`."""
        tokens = _tokens_in(qkv)
        sizes = HeadSizes(attention.heads, attention.kv_heads, attention.head_dim)
        offsets = None if batch.packing is None else batch.packing.offsets
        places = PassTokens(tokens, len(batch.slots), batch.slots, batch.start, batch.count, batch.rope_start, offsets)
        keys = _cached_keys(cache)
        query_norm = attention.query_norm
        key_norm = attention.key_norm
        store = StoreKeys(
            qkv=activations(qkv),
            queries=activations(queries),
            sizes=sizes,
            batch=places,
            cache=keys,
            frequencies=attention.frequencies,
            query_gain=None if query_norm is None else query_norm.gain,
            key_gain=None if key_norm is None else key_norm.gain,
            eps=0.0 if query_norm is None else float(query_norm.eps),
        )
        reach = attention.window or NO_WINDOW
        attend = Attend(
            activations(queries), activations(out), sizes, places, keys, float(attention.scale), reach, attention.sink
        )
        seen = min(cache.window, USUAL_KEYS) if batch.position is None else batch.position + 1
        return [
            CpuOperation(store, self._tasks_for(tokens, qkv.numel())),
            CpuOperation(attend, self._tasks_for(tokens * attention.kv_heads, out.numel() * seen)),
        ]

    def draw(
        self, logits: torch.Tensor, scores: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None
    ) -> CpuOperation:
        """`logits` has one branch, and `scores` is scratch of `[rows, 2, vocabulary]`."""
        rows = draw.rows
        head = draw.head
        table = None if out is None else draw.table
        record = DrawCode(
            logits=activations(logits[:, :1]),
            scores=scores,
            vocabulary=logits.shape[2],
            slots=batch.slots,
            frames=rows.frames,
            min_frames=rows.min_frames,
            noise_key=rows.noise_key,
            halt=rows.halt,
            codes=rows.codes[draw.codebook],
            temperature=head.temperature,
            top_k=head.top_k,
            top_p=head.top_p,
            penalty=head.penalty,
            penalty_window=head.penalty_window,
            tally=head.tally,
            tally_stride=0 if head.tally is None else head.tally.stride(0),
            codebook=draw.codebook,
            open_ids=draw.open_ids,
            end_ids=draw.end_ids,
            ends=0 if draw.end_ids is None else len(draw.end_ids),
            table=table,
            table_type=0 if table is None else WEIGHT_TYPES[table.dtype],
            table_row_bytes=0 if table is None else table.stride(0) * table.itemsize,
            table_rows=0 if table is None else len(table),
            width=0 if table is None else table.shape[1],
            next_input=activations(out),
            adds=draw.adds,
        )
        return CpuOperation(record, len(logits))


def _cached_keys(cache: LayerCache) -> CachedKeys:
    home_stride, head_stride, place_stride, _ = cache.keys.stride()
    return CachedKeys(
        keys=cache.keys,
        values=cache.values,
        home_stride=home_stride,
        head_stride=head_stride,
        place_stride=place_stride,
        capacity=cache.capacity,
        window=cache.window,
        pinned=cache.pinned,
        block_table=cache.block_table,
        table_stride=0 if cache.block_table is None else cache.block_table.stride(0),
        block_positions=BLOCK_POSITIONS,
    )
