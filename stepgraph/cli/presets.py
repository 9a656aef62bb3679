"""Experiments: one that is given by its path, and what one sets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from ..components.errors import InputError, first_line
from ..components.loading.text_file import read_text_file
from .keys import flatten, options_of

FILE_OPTION = "from_file"
ENDINGS = (".yaml", ".yml")


def is_file(experiment: str) -> bool:
    """Hydra also takes an option's name with `.yaml` after it."""
    return experiment.endswith(ENDINGS) and (Path(experiment).name != experiment or Path(experiment).is_file())


def may_sweep(experiment: str) -> bool:
    """One of ours says whether it is a sweep, and a user's own option is taken for one."""
    ours = options_of("experiment").get(experiment.removesuffix(".yaml"))
    return not is_file(experiment) and (ours is None or "hydra" in ours)


def register_file(key: str, path: str) -> str:
    """Make the file that `key` names an option of `experiment`, and return that option's name."""
    try:
        node = yaml.safe_load(read_text_file(key, path, margins=True))
    except yaml.YAMLError as error:
        raise InputError(f"{key} is '{path}', which is not valid YAML ({first_line(error)}).") from None
    if not isinstance(node, dict):
        raise InputError(f"{key} is '{path}', which holds no keys. Give a file such as a sweep's winner.yaml.")
    ConfigStore.instance().store(FILE_OPTION, node, group="experiment", package="_global_")
    return FILE_OPTION


def keys_set_by(experiment: str | None, config_dir: str | None) -> Iterator[str]:
    """The groups and keys that a user's own experiment sets."""
    node: Any = {}
    if experiment == FILE_OPTION:
        node = OmegaConf.to_container(ConfigStore.instance().load(f"experiment/{FILE_OPTION}.yaml").node)
    elif config_dir is not None and (path := Path(config_dir, "experiment", f"{experiment}.yaml")).is_file():
        node = yaml.safe_load(path.read_bytes()) or {}
    for entry in node.get("defaults", ()):
        yield from (key.removeprefix("override ").lstrip("/") for key in (entry if isinstance(entry, dict) else ()))
    yield from (key for key, _ in flatten(node, ("defaults", "hydra")))
