"""Telling whether stored output is what a request would give."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ....components.files import stamp_of
from ....components.text.lexicon import respeller
from ...pipeline import Pipeline
from ...request import Mark, Request

IGNORED_KEYS = ("checkpoint", "revision", "dummy", "pool_gb")  # weights are known by their contents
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
    """For a `pipeline` that was made from the command's `config`. `extras` are whatever else the output depends on."""

    def __init__(self, pipeline: Pipeline, config: Mapping[str, Any], *extras: object) -> None:
        setup, task = pipeline.setup, config["task"]
        weights = pipeline.model.fingerprint(), setup.opened_codec and setup.codec.source.fingerprint()
        groups = ["model", "codec", "sampler", *["cache"] * (setup.cache.limit is None)]  # other caches keep all
        settings = [{k: v for k, v in config.get(group, {}).items() if k not in IGNORED_KEYS} for group in groups]
        asr = task.get("asr") and (task["asr"], task.get("max_word_error_rate"))
        self._common = digest(weights, pipeline.model.sampling, settings, config["dtype"], asr, extras)
        self._chances = digest(task.get("attempts"), setup.cache.limit)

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
