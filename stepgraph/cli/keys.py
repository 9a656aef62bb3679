"""The keys that `conf/` has, so that one which nothing reads is answered with the nearest that something does."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from ..components.errors import InputError

GROUPS = ("pipeline", "task", "model", "codec", "graph", "cache", "kernels", "sampler", "logger", "output")
DEFAULT_PIPELINE = "talker"
MOST_NAMED = 3  # options that have a key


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
    skipped = ("defaults", "_target_", "dummy", "demo", "hydra")
    root = yaml.safe_load((files("stepgraph.conf") / "config.yaml").read_text(encoding="utf-8"))
    keys: dict[str, list[str]] = defaultdict(list, {key: [] for key, _ in flatten(root, skipped)})
    keys |= {group: [] for group in (*GROUPS[:-1], "experiment")}
    for group in GROUPS:
        for name, option in options_of(group).items():
            for key, _ in flatten(option, skipped):
                keys[key].append(f"{group}={name}")
    return dict(keys)


def top_level_keys() -> set[str]:
    return {key.partition(".")[0] for key in known_keys()} | {"demo"}


def unread_key(key: str, accepted: Collection[str] = ()) -> InputError:
    """`accepted` are the keys that could stand in its place, where they are known."""
    known = known_keys()
    listed = f" The keys are: {', '.join(accepted)}." if accepted else " `--cfg job` prints every key."
    if owners := known.get(key):
        return InputError(f"{key} is no setting here. It needs {' or '.join(owners[:MOST_NAMED])}.{listed}")
    nearest = _nearest(key, accepted) or _nearest(key, known)
    return InputError(f"{key} is no setting." + (f" Did you mean {nearest}?" if nearest else "") + listed)


def _nearest(key: str, keys: Collection[str]) -> str | None:
    """A right name in a wrong group, or else a slip in the whole key, or else in its name."""
    names: dict[str, str] = {}
    for known in sorted(keys, key=lambda known: (known.count("."), not known.startswith(("input.", "sampler.")))):
        names.setdefault(known.rpartition(".")[2], known)
    name = key.lower().rpartition(".")[2]
    slips = get_close_matches(key.lower().replace("-", "_"), keys, 1, 0.8)
    near_names = [names[match] for match in get_close_matches(name, names, 1)]
    return names.get(name) or next(iter(slips + near_names), None)
