"""The bodies that callers send. A model's own fields go straight into its request, which validates them."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

from ...components.sampling.overriding import SAMPLING_FIELDS, with_values
from ...components.validation import Validated, between
from ..contract.request import Mark, Request
from .card import ModelCard
from .errors import APIError

MOST_FRAMES = 15_000  # that a caller can ask for
SLOWEST, FASTEST = 0.25, 4.0
COMMON_FIELDS = ("seed", "sample_rate", "trim_silence", "min_frames", "max_frames")


@dataclass(frozen=True, kw_only=True)
class Body(Validated):
    """What every route's request can have. Unknown fields are passed over, as clients send those of other servers."""

    min_frames: Annotated[int, between(0, MOST_FRAMES)] | None = None
    max_frames: Annotated[int, between(1, MOST_FRAMES)] | None = None

    @classmethod
    def parse(cls, body: Mapping[str, Any]) -> Self:
        return cls(**given(body, *(field.name for field in fields(cls))))


@dataclass(frozen=True, kw_only=True)
class SpeechBody(Body):
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"] | None = None
    stream_format: Literal["audio", "sse"] = "audio"
    speed: Annotated[float, between(SLOWEST, FASTEST)] = 1.0
    stream: bool = True
    marks: bool = False
    word_timestamps: bool = False


@dataclass(frozen=True, kw_only=True)
class MusicBody(Body):
    lead_ms: Annotated[float, between(0, 10_000)] = 120


def given(body: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """A null counts as left out."""
    return {key: body[key] for key in keys if body.get(key) is not None}


def refuse_fields(body: Mapping[str, Any], keys: Iterable[str], why: str) -> None:
    """Those that the server knows, and can't honour in this place."""
    if key := next(iter(given(body, *keys)), None):
        raise APIError(400, "unsupported_parameter", f"{key} is set, but {why}.", key)


def local_fields(kind: type[Request]) -> list[str]:
    """The command's `input.*` keys that a caller can't set under those names."""
    keys = kind.command_keys().items()
    return [key.removeprefix("input.") for key, marks in keys if key.startswith("input.") and Mark.REMOTE not in marks]


def request_fields(body: Mapping[str, Any], card: ModelCard) -> dict[str, Any]:
    """Return the fields of a parsed body that are the request's: the common ones, and the model's `REMOTE` ones."""
    values = {"seed": secrets.randbits(32)} | given(body, *COMMON_FIELDS, *card.request_type.remote_fields())
    if sampling := given(body, *SAMPLING_FIELDS):
        values["sampler"] = with_values(card.sampler, sampling)
    return values
