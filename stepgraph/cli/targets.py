"""The class that an option's `_target_` names: which arguments it takes, and why it can't be found."""

import inspect
import re
import sys
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from hydra.errors import InstantiationException

from ..components.errors import InputError, first_line

TARGET = "_target_"
NOT_LOCATED = re.compile(r"Error locating target '([^']*)'")


def parameters_of(factory: Any, is_given_parts: bool = False) -> list[str] | None:
    """None if it takes any. A class hands its `**options` to its base, but a pipeline's are the parts it is given."""
    named: dict[str, None] = {}
    for owner in getattr(factory, "__mro__", [factory, object])[:-1]:
        parameters = inspect.signature(owner).parameters.values()
        own = [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
        named |= dict.fromkeys(own)
        if len(own) == len(parameters) or is_given_parts:
            return list(named)
    return None


def missing_target(group: str, node: Mapping[str, Any]) -> InputError:
    """Return the error for an option whose YAML file names no class."""
    for key in get_close_matches(TARGET, list(map(str, node)), 1, 0.8):
        return InputError(
            f"The {group}'s YAML file has the key `{key}`, and no `{TARGET}`. "
            f"Write it with one underscore on each side: `{TARGET}: {node[key]}`."
        )
    return InputError(f"The {group}'s YAML file names no class. Add a line such as `{TARGET}: my_module.MyClass`.")


def unlocated_target(group: str, error: InstantiationException) -> Exception:
    """Return an error that says which part of a `_target_` is missing. Any other of Hydra's is returned as it is."""
    located = NOT_LOCATED.match(str(error))
    if located is None or error.__cause__ is None:
        return error
    target = located[1]
    subject = f"{group}.{TARGET} is '{target}'"
    module, _, name = target.rpartition(".")
    if not module:
        return InputError(f"{subject}. Give a module and a class in it, as in my_module.{name or 'MyClass'}.")
    cause: Any = error.__cause__.__cause__ or error.__cause__
    missing = cause.name if isinstance(cause, ModuleNotFoundError) else None
    if missing == target:
        nearest = get_close_matches(name, dir(sys.modules.get(module)), 1)
        remedy = f"Did you mean {module}.{nearest[0]}?" if nearest else "Check the class's name."
        return InputError(f"{subject}, but the module {module} has no class {name}. {remedy}")
    if missing and target.startswith(f"{missing}."):
        return InputError(
            f"{subject}, but Python finds no module {missing}. Check its name. Then run `python -m stepgraph` in the "
            "folder that holds it, or put that folder on PYTHONPATH."
        )
    return InputError(
        f"{subject}, but importing {module} failed ({type(cause).__name__}: {first_line(cause)}). "
        "Set HYDRA_FULL_ERROR=1 to see where."
    )
