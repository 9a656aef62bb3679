"""One job of the command, from its config to its files and its W&B run."""

import logging
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..components.audio.export import check_export, export
from ..components.errors import InputError, StepgraphError, check_flag
from ..components.terminal import say
from ..components.tracking.run_folder import AUDIO, TRACE, RunFolder
from ..components.tracking.tracker import Tracker
from .assemble import build, build_pipeline, build_requests, build_service
from .identity import Identity, content_of, digest_of
from .output import chosen_path

if TYPE_CHECKING:
    from ..pipelines.pipeline import Pipeline
    from ..pipelines.tasks.measure import Task

log = logging.getLogger(__name__)

DRAW_KEYS = ("seed", "sampler", "guidance_")  # those of a request that begin so are how it draws, not what it says


def run_job(config: dict[str, Any], identity: Identity, output_dir: Path) -> None:
    started = time.perf_counter()
    folder = RunFolder(output_dir)
    identity.drop_unused_keys(config)
    check_flag("profile", config.get("profile"))
    chosen = build(config, "task")
    if hasattr(chosen, "serve"):
        if identity.in_sweep:
            raise InputError("task=serve runs until it is stopped, so it can't be swept. Leave out -m and experiment.")
        chosen.serve(build_service(config))
        return
    tracker: Tracker = build(config, "logger")
    if hasattr(chosen, "run_alone"):
        say(chosen.run_alone(output_dir, tracker))
        return
    with build_pipeline(config, identity.typed_keys) as pipeline:
        path = chosen_path(config, output_dir if identity.in_sweep else None)
        if hasattr(chosen, "run_unloaded"):
            say(chosen.run_unloaded(pipeline, config["input"], output_dir, path))
            return
        record = _run_task(chosen, pipeline, config, identity, folder, path, started)
    _announce(record, output_dir, path, tracker, content_of(config))
    if record["finish_reason"] == "cancelled" and (
        identity.in_sweep or not getattr(chosen, "ends_by_interrupt", False)
    ):
        raise KeyboardInterrupt


def _run_task(
    task: "Task",
    pipeline: "Pipeline",
    config: dict[str, Any],
    identity: Identity,
    folder: RunFolder,
    path: Path | None,
    started: float,
) -> dict[str, Any]:
    """Returns the record that it saved."""
    # These import torch, which --help, a mistyped key and a report should not wait for.
    from ..pipelines.tasks import profile
    from ..pipelines.tasks.record import files_of, result_of
    from ..pipelines.tasks.writer import OutputWriter

    requests = build_requests(config, pipeline, task.prompts)
    rate = pipeline.rate_of(requests[0])
    if path is not None:
        check_export("output.path", path, rate)
    if config["batch"].get("rows") is None:
        config["batch"]["rows"] = 1 if task.prompts else pipeline.fit_rows(requests[0])
    if len(requests) == 1:
        pipeline.fit_cache(requests[0])
    with OutputWriter(folder.path, rate, pipeline.codebooks, pipeline.channels) as writer:
        outcome = task.run(pipeline, requests, writer, started)
        files, result = files_of(outcome, writer), result_of(pipeline, outcome, writer)
        if config["profile"] and result["finish_reason"] != "cancelled":
            stages = profile.time_stages(pipeline, outcome.saved.request, outcome.rows)
            result["stage_ms"] = {name: round(milliseconds, 4) for name, milliseconds in stages.items()}
            files[TRACE] = profile.trace(pipeline, outcome.saved.request, outcome.rows)
        inputs = [
            {key: value for key, value in vars(request).items() if not key.startswith(DRAW_KEYS)}
            for request in requests
        ]
        record = result | {"input_id": digest_of([task.name, inputs])} | identity.record(config)
        folder.save(files, record)
    return record


def _announce(
    record: dict[str, Any], folder: Path, path: Path | None, tracker: Tracker, content: dict[str, Any]
) -> None:
    """The run is saved by now, so a failure here loses nothing."""
    from ..pipelines.tasks.record import summary_line, summary_of

    say(summary_of(record, folder))
    if path is not None and record["audio_seconds"]:
        export(folder / AUDIO, path)
        say(summary_line("copy", str(path)))
    elif path is not None:
        log.warning("The run made no sound, so %s was not written.", path)
    if logged := tracker.log(folder, record, content):
        say(summary_line("W&B", logged))


def record_failure(config: dict[str, Any], identity: Identity, output_dir: Path, reason: str) -> None:
    """For a sweep's report and its W&B group. Whatever failed the job may fail this too, and has been said."""
    record = identity.record(config) | {"error": reason}
    with suppress(StepgraphError):
        RunFolder(output_dir).save_failure(record)
    with suppress(Exception):
        build(config, "logger").log(output_dir, record, content_of(config))


def leave_process_clean() -> None:
    """So that a sweep's next job starts with the memory that the first did."""
    if "torch" in sys.modules:
        from ..components.runtime.memory import free_workspaces

        with suppress(RuntimeError):  # a fault on the device fails every later call, and has been reported
            free_workspaces()
