"""From the command's config to the models that `task=serve` runs."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from ..components.errors import InputError, brief
from ..components.files import user_path
from ..components.overrides import key_of
from ..pipelines.serving.settings import Settings
from . import presets
from .assemble import build, build_pipeline, check_keys, common_keys
from .experiment_file import choices_of, read_experiment
from .hydra_errors import explain_hydra_error
from .keys import pipeline_for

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
    own = _choosing_overrides(name, value, subject)
    try:
        composed = compose("config", [*own, *shared])
    except HydraException as error:
        reason = explain_hydra_error(error, [*own, *shared])
        message = f"{subject}, which must be a model or an experiment file that takes the command's keys. {reason}"
        raise InputError(message) from None
    return cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))


def _choosing_overrides(name: str, value: str, subject: str) -> list[str]:
    """Return the overrides that choose the model of one entry, which is an experiment file or a `model` option."""
    if value.endswith(presets.ENDINGS):
        experiment = read_experiment(f"serve.models.{name}", value)
        choices = choices_of(experiment)
        lacks_pipeline = "model" in choices and "pipeline" not in choices
        implied = [f"pipeline={pipeline_for(choices['model'])}"] if lacks_pipeline else []
        return [*implied, f"experiment={presets.register(experiment)}"]
    if value not in GlobalHydra.instance().config_loader().get_group_options("model"):
        _refuse_folder(name, value, subject)
    return [f"pipeline={pipeline_for(value)}", f"model={value}"]


def _refuse_folder(name: str, value: str, subject: str) -> None:
    """Refuse a sweep's folder, and a checkpoint's folder or id."""
    if winner := presets.winner_in(value):
        raise InputError(f"{subject}, which is a sweep's folder. Give its winner's file, {winner}.")
    if "/" in value or user_path("serve.models", value).is_dir():
        raise InputError(
            f"{subject}, which looks like a checkpoint. An entry is a model option or an experiment file. "
            f"Write these lines into {name}.yaml, and give {name}:{name}.yaml instead.\n"
            "  model: qwen3_tts_0.6b  # or whichever option the checkpoint is for\n"
            f"  model.checkpoint: {value}"
        )


def _open(config: Mapping[str, Any]) -> "OpenedModel":
    from ..pipelines.serving.card import OpenedModel

    pipeline = build_pipeline(config)
    return OpenedModel(pipeline, config["input"], common_keys(config, pipeline), config["batch"].get("rows"))
