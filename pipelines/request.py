"""What requests have in common."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from ..components.cache.options import Cache
from ..components.errors import InputError, check_flag, check_integer, check_part, check_text
from ..components.loading.text_file import read_exact_text, read_text_file
from ..components.sampling.noise import MAX_SEED
from ..components.sampling.samplers import Sampler
from ..components.text.sentences import has_speech

MAX_CHARACTERS_PER_POSITION = 32  # far above any real text's
MAX_SPOKEN_CHARACTERS = 1_000_000  # about 18 hours of English
EMPTY_TEXT = "The text is empty. Give at least one character to say."
LOWEST_RATE, HIGHEST_RATE = 8000, 192_000


@dataclass(frozen=True, kw_only=True)
class Request:
    """What any request can set. None is the pipeline's own."""

    seed: int = 0
    min_frames: int | None = None
    max_frames: int | None = None
    sampler: Sampler | None = None
    _maximum_wins: ClassVar[bool] = False  # over a higher minimum, which is otherwise an error

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, MAX_SEED)
        if self.min_frames is not None:
            check_integer("min_frames", self.min_frames, 0)
        if self.max_frames is not None:
            check_integer("max_frames", self.max_frames, 1)
            if (self.min_frames or 0) > self.max_frames and not self._maximum_wins:
                raise InputError(f"min_frames is {self.min_frames}, above max_frames of {self.max_frames}. Lower it.")
        check_part("sampler", self.sampler, "first_values", "stepgraph.TopK()")

    def _cut_short(self, most_frames: int) -> Self:
        frames = min(self.max_frames or most_frames, most_frames)
        return replace(self, min_frames=frames, max_frames=frames)


@dataclass(frozen=True, kw_only=True)
class SoundRequest(Request):
    """What any request for sound can set. Neither changes the codes."""

    sample_rate: int | None = None
    trim_silence: bool = False  # withhold silent opening frames

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_rate is not None:
            check_integer("output.sample_rate", self.sample_rate, LOWEST_RATE, HIGHEST_RATE)
        check_flag("output.trim_silence", self.trim_silence)


def pop_text(
    inputs: Mapping[str, Any], key: str = "text", tidy: Callable[[str], str] = str, exact: bool = False
) -> tuple[Any, dict[str, Any]]:
    """The text of `input.KEY` or `input.KEY_file`, if any, and the other keys. A file's goes through `tidy`."""
    others = dict(inputs)
    text, text_file = others.pop(key, None), others.pop(f"{key}_file", None)
    if text_file is None:
        return text, others
    if text is not None:
        raise InputError(f"Both input.{key} and input.{key}_file are set. Give one of them.")
    check_text(f"input.{key}_file", text_file)
    return tidy((read_exact_text if exact else read_text_file)(f"input.{key}_file", text_file)), others


def refuse_beside_demo(inputs: Mapping[str, Any], keys: Iterable[str]) -> None:
    for key in keys:
        if inputs.get(key) is not None:
            raise InputError(f"input.{key} is set, but there is nothing to say. Give input.text or input.text_file.")


def check_spoken_text(text: str) -> None:
    if isinstance(text, str) and len(text) > MAX_SPOKEN_CHARACTERS:
        raise InputError(f"The text has {len(text)} characters, over the limit of {MAX_SPOKEN_CHARACTERS}. Split it.")
    check_text("input.text", text)
    if not has_speech(text):
        raise InputError(EMPTY_TEXT)


def check_characters(name: str, characters: int, cache: Cache) -> None:
    """Refuse a text that can't possibly fit, without tokenizing it."""
    if characters > MAX_CHARACTERS_PER_POSITION * max(cache.capacity, Cache.capacity):
        raise InputError(
            f"{name} has {characters} characters, far more than fit in the cache's {cache.capacity} positions. "
            "Shorten it, or raise cache.capacity."
        )
