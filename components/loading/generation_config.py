"""A checkpoint's own sampling values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, InputError
from ..sampling.samplers import SamplingValues, validate_sampling_value
from .config import RawConfig

GENERATION_CONFIG = "generation_config.json"


def read_generation_config(folder: Path | None) -> RawConfig:
    if folder is None or not (folder / GENERATION_CONFIG).is_file():
        return RawConfig({}, "the defaults")
    return RawConfig.read(folder / GENERATION_CONFIG)


def own_sampling(generation: RawConfig, prefix: str, defaults: Mapping[str, Any]) -> SamplingValues:
    """Reads the keys of `defaults`, each with `prefix` in front."""
    values = {key: generation.get(prefix + key, default) for key, default in defaults.items() if default is not None}
    top_k = values.get("top_k")
    if isinstance(top_k, int | float) and top_k % 1 == 0:  # other engines' files have -1 for all, or 50.0
        values["top_k"] = max(int(top_k), 0)
    try:
        for key, value in values.items():
            validate_sampling_value(key, value)
    except InputError as error:
        raise CheckpointError(f"In {generation.origin}, {prefix}{error}") from None
    return SamplingValues(**values)
