"""A run's strategy, as a command line and as a config file."""

import re
import shlex
from contextlib import suppress
from typing import Any

from .runs import Run

ENGINE_GROUPS = ("graph", "cache", "kernels")
CHOSEN_GROUPS = ("pipeline", "model", "codec", "sampler", *ENGINE_GROUPS)
NOT_FOR_SHIPPING = (
    *("task", "logger", "experiment", "hydra", "profile", "input", "seed", "min_frames", "max_frames"),
    *("model.weights", *ENGINE_GROUPS),
)
HEADER = "# @package _global_\n# A sweep's winner, for `experiment=PATH`. format_version: 1\n"


def shipping_overrides(run: Run) -> list[str]:
    """What to type for this run's engine, without what only the comparison needed."""
    options = {group: run.settings.get(group) or getattr(run, group) for group in ENGINE_GROUPS}
    if options["kernels"] in ("auto", "triton"):  # as they really ran
        options["kernels"] = run.kernels
    chosen = {group: f"{group}={option}" for group, option in options.items() if option}
    for override in (*run.preset, *run.overrides):
        key = _key_of(override)
        group = key.replace("/", ".").partition(".")[0]
        tunes_engine = group in ENGINE_GROUPS and key != group
        if tunes_engine and group == "kernels" and run.kernels in ("torch", "numba"):
            continue  # the keys are the fused kernels', which did not run
        if tunes_engine or not {key, group} & set(NOT_FOR_SHIPPING):
            chosen[key] = override
    return list(chosen.values())


def shipping_line(run: Run) -> str:
    return shlex.join([*shipping_overrides(run), *run.flags])


def shipping_config(run: Run) -> str:
    """The same as an experiment."""
    import yaml

    overrides = {_key_of(override): override for override in shipping_overrides(run)}
    groups = [group for group in CHOSEN_GROUPS if group in overrides]
    config: dict[str, Any] = {"defaults": [{f"override /{g}": overrides.pop(g).partition("=")[2]} for g in groups]}
    for key, override in overrides.items():
        if key not in run.settings:  # it was deleted, or is a mapping's
            continue
        *parents, name = key.split(".")
        node, value = config, run.settings[key]
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
        if override.partition("=")[2].startswith("["):  # a record holds a list as text
            with suppress(yaml.YAMLError):
                node[name] = yaml.safe_load(value)
    return HEADER + yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
