"""From a composed config to the objects it describes."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from ..components.errors import InputError, brief
from ..pipelines.contract.request import OUTPUT_FIELDS, Mark
from ..pipelines.tasks.prompt_sets import Prompts
from .keys import flatten, options_of, top_level_keys, unread_key
from .overrides import OPTION_KEYS, REQUEST_GROUPS, declare
from .targets import TARGET, missing_target, parameters_of, unlocated_target

if TYPE_CHECKING:
    from ..pipelines.pipeline import Pipeline
    from ..pipelines.streams.prepared import PreparedRequest

PIPELINE_PARTS = ("model", "graph", "cache", "kernels", "sampler")  # and a codec, where it makes sound
REQUEST_KEYS = ("seed", "min_frames", "max_frames")


def check_top_level(config: Mapping[str, Any], unresolved: str) -> None:
    """Refuse a key that belongs to no group, unless the `unresolved` config has an interpolation that reads it."""
    unknown = config.keys() - top_level_keys() | ({"serve"} & config.keys() if not _serves(config) else set())
    if dotted := next((key for key in sorted(unknown) if "." in key), None):
        raise InputError(
            f"A file in the config folder has the key `{dotted}`, and Hydra reads no dots in a key there. "
            "Nest the key under its group. An experiment that is given by its path may have dots."
        )
    for key, _ in flatten({key: config[key] for key in sorted(unknown)}):
        if not re.search(rf"\$\{{(?:[\w.]+:)?\.*{re.escape(key.partition('.')[0])}\b", unresolved):
            raise unread_key(key)


def _serves(config: Mapping[str, Any]) -> bool:
    return isinstance(task := config.get("task"), Mapping) and str(task.get("_target_")).endswith("Serve")


def build(config: Mapping[str, Any], group: str, **arguments: Any) -> Any:
    """Instantiate one group of a resolved config."""
    node = config.get(group)
    if not isinstance(node, Mapping):
        raise InputError(f"{group} is {brief(node)}. Choose one of its options; --help lists them.")
    if TARGET not in node:
        raise missing_target(group, node)
    # `instantiate` would expand "${...}" in a value a second time, so strings and live objects go round it.
    strings = {key: value for key, value in node.items() if isinstance(value, str) and not key.startswith("_")}
    others = {key: value for key, value in node.items() if key not in strings}
    try:
        factory = instantiate(others, _partial_=True, _convert_="all")
    except InstantiationException as error:
        raise unlocated_target(group, error) from error.__cause__
    if (named := parameters_of(factory.func, is_given_parts=bool(arguments))) is not None:
        check_keys(group, node, named)
    return factory(**strings, **arguments)


def build_pipeline(config: Mapping[str, Any]) -> "Pipeline":
    """Not yet loaded."""
    for key in (*PIPELINE_PARTS, *REQUEST_KEYS, "input", "device", "dtype", "batch"):
        if key not in config:
            raise InputError(f"The config has no {key}. Set it instead of deleting it.")
    check_keys("batch", config["batch"], ["rows"])
    # The model comes last, so that no download is started for a run that another setting rules out.
    parts = {group: build(config, group) for group in ("codec", *reversed(PIPELINE_PARTS)) if group in config}
    rows = config["batch"].get("rows")
    settings = {"device": config["device"], "dtype": config["dtype"], "rows": 1 if rows is None else rows}
    pipeline = build(config, "pipeline", **parts, **settings)
    declare(kind := pipeline.model.request_type)
    of_files = [f"output.{name}" for name in options_of("output")["sound"]["output"]] if pipeline.sample_rate else []
    keys = [key.partition(".") for key in dict.fromkeys((*of_files, *kind.command_keys()))]
    for group in dict.fromkeys(("input", "output", *kind.groups, *REQUEST_GROUPS)):
        check_keys(group, config.get(group, {}), [name for owner, _, name in keys if owner == group])
    return pipeline


def build_requests(config: Mapping[str, Any], pipeline: "Pipeline", prompts: Prompts) -> list["PreparedRequest"]:
    """Return the planned request of `input`, or one for each of a task's `prompts` with the other keys of that."""
    inputs, common = config["input"], common_keys(config, pipeline)

    def checked(inputs: dict[str, Any]) -> "PreparedRequest":
        return pipeline.prepare(pipeline.request_from(inputs, **common))

    if not prompts:
        return [checked(inputs)]
    if "input.text" not in (keys := pipeline.model.request_type.command_keys()):
        own = [key for key, marks in keys.items() if Mark.TEXT in marks]
        raise InputError(
            f"task.prompts_file is for speech and text. For pipeline={pipeline.name}, sweep {' or '.join(own)}."
        )
    for key in ("text", "text_file"):
        if inputs.get(key) is not None:
            raise InputError(f"Both task.prompts_file and input.{key} are set. Give one of them.")
    requests = []
    for origin, fields in prompts.items():
        try:
            requests.append(checked(inputs | {key: value for key, value in fields.items() if f"input.{key}" in keys}))
        except InputError as error:
            raise InputError(f"With {origin}: {error}") from None
    return requests


def common_keys(config: Mapping[str, Any], pipeline: "Pipeline") -> dict[str, Any]:
    """Those of a request that are not under `input`."""
    output, groups = config.get("output", {}), pipeline.model.request_type.groups
    common = {key: config[key] for key in REQUEST_KEYS} | {key: output[key] for key in OUTPUT_FIELDS if key in output}
    return common | {f"{group}_{key}": value for group in groups for key, value in config.get(group, {}).items()}


def check_keys(group: str, node: object, accepted: Collection[str]) -> None:
    known = ", ".join(f"{group}.{key}" for key in accepted) or "none"
    if not isinstance(node, Mapping):
        raise InputError(f"{group} is {brief(node)}. Set its keys instead: {known}.")
    for key in node:
        if key not in accepted and not key.startswith("_"):
            if owner := OPTION_KEYS.get(f"{group}.{key}"):
                raise InputError(f"{group}.{key} needs {group}={owner[0]}: {owner[1]}. Choose that, or drop the key.")
            raise unread_key(f"{group}.{key}", [f"{group}.{name}" for name in accepted])
