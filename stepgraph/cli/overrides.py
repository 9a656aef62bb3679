"""Free text is text: quoting the command line's text and paths before Hydra's grammar reads them."""

import os
import re
import secrets
from collections.abc import Sequence
from importlib import import_module

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from ..components.errors import InputError, brief
from ..components.overrides import key_of
from ..components.validation import Text, validate
from ..pipelines.contract.request import Mark, Request
from ..pipelines.serving.keys import API_KEY_VARIABLE
from . import presets
from .experiment_file import read_experiment
from .keys import options_of

OVERRIDE = re.compile(r"[+~]*[A-Za-z_][\w./@:-]*=|~[\w./@-]+$")
PUBLIC = import_module("..", __package__)
REQUESTS = [getattr(PUBLIC, name) for name in PUBLIC.__all__ if name.endswith("Request")]
REQUEST_GROUPS = sorted({group for request in REQUESTS for group in request.groups})
# `declare` adds the keys of requests to these.
REQUEST_KEYS: set[str] = set()
OUTSIDE_KEYS: set[str] = set()  # of an outside model's requests, which no file of the config need have
TEXT_KEYS = {"output.title", "output.author"}  # a comma in these never makes a sweep
FILE_KEYS = {"output.path", "output.cover"}
LIST_KEYS: set[str] = set()
NUMBER_KEYS: set[str] = set()
CONTENT_KEYS: set[str] = set()  # those four, which stay out of a run's record
NAME_KEYS = {  # paths and names; under -m a comma sweeps them
    "model.checkpoint",
    "model.revision",
    "model.adapter",
    "codec.checkpoint",
    "codec.revision",
    "logger.project",
    "logger.entity",
    "task.prompts_file",
    "task.requests_file",
    "task.output_dir",
    "task.clone_checkpoint",
    "task.ray_address",
    "task.runs",
    "task.asr",
    "task.speaker_model",
    "task.baseline",
    "task.title",
    "task.device",
    "task.midi_port",
    "task.url",
    "task.voice",
    "task.model",
    "serve.asr",
    "serve.host",
    "serve.voices_dir",
}
MARKED_KEYS = {
    Mark.TEXT: TEXT_KEYS,
    Mark.FILE: FILE_KEYS,
    Mark.NESTED: LIST_KEYS,
    Mark.PRIVATE: NUMBER_KEYS,
    Mark.NAME: NAME_KEYS,
}
FOLDER_KEYS = {"hydra.run.dir", "hydra.sweep.dir"}  # these keep their interpolations, such as ${now:%H}
OPTION_KEYS = {  # keys that one option of a group has: the option, and why no other can use the key
    "graph.resident_gb": ("per_layer", "weights are uploaded between one layer's graph and the next"),
    "cache.window": ("windowed", "the other caches keep every position"),
    "cache.pin_prompt": ("windowed", "the other caches keep every position"),
}
MISSING_RESOLVER = "question_marks"  # OmegaConf has no escape for its "???"
QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
CHOICE = re.compile(rf"(?:^|,)(\s*+{QUOTED}\s*+(?=,|\Z)|[^,]*+)", re.DOTALL)

OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)
OmegaConf.register_new_resolver(MISSING_RESOLVER, lambda: "???", replace=True)


def declare(request: type[Request]) -> None:
    """From now on, treat its keys as its fields' marks say."""
    keys, named = request.command_keys(), set(map(request.key_of, request.outside_fields()))
    outside = {key for key in keys if key in named or key.removesuffix("_file") in named}
    OUTSIDE_KEYS.update(outside)
    REQUEST_KEYS.update(keys)
    for mark, marked in MARKED_KEYS.items():
        marked.difference_update(outside)  # one of our models may have a key of that name, and of another type
        marked.update(key for key, marks in keys.items() if mark in marks)
    CONTENT_KEYS.update(TEXT_KEYS, FILE_KEYS, LIST_KEYS, NUMBER_KEYS)
    NAME_KEYS.update(FILE_KEYS)


for _request in REQUESTS:
    declare(_request)


def quote_overrides(overrides: Sequence[str], multirun: bool = False) -> list[str]:
    multirun |= "hydra.mode=MULTIRUN" in overrides
    experiments = [override.partition("=")[2] for override in overrides if key_of(override) == "experiment"]
    multirun |= any(name != "null" and presets.may_sweep(name) for name in experiments)
    return [_quote_override(override, multirun) for override in overrides]


def may_have(option: str, key: str) -> bool:
    """Of one of `OPTION_KEYS`. A user's own option may have any."""
    return option == OPTION_KEYS[key][0] or option not in options_of(key.partition(".")[0])


def as_typed(override: str) -> str:
    """Without the quoting and the prefix that the command added, where it would add just those again."""
    key, _, value = override.partition("=")
    plain = "=".join([key.lstrip("+") if key_of(override) in {*OPTION_KEYS, *OUTSIDE_KEYS} else key, value.strip("'")])
    return plain if _quote_override(plain, multirun=False) == override else override


def _quote_override(argument: str, multirun: bool) -> str:
    key, equals, value = argument.partition("=")
    name = key.lstrip("+")
    if name in ("serve.api_key", "task.api_key"):  # before Hydra saves the command line
        raise InputError(f"{name} would be saved with the run. Put the key in the variable {API_KEY_VARIABLE}.")
    validate(name if equals else "An argument", value if equals else argument, Text)
    if name in OPTION_KEYS and equals:  # past Hydra, which would not say why another option lacks the key
        return f"++{name}={value}"
    if not equals:
        return argument
    if key in OUTSIDE_KEYS:
        key, argument = f"++{key}", f"++{argument}"
    if name == "experiment" and presets.is_file(value):
        return f"experiment={presets.register(read_experiment('experiment', value))}"
    if name in FOLDER_KEYS:
        return f"{key}={_in_quotes(os.path.expanduser(_unquoted(value) or value))}"  # noqa: PTH111
    if name == "task.runs" and value.startswith("[") and value.endswith("]"):
        return f"{key}=[{_quote_choices(value[1:-1], trim=True)}]"
    if name in LIST_KEYS or (name == "input" and value.startswith("{")):
        return f"{key}={_quote_lists(name, value)}"
    if name.startswith(tuple(f"{listed}." for listed in LIST_KEYS)) and name.endswith((".text", ".prompt", "audio")):
        return f"{key}={_quote_value(value)}"
    if name not in TEXT_KEYS | NAME_KEYS:
        return argument
    if multirun and (choices := re.fullmatch(r"choice\((.+)\)", value, re.DOTALL)):
        return f"{key}={_quote_choices(choices[1], trim=True)}"
    if multirun and name in NAME_KEYS and re.fullmatch(r"range\([\d ,]+\)", value):
        return argument
    if multirun and (name in NAME_KEYS or all(_unquoted(choice) is not None for choice in CHOICE.findall(value))):
        return f"{key}={_quote_choices(value)}"
    return f"{key}={_quote_value(value)}"


def _quote_choices(value: str, trim: bool = False) -> str:
    return ",".join(_quote_value(choice.strip() if trim else choice) for choice in CHOICE.findall(value))


def _quote_value(value: str) -> str:
    """Hydra's own quotes come off, and what is inside them is text all the same."""
    text = _unquoted(value)
    return value if value == "null" else literal(value if text is None else text)


def _unquoted(value: str) -> str | None:
    """What is inside, if Hydra reads all of `value` as one quoted string."""
    if not re.fullmatch(QUOTED, value.strip(" "), re.DOTALL):
        return None
    try:
        parsed = OverridesParser.create().parse_override(f"key={value.strip()}")
    except HydraException:
        return None
    return None if parsed.is_sweep_override() else str(parsed.value())


def _quote_lists(key: str, value: str) -> str:
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        raise InputError(
            f"{key} is {brief(value)}, which is not in Hydra's list syntax. "
            """Leave its keys bare and quote its text, as in [{frame:50,prompt:"slow piano"}]."""
        ) from None
    return ",".join(map(_spelled, parsed.sweep_iterator() if parsed.is_sweep_override() else [parsed.value()]))


def _spelled(value: object) -> str:
    value = value.text if isinstance(value, QuotedString) else value
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_spelled(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        return literal(value)
    return "null" if value is None else str(value)


def literal(text: str) -> str:
    if text == "???":
        return f"${{{MISSING_RESOLVER}:}}"
    # Before "${" backslashes are escapes: double them, and add one for the "${" itself.
    return _in_quotes(re.sub(r"(?<!\\)(\\*+)\$\{", r"\1\1\\${", text))


def _in_quotes(text: str) -> str:
    return QuotedString(text=text, quote=Quote.single).with_quotes()
