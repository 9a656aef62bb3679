"""`Kernels` on Triton: shapes, grids and arguments. `Kernels` says what each operation does."""

from typing import Any

import torch
from triton import cdiv

from stepgraph.components.cache.storage import LayerCache
from stepgraph.components.graph.recording import launch
from stepgraph.components.kernels.base import Activation
from stepgraph.components.kernels.fused import attention as attention_kernels
from stepgraph.components.kernels.fused import projection, sampling, streaming, tiles
from stepgraph.components.kernels.operands import Attention, Linear, Norm, Snake
from stepgraph.components.runtime.rows import Span
from stepgraph.components.sampling.state import Draw


class FusedKernels:
    name = "triton"

    def __init__(self, *, pdl: bool) -> None:
        self.pdl = pdl

    def _launch(self, kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
        launch(kernel[grid], *args, **options, PDL=self.pdl, **({"launch_pdl": True} if self.pdl else {}))

    def project(
        self,
        x: torch.Tensor,
        linear: Linear,
        *,
        norm: Norm | None = None,
        activation: Activation | None = None,
        out: torch.Tensor | None = None,
        accumulate: bool = False,
    ) -> torch.Tensor:
        gated = activation == "swiglu"
        rows, steps = len(x), x.shape[1] - linear.reach
        tokens, outputs, inputs = rows * steps, linear.outputs // (1 + gated), linear.inputs
        if out is None:
            out = x.new_empty(rows, steps, outputs)
        gain, eps = (None, 0.0) if norm is None else (norm.gain, norm.eps)
        operands = (x, linear.weight, linear.bias, gain, out, eps, *x.stride()[:2], *out.stride()[:2])
        if tokens <= tiles.FEW_TOKENS and linear.taps == 1:
            tile = tiles.few_tokens(outputs, inputs, gated)
            sizes = (rows, steps, outputs, inputs)
            grid = (cdiv(outputs, tile["BLOCK_N"]),)
            self._launch(projection.project_few, grid, *operands, *sizes, activation, accumulate, **tile)
        else:
            tile = tiles.many_tokens(tokens, outputs, inputs, gated, x.element_size())
            extent = (tokens, steps, outputs, inputs, linear.taps, linear.dilation)
            blocks = (cdiv(tokens, tile["BLOCK_M"]), cdiv(outputs, tile["BLOCK_N"]))
            self._launch(projection.project_many, blocks, *operands, *extent, activation, accumulate, **tile)
        return out

    def attend(self, qkv: torch.Tensor, attention: Attention, cache: LayerCache, span: Span) -> torch.Tensor:
        rows, steps, _ = qkv.shape
        heads, head_dim = attention.heads, attention.head_dim
        out = qkv.new_empty(rows, steps, heads * head_dim)
        gains = [norm and norm.gain for norm in (attention.query_norm, attention.key_norm)]
        operands = (
            *(qkv, *gains, attention.frequencies, cache.keys, cache.values, out),
            *(span.slots, span.start, span.count, cache.keys.shape[2], cache.window),
            *(attention.scale, attention.query_norm.eps if attention.query_norm else 0.0),
        )
        sizes = (heads, attention.kv_heads, head_dim)
        if steps == 1:
            tile = tiles.one_query(head_dim, cache.window, rows, qkv.element_size())
            self._launch(attention_kernels.attend_one, (heads, rows), *operands, *sizes, **tile)
        else:
            tile = tiles.many_queries(head_dim)
            grid = (heads, rows, cdiv(steps, tile["BLOCK_Q"]))
            self._launch(attention_kernels.attend_many, grid, *operands, steps, *sizes, **tile)
        return out

    def extend(
        self, x: torch.Tensor, history: torch.Tensor | None, span: Span, steps_per_token: int, snake: Snake | None
    ) -> torch.Tensor:
        rows, steps, channels = x.shape
        reach = 0 if history is None else history.shape[1]
        out = x.new_empty(rows, reach + steps, channels)
        tile = tiles.history(reach)
        self._launch(
            streaming.extend,
            (cdiv(reach + steps, tile["BLOCK_T"]), cdiv(channels, tile["BLOCK_C"]), rows),
            *(x.contiguous(), history, snake and snake.frequency, snake and snake.amplitude, out),
            *(span.slots, span.count, steps, steps_per_token, reach, channels),
            **tile,
        )
        return out

    def sample(self, logits: torch.Tensor, draw: Draw, span: Span, out: torch.Tensor) -> None:
        rows, head, vocabulary = draw.rows, draw.head, logits.shape[2]
        width = out.shape[2]
        self._launch(
            sampling.sample,
            (len(logits),),
            *(logits, draw.table, out, out.stride(0), span.slots),
            *(rows.codes[draw.codebook], rows.halt, rows.frames, rows.min_frames, rows.noise_key),
            *(head.temperature, head.top_k, head.top_p, head.penalty, head.penalty_window, head.last_drawn),
            *(draw.codebook, draw.open_ids, -1 if draw.end_id is None else draw.end_id, vocabulary, width),
            **tiles.draw(vocabulary, width),
        )
