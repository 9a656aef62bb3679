"""Hydra's errors about a command line, reworded so that each names the argument and the remedy."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice, product
from pathlib import Path

from hydra._internal.utils import _locate
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf

from ..components.errors import brief, first_line
from ..components.overrides import key_of
from . import presets
from .flags import parse_flags
from .keys import GROUPS, flatten, options_of, unread_key
from .outside import compose_quietly, option_names
from .targets import TARGET, parameters_of

UNKNOWN_KEY = re.compile(r"(?:In '[^']+': )?Could not override '(?!hydra)([^']+)'\.\s+(?:To append|No match|Did you)")
SEVERAL_VALUES = re.compile(r"(?:Ambiguous value for argument|Sweep parameters) '(.+)'(?:\n1\. To use| requires --)")
MISSING_LAUNCHER = re.compile(r"hydra/launcher/submitit_(slurm|local)'")
MOST_TRIED = 32  # of a sweep's combinations of options, in search of one that lacks a key


def explain_hydra_error(error: HydraException, arguments: Sequence[str]) -> str:
    """Return the message for an error that Hydra raised when it was given these `arguments`."""
    message = str(error)
    if MISSING_LAUNCHER.search(message):
        return "This launcher needs Hydra's submitit plugin. Install it: `pip install hydra-submitit-launcher`."
    if unknown := UNKNOWN_KEY.match(message):
        return _unknown_key(unknown[1], arguments)
    if several := SEVERAL_VALUES.match(message):
        return _several_values(several[1])
    if isinstance(error, OverrideParseException):
        return _unreadable(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.partition("/")
        if group != "hydra":
            return _unknown_option(group, name, error.options, parse_flags(arguments).config_dir)
    return message.split("Config search path:")[0].strip()


def _unreadable(error: OverrideParseException) -> str:
    key, _, value = error.override.partition("=")
    if key in GROUPS and _is_path(value):
        return _path_as_option(key, value)
    return (
        f"{brief(error.override)} is not in Hydra's syntax ({first_line(error)}). Close every bracket and quote, and "
        f"""leave no comma at the end. Quote text that has other marks twice, as in "{key}='some (text)'"."""
    )


def _several_values(override: str) -> str:
    key, _, values = override.partition("=")
    sentences = [f"{override} gives several values, and a run takes one.", "To sweep over them, add -m (--multirun)."]
    if key not in GROUPS and "(" not in values:
        sentences.append(f"If the key takes a list, write '{key}=[{values}]'.")
    if re.fullmatch(r"-?\d+,\d+", values):
        sentences.append(f"If it is one number, write it with a point: {key}={values.replace(',', '.')}.")
    return " ".join(sentences)


def _unknown_option(group: str, name: str, options: Sequence[str], config_dir: str | None) -> str:
    if group == "output" or _is_path(name):
        return _path_as_option(group, name)
    if group == "experiment" and name.endswith(presets.ENDINGS):
        return f"experiment is {brief(name)}, but there is no such file. Check the path."
    fault = f"{group} is {brief(name)}, which is not one of its options."
    if config_dir and (misnamed := Path(config_dir, group, f"{name}.yml")).is_file():
        return f"{fault} Hydra reads only files that end in .yaml, so rename {misnamed}."
    options = [option for option in options if option != presets.FILE_OPTION]
    nearest = [f"Did you mean {group}={each}?" for each in get_close_matches(name.lower(), options, 1)]
    own = f"An option of your own is the file DIR/{group}/{name}.yaml, and needs --config-dir DIR."
    if "/" in name and group in ("model", "codec"):
        own = f"If it is an id on the hub, give it as {group}.checkpoint={name}."
    return " ".join([fault, *nearest, f"Choose one of: {', '.join(options)}.", own])


def _is_path(name: str) -> bool:
    return name.startswith(("/", "./", "~")) or os.path.exists(name)  # noqa: PTH110 (pathlib's raises on a long name)


def _path_as_option(group: str, path: str) -> str:
    fault = f"{group} is {brief(path)}, but that key takes the name of an option."
    remedies = {
        "output": f"Did you mean output.path={path}?",
        "model": f"Give a checkpoint as model.checkpoint={path}, beside the model= option of its kind.",
        "codec": f"Give a checkpoint as codec.checkpoint={path}.",
        "experiment": "It also takes the path of a file, if that ends in .yaml.",
    }
    return f"{fault} {remedies.get(group, '`stepgraph --help` lists them.')}"


def _unknown_key(key: str, arguments: Sequence[str]) -> str:
    """Hydra would advise adding any key with `+`, which helps only if a class takes it."""
    config = _config_without(key, arguments)
    if config is None:
        return str(unread_key(key))
    choices = dict(config.hydra.runtime.choices)
    group, _, name = key.partition(".")
    is_own = group in GROUPS and group in choices and choices[group] not in options_of(group)
    accepted = _keys_of_class(config, group) if is_own else []
    if key in accepted:
        return (
            f"{key} is not in the YAML file of {group}={choices[group]}, though its class takes it. "
            f"Add a line for `{name}` to that file, or put a plus before the key: +{key}=VALUE."
        )
    return str(unread_key(key, accepted, choices))


def _config_without(key: str, arguments: Sequence[str]) -> DictConfig | None:
    """Return the config of the options that the command chooses. Of a sweep's, it is the first that lacks the key."""
    flags = parse_flags(arguments)
    choosing = [each for each in flags.overrides if key_of(each) in (*GROUPS, "experiment") and key_of(each) != key]
    options = [[f"{key_of(each)}={name}" for name in option_names(each.partition("=")[2])] for each in choosing]
    for chosen in islice(product(*options), MOST_TRIED):
        config = compose_quietly(chosen, flags)
        if config is not None and key not in dict(flatten(OmegaConf.to_container(config))):  # type: ignore[arg-type]
            return config
    return None


def _keys_of_class(config: DictConfig, group: str) -> list[str]:
    with suppress(ImportError, ValueError):
        names = parameters_of(_locate(str(OmegaConf.select(config, f"{group}.{TARGET}"))))
        return [f"{group}.{name}" for name in names or ()]
    return []
