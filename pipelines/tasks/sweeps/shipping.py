"""A run's strategy, as a command line and as a config file."""

import re
import shlex
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....components.overrides import key_of
from .runs import Run

ENGINE_GROUPS = ("graph", "cache", "kernels")
CHOSEN_GROUPS = ("pipeline", "model", "codec", "sampler", *ENGINE_GROUPS)
NOT_FOR_SHIPPING = (
    *("task", "logger", "experiment", "hydra", "profile", "input", "seed", "min_frames", "max_frames"),
    *("model.weights", *ENGINE_GROUPS),
)
BOOKKEEPING = ("logger", "hydra")
HEADER = "# @package _global_\n# A sweep's winner, for `experiment=PATH`. format_version: 1\n"


def strategy_overrides(run: Run) -> list[str]:
    """Return what to type for this run's engine, without what only the comparison needed."""
    options = {group: run.settings.get(group) or getattr(run, group) for group in ENGINE_GROUPS}
    if options["kernels"] in ("auto", "triton"):  # as they really ran
        options["kernels"] = run.kernels
    chosen = {group: f"{group}={option}" for group, option in options.items() if option}
    for override in (*run.preset, *run.overrides):
        key = key_of(override)
        group = _group_of(override)
        tunes_engine = group in ENGINE_GROUPS and key != group
        if tunes_engine and group == "kernels" and run.kernels in ("torch", "numba"):
            continue  # the keys are the fused kernels', which did not run
        if tunes_engine or not {key, group} & set(NOT_FOR_SHIPPING):
            chosen[key] = override
    return list(chosen.values())


def changed_settings(run: Run) -> list[str]:
    """Return the overrides by which a run differs from the defaults, without those that only say where it is kept."""
    overrides = {key_of(override): override for override in (*run.preset, *run.overrides)}
    return [override for override in overrides.values() if _group_of(override) not in BOOKKEEPING]


def shipping_overrides(run: Run, shared: Collection[str]) -> list[str]:
    """Return what to recommend for a winner.

    A run on a CPU is no ground for recommending a graph policy. It keeps only one that is among the `shared`
    overrides, which the user chose for every run. Nor does it fix the CPU's kernels, unless the user named them.
    """
    overrides = strategy_overrides(run)
    if not run.imitates_capture:
        return overrides
    if "kernels" not in map(key_of, changed_settings(run)):
        overrides = [each for each in overrides if key_of(each) != "kernels"]
    return [each for each in overrides if _group_of(each) != "graph" or each in shared]


def strategy_line(run: Run) -> str:
    """Return the arguments of the command that repeat a run's strategy."""
    return shlex.join([*strategy_overrides(run), *run.flags])


def shipping_line(run: Run, shared: Collection[str]) -> str:
    """Return the arguments of the command that are recommended for a winner."""
    return shlex.join([*shipping_overrides(run, shared), *run.flags])


def shipping_command(run: Run, config: Path) -> str:
    """Return the command that uses a winner's config file."""
    # Only `python -m` finds the user's modules in the current folder, so a sweep that was started so ships so.
    program = ["python", "-m", "stepgraph"] if Path(sys.argv[0]).name == "__main__.py" else ["stepgraph"]
    return shlex.join([*program, f"experiment={config}", *run.flags])


def shipping_config(run: Run, shared: Collection[str]) -> str:
    """Return the overrides that are recommended for a winner, as the text of an experiment file."""
    import yaml

    overrides = {key_of(override): override for override in shipping_overrides(run, shared)}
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


def _group_of(override: str) -> str:
    return key_of(override).replace("/", ".").partition(".")[0]
