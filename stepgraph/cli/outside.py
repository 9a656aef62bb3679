"""The requests of a user's own models, which must be known before Hydra's grammar reads their keys."""

import re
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

from .overrides import declare, key_of, quote_overrides
from .presets import FILE_OPTION

CHOOSING_KEYS = ("pipeline", "experiment", "model._target_", "hydra.searchpath")  # beside `model`
OWN_FILES_KEYS = ("model._target_", "hydra.searchpath")


def declare_outside_models(
    overrides: Sequence[str], models: Sequence[str], config_dir: str | None, path: str | None, name: str | None
) -> None:
    """`models` are the options that `model=` names, and the rest are Hydra's flags. What is wrong is left to Hydra."""
    choosing = quote_overrides([override for override in overrides if key_of(override) in CHOOSING_KEYS])
    if not (config_dir or path or any(key_of(o) in OWN_FILES_KEYS or o.endswith(f"={FILE_OPTION}") for o in choosing)):
        return
    search_path = create_config_search_path(str(Path(path).expanduser().absolute()) if path else "pkg://stepgraph.conf")
    if config_dir:
        folder = f"file://{Path(config_dir).expanduser().absolute()}"
        search_path.prepend("command-line", folder, SearchPathQuery(provider="schema"))  # where Hydra puts it
    loader = ConfigLoaderImpl(search_path)

    def composed(models: Sequence[str]) -> Iterator[DictConfig]:
        for chosen in [[f"model={model}"] for model in models] or [[]]:
            with suppress(HydraException, OmegaConfBaseException):
                yield loader.load_configuration(name or "config", [*choosing, *chosen], RunMode.RUN)

    configs = list(composed(models))
    if configs and not models and (swept := (configs[0].hydra.sweeper.get("params") or {}).get("model")):
        configs += composed(model_names(str(swept)))
    for target in {str(OmegaConf.select(config, "model._target_")) for config in configs}:
        if not target.startswith("stepgraph."):
            with suppress(ImportError, ValueError, AttributeError):
                declare(_locate(target).request_type)


def model_names(value: str) -> list[str]:
    """In the value of `model=`, which may be a sweep's."""
    return re.findall(r"[\w./-]+", value.removeprefix("choice("))
