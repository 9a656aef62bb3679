"""Hydra's flags, which may stand anywhere in the line."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import NoReturn

from hydra._internal.utils import get_args_parser

from ..components.errors import InputError, brief
from .keys import known_keys, nearest_key

FLAGS_WITH_VALUES = ("cfg", "package", "config_path", "config_name", "config_dir", "experimental_rerun", "info")
SWITCHES = ("help", "hydra_help", "resolve", "run", "multirun", "shell_completion")
USUAL_FLAGS = {  # other programs have these, and here each is a key
    "o": "output.path",
    "out": "output.path",
    "output": "output.path",
    "f": "input.text_file",
    "file": "input.text_file",
    "input": "input.text_file",
    "t": "input.text",
}


class _FlagParser(ArgumentParser):
    """Hydra's parser, which reports a mistake as the command's other errors are reported."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"The command can't read its flags ({message}). `stepgraph --hydra-help` lists them.")


def parse_flags(typed: Sequence[str]) -> Namespace:
    """Return the flags' values, with all the other arguments as `overrides`."""
    parser = _FlagParser(parents=[get_args_parser()], add_help=False)
    parsed, unknown = parser.parse_known_intermixed_args(typed)
    if unknown:
        raise _unknown_flag(unknown[0], typed)
    return parsed


def spelled_flags(parsed: Namespace) -> list[str]:
    """Return the flags that were given, as Hydra takes them."""
    flags = [f"--{name.replace('_', '-')}" for name in SWITCHES if getattr(parsed, name)]
    for name in FLAGS_WITH_VALUES:
        if (value := getattr(parsed, name)) is not None:
            flags.append(f"--{name.replace('_', '-')}={os.path.expanduser(value)}")  # noqa: PTH111
    return flags


def _unknown_flag(argument: str, typed: Sequence[str]) -> InputError:
    flag, _, value = argument.partition("=")
    name = flag.lstrip("-").replace("-", "_")
    key = USUAL_FLAGS.get(name) or nearest_key(name, known_keys())
    fault = f"{brief(flag)} is not a flag of stepgraph, whose settings are written as KEY=VALUE."
    if key is None:
        return InputError(f"{fault} `stepgraph --help` lists the common keys.")
    following = typed[typed.index(argument) + 1 :] if argument in typed else []
    if not value and following and "=" not in following[0]:
        value = following[0]
    return InputError(f"{fault} Did you mean {key}={value or 'VALUE'}?")
