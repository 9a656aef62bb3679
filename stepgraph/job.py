"""One job of the command, from its config to its files and its W&B run."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepgraph.assemble import build, build_pipeline, build_requests
from stepgraph.components.errors import StepgraphError, check_flag
from stepgraph.components.tracking.run_folder import TRACE, RunFolder
from stepgraph.components.tracking.tracker import Tracker
from stepgraph.identity import Identity, content_of, digest_of

DRAW_KEYS = ("seed", "sampler")  # of a request; they change its tokens and not its work


def run_job(config: dict[str, Any], identity: Identity, output_dir: Path) -> None:
    started = time.perf_counter()
    folder = RunFolder(output_dir)
    identity.drop_unused_keys(config)
    check_flag("profile", config.get("profile"))
    chosen = build(config, "task")
    tracker: Tracker = build(config, "logger")
    if hasattr(chosen, "run_alone"):
        print(chosen.run_alone(output_dir, tracker))
        return
    # These import torch, which --help, a mistyped key and a report should not wait for.
    from stepgraph.pipelines.tasks import profile
    from stepgraph.pipelines.tasks.measure import Task
    from stepgraph.pipelines.tasks.record import files_of, result_of, summary_line, summary_of

    task: Task = chosen
    with build_pipeline(config, identity.typed_keys) as pipeline:
        requests = build_requests(config, pipeline, task.prompts)
        outcome = task.run(pipeline, requests, started)
        files, result = files_of(outcome), result_of(pipeline, outcome)
        if config["profile"]:
            stages = profile.time_stages(pipeline, outcome.saved.request, outcome.rows)
            result["stage_ms"] = {name: round(milliseconds, 4) for name, milliseconds in stages.items()}
            files[TRACE] = profile.trace(pipeline, outcome.saved.request, outcome.rows)
    inputs = [{key: value for key, value in vars(request).items() if key not in DRAW_KEYS} for request in requests]
    record = result | {"input_id": digest_of([task.name, inputs])} | identity.record(config)
    folder.save(files, record)
    print(summary_of(record, output_dir), flush=True)
    if logged := tracker.log(output_dir, record, content_of(config)):
        print(summary_line("W&B", logged), flush=True)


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
        from stepgraph.components.runtime.memory import free_workspaces

        with suppress(RuntimeError):  # a fault on the device fails every later call, and has been reported
            free_workspaces()
