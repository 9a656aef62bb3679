"""One job of the command: its config, as the parts that a task asks for."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..components.errors import CheckpointUnavailableError, InputError, StepgraphError
from ..components.files import user_path
from ..components.runtime.early_start import start_gpu_early
from ..components.tracking.run_folder import RunFolder
from ..components.tracking.tracker import Content, Tracker
from ..components.validation import validate
from ..pipelines.tasks.base import Task
from ..pipelines.tasks.prompt_sets import OWN_SETS, Prompts
from .assemble import build, build_pipeline, build_requests, common_keys
from .demo import demo_options, is_demo
from .identity import Identity, content_of, digest_of
from .keys import flatten
from .overrides import FILE_KEYS
from .resuming import finished_result, job_id
from .served import served_models

if TYPE_CHECKING:
    from ..components.kernels.steps import KernelChoice
    from ..pipelines.contract.request import Request
    from ..pipelines.pipeline import Pipeline
    from ..pipelines.serving.card import ModelSource
    from ..pipelines.serving.settings import Settings
    from ..pipelines.streams.prepared import PreparedRequest

RUN_IN_THIS_PROCESS = ("generate", "play", "benchmark", "evaluate")  # the tasks that are sure to load a model here
EFFECT_KEYS = [
    f"output.{name}" for name in ("speed", "loudness", "rms", "peak", "room_tone", "seconds", "split", "margins")
]
SAMPLING_KEYS = ("seed", "sampler", "guidance_")  # those of a request that begin so are how it draws, not what it says


class CommandJob:
    """A task's `Job`."""

    def __init__(self, config: dict[str, Any], identity: Identity, folder: Path) -> None:
        self.started = time.perf_counter()
        self.config = config
        self.folder = folder
        self.shared_folder = folder.parents[1] if identity.has_usual_folder else None
        self.in_sweep = identity.in_sweep
        self.is_silent = False
        self._identity = identity
        self._job_id: str | None = None

    def run(self) -> object:
        RunFolder(self.folder)  # one that can't be written is refused before any work
        self._identity.drop_unused_keys(self.config)
        validate("profile", self.config.get("profile"), bool)
        if self._identity.choices.get("task") in RUN_IN_THIS_PROCESS:
            start_gpu_early(self.config.get("device"))
        task: Task = build(self.config, "task")
        for key, value in flatten(self.config):
            if key in EFFECT_KEYS and value is not None and not hasattr(task, "applies_effects"):
                raise InputError(f"{key} is for task=generate and task=batch. Leave it out.")
        return task.run(self)

    def tracker(self) -> Tracker:
        return build(self.config, "logger")

    def kernels(self) -> "KernelChoice":
        return build(self.config, "kernels")

    def resumed(self, prompts: Prompts) -> dict[str, Any] | None:
        if not self.in_sweep:
            return None
        self._job_id = job_id(self.config, dict(prompts))
        if (result := finished_result(self.folder, self._job_id)) is not None:
            record = self._identity.record(self.config)
            RunFolder(self.folder).adopt(record["sweep"], record["name"])
        return result

    def pipeline(self, *, small_model: bool = False, random_weights: bool = False) -> "Pipeline":
        config = self.config
        try:
            return build_pipeline(config)
        except CheckpointUnavailableError as error:
            small_model = small_model and "demo" in config
            if not (small_model or random_weights) or not is_demo(config, self._identity.typed_keys):
                raise
            reason, self._job_id = str(error), None  # a later sweep tries the real checkpoint again
        if small_model:
            smaller = config | demo_options(config, self._identity.typed_keys)
            try:
                pipeline = build_pipeline(smaller)
            except CheckpointUnavailableError:
                if not random_weights:
                    raise
            else:
                config |= smaller
                self._identity.choices |= config["demo"]
                name, text = config["demo"]["model"], pipeline.model.demo({})["text"]
                notice = f"The demo speaks with model={name}, since its usual model is not available. It says: {text}"
                pipeline.notices.append(f"{notice}\n  {reason}")
                return pipeline
        config["model"]["weights"], self.is_silent = "random", True
        pipeline = build_pipeline(config)
        notice = "The demo only times the pipeline on random weights, since its model is not available."
        pipeline.notices.append(f"{notice} It writes no output.\n  {reason}")
        return pipeline

    def requests(self, pipeline: "Pipeline", prompts: Prompts) -> list["PreparedRequest"]:
        return build_requests(self.config, pipeline, prompts)

    def request(self, pipeline: "Pipeline", fields: Mapping[str, Any]) -> "Request":
        common = common_keys(self.config, pipeline)
        inputs = self.config["input"] | {key: value for key, value in fields.items() if key not in common}
        return pipeline.request_from(inputs, **{key: fields.get(key, value) for key, value in common.items()})

    def pipeline_maker(self, changes: Mapping[str, Any]) -> Callable[[], "Pipeline"]:
        return partial(build_pipeline, deepcopy({**self.config, **changes}))

    def served_models(self) -> tuple[list["ModelSource"], "Settings"]:
        return served_models(self.config, self._identity.quoted_overrides)

    def output_path(self) -> Path | None:
        return chosen_path(self.config, self.folder if self.in_sweep else None)

    def identity_of(self, task: str, requests: Sequence["Request"]) -> dict[str, Any]:
        from ..pipelines.tasks.migrations import released_input_id

        chosen = [_without_sampling(request.chosen_fields()) for request in requests]
        return {
            "input_id": digest_of([task, chosen]),
            "released_input_id": released_input_id(task, (_without_sampling(vars(request)) for request in requests)),
            "job_id": self._job_id,
        } | self._identity.record(self.config)

    def content(self) -> Content:
        return users_content(self.config)


def _without_sampling(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not name.startswith(SAMPLING_KEYS)}


def users_content(config: Mapping[str, Any]) -> Content:
    """A run has none of the user's if it says a demo, or one of the package's prompt sets, in a model's own voice."""
    values, task = content_of(config), config["task"]
    for key in ("prompts_file", "requests_file", "output_dir"):
        if task.get(key) not in (None, *OWN_SETS):
            values[f"task.{key}"] = task[key]
    inputs = [*(value for key, value in values.items() if key != "output.path"), task.get("midi_port")]
    return Content(values, is_private=any(value is not None for value in inputs))


def record_failure(config: dict[str, Any], identity: Identity, output_dir: Path, reason: str) -> None:
    """For a sweep's report and its W&B group. Whatever failed the job may fail this too, and has been said."""
    record = identity.record(config) | {"error": reason}
    with suppress(StepgraphError):
        RunFolder(output_dir).save_failure(record)
    with suppress(Exception):
        build(config, "logger").log(output_dir, record, users_content(config))


def leave_process_clean() -> None:
    """So that a sweep's next job starts with the memory that the first did."""
    if "torch" in sys.modules:
        from ..components.runtime.memory import free_workspaces

        with suppress(RuntimeError):  # a fault on the device fails every later call, and has been reported
            free_workspaces()


def chosen_path(config: Mapping[str, Any], job_folder: Path | None) -> Path | None:
    """A sweep's jobs would overwrite one another's, so each puts its file in its `job_folder`."""
    typed = config.get("output", {}).get("path")
    if typed is None:
        return None
    path = user_path("output.path", typed)
    path = path if job_folder is None else job_folder / path.name
    for key, value in config["input"].items():
        with suppress(OSError):
            if f"input.{key}" in FILE_KEYS and value and path.samefile(user_path(f"input.{key}", value)):
                raise InputError(f"output.path is '{typed}', the same file as input.{key}. Pick another path.")
    return path
