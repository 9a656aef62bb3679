"""From a composed config to the objects it describes."""

import inspect
import logging
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from hydra.utils import instantiate

from ..components.errors import CheckpointUnavailableError, InputError, brief
from ..pipelines.serving.settings import Settings
from .overrides import CONTENT_KEYS, OPTION_KEYS

if TYPE_CHECKING:
    from ..pipelines.pipeline import Pipeline
    from ..pipelines.request import Request
    from ..pipelines.serving.app import Service

log = logging.getLogger(__name__)

PIPELINE_PARTS = ("model", "graph", "cache", "kernels", "sampler")  # and a codec, where it makes sound
REQUEST_KEYS = ("seed", "min_frames", "max_frames")
REQUEST_GROUPS = ("guidance", "score", "flow")
OUTPUT_KEYS = ("sample_rate", "trim_silence")  # those that are the request's too
CHECKPOINT_KEYS = {"model.checkpoint", "model.revision", "codec.checkpoint"}


def build(config: Mapping[str, Any], group: str, **arguments: Any) -> Any:
    """Instantiate one group of a resolved config."""
    node = config.get(group)
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise InputError(f"{group} is {brief(node)}. Choose one of its options; --help lists them.")
    # `instantiate` would expand "${...}" in a value a second time, so strings and live objects go round it.
    strings = {key: value for key, value in node.items() if isinstance(value, str) and not key.startswith("_")}
    others = {key: value for key, value in node.items() if key not in strings}
    factory = instantiate(others, _partial_=True, _convert_="all")
    accepted = inspect.signature(factory.func).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        _check_keys(group, node, accepted)
        if unwanted := arguments.keys() - accepted.keys():
            raise InputError(f"This {group} takes no {min(unwanted)}. Leave it out.")
    return factory(**strings, **arguments)


def build_pipeline(config: dict[str, Any], typed_keys: Collection[str]) -> "Pipeline":
    """The pipeline, not yet loaded. A demo whose default checkpoint can't be fetched gets random weights instead.

    `config` is changed to say so. `typed_keys` are the keys that the command line sets.
    """
    for key in (*PIPELINE_PARTS, *REQUEST_KEYS, "input", "device", "dtype", "batch"):
        if key not in config:
            raise InputError(f"The config has no {key}. Set it instead of deleting it.")
    try:
        return _build_pipeline(config)
    except CheckpointUnavailableError as error:
        if not _is_demo(config, typed_keys):
            raise
        log.warning("%s The demo carries on with random weights.", error)
        config["model"]["weights"] = "random"
        return _build_pipeline(config)


def build_requests(config: Mapping[str, Any], pipeline: "Pipeline", prompts: Mapping[str, str]) -> list["Request"]:
    """The checked request of `input`, or one for each of a task's own `prompts` with the other keys of `input`."""
    inputs, common = config["input"], _common_keys(config)

    def checked(inputs: dict[str, Any]) -> "Request":
        request = pipeline.request_from(inputs, **common)
        pipeline.check(request)
        return request

    if not prompts:
        return [checked(inputs)]
    for key in ("text", "text_file"):
        if inputs.get(key) is not None:
            raise InputError(f"Both task.prompts_file and input.{key} are set. Give one of them.")
    requests = []
    for origin, text in prompts.items():
        try:
            requests.append(checked(inputs | {"text": text}))
        except InputError as error:
            raise InputError(f"With {origin}: {error}") from None
    return requests


def build_service(config: dict[str, Any]) -> "Service":
    """What `task=serve` runs, not yet loaded. It never falls back to random weights."""
    build(config, "task")  # it names the extra that the import below needs
    from ..pipelines.serving.app import Service

    _check_keys("serve", config.get("serve"), inspect.signature(Settings).parameters)
    settings = Settings(**config["serve"])
    pipeline = build_pipeline(config, typed_keys=CHECKPOINT_KEYS)
    return Service(pipeline, settings, config["input"], _common_keys(config), config["batch"].get("rows"))


def _common_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a request that are not under `input`."""
    output = config.get("output", {})
    common = {key: config[key] for key in REQUEST_KEYS} | {key: output[key] for key in OUTPUT_KEYS if key in output}
    return common | {
        f"{group}_{key}": value for group in REQUEST_GROUPS for key, value in config.get(group, {}).items()
    }


def _build_pipeline(config: Mapping[str, Any]) -> "Pipeline":
    _check_keys("batch", config["batch"], ["rows"])
    # The model comes last, so that no download is started for a run that another setting rules out.
    parts = {group: build(config, group) for group in ("codec", *reversed(PIPELINE_PARTS)) if group in config}
    rows = config["batch"].get("rows")
    settings = {"device": config["device"], "dtype": config["dtype"], "rows": 1 if rows is None else rows}
    pipeline = build(config, "pipeline", **parts, **settings)
    _check_keys("input", config["input"], pipeline.input_keys)
    _check_keys("output", config.get("output", {}), ["path", *OUTPUT_KEYS] if pipeline.sample_rate else [])
    for group in REQUEST_GROUPS:
        _check_keys(group, config.get(group, {}), pipeline.grouped_keys.get(group, ()))
    return pipeline


def _check_keys(group: str, node: object, accepted: Collection[str]) -> None:
    known = ", ".join(f"{group}.{key}" for key in accepted) or "none"
    if not isinstance(node, Mapping):
        raise InputError(f"{group} is {brief(node)}. Set its keys instead: {known}.")
    for key in node:
        if key not in accepted and not key.startswith("_"):
            if owner := OPTION_KEYS.get(f"{group}.{key}"):
                raise InputError(f"{group}.{key} needs {group}={owner[0]}: {owner[1]}. Choose that, or drop the key.")
            raise InputError(f"{group}.{key} is no setting here. The keys are: {known}.")


def _is_demo(config: Mapping[str, Any], typed_keys: Collection[str]) -> bool:
    model = config["model"]
    return (
        model.get("checkpoint") == (model.get("dummy") or {}).get("checkpoint")
        and model.get("revision") is None
        and config.get("codec", {}).get("checkpoint") is None
        and config["task"].get("prompts_file") is None
        and CHECKPOINT_KEYS.isdisjoint(typed_keys)
        and isinstance(config["input"], Mapping)
        and all(value is None for key, value in config["input"].items() if f"input.{key}" in CONTENT_KEYS)
    )
