"""RoPE's frequencies, from a config in the layout of any `transformers` release."""

import math

import torch

from ..loading.checkpoint import RawConfig

ROPE_TYPES = ("default", "linear", "llama3")


def rope_frequencies(raw: RawConfig, head_dim: int) -> tuple[float, ...]:
    """Return the radians for each position by which RoPE turns each pair of a head.

    They are worked out in float32, as the originals do. The config's RoPE may be plain, `linear` or `llama3`.
    """
    # transformers 5 moves the base in beside the scaling when it saves a config again.
    key = "rope_scaling" if "rope_scaling" in raw else "rope_parameters"
    rope = raw.section(key) if key in raw else RawConfig({}, raw.origin)
    for section in (raw, rope):
        if section.get("partial_rotary_factor", 1) != 1:
            raise section.fault("partial_rotary_factor", "1")
    base = (rope if "rope_theta" in rope else raw).number("rope_theta")
    frequencies = 1.0 / base ** (torch.arange(0, head_dim, 2, dtype=torch.float32, device="cpu") / head_dim)

    type_key = "rope_type" if "rope_type" in rope else "type"
    match rope.get(type_key, "default"):
        case "default":
            pass
        case "linear":
            frequencies /= rope.number("factor")
        case "llama3":
            rope = rope.with_defaults(original_max_position_embeddings=raw.get("max_position_embeddings"))
            frequencies = _slow_the_long_waves(frequencies, rope)
        case _:
            raise rope.fault(type_key, f"one of {', '.join(ROPE_TYPES)}")
    return tuple(frequencies.tolist())


def split_rope_pairs(heads: torch.Tensor, axis: int) -> torch.Tensor:
    """Reorder a head's elements along `axis`, so that each pair of neighbours lies half a head apart.

    That puts keys from a model whose RoPE pairs neighbours into the order that `Attention` uses.
    """
    evens, odds = heads.unflatten(axis, (-1, 2)).unbind(axis + 1)
    return torch.cat([evens, odds], axis)


def _slow_the_long_waves(frequencies: torch.Tensor, rope: RawConfig) -> torch.Tensor:
    """Llama 3: by how many turns a pair makes over the original context, from fully slowed to left alone."""
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if many <= few:
        raise rope.fault("high_freq_factor", "above low_freq_factor")
    turns = rope.size("original_max_position_embeddings") / (2 * math.pi / frequencies)
    kept = ((turns - few) / (many - few)).clamp(0, 1)
    return (1 - kept) * frequencies / rope.number("factor") + kept * frequencies
