"""Which stacks the persistent kernel can run, and the plan for one that it can."""

from collections.abc import Sequence

import torch
from triton import cdiv

from ...layers.decoder import Decoder, Layer
from ..base import Attention, Linear, Norm, tensors_of
from .plan import (
    GROUP_TOKENS,
    MOST_HEAD_LOADS,
    MOST_TOKENS,
    PROGRAMS,
    TILE_ROWS,
    WARPS,
    AttentionPlan,
    DrawPlan,
    KernelPlan,
    ProjectionPlan,
)

HEAD_SIZES = (32, 64, 128)
LARGEST_SIZE = PROGRAMS * WARPS * TILE_ROWS  # of a projection's outputs, since a warp finishes one tile, and its inputs
ALIGNMENT = 16  # bytes, of every copy and load


class DoesNotFitError(Exception):
    """Its message ends the sentence "The persistent kernel can't run the stack, since"."""


def suitable_card(device: torch.device) -> str:
    """The card's name, or a `DoesNotFitError`."""
    _require(device.type == "cuda", "the device is not a GPU")
    card = torch.cuda.get_device_properties(device)
    is_suitable = card.major == 9 and card.multi_processor_count >= PROGRAMS
    _require(is_suitable, f"the card is not a Hopper one with {PROGRAMS} multiprocessors or more")
    return card.name


def plan_for(
    decoders: Sequence[Decoder],
    rows: int,
    depth_positions: int | None = None,
    heads: Sequence[Linear] = (),
    draw: DrawPlan | None = None,
) -> KernelPlan:
    """One plan for all these stacks and heads, or a `DoesNotFitError`. A backbone has no `depth_positions`."""
    _require(rows <= MOST_TOKENS, f"a step has more than {MOST_TOKENS} tokens")
    groups = cdiv(rows, GROUP_TOKENS)
    layers = [layer for decoder in decoders for layer in decoder.layers]
    _require(layers[0].attention_norm.gain.dtype == torch.bfloat16, "the dtype is not bfloat16")
    head_plans = {_projection_plan(head, groups) for head in heads}
    _require(len(head_plans) <= 1, "its heads differ in size")
    head_plan = next(iter(head_plans), None)
    plans = {_layer_plan(layer, groups, depth_positions, head_plan, draw) for layer in layers}
    _require(len(plans) == 1, "its layers differ in size")
    frequencies = layers[0].attention.frequencies
    _require(all(layer.attention.frequencies is frequencies for layer in layers), "its layers differ in their RoPE")
    plan = plans.pop()
    if heads:
        final_norms = [decoder.norm for decoder in decoders]
        _require(all(_is_rms(norm, plan.norm_eps) for norm in final_norms), "its final norm is not like the others")
    tensors = tensors_of([decoders, heads])
    _require(all(map(is_aligned, tensors)), f"its weights are not contiguous and aligned to {ALIGNMENT} bytes")
    return plan


def is_aligned(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0


def _layer_plan(
    layer: Layer, groups: int, depth_positions: int | None, head: ProjectionPlan | None, draw: DrawPlan | None
) -> KernelPlan:
    eps = layer.attention_norm.eps
    is_plain = layer.cross is None and layer.after_attention is None and layer.after_mlp is None
    _require(is_plain, "its layers have cross-attention, or a norm after a branch")
    _require(_is_rms(layer.attention_norm, eps) and _is_rms(layer.mlp_norm, eps), "its norms are not all one RMS norm")
    _require(layer.activation == "swiglu", "its MLP is not SwiGLU")
    return KernelPlan(
        width=layer.qkv.inputs,
        norm_eps=eps,
        qkv=_projection_plan(layer.qkv, groups),
        attention=_attention_plan(layer.attention, depth_positions),
        out=_projection_plan(layer.attention_out, groups),
        up=_projection_plan(layer.up, groups, gated=True),
        down=_projection_plan(layer.down, groups),
        head=head,
        draw=draw,
    )


def _projection_plan(linear: Linear, groups: int, gated: bool = False) -> ProjectionPlan:
    outputs = linear.outputs // 2 if gated else linear.outputs
    _require(linear.bias is None and linear.taps == 1, "a projection has a bias")
    stored_as = torch.bfloat16 if linear.scale is None else torch.int8
    _require(linear.weight.dtype == stored_as, "a weight is neither bfloat16 nor int8")
    _require(max(outputs, linear.inputs) <= LARGEST_SIZE, f"a projection has over {LARGEST_SIZE} inputs or outputs")
    is_even = linear.inputs % ALIGNMENT == 0 and outputs % TILE_ROWS == 0
    _require(is_even, f"a projection's inputs are no multiple of {ALIGNMENT}, or its outputs of {TILE_ROWS}")
    return ProjectionPlan(outputs, linear.inputs, stored_as.itemsize, groups, gated)


def _attention_plan(attention: Attention, depth_positions: int | None) -> AttentionPlan:
    _require(attention.head_dim in HEAD_SIZES, f"its head size is not one of {HEAD_SIZES}")
    _require(attention.sink is None, "its attention has a sink")
    _require(depth_positions is None or attention.window is None, "it is a depth stack with a sliding window")
    eps = None
    if attention.query_norm is not None or attention.key_norm is not None:
        eps = attention.query_norm.eps if attention.query_norm else 0.0
        _require(_is_rms(attention.query_norm, eps) and _is_rms(attention.key_norm, eps), "its head norms differ")
    plan = AttentionPlan(attention.heads, attention.kv_heads, attention.head_dim, attention.scale, eps, depth_positions)
    _require(plan.early_loads <= MOST_HEAD_LOADS, "its depth loop is too long")
    return plan


def _is_rms(norm: Norm | None, eps: float) -> bool:
    return norm is not None and norm.shift is None and norm.eps == eps


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise DoesNotFitError(otherwise)
