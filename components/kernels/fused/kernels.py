"""`Kernels` on Triton: shapes, grids and arguments. `Kernels` says what each operation does."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton import cdiv, next_power_of_2

from ...cache.kv_cache import LayerCache
from ...graph.runner import is_rehearsing
from ...graph.step import Segment
from ...layers.passes import BackbonePass, DepthLoop
from ...runtime.rows import Batch, RowState
from ...sampling.plain import guided
from ...sampling.state import Sample
from ..base import (
    FLOW_EPSILON,
    Activation,
    Attention,
    BoundAttention,
    ConvActivation,
    ConvUnit,
    Linear,
    Norm,
    PersistentUse,
)
from ..plain import convolve_unit_apart
from ..plain_attention import attend_unmasked, with_room
from . import (
    flow,
    gemm,
    gemv,
    long_pass,
    projection_tiles,
    sampling,
    split_attention,
    step_ends,
    streaming,
    tiles,
    wide_sampling,
    wide_tiles,
)
from .attention import PART_PADDING, attend_decode, attend_prefill
from .attention_parts import NO_WINDOW
from .compiling import compiling
from .depth_attention import DepthAttention
from .depthwise import convolve_depthwise
from .grouped_attention import attend_grouped
from .held_gemm import held_gemm
from .launching import launch_kernel
from .norm import add_and_normalize, normalize
from .row_attention import attend_within_rows
from .warp_attention import attend_in_warp
from .wide_launches import launch_gemm, launch_int8, launch_narrow, launch_unit, launch_wide, snake_of, suit_descriptors

if TYPE_CHECKING:
    from ..persistent.binding import PersistentBinder

HOPPER_ATTENTION = [  # in this order: cuDNN's kernel alone uses that card's wider instructions
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class FusedKernels:
    name = "triton"
    widens_weights = False

    def __init__(
        self, *, pdl: bool, exact: bool = True, hopper: bool = False, persistent: "PersistentBinder | None" = None
    ) -> None:
        """Unless `exact`, a float32 product is made of three narrower ones on tensor cores, and keeps at least 16 bits.

        With `hopper` it takes the tiles that were measured there, some of which need that card's shared memory.
        `persistent` runs the backbones and depth loops that it takes.
        """
        self.pdl, self._exact, self._hopper = pdl, exact, hopper
        self._persistent = persistent
        self.persistent_use = PersistentUse() if persistent is None else persistent.use

    def launch(self, kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
        options |= {"PDL": self.pdl, **({"launch_pdl": True} if self.pdl else {})}
        launch_kernel(kernel, grid, *args, **options)

    def compiling(self, device: torch.device) -> AbstractContextManager[None]:
        return compiling(device)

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
        if norm is None and activation is None and (linear.taps > 1 or x.dtype == torch.float32):
            result = self._project_for_codec(x, linear, out, accumulate)
            if result is not None:
                return result
        gated = activation == "swiglu"
        suits_cublas = _is_bare(linear) and activation in (None, "swiglu") and out is None
        tokens = len(x) * (x.shape[1] - linear.left_context)
        may_part = norm is None and activation is None and not accumulate and self._precision(x) == "tf32x3"
        choice = projection_tiles.choose(tokens, x, linear, "gated" * gated, self._hopper, suits_cublas, may_part)
        if choice.kernel == "wide" and (accumulate or (out is not None and not projection_tiles.is_packed(out))):
            choice = projection_tiles.choose(tokens, x, linear, "gated" * gated, hopper=False, suits_cublas=False)
        if choice.parts == 1:
            return self._project(choice, x, linear, norm, activation, out, accumulate, settled)
        parts = x.new_empty(choice.parts, len(x), tokens // len(x), linear.outputs)
        self._project(choice, x, linear, out=parts.flatten(0, 1))
        return torch.sum(parts, 0, out=out)

    def _project_for_codec(
        self, x: torch.Tensor, linear: Linear, out: torch.Tensor | None, accumulate: bool
    ) -> torch.Tensor | None:
        """Project by one of the kernels that are only for codecs. Return None if neither suits."""
        is_narrow = linear.taps > 1 and linear.outputs <= tiles.NARROW_OUTPUTS and not accumulate
        tile = self._wide_tile(x, linear, out)
        if tile is None and not is_narrow:
            return None
        if out is None:
            out = x.new_empty(len(x), x.shape[1] - linear.left_context, linear.outputs)
        if tile is None:
            launch_narrow(self.launch, x, linear, out)
        else:
            launch_wide(self.launch, tile, x, linear, out, accumulate, keep=True)
        return out

    def _wide_tile(self, x: torch.Tensor, linear: Linear, *results: torch.Tensor | None) -> wide_tiles.WideTile | None:
        """Return the tile for `convolve_wide`, or None if that kernel can't or shouldn't write these results."""
        must_be_exact = self._exact and x.dtype == torch.float32
        if not self._hopper or must_be_exact or not suit_descriptors(x, linear.weight, *results):
            return None
        tokens = len(x) * (x.shape[1] - linear.left_context)
        return wide_tiles.for_convolution(tokens, linear.inputs, linear.outputs, x.dtype)

    def add_projection(
        self, x: torch.Tensor, linear: Linear, hidden: torch.Tensor, norm: Norm | None, normed: torch.Tensor
    ) -> None:
        """Its outputs are few, so programs may part the inputs too. The norm's kernel adds up what they make."""
        rows, steps, width = hidden.shape
        choice = projection_tiles.choose(rows * steps, x, linear, "added", self._hopper, _is_bare(linear))
        out = x.new_empty(choice.parts * rows, steps, width, dtype=torch.float32) if choice.parts > 1 else None
        parts = self._project(choice, x, linear, out=out)
        gain, shift, eps = (None, None, 0.0) if norm is None else (norm.gain, norm.shift, norm.eps)
        operands = (parts, hidden, gain, shift, normed, eps, *hidden.stride()[:2], steps, choice.parts, width)
        self.launch(add_and_normalize, (rows * steps,), *operands, **tiles.norm(width, choice.parts))

    def _project(
        self,
        choice: projection_tiles.Choice,
        x: torch.Tensor,
        linear: Linear,
        norm: Norm | None = None,
        activation: Activation | None = None,
        out: torch.Tensor | None = None,
        accumulate: bool = False,
        settled: bool = False,
    ) -> torch.Tensor:
        gated = activation == "swiglu"
        rows, steps = len(x), x.shape[1] - linear.left_context
        tokens, outputs, inputs = rows * steps, linear.outputs // (1 + gated), linear.inputs
        kind, tile = choice.kernel, choice.tile
        if norm is not None and (norm.shift is not None or choice.norm_first):  # only RMS norm folds into the product
            x, norm = self.normalize(x, norm), None
        if kind == "cublas":
            return self._project_by_cublas(x, linear, gated)
        if out is None:
            out = x.new_empty(rows, steps, outputs)
        if kind == "wide":
            launch_gemm(self.launch, choice.wide_tile, x, linear, out, choice.parts, activation)
            return out
        if kind == "int8":
            launch_int8(self.launch, choice.wide_tile, x, linear, out, choice.parts, activation, accumulate)
            return out
        operands, columns = _operands(x, linear, norm, out), cdiv(outputs, tile["BLOCK_N"])
        if kind == "gemv":
            early, sizes = int(settled or accumulate or activation is not None), (rows, steps, outputs, inputs)
            self.launch(gemv.gemv, (columns,), *operands, early, *sizes, activation, accumulate, **tile)
            return out
        extent, blocks = (tokens, steps, outputs, inputs), cdiv(tokens, tile["BLOCK_M"])
        kinds = (activation, accumulate, self._precision(x))
        if kind == "split_k":
            self.launch(gemm.split_k, (columns, blocks), *operands, *extent, *kinds, **tile)
        elif kind == "held":
            self.launch(held_gemm, (columns, choice.parts, blocks), *operands, *extent, *kinds, **tile)
        else:
            taps, then = (linear.taps, linear.dilation), (None, 0, None, None, 0, False, True)
            self.launch(gemm.gemm, (blocks * columns, choice.parts), *operands, *extent, *taps, *then, *kinds, **tile)
        return out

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
        rows, steps, outputs = len(x), x.shape[1] - linear.left_context, linear.outputs
        wide_tile = self._wide_tile(x, linear, residual, activated)
        if wide_tile is not None:
            launch_wide(self.launch, wide_tile, x, linear, residual, accumulate, keep, then, activated)
            return
        tile = projection_tiles.for_convolution(rows * steps, x, linear, self._hopper)
        out = activated if residual is None else residual
        self.launch(
            gemm.gemm,
            (cdiv(rows * steps, tile["BLOCK_M"]) * cdiv(outputs, tile["BLOCK_N"]),),
            *_operands(x, linear, None, out.view(rows, steps, outputs)),
            *(rows * steps, steps, outputs, linear.inputs, linear.taps, linear.dilation),
            *(activated, activated.stride(0), *snake_of(then), activated.shape[2]),
            *(then == "elu", keep, None, accumulate, self._precision(x)),
            **tile,
        )

    def convolve_unit(
        self,
        x: torch.Tensor,
        unit: ConvUnit,
        then: ConvActivation,
        activated: torch.Tensor,
        residual: torch.Tensor,
        keep: bool,
    ) -> None:
        tile = wide_tiles.for_unit(activated.shape[0] * activated.shape[1], unit) if self._hopper else None
        if tile is not None and suit_descriptors(x, unit.first.weight, unit.second.weight, activated, residual):
            launch_unit(self.launch, tile, x, unit, then, activated, residual, keep)
        else:
            convolve_unit_apart(self, x, unit, then, activated, residual, keep)

    def convolve_depthwise(
        self, x: torch.Tensor, linear: Linear, then: ConvActivation, activated: torch.Tensor
    ) -> None:
        rows, steps, channels = activated.shape
        tile = tiles.depthwise(channels)
        self.launch(
            convolve_depthwise,
            (cdiv(steps, tile["BLOCK_T"]), cdiv(channels, tile["BLOCK_C"]), rows),
            *(x, x.stride(0), linear.weight, linear.bias, *snake_of(then)),
            *(activated, activated.stride(0), steps, linear.dilation, channels, linear.taps, then == "elu"),
            **tile,
        )

    def _precision(self, x: torch.Tensor) -> str:
        return "ieee" if self._exact or x.dtype != torch.float32 else "tf32x3"

    def _project_by_cublas(self, x: torch.Tensor, linear: Linear, gated: bool) -> torch.Tensor:
        weight = linear.weight
        if linear.scale is not None:  # the copy lasts only for this product
            weight = x.new_empty(weight.shape)
            blocks = (linear.outputs, cdiv(linear.inputs, tiles.WIDENED_BLOCK))
            self.launch(
                long_pass.widen, blocks, linear.weight, linear.scale, weight, linear.inputs, tiles.WIDENED_BLOCK
            )
        y = F.linear(x, weight)
        if not gated:
            return y
        out = y.new_empty(*y.shape[:2], linear.outputs // 2)
        grid = (len(y) * y.shape[1], cdiv(out.shape[2], tiles.GATE_BLOCK))
        self.launch(long_pass.gate, grid, y, out, out.shape[2], tiles.GATE_BLOCK)
        return out

    def normalize(
        self, x: torch.Tensor, norm: Norm, out: torch.Tensor | None = None, accumulate: bool = False
    ) -> torch.Tensor:
        (rows, steps, width), out = x.shape, x.new_empty(x.shape) if out is None else out
        operands = (x, norm.gain, norm.shift, out, norm.eps, *x.stride()[:2], *out.stride()[:2], steps, width)
        self.launch(normalize, (rows * steps,), *operands, accumulate, **tiles.norm(width))
        return out

    def attend(self, qkv: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch) -> torch.Tensor:
        rows, steps, _ = qkv.shape
        heads, head_dim = attention.heads, attention.head_dim
        out = qkv.new_empty(rows, steps, heads * head_dim)
        query_gain, key_gain = (norm and norm.gain for norm in (attention.query_norm, attention.key_norm))
        stored = (cache.keys, cache.values, *((None, None) if cache.scales is None else cache.scales))
        operands = (qkv, query_gain, key_gain, attention.frequencies, attention.sink, *stored, out)
        places = (batch.slots, batch.start, batch.count, batch.rope_start, cache.block_table)
        capacity, sliding = cache.capacity, min(attention.window or NO_WINDOW, NO_WINDOW)
        view = (*places, cache.pinned, capacity, cache.window, sliding)
        factors = (attention.scale, attention.query_norm.eps if attention.query_norm else 0.0)
        sizes = (heads, attention.kv_heads, head_dim)
        seen = min(cache.window, sliding)
        split_keys = tiles.splits_keys(cache, seen)
        if not batch.packing and steps == 1 and tiles.suits_warps(rows, *sizes, seen, cache.keys.element_size()):
            tile = tiles.warp_attention(head_dim)
            self.launch(attend_in_warp, (attention.kv_heads, rows), *operands, *view, *factors, *sizes, **tile)
        elif not batch.packing and tiles.suits_groups(rows, steps, heads, attention.kv_heads, seen, split_keys):
            tile = tiles.grouped_attention(rows, steps, *sizes, seen, qkv.element_size())
            self.launch(attend_grouped, (attention.kv_heads, rows), *operands, *view, *factors, *sizes, steps, **tile)
        elif steps > 1 or batch.packing:
            tile = tiles.prefill_attention(head_dim, rows * steps, qkv.element_size())
            packed = (batch.packing.offsets, batch.packing.longest) if batch.packing else (None, steps)
            grid = (heads, len(batch.slots), cdiv(packed[1], tile["BLOCK_Q"]))
            self.launch(attend_prefill, grid, *operands, *view, *factors, *packed, *sizes, **tile)
        elif not split_keys:
            tile = tiles.decode_attention(heads, head_dim, seen, rows, qkv.element_size())
            partial = qkv.new_empty(rows * heads * tile["PARTS"], head_dim + PART_PADDING.value, dtype=torch.float32)
            arguments = (*operands, *view, *factors, partial, cache.arrivals, *sizes)
            self.launch(attend_decode, (heads, rows, tile["PARTS"]), *arguments, **tile)
        else:
            tile = tiles.key_parts(*sizes, cache.window, rows, qkv.element_size())
            parts = tile["PARTS"]
            results = [qkv.new_empty(rows, heads, parts * size, dtype=torch.float32) for size in (head_dim, 2)]
            self.launch(
                split_attention.attend_part,
                (parts, attention.kv_heads, rows),
                *(qkv, query_gain, attention.frequencies, *stored, *results),
                *(*places, capacity, sliding, *factors, *sizes),
                **tile,
            )
            merging = (*operands, *results, *places, capacity, *factors, *sizes, parts, tile["BLOCK_D"])
            self.launch(split_attention.merge_parts, (heads, rows), *merging)
        return out

    def bind(self, layers: Sequence[tuple[Attention, LayerCache]], batch: Batch, steps: int) -> list[BoundAttention]:
        is_depth_step = batch.position is not None and steps == 1
        kind = partial(DepthAttention, launch=self.launch) if is_depth_step else BoundAttention
        return [kind(self, attention, cache, batch) for attention, cache in layers]

    def bind_backbone(self, backbone: BackbonePass) -> list[Segment] | None:
        return None if self._persistent is None else self._persistent.bind_backbone(backbone)

    def bind_depth(self, loop: DepthLoop) -> list[list[Segment]] | None:
        return None if self._persistent is None else self._persistent.bind_depth(loop, self.sample)

    def attend_bidirectional(self, qkv: torch.Tensor, attention: Attention, known: torch.Tensor) -> torch.Tensor:
        steps, heads, head_dim = qkv.shape[1], attention.heads, attention.head_dim
        queries, keys_values = qkv.new_empty(heads, steps, head_dim), with_room(known, steps)
        gains = (norm and norm.gain for norm in (attention.query_norm, attention.key_norm))
        eps, tile = attention.query_norm.eps if attention.query_norm else 0.0, tiles.placed_heads(head_dim)
        operands = (qkv, *gains, attention.frequencies, queries, *keys_values, steps, known.shape[2], eps)
        grid = (cdiv(steps, tile["BLOCK_Q"]),)
        self.launch(long_pass.place_heads, grid, *operands, heads, attention.kv_heads, head_dim, **tile)
        with sdpa_kernel(HOPPER_ATTENTION, set_priority=True) if self._hopper else nullcontext():
            return attend_unmasked(queries, keys_values, attention.scale)

    def attend_within_rows(self, qkv: torch.Tensor, attention: Attention) -> torch.Tensor:
        rows, steps, _ = qkv.shape
        out = qkv.new_empty(rows, steps, attention.heads * attention.head_dim)
        gains = (norm and norm.gain for norm in (attention.query_norm, attention.key_norm))
        eps = attention.query_norm.eps if attention.query_norm else 0.0
        tile = tiles.row_attention(rows, steps, attention)
        self.launch(
            attend_within_rows,
            (rows, attention.heads // tile["OWN"]),
            *(qkv, *gains, attention.frequencies, out, attention.scale, eps),
            *(attention.heads, attention.kv_heads, attention.head_dim, steps),
            **tile,
        )
        return out

    def extend(
        self,
        x: torch.Tensor,
        history: torch.Tensor | None,
        batch: Batch,
        steps_per_token: int,
        before: ConvActivation,
        margin: int = 0,
    ) -> torch.Tensor:
        grouped = x if x.ndim == 4 else x[:, :, None]
        grouped = grouped if grouped.stride(3) == 1 else grouped.contiguous()
        rows, steps, groups, values = grouped.shape
        channels = groups * (values + 2 * margin)
        context = 0 if history is None else history.shape[1]
        out = x.new_empty(rows, context + steps, channels)
        tile = tiles.history(context, channels)
        self.launch(
            streaming.extend,
            (cdiv(context + steps, tile["BLOCK_T"]), cdiv(channels, tile["BLOCK_C"]), rows),
            *(grouped, *grouped.stride()[:3], values, margin),
            *(history, 0 if history is None else history.stride(0), *snake_of(before), out),
            *(batch.slots, batch.count, steps, steps_per_token, context, channels, before == "elu"),
            **tile,
        )
        return out

    def swap_history(self, extended: torch.Tensor, history: torch.Tensor, batch: Batch, steps_per_token: int) -> None:
        _, context, channels = history.shape
        tile, operands = tiles.swapped_history(context), (extended, extended.stride(0), history, history.stride(0))
        grid, places = (cdiv(channels, tile["BLOCK_C"]), len(extended)), (batch.slots, batch.count, steps_per_token)
        self.launch(streaming.swap_history, grid, *operands, *places, context, channels, **tile)

    def embed(
        self, ids: torch.Tensor, table: torch.Tensor, offsets: torch.Tensor | None, dtype: torch.dtype
    ) -> torch.Tensor:
        (rows, steps, streams), width = ids.shape, table.shape[1]
        ids, out = ids if ids.stride(2) == 1 else ids.contiguous(), table.new_empty(rows, steps, width, dtype=dtype)
        tile, operands = tiles.embedding(streams), (ids, table, offsets, out, *ids.stride()[:2], steps, streams, width)
        self.launch(step_ends.embed, (rows * steps, cdiv(width, tile["BLOCK_W"])), *operands, **tile)
        return out

    def step_flow(
        self, latents: torch.Tensor, velocities: torch.Tensor, step_size: float, scale: float, copies: torch.Tensor
    ) -> None:
        rows, values = latents.shape
        operands = (latents, velocities, copies, step_size, float(scale), FLOW_EPSILON)
        self.launch(flow.step_flow, (rows,), *operands, values, next_power_of_2(values))

    def locate(self, rows: RowState, batch: Batch, feed: torch.Tensor | None) -> torch.Tensor:
        outputs, (length, fed) = len(rows.codes), (0, 0) if feed is None else feed.shape[1:]
        ids, state = rows.codes.new_empty(len(batch.slots), outputs + fed), (rows.position, rows.halt, rows.codes, feed)
        operands = (ids, *state, batch.slots, batch.start, batch.count, rows.slots, length, outputs, fed)
        self.launch(step_ends.locate, (len(ids),), *operands, BLOCK_S=next_power_of_2(outputs + fed), num_warps=1)
        return ids.zero_() if is_rehearsing() else ids  # torch may look them up

    def advance(self, rows: RowState) -> None:
        codebooks, length = len(rows.first_frames), 0 if rows.ring is None else rows.ring.shape[1]
        state = (rows.position, rows.frames, rows.max_frames, rows.halt, rows.codes)
        ring = (None if rows.ring is None else rows.first_frames, rows.ring, rows.slots, length, codebooks)
        self.launch(
            step_ends.advance, (rows.slots,), *state, *ring, BLOCK_C=next_power_of_2(max(codebooks, 1)), num_warps=1
        )

    def sample(self, logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None = None) -> None:
        rows, head, (size, branches, vocabulary) = draw.rows, draw.head, logits.shape
        out = logits if out is None else out  # not written without a table
        width, ends = 1 if draw.table is None else out.shape[2], 0 if draw.end_ids is None else len(draw.end_ids)
        outputs = (draw.table, out, *out.stride()[:2], batch.slots, rows.codes[draw.codebook], rows.halt, rows.frames)
        noise = (rows.min_frames, rows.noise_key, head.temperature)
        barring = (head.penalty, head.penalty_window, head.tally, draw.end_ids, draw.codebook, draw.open_ids)
        history = 0 if head.history is None else head.history.shape[1]
        sizes, tile = (history, ends, vocabulary, width, out.shape[1], draw.adds), tiles.draw(vocabulary, width)
        if vocabulary <= tile["BLOCK_V"]:
            guidance = (None, None) if draw.guidance is None else (draw.guidance.weights, draw.guidance.filter_k)
            arguments = (logits, *outputs, *noise, head.top_k, head.top_p, *barring, head.history, *guidance)
            self.launch(sampling.sample, (size,), *arguments, rows.slots, branches, draw.soft_cap, *sizes, **tile)
            return
        work, block = logits.new_empty(size, 2, vocabulary), tiles.SCORING_BLOCK
        logits = guided(logits, draw, batch.slots).contiguous()
        scoring = (logits, work, batch.slots, rows.frames, *noise, *barring, history, ends, vocabulary, block)
        self.launch(wide_sampling.score_block, (cdiv(vocabulary, block), size), *scoring)
        values = (head.temperature, head.top_k, head.top_p, head.penalty_window, head.tally, head.history, draw.end_ids)
        self.launch(wide_sampling.draw_scored, (size,), work, *outputs, *values, *sizes, **tile)


def _is_bare(linear: Linear) -> bool:
    return linear.taps == 1 and linear.bias is None


def _operands(x: torch.Tensor, linear: Linear, norm: Norm | None, out: torch.Tensor) -> tuple[Any, ...]:
    """What every projection kernel takes first."""
    gain, eps = (None, 0.0) if norm is None else (norm.gain, norm.eps)
    return x, linear.weight, linear.scale, linear.bias, gain, out, eps, *x.stride()[:2], *out.stride()[:2]
