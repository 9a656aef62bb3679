"""A sampler with some of its values replaced, as a server's caller or a table's row may ask for."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from ..errors import InputError
from .samplers import OTHER_HEADS, Greedy, Sampler, SamplingValues, TopK, TopP

SAMPLING_FIELDS = (*SamplingValues.__annotations__, *OTHER_HEADS)


def with_values(sampler: Sampler, values: Mapping[str, Any]) -> Sampler:
    """Return the sampler with these values. A built-in one that lacks a key becomes the one that has it."""
    values = dict(values)
    keys = set(values)
    for head in OTHER_HEADS:
        if isinstance(values.get(head), Mapping):
            keys |= set(values[head])
            values[head] = {**getattr(sampler, head), **values[head]}
    lacking = keys.intersection(TopP.head_keys) - set(sampler.head_keys)
    if not lacking:
        return replace(sampler, **values)
    if type(sampler) not in (Greedy, TopK):
        raise InputError(f"{min(lacking)} is set, and the pipeline's sampler has no such value. Leave it out.")
    own = {each.name: getattr(sampler, each.name) for each in fields(sampler)}
    return (TopP if "top_p" in lacking else TopK)(**own | values)
