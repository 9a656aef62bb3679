"""The options of the `sampler` group. They are only values: one captured sampler serves them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from ..errors import InputError, brief, unknown_choice
from ..validation import Count, Positive, between, part, validate

if TYPE_CHECKING:  # requests hold samplers, and the command reads their declarations before it imports torch
    import torch

    from .draw import Draw

DEFAULT_NUCLEUS = 0.95  # for `top_p`, where the model's own value keeps everything
MAX_SEED = 2**64 - 1
OTHER_HEADS = ("depth", "action")


Seed = Annotated[int, between(0, MAX_SEED)]
Temperature = Annotated[float, between(0, 100)]
Nucleus = Annotated[float, between(1e-6, 1)]
Penalty = Annotated[float, between(0.01, 100)]


@dataclass(frozen=True)
class SamplingValues:
    """How one head draws."""

    temperature: Temperature = 1.0  # 0 is greedy
    top_k: Count = 0  # 0 keeps all
    top_p: Nucleus = 1.0
    repetition_penalty: Penalty = 1.0
    penalty_window: Positive | None = None  # frames; None is all


def validate_sampling_value(key: str, value: object) -> Any:
    """`key` ends in a field of `SamplingValues`."""
    return validate(key, value, SamplingValues.__annotations__[key.rpartition(".")[2]])


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """A value of None is the model's own.

    `depth` holds the values of the head that draws a frame's later codes, and `action` of one that paces the words.
    """

    name: ClassVar[str]
    head_keys: ClassVar[tuple[str, ...]] = ()
    history_frames: ClassVar[int] = 64  # that `adjust_draw` sees

    repetition_penalty: float | None = None
    penalty_window: int | None = None
    depth: Mapping[str, float | None] = field(default_factory=dict)
    action: Mapping[str, float | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key, value in self._first_head().items():
            validate_sampling_value(f"sampler.{key}", value)
        for head in OTHER_HEADS:
            values = getattr(self, head)
            if not isinstance(values, Mapping):
                raise InputError(f"sampler.{head} is {brief(values)}. Set its keys, as in sampler.{head}.top_k=20.")
            for key in values:
                if not self.head_keys:
                    raise InputError(f"sampler={self.name} takes no sampler.{head}.{key}. Use sampler=top_k or top_p.")
                if key not in self.head_keys:
                    raise unknown_choice(f"A key of sampler.{head}", key, self.head_keys)
            for key, value in _given(values).items():
                validate_sampling_value(f"sampler.{head}.{key}", value)

    def adjust(self, logits: "torch.Tensor") -> "torch.Tensor":
        """For a subclass: change float32 `[rows, vocabulary]` before each draw. It is captured with the step."""
        return logits

    def adjust_draw(self, logits: "torch.Tensor", draw: "Draw") -> "torch.Tensor":
        """The same for a rule that depends on the head, or on what the row has drawn."""
        return self.adjust(logits)

    def first_values(self, own: SamplingValues) -> SamplingValues:
        return replace(self._defaults(own), **self._first_head())

    def head_values(self, head: str, own: SamplingValues) -> SamplingValues:
        """For one of `OTHER_HEADS`."""
        return replace(self._defaults(own), **_given(getattr(self, head)))

    def _first_head(self) -> dict:
        return _given({key: getattr(self, key) for key in (*self.head_keys, "repetition_penalty", "penalty_window")})

    def _defaults(self, own: SamplingValues) -> SamplingValues:
        raise NotImplementedError


SamplerOption = Annotated[Sampler, part("first_values", "stepgraph.TopK()")]


@dataclass(frozen=True, kw_only=True)
class Greedy(Sampler):
    """The likeliest code, after the repetition penalty."""

    name = "greedy"

    def _defaults(self, own: SamplingValues) -> SamplingValues:
        return replace(own, temperature=0.0, top_k=0, top_p=1.0)


@dataclass(frozen=True, kw_only=True)
class TopK(Sampler):
    """Temperature, then the `top_k` likeliest codes and any that tie with the last of them."""

    name = "top_k"
    head_keys: ClassVar[tuple[str, ...]] = ("temperature", "top_k")

    temperature: float | None = None
    top_k: int | None = None

    def _defaults(self, own: SamplingValues) -> SamplingValues:
        return replace(own, top_p=1.0)


@dataclass(frozen=True, kw_only=True)
class TopP(TopK):
    """As `TopK`, then the smallest set of those codes whose probability reaches `top_p`."""

    name = "top_p"
    head_keys = ("temperature", "top_k", "top_p")

    top_p: float | None = None

    def _defaults(self, own: SamplingValues) -> SamplingValues:
        return own if own.top_p < 1 else replace(own, top_p=DEFAULT_NUCLEUS)


def _given(values: Mapping) -> dict:
    return {key: value for key, value in values.items() if value is not None}
