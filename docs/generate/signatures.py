"""Spell a call as a reader would write it: with its arguments and their defaults, and without annotations."""

import enum
import inspect
from collections.abc import Callable
from typing import Any

PLAIN_TYPES = (type(None), bool, int, float, str)
WIDTH = 100  # a longer signature gets a line for each argument


def call_of(name: str, function: Callable[..., Any]) -> str:
    """Return a function's or a class's signature on one line."""
    return f"{name}({', '.join(_arguments_of(function))})"


def code_block_of(name: str, function: Callable[..., Any]) -> str:
    """Return a function's or a class's signature as a block of code."""
    call = call_of(name, function)
    if len(call) > WIDTH:
        lines = [f"    {argument}," for argument in _arguments_of(function)]
        call = "\n".join([f"{name}(", *lines, ")"])
    return f"```text\n{call}\n```"


def spelling_of(value: object) -> str | None:
    """Return a plain value as Python spells it, or None for one that would tell a reader nothing."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    parts = value if type(value) is tuple else (value,)
    if all(type(part) in PLAIN_TYPES for part in parts):
        return repr(value).replace("'", '"')
    return None


def _arguments_of(function: Callable[..., Any]) -> list[str]:
    arguments = []
    has_star = False
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self" or parameter.name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            arguments.append("*")
        has_star = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        argument = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if parameter.default is not parameter.empty:
            argument += f"={spelling_of(parameter.default) or '...'}"
        arguments.append(argument)
    return arguments
