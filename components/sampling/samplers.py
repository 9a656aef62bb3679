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
"""This annotation accepts a sampler's temperature, from 0 to 100."""

Nucleus = Annotated[float, between(1e-6, 1)]
"""This annotation accepts a sampler's `top_p`, from 0.000001 to 1."""

Penalty = Annotated[float, between(0.01, 100)]
"""This annotation accepts a sampler's repetition penalty, from 0.01 to 100."""


@dataclass(frozen=True)
class SamplingValues:
    """The values by which one head draws. A model gives its defaults in `Model.sampling`."""

    temperature: Temperature = 1.0
    """The logits are divided by this number. 0 always takes the likeliest id."""

    top_k: Count = 0
    """Only this many of the likeliest ids can be drawn. 0 keeps all."""

    top_p: Nucleus = 1.0
    """Only the likeliest ids whose probabilities reach this sum can be drawn. Only `TopP` uses it."""

    repetition_penalty: Penalty = 1.0
    """Ids that were drawn before are made less likely by this factor. 1 has no effect."""

    penalty_window: Positive | None = None
    """The penalty looks back over this many frames. None looks over all."""


def validate_sampling_value(key: str, value: object) -> Any:
    """`key` ends in a field of `SamplingValues`."""
    return validate(key, value, SamplingValues.__annotations__[key.rpartition(".")[2]])


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """A value of None is the model's own.

    `depth` holds the values of the head that draws a frame's later codes, and `action` of one that paces the words.
    """

    name: ClassVar[str]
    """The name stands for the sampler in a run's record, so a subclass sets its own."""

    head_keys: ClassVar[tuple[str, ...]] = ()

    history_frames: ClassVar[int] = 64
    """`adjust_draw` sees this many earlier draws in `Draw.history`."""

    repetition_penalty: float | None = None
    """Codes that were drawn before are made less likely by this factor, from 0.01 to 100. None is the model's own."""

    penalty_window: int | None = None
    """The penalty looks back over this many frames. None is the model's own, which is usually all of them."""

    depth: Mapping[str, float | None] = field(default_factory=dict)
    """This maps `temperature`, `top_k` or `top_p` to its value for the heads that draw a frame's later codes.

    It takes only the keys that the sampler itself has.
    """

    action: Mapping[str, float | None] = field(default_factory=dict)
    """This has the same keys as `depth`, for the head that paces Dia2's words or stops a model of latents."""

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
        """Return the logits, float32 `[rows, vocabulary]`, as a subclass wants them before each draw.

        Barred ids are minus infinity, and the penalty and the temperature come afterwards. The method is captured with
        the step, and so are the subclass's own values. A request can therefore change only the built-in ones.
        """
        return logits

    def adjust_draw(self, logits: "torch.Tensor", draw: "Draw") -> "torch.Tensor":
        """Return the logits as `adjust` does, for a rule that depends on the head or on what the row has drawn."""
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
    """The sampler that always takes the likeliest code, after the repetition penalty."""

    name = "greedy"

    def _defaults(self, own: SamplingValues) -> SamplingValues:
        return replace(own, temperature=0.0, top_k=0, top_p=1.0)


@dataclass(frozen=True, kw_only=True)
class TopK(Sampler):
    """The sampler that applies the temperature, and then draws from the `top_k` likeliest codes."""

    name = "top_k"
    head_keys: ClassVar[tuple[str, ...]] = ("temperature", "top_k")

    temperature: float | None = None
    """The logits are divided by this number, from 0 (greedy) to 100. None is the model's own."""

    top_k: int | None = None
    """Only this many of the likeliest codes can be drawn, and any that tie with the last.

    0 keeps all, and None is the model's own.
    """

    def _defaults(self, own: SamplingValues) -> SamplingValues:
        return replace(own, top_p=1.0)


@dataclass(frozen=True, kw_only=True)
class TopP(TopK):
    """The sampler that acts as `TopK` does, and then keeps the fewest codes whose probabilities reach `top_p`."""

    name = "top_p"
    head_keys = ("temperature", "top_k", "top_p")

    top_p: float | None = None
    """The probabilities of the codes that are kept reach this sum. None is the model's own, or 0.95 where that is 1."""

    def _defaults(self, own: SamplingValues) -> SamplingValues:
        return own if own.top_p < 1 else replace(own, top_p=DEFAULT_NUCLEUS)


def _given(values: Mapping) -> dict:
    return {key: value for key, value in values.items() if value is not None}
