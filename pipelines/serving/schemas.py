"""The fields that every route's request can have. A caller's values go from JSON straight into a request's own."""

import secrets
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from ...components.errors import InputError, check_integer
from ...components.sampling.samplers import OTHER_HEADS, Greedy, Sampler, TopK, TopP

MOST_FRAMES = 15_000  # that a caller can ask for
SAMPLING_FIELDS = ("temperature", "top_k", "top_p", "repetition_penalty", "penalty_window", *OTHER_HEADS)


def given(body: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """A null counts as left out."""
    return {key: body[key] for key in keys if body.get(key) is not None}


def common_fields(body: Mapping[str, Any], sampler: Sampler) -> dict[str, Any]:
    """`sampler` is the server's."""
    common = {"seed": secrets.randbits(32)} | given(body, "seed", "sample_rate", "trim_silence")
    for key, value in given(body, "min_frames", "max_frames").items():
        check_integer(key, value, int(key == "max_frames"), MOST_FRAMES)
        common[key] = value
    if values := given(body, *SAMPLING_FIELDS):
        common["sampler"] = _with_values(sampler, values)
    return common


def _with_values(sampler: Sampler, values: dict[str, Any]) -> Sampler:
    """A built-in sampler becomes the one that has the keys."""
    keys = set(values)
    for head in OTHER_HEADS:
        if isinstance(values.get(head), Mapping):
            keys, values[head] = keys | set(values[head]), {**getattr(sampler, head), **values[head]}
    lacking = keys.intersection(TopP._head_keys) - set(sampler._head_keys)
    if not lacking:
        return replace(sampler, **values)
    if type(sampler) not in (Greedy, TopK):
        raise InputError(f"{min(lacking)} is set, and this server's sampler has no such value. Leave it out.")
    own = {field.name: getattr(sampler, field.name) for field in fields(sampler)}
    return (TopP if "top_p" in lacking else TopK)(**own | values)
