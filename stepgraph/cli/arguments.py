"""From what the user typed to a command line that Hydra takes."""

import os
import re
import sys
from collections.abc import Sequence

from hydra._internal.utils import get_args_parser

from .. import __version__
from ..components.errors import InputError, brief
from ..components.terminal import say
from ..components.validation import Text, validate
from .keys import DEFAULT_PIPELINE, options_of, pipeline_for
from .outside import declare_outside_models, model_names
from .overrides import TEXT_KEYS, key_of, literal, quote_overrides

OVERRIDE = re.compile(r"[+~]*[A-Za-z_][\w./@:-]*=|~[\w./@-]+$")
FLAGS_WITH_VALUES = ("cfg", "package", "config_path", "config_name", "config_dir", "experimental_rerun", "info")
SWITCHES = ("help", "hydra_help", "resolve", "run", "multirun", "shell_completion")


def hydra_arguments(typed: Sequence[str]) -> list[str]:
    """Flags may stand anywhere, text needs no key, and a model brings its pipeline."""
    if "--version" in typed:
        say(f"stepgraph {__version__}")
        sys.exit(0)
    parsed = get_args_parser().parse_intermixed_args(typed)
    flags = [f"--{name.replace('_', '-')}" for name in SWITCHES if getattr(parsed, name)]
    for name in FLAGS_WITH_VALUES:
        if (value := getattr(parsed, name)) is not None:
            flags.append(f"--{name.replace('_', '-')}={os.path.expanduser(value)}")  # noqa: PTH111
    overrides = [argument for argument in parsed.overrides if OVERRIDE.match(argument)]
    models = model_names(_value_of("model", overrides) or "")
    if parsed.config_name is None:
        overrides = [*_pipeline_of_models(models, overrides), *overrides]
    declare_outside_models(overrides, models, parsed.config_dir, parsed.config_path, parsed.config_name)
    return [*quote_overrides(overrides, parsed.multirun), *_bare_text(parsed.overrides, overrides), *flags]


def _value_of(key: str, overrides: Sequence[str]) -> str | None:
    return next((override.partition("=")[2] for override in reversed(overrides) if key_of(override) == key), None)


def _pipeline_of_models(models: Sequence[str], overrides: Sequence[str]) -> list[str]:
    if _value_of("pipeline", overrides) is not None:
        return []
    pipelines = {pipeline_for(model): model for model in models if model in options_of("model")}
    if len(pipelines) > 1:
        owners = ", ".join(f"{model} is for pipeline={pipeline}" for pipeline, model in pipelines.items())
        raise InputError(f"A sweep has one pipeline, and {owners}. Sweep them apart.")
    return [f"pipeline={pipeline}" for pipeline in pipelines if pipeline != DEFAULT_PIPELINE]


def _bare_text(typed: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """It is the value of the pipeline's first input. What looks like a slip is refused, not spoken."""
    places = [index for index, argument in enumerate(typed) if not OVERRIDE.match(argument)]
    if not places:
        return []
    pipeline = options_of("pipeline").get(_value_of("pipeline", overrides) or DEFAULT_PIPELINE, {})
    key, text = f"input.{next(iter(pipeline.get('input', ['text'])))}", validate("The text", typed[places[0]], Text)
    ends_a_text = places[0] > 0 and key_of(typed[places[0] - 1]) in TEXT_KEYS and " " not in text
    if len(places) > 1 or ends_a_text or _value_of(key, overrides) is not None:
        raise InputError(f'{brief(typed[places[-1]])} has no key. Put text of several words in quotes: "Hello world".')
    if text in options_of("task"):
        raise InputError(f"{text!r} has no key. Give task={text}, or {key}={text} if it is the text.")
    if text == "-" or ("." in text and os.path.isfile(text)):  # noqa: PTH113 (pathlib's raises on a long name)
        raise InputError(f"{brief(text)} is a file. Give it with its key, as in input.text_file={text}.")
    return [f"{key}={literal(text)}"]
