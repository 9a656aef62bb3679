"""Telling whether stored output is what a request would give."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ....components.files import stamp_of
from ....components.text.lexicon import respeller
from ...pipeline import Pipeline
from ...request import Mark, Request

if TYPE_CHECKING:
    from .remaking import Standards

SEED_DIGITS = 12  # hexadecimal: any reader of JSON keeps 48 bits exactly


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()[:32]


def derived_seed(seed: int, *names: object) -> int:
    return int(digest(seed, *names)[:SEED_DIGITS], 16)


def spoken_text(request: Any) -> str:
    return respeller(request.lexicon)(request.text)


class Keys(NamedTuple):
    """Output is stored under one of them. What stayed bad is tried again only if more attempts or room might help."""

    good: str
    bad: str


class Fingerprints:
    """`extras` are whatever else the output depends on."""

    def __init__(self, pipeline: Pipeline, standards: "Standards", *extras: object) -> None:
        model, setup = pipeline.model, pipeline.setup
        codec = setup.opened_codec and (setup.codec.source.fingerprint(), setup.codec.option.dtype)
        cache = replace(setup.cache, pool_gb=None)
        window = cache if cache.limit is None else None  # the other caches give the same, until they are full
        asr = standards.asr and (standards.asr, standards.max_word_error_rate)
        weights = model.fingerprint(), model.int8, codec
        self._common = digest(weights, model.sampling, setup.sampler, window, asr, extras)
        self._chances = digest(standards.attempts, cache.limit)

    def of(self, request: Request, *extras: object) -> Keys:
        """A field that is left as it is counts for nothing, so that a later release can add some."""
        marks, defaults = request.marks(), request.__dataclass_fields__
        values = {name: value for name, value in vars(request).items() if value != defaults[name].default}
        if values.pop("lexicon", None) is not None:
            values["text"] = spoken_text(request)
        for name, value in values.items():
            if Mark.FILE in marks[name] or Mark.NESTED in marks[name]:
                values[name] = _with_contents(value)
        good = digest(self._common, values, extras)
        return Keys(good, digest(good, self._chances))


def _with_contents(value: object) -> object:
    """With a hash of each file in place of its path."""
    if isinstance(value, Mapping):
        return {key: _with_contents(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_contents, value))
    stamp = stamp_of(value)
    return _hash_of(stamp) if stamp and Path(stamp[0]).is_file() else value


@lru_cache(256)
def _hash_of(stamp: tuple[str, int, int]) -> str:
    with Path(stamp[0]).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
