"""From the command's config to the models that `task=serve` runs."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from hydra import compose
from hydra.errors import HydraException
from omegaconf import OmegaConf

from ..components.errors import InputError, brief
from ..pipelines.serving.settings import Settings
from . import presets
from .assemble import build, build_pipeline, check_keys, common_keys
from .keys import pipeline_for
from .overrides import key_of

if TYPE_CHECKING:
    from ..pipelines.serving.card import ModelSource, OpenedModel

CHOOSING_KEYS = ("model", "pipeline", "model.checkpoint", "model.revision", "model.adapter")


def served_models(config: Mapping[str, Any], overrides: Sequence[str]) -> tuple[list["ModelSource"], Settings]:
    """Return what the server runs. Each of `serve.models` is composed anew, with the command's other `overrides`.

    Hydra must be initialised for that. No model is opened here, and none ever falls back to random weights.
    """
    build(config, "task")  # it names the extra that the server needs
    from ..pipelines.serving.card import ModelSource

    check_keys("serve", config.get("serve"), inspect.signature(Settings).parameters)
    settings = Settings(**config["serve"])
    if not settings.models:
        return [ModelSource(None, partial(_open, config))], settings
    for override in overrides:
        if key_of(override) in CHOOSING_KEYS:
            raise InputError(
                f"{key_of(override)} is set, and serve.models chooses the models. "
                "Leave it out, or put it in the experiment file of the model that it is for."
            )
    shared = [each for each in overrides if key_of(each).partition(".")[0] not in ("serve", "task", "experiment")]
    configs = {name: _config_of(name, value, shared) for name, value in settings.models.items()}
    return [ModelSource(name, partial(_open, own)) for name, own in configs.items()], settings


def _config_of(name: str, value: str, shared: Sequence[str]) -> dict[str, Any]:
    subject = f"serve.models gives {name} {brief(value)}"
    if value.endswith(presets.ENDINGS):
        own = [f"experiment={presets.register_file(f'serve.models.{name}', value)}"]
    else:
        own = [f"pipeline={pipeline_for(value)}", f"model={value}"]
    try:
        composed = compose("config", [*own, *shared])
    except HydraException as error:
        reason = str(error).split("Config search path:")[0].strip()
        message = f"{subject}, which must be a model or an experiment file that takes the command's keys. {reason}"
        raise InputError(message) from None
    return cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))


def _open(config: Mapping[str, Any]) -> "OpenedModel":
    from ..pipelines.serving.card import OpenedModel

    pipeline = build_pipeline(config)
    return OpenedModel(pipeline, config["input"], common_keys(config, pipeline), config["batch"].get("rows"))
