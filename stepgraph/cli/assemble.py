"""From a composed config to the objects it describes."""

import inspect
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from hydra.utils import instantiate

from ..components.errors import InputError, brief
from ..pipelines.contract.request import OUTPUT_FIELDS, Mark
from ..pipelines.tasks.prompt_sets import Prompts
from .keys import flatten, options_of, top_level_keys, unread_key
from .overrides import OPTION_KEYS, REQUEST_GROUPS, declare

if TYPE_CHECKING:
    from ..pipelines.pipeline import Pipeline
    from ..pipelines.streams.prepared import PreparedRequest

PIPELINE_PARTS = ("model", "graph", "cache", "kernels", "sampler")  # and a codec, where it makes sound
REQUEST_KEYS = ("seed", "min_frames", "max_frames")


def check_top_level(config: Mapping[str, Any], unresolved: str) -> None:
    """Refuse a key that belongs to no group, unless the `unresolved` config has an interpolation that reads it."""
    unknown = config.keys() - top_level_keys() | ({"serve"} & config.keys() if not _serves(config) else set())
    for key, _ in flatten({key: config[key] for key in sorted(unknown)}):
        if not re.search(rf"\$\{{(?:[\w.]+:)?\.*{re.escape(key.partition('.')[0])}\b", unresolved):
            raise unread_key(key)


def _serves(config: Mapping[str, Any]) -> bool:
    return isinstance(task := config.get("task"), Mapping) and str(task.get("_target_")).endswith("Serve")


def build(config: Mapping[str, Any], group: str, **arguments: Any) -> Any:
    """Instantiate one group of a resolved config."""
    node = config.get(group)
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise InputError(f"{group} is {brief(node)}. Choose one of its options; --help lists them.")
    # `instantiate` would expand "${...}" in a value a second time, so strings and live objects go round it.
    strings = {key: value for key, value in node.items() if isinstance(value, str) and not key.startswith("_")}
    others = {key: value for key, value in node.items() if key not in strings}
    factory = instantiate(others, _partial_=True, _convert_="all")
    if (named := _parameters_of(factory.func, is_given_parts=bool(arguments))) is not None:
        check_keys(group, node, named)
    return factory(**strings, **arguments)


def _parameters_of(factory: Any, is_given_parts: bool) -> list[str] | None:
    """None if it takes any. A class hands its `**options` to its base, but a pipeline's are the parts it is given."""
    named: dict[str, None] = {}
    for owner in getattr(factory, "__mro__", [factory, object])[:-1]:
        parameters = inspect.signature(owner).parameters.values()
        own = [parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
        named |= dict.fromkeys(own)
        if len(own) == len(parameters) or is_given_parts:
            return list(named)
    return None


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
