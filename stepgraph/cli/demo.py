"""A run for which the user named nothing may fall back to another model, if its own can't be fetched."""

from collections.abc import Collection, Mapping
from importlib.resources import files
from typing import Any

from omegaconf import OmegaConf

from .identity import content_of

CHECKPOINT_KEYS = {"model.checkpoint", "model.revision", "model.adapter", "codec.checkpoint"}


def is_demo(config: Mapping[str, Any], typed_keys: Collection[str]) -> bool:
    """A config file can name things too, so both it and the command line's `typed_keys` are looked at."""
    model, content = config["model"], content_of(config)
    return (
        model.get("checkpoint", "") == (model.get("dummy") or {}).get("checkpoint")
        and model.get("revision") is None
        and model.get("adapter") is None
        and config.get("codec", {}).get("checkpoint") is None
        and config["task"].get("prompts_file") is None
        and not any(key in CHECKPOINT_KEYS or key.partition(".")[0] == "input" for key in typed_keys)
        and all(value is None for value in content.values())
    )


def demo_options(config: Mapping[str, Any], typed_keys: Collection[str]) -> dict[str, Any]:
    """The options that `demo` names, by group, with those of their keys that the user has typed."""
    options = {}
    for group, name in config["demo"].items():
        text = (files("stepgraph.conf") / group / f"{name}.yaml").read_text(encoding="utf-8")
        node: Any = OmegaConf.to_container(OmegaConf.create(text))
        node.pop("defaults", None)
        options[group] = node | {key: config[group][key] for key in node if f"{group}.{key}" in typed_keys}
    return options
