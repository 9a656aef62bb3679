"""From what the user typed to a command line that Hydra takes."""

import sys
from collections.abc import Sequence

from .. import __version__
from ..components.errors import InputError, brief
from ..components.overrides import key_of
from ..components.terminal import say
from ..components.validation import Text, validate
from . import presets
from .flags import parse_flags, spelled_flags
from .keys import DEFAULT_PIPELINE, options_of, pipeline_for
from .outside import declare_outside_models, option_names
from .overrides import OVERRIDE, TEXT_KEYS, literal, quote_overrides
from .slips import refuse_file_name, refuse_split_arguments


def hydra_arguments(typed: Sequence[str]) -> list[str]:
    """Flags may stand anywhere, text needs no key, and a model brings its pipeline."""
    if "--version" in typed:
        say(f"stepgraph {__version__}")
        sys.exit(0)
    parsed = parse_flags(typed)
    refuse_split_arguments(parsed.overrides)
    overrides = [argument for argument in parsed.overrides if OVERRIDE.match(argument)]
    experiment = _value_of("experiment", overrides) or ""
    presets.refuse_sweep_folder(experiment, parsed.config_dir)
    chosen = [*presets.choices_in_file(experiment), *overrides]
    models = option_names(_value_of("model", chosen) or "")
    implied = _pipeline_of_models(models, chosen) if parsed.config_name is None else []
    overrides = [*implied, *overrides]
    declare_outside_models(overrides, models, parsed)
    quoted = quote_overrides(overrides, parsed.multirun)
    return [*quoted, *_bare_text(parsed.overrides, [*implied, *chosen]), *spelled_flags(parsed)]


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
    keys = [f"input.{name}" for name in pipeline.get("input", ["text"])]
    key = keys[0]
    file_key = next((each for each in keys if each.endswith("_file")), "input.text_file")
    text = validate("The text", typed[places[0]], Text)
    ends_a_text = places[0] > 0 and key_of(typed[places[0] - 1]) in TEXT_KEYS and " " not in text
    if not ends_a_text:
        for place in places:
            refuse_file_name(typed[place], key, file_key)
    if len(places) > 1 or ends_a_text or _value_of(key, overrides) is not None:
        raise InputError(f'{brief(typed[places[-1]])} has no key. Put text of several words in quotes: "Hello world".')
    if text in options_of("task"):
        raise InputError(f"{text!r} has no key. Give task={text}, or {key}={text} if it is the text.")
    return [f"{key}={literal(text)}"]
