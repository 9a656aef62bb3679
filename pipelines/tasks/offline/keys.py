"""The keys under which output is stored. Equal keys mean that a request would give the same output again."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ....components.files import stamp_of
from ...contract.model import Model
from ...contract.request import Mark, Request, SpokenRequest
from ...pipeline import Pipeline
from ...speech.narrator import chosen_grammar, roles_in
from ...text.reader import respelled

CONTENT_KEYS = ("checkpoint", "revision", "adapter", "dummy")  # they only say where content is, and that is hashed
HARMLESS_KEYS = ("pool_gb",)  # they change no output
CAST_FIELDS = ("cast", "voices_dir")
SEED_DIGITS = 12  # hexadecimal: any reader of JSON keeps 48 bits exactly


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()[:32]


def derived_seed(seed: int, *names: object) -> int:
    return int(digest(seed, *names)[:SEED_DIGITS], 16)


class Keys(NamedTuple):
    """Output is stored under one of these. What stayed bad is tried again only if more attempts or room might help."""

    good: str
    bad: str


class KeyMaker:
    """Makes the keys of a `pipeline` that was built from the command's `config`.

    A setting that has its default counts for nothing, so that a later release can add settings and keep the keys.
    """

    def __init__(self, pipeline: Pipeline, config: Mapping[str, Any]) -> None:
        setup = pipeline.setup
        parts: dict[str, object] = {"model": pipeline.model, "sampler": setup.sampler}
        contents = [pipeline.model.content_id()]
        if setup.opened_codec is not None:
            parts["codec"] = setup.codec.option
            contents.append(setup.codec.content_id())
        if setup.cache.limit is None:  # any other cache keeps all positions, and so its size changes no output
            parts["cache"] = setup.cache
        settings = {group: chosen_settings(config.get(group, {}), part) for group, part in parts.items()}
        if setup.cache.is_int8:  # its rounding changes the output, whatever the cache keeps
            settings["cache.dtype"] = [("dtype", setup.cache.dtype)]
        self._model = pipeline.model
        self._common = digest(contents, settings, config["dtype"])
        self._chances = digest(config["task"].get("attempts"), setup.cache.limit)

    def of(self, request: Request, context: object = None) -> Keys:
        """Return a request's keys. `context` is whatever else its output depends on."""
        return self.in_contexts(request, context)[0]

    def in_contexts(self, request: Request, *contexts: object) -> list[Keys]:
        """Return a request's keys in each of several contexts."""
        contents = request_contents(self._model, request)
        roles = roles_in(self._model, request)
        if any(roles.values()):
            contents["voices"] = _with_contents(list(roles.values()))
        goods = (digest(self._common, contents, context) for context in contexts)
        return [Keys(good, digest(good, self._chances)) for good in goods]


def request_contents(model: Model, request: Request) -> dict[str, object]:
    """Return a request's chosen fields, with its text as the model is given it and each file as a hash.

    The cast is not among them, since only the voices that the text names make a difference.
    """
    marks = request.marks()
    values = {name: value for name, value in request.chosen_fields().items() if name not in CAST_FIELDS}
    lexicon = values.pop("lexicon", None)
    values.pop("normalize", None)
    grammar = chosen_grammar(model, request) if isinstance(request, SpokenRequest) else None
    if lexicon is not None or grammar is not None:
        values["text"] = respelled(values["text"], lexicon, grammar)
    for name, value in values.items():
        if Mark.FILE in marks[name] or Mark.NESTED in marks[name]:
            values[name] = _with_contents(value)
    return values


def chosen_settings(node: Mapping[str, Any], part: object) -> list[tuple[str, object]]:
    """Return the keys of a config's group that differ from the defaults of the part that was made from it."""
    defaults: dict[str, object] = {}
    for owner in reversed(type(part).__mro__[:-1]):
        defaults |= {name: parameter.default for name, parameter in inspect.signature(owner).parameters.items()}
    chosen = {key: value for key, value in node.items() if key not in (*CONTENT_KEYS, *HARMLESS_KEYS)}
    flat = {key: _without_nulls(value) for key, value in chosen.items()}
    return sorted((key, value) for key, value in flat.items() if value not in (None, {}, defaults.get(key)))


def _without_nulls(value: object) -> object:
    return {key: item for key, item in value.items() if item is not None} if isinstance(value, Mapping) else value


def _with_contents(value: object) -> object:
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
