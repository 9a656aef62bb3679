"""The requests of a user's own models, which must be known before Hydra's grammar reads their keys."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import _locate, create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..components.overrides import key_of
from .overrides import declare, quote_overrides
from .presets import FILE_OPTION

CHOOSING_KEYS = ("pipeline", "experiment", "model._target_", "hydra.searchpath")  # beside `model`
OWN_FILES_KEYS = ("model._target_", "hydra.searchpath")


def declare_outside_models(overrides: Sequence[str], models: Sequence[str], flags: Namespace) -> None:
    """`models` are the options that `model=` names, and `flags` are Hydra's. What is wrong is left to Hydra."""
    choosing = quote_overrides([override for override in overrides if key_of(override) in CHOOSING_KEYS])
    has_own_files = any(key_of(each) in OWN_FILES_KEYS or each.endswith(f"={FILE_OPTION}") for each in choosing)
    if not (flags.config_dir or flags.config_path or has_own_files):
        return

    def composed(models: Sequence[str]) -> Iterator[DictConfig]:
        for chosen in [[f"model={model}"] for model in models] or [[]]:
            if (config := compose_quietly([*choosing, *chosen], flags)) is not None:
                yield config

    configs = list(composed(models))
    if configs and (swept := (configs[0].hydra.sweeper.get("params") or {}).get("model")):
        configs += composed(option_names(str(swept)))
    for target in {str(OmegaConf.select(config, "model._target_")) for config in configs}:
        if not target.startswith("stepgraph."):
            with suppress(ImportError, ValueError, AttributeError):
                declare(_locate(target).request_type)


def compose_quietly(overrides: Sequence[str], flags: Namespace) -> DictConfig | None:
    """Return the config that Hydra would compose from the folders that its `flags` name, or None if it can't."""
    path = flags.config_path
    search_path = create_config_search_path(str(Path(path).expanduser().absolute()) if path else "pkg://stepgraph.conf")
    if flags.config_dir:
        folder = f"file://{Path(flags.config_dir).expanduser().absolute()}"
        search_path.prepend("command-line", folder, SearchPathQuery(provider="schema"))  # where Hydra puts it
    with suppress(HydraException, OmegaConfBaseException):
        return ConfigLoaderImpl(search_path).load_configuration(
            flags.config_name or "config", [*overrides], RunMode.RUN
        )
    return None


def option_names(value: str) -> list[str]:
    """Return the options in the value of a group such as `model=`, which may be a sweep's."""
    return re.findall(r"[\w./-]+", value.removeprefix("choice("))
