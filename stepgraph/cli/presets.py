"""Experiments: one that is given by its path, and what one sets."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from ..components.errors import InputError
from ..components.tracking.run_folder import WINNER
from .experiment_file import choices_of, read_experiment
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


def winner_in(folder: str) -> str | None:
    """Return the path of the winner's file, if this is the folder of a sweep that has one."""
    path = os.path.join(folder, WINNER)  # noqa: PTH118 (the message keeps the folder as it was typed)
    return path if folder and os.path.isfile(os.path.expanduser(path)) else None  # noqa: PTH111, PTH113


def refuse_sweep_folder(experiment: str, config_dir: str | None) -> None:
    """A sweep's folder may share its name with an option, and the name then means the option."""
    winner = winner_in(experiment)
    if winner and experiment not in options_of("experiment") and _own_option(experiment, config_dir) is None:
        raise InputError(f"experiment is '{experiment}', which is a sweep's folder. Give experiment={winner}.")


def choices_in_file(experiment: str) -> list[str]:
    """Return the options that an experiment chooses as `group=option`, if it is given by its path."""
    choices = choices_of(read_experiment("experiment", experiment)) if is_file(experiment) else {}
    return [f"{group}={name}" for group, name in choices.items()]


def register(experiment: dict[str, Any]) -> str:
    """Make what a file holds an option of `experiment`, and return that option's name."""
    ConfigStore.instance().store(FILE_OPTION, experiment, group="experiment", package="_global_")
    return FILE_OPTION


def keys_set_by(experiment: str | None, config_dir: str | None) -> Iterator[str]:
    """The groups and keys that a user's own experiment sets."""
    node: Any = {}
    if experiment == FILE_OPTION:
        node = OmegaConf.to_container(ConfigStore.instance().load(f"experiment/{FILE_OPTION}.yaml").node)
    elif path := _own_option(experiment, config_dir):
        node = yaml.safe_load(path.read_bytes()) or {}
    yield from choices_of(node)
    yield from (key for key, _ in flatten(node, ("defaults", "hydra")))


def _own_option(experiment: str | None, config_dir: str | None) -> Path | None:
    """Return the file of an experiment in the user's config folder, if there is one."""
    if config_dir is None:
        return None
    path = Path(config_dir, "experiment", f"{experiment}.yaml").expanduser()
    return path if path.is_file() else None
