"""What requests have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepgraph.components.cache.options import Cache
from stepgraph.components.errors import InputError, check_integer, check_part, check_text
from stepgraph.components.loading.text_file import read_text_file
from stepgraph.components.sampling.noise import MAX_SEED
from stepgraph.components.sampling.samplers import Sampler

MAX_CHARACTERS_PER_POSITION = 32  # far above any real text's


@dataclass(frozen=True, kw_only=True)
class Request:
    """What any request can set. None is the pipeline's own."""

    seed: int = 0
    min_frames: int | None = None
    max_frames: int | None = None
    sampler: Sampler | None = None

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, MAX_SEED)
        if self.min_frames is not None:
            check_integer("min_frames", self.min_frames, 0)
        if self.max_frames is not None:
            check_integer("max_frames", self.max_frames, 1)
            if (self.min_frames or 0) > self.max_frames:
                raise InputError(f"min_frames is {self.min_frames}, above max_frames of {self.max_frames}. Lower it.")
        check_part("sampler", self.sampler, "first_values", "stepgraph.TopK()")


def pop_text(inputs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The text of `input.text` or `input.text_file`, if any, and the other keys."""
    others = dict(inputs)
    text, text_file = others.pop("text", None), others.pop("text_file", None)
    if text_file is None:
        return text, others
    if text is not None:
        raise InputError("Both input.text and input.text_file are set. Give one of them.")
    check_text("input.text_file", text_file)
    return read_text_file("input.text_file", text_file), others


def check_characters(characters: int, cache: Cache) -> None:
    """Refuse a text that can't possibly fit, without tokenizing it."""
    if characters > MAX_CHARACTERS_PER_POSITION * max(cache.capacity, Cache.capacity):
        raise InputError(
            f"The text has {characters} characters, far more than fit in the cache's {cache.capacity} positions. "
            "Shorten it, or raise cache.capacity."
        )
