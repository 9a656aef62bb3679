"""The keys that `conf/` has, so that one which nothing reads is answered with the nearest that something does."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from ..components.errors import InputError
from ..components.wording import listed

GROUPS = ("pipeline", "task", "model", "codec", "graph", "cache", "kernels", "sampler", "logger", "output")
DEFAULT_PIPELINE = "talker"
NO_SETTINGS = ("defaults", "_target_", "dummy", "demo", "hydra")
SOUND_GROUPS = ("codec", "output")  # a pipeline that makes no sound has neither


@cache
def options_of(group: str) -> dict[str, dict[str, Any]]:
    """Each one's own file, with its keys from the config's root."""
    options = {}
    for file in sorted((files("stepgraph.conf") / group).iterdir(), key=lambda file: file.name):
        text = file.read_text(encoding="utf-8")
        node = yaml.safe_load(text)
        placed = node if text.startswith("# @package _global_") else {group: node, "defaults": node.pop("defaults", [])}
        options[file.name.removesuffix(".yaml")] = placed
    return options


def pipeline_for(model: str) -> str:
    """The pipeline whose default model is of the same class."""
    for name, pipeline in options_of("pipeline").items():
        default = next(entry["/model"] for entry in pipeline["defaults"] if "/model" in entry)
        if _target_of(default) == _target_of(model):
            return name
    return DEFAULT_PIPELINE


def _target_of(model: str) -> str | None:
    if (option := options_of("model").get(model)) is None:
        return None
    return option["model"].get("_target_") or _target_of(option["defaults"][0].removesuffix(".yaml"))


def flatten(node: Mapping[str, Any], skipped: Collection[str] = (), prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if key in skipped:
            continue
        if isinstance(value, Mapping):
            yield from flatten(value, skipped, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@cache
def known_keys() -> dict[str, list[str]]:
    """Each with the options that have it, as `group=option`; none if every config has it."""
    root = yaml.safe_load((files("stepgraph.conf") / "config.yaml").read_text(encoding="utf-8"))
    keys: dict[str, list[str]] = defaultdict(list, {key: [] for key, _ in flatten(root, NO_SETTINGS)})
    keys |= {group: [] for group in (*GROUPS[:-1], "experiment")}
    for group in GROUPS:
        for name in options_of(group):
            for key in _keys_of(group, name):
                keys[key].append(f"{group}={name}")
    return dict(keys)


def _keys_of(group: str, name: str) -> dict[str, Any]:
    """Return an option's keys, with those of any option that it builds on."""
    option = options_of(group)[name]
    keys: dict[str, Any] = {}
    for entry in option.get("defaults", ()):
        if isinstance(entry, str) and (base := entry.removesuffix(".yaml")) in options_of(group):
            keys |= _keys_of(group, base)
    return keys | dict(flatten(option, NO_SETTINGS))


def top_level_keys() -> set[str]:
    return {key.partition(".")[0] for key in known_keys()} | {"demo"}


def unread_key(key: str, accepted: Collection[str] = (), choices: Mapping[str, str] | None = None) -> InputError:
    """`accepted` are the keys that could stand in its place, and `choices` the run's options, where they are known."""
    known = known_keys()
    hint = f" The keys are: {', '.join(accepted)}." if accepted else " `--cfg job` prints every key."
    group = key.partition(".")[0]
    if choices and group in SOUND_GROUPS and group not in choices:
        return InputError(f"{key} is not a setting of pipeline={choices.get('pipeline')}, which has no {group}.{hint}")
    if owners := known.get(key):
        return InputError(f"{key} is not a setting {_owners_in_words(owners, choices or {})}.{hint}")
    nearest = nearest_key(key, accepted) or nearest_key(key, known)
    return InputError(f"{key} is not a setting." + (f" Did you mean {nearest}?" if nearest else "") + hint)


def _owners_in_words(owners: Collection[str], choices: Mapping[str, str]) -> str:
    """Say which of the run's `choices` lacks a key, and name every other option that has it."""
    names: dict[str, list[str]] = defaultdict(list)
    for owner in owners:
        group, _, name = owner.partition("=")
        if choices.get(group) != name:
            names[group].append(name)
    lacking = " or ".join(f"{group}={choices[group]}" for group in names if group in choices)
    needed = ", or ".join(f"{group}={listed(options, 'or')}" for group, options in names.items())
    place = f"of {lacking}" if lacking else "here"
    return f"{place}. It needs {needed}" if needed else place


def nearest_key(key: str, keys: Collection[str]) -> str | None:
    """A right name in a wrong group, or else a slip in the whole key, or else in its name."""
    names: dict[str, str] = {}
    for known in sorted(keys, key=lambda known: (known.count("."), not known.startswith(("input.", "sampler.")))):
        names.setdefault(known.rpartition(".")[2], known)
    name = key.lower().rpartition(".")[2]
    slips = get_close_matches(key.lower().replace("-", "_"), keys, 1, 0.8)
    near_names = [names[match] for match in get_close_matches(name, names, 1)]
    return names.get(name) or next(iter(slips + near_names), None)
