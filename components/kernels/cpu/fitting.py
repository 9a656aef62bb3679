"""Which operands the machine code can read. It checks nothing itself, so whatever does not fit goes to the twin."""

import torch

from ...cache.kv_cache import LayerCache
from ...runtime.rows import Batch
from ...sampling.state import Sample
from ..base import Attention, ConvActivation, Linear, Norm, Snake
from .operations import MOST_GROUP_HEADS, SCRATCH_BYTES
from .planning import WEIGHT_TYPES


def are_dense(dtype: torch.dtype, *tensors: torch.Tensor | None) -> bool:
    """Return whether each tensor that is given has this dtype, and no gaps along its last axis."""
    return all(
        tensor is None
        or (tensor.dtype == dtype and tensor.is_cpu and (tensor.stride(-1) == 1 or tensor.shape[-1] == 1))
        for tensor in tensors
    )


def are_floats(shape: tuple[int, ...], *tensors: torch.Tensor | None) -> bool:
    """Return whether each tensor that is given is dense float32 of this shape."""
    return are_dense(torch.float32, *tensors) and all(tensor is None or tensor.shape == shape for tensor in tensors)


def are_tokens(x: torch.Tensor) -> bool:
    return x.dim() == 3 and are_dense(torch.float32, x)


def norm_fits(norm: Norm | None, width: int) -> bool:
    return norm is None or are_floats((width,), norm.gain, norm.shift)


def curve_fits(function: ConvActivation, channels: int) -> bool:
    return not isinstance(function, Snake) or are_floats((channels,), function.frequency, function.amplitude)


def product_fits(x: torch.Tensor, linear: Linear) -> bool:
    """Int8 weights take one tap, since each token of their input has a scale of its own."""
    weight = linear.weight
    is_int8 = weight.dtype == torch.int8
    return (
        are_tokens(x)
        and x.shape[1] > linear.left_context
        and x.shape[2] * linear.taps == weight.shape[1]
        and weight.numel() > 0
        and weight.dtype in WEIGHT_TYPES
        and are_dense(weight.dtype, weight)
        and are_floats((linear.outputs,), linear.bias, linear.scale)
        and is_int8 == (linear.scale is not None)
        and (linear.taps == 1 or not is_int8)
    )


def batch_fits(batch: Batch) -> bool:
    offsets = None if batch.packing is None else batch.packing.offsets
    return are_dense(torch.int64, batch.slots, batch.start, batch.count, batch.rope_start, offsets)


def attention_fits(qkv: torch.Tensor, attention: Attention, cache: LayerCache, batch: Batch) -> bool:
    head_dim = attention.head_dim
    sink = attention.sink
    return (
        are_tokens(qkv)
        and len(qkv) == (len(batch.slots) if batch.packing is None else 1)
        and qkv.shape[2] == (attention.heads + 2 * attention.kv_heads) * head_dim
        and attention.heads <= MOST_GROUP_HEADS * attention.kv_heads
        and head_dim % 2 == 0
        and 8 * head_dim <= SCRATCH_BYTES  # for RoPE's cosines and sines
        and are_floats((head_dim,), attention.frequencies)
        and norm_fits(attention.query_norm, head_dim)
        and norm_fits(attention.key_norm, head_dim)
        and are_floats((2, attention.kv_heads, head_dim), sink)
        and (sink is None or sink.is_contiguous())
        and are_dense(torch.float32, cache.keys_values)
        and cache.keys_values.shape[2::2] == (attention.kv_heads, head_dim)
        and batch_fits(batch)
    )


def draw_fits(logits: torch.Tensor, draw: Sample, batch: Batch, out: torch.Tensor | None) -> bool:
    """A penalty that compounds is left to the twin."""
    vocabulary = logits.shape[2]
    tally = draw.head.tally
    if not are_tokens(logits) or not batch_fits(batch) or len(logits) != len(batch.slots):
        return False
    if draw.head.history is not None or (tally is not None and tally.shape[1] != vocabulary):
        return False
    if draw.end_ids is not None and (len(draw.end_ids) > vocabulary or not are_dense(torch.int64, draw.end_ids)):
        return False
    if draw.table is None or out is None:
        return True
    table_fits = are_dense(torch.float32, draw.table) or are_dense(torch.bfloat16, draw.table)
    return table_fits and are_floats((len(logits), out.shape[1], draw.table.shape[1]), out)
