"""The `stepgraph` command."""

import io
import logging
import os
import secrets
import sys
import time
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stepgraph.components.errors import StepgraphError
from stepgraph.components.tracking.run_folder import RunFolder, unwritable
from stepgraph.components.tracking.tracker import Tracker
from stepgraph.overrides import MISSING_RESOLVER, quote_overrides

log = logging.getLogger(__name__)

KNOWN_ERRORS = (StepgraphError, HydraException, OmegaConfBaseException, OSError)

OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)
OmegaConf.register_new_resolver(MISSING_RESOLVER, lambda: "???", replace=True)


def main() -> None:
    """A failure with a known cause ends in one message. HYDRA_FULL_ERROR=1 shows its traceback instead."""
    arguments, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra hands errors on instead of printing them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path in another script must not fail a finished run
    try:
        sys.argv = [arguments[0], *quote_overrides(arguments[1:])]
        _launch()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
    except KNOWN_ERRORS as error:
        if full_error == "1":
            raise
        print(f"error: {_explain(error)}", file=sys.stderr)
        sys.exit(1)
    finally:
        sys.argv = arguments
        if full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = full_error


class _JobFailed(BaseException):
    """Carries a lone job's error past Hydra, which would add a message of its own to any `Exception`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _launch() -> None:
    try:
        _hydra_main()
    except _JobFailed as failure:
        raise failure.error from failure.error.__cause__


def _explain(error: Exception) -> str:
    if isinstance(error, HydraException | OmegaConfBaseException):
        # Hydra follows its message with its search path, and OmegaConf with its node's types.
        return str(error).split("Config search path:")[0].split("\n    full_key:")[0].strip()
    if isinstance(error, OSError):  # outside a job it is Hydra's, making the folder or saving the config in it
        return str(unwritable(error.filename or "the run's folder", error))
    return str(error)


@hydra.main(config_path="pkg://stepgraph.conf", config_name="config", version_base="1.3")
def _hydra_main(composed: DictConfig) -> None:
    job = HydraConfig.get()
    typed: Any = OmegaConf.to_container(job.overrides.task, resolve=False)
    typed_keys = {override.partition("=")[0].lstrip("+") for override in typed}
    try:
        config: Any = OmegaConf.to_container(composed, resolve=True)  # once: a second pass would expand users' text
        _run_job(config, typed_keys, Path(job.runtime.output_dir))
    except KNOWN_ERRORS as error:
        failure = StepgraphError(f"The system refused an operation: {error}") if isinstance(error, OSError) else error
        if job.mode != RunMode.MULTIRUN:
            raise _JobFailed(failure) from None
        log.warning("Job %s failed: %s", job.job.num, _explain(failure))  # Hydra goes on, and reports only the first
        raise failure from None


def _run_job(config: dict[str, Any], typed_keys: set[str], output_dir: Path) -> None:
    started = time.perf_counter()
    folder = RunFolder(output_dir)
    # These import torch, which --help and a mistyped key should not wait for.
    from stepgraph.assemble import build, build_pipeline, build_request
    from stepgraph.pipelines.tasks.measure import Task
    from stepgraph.pipelines.tasks.record import result_of, summary_line, summary_of

    task: Task = build(config, "task")
    tracker: Tracker = build(config, "logger")
    with build_pipeline(config, typed_keys) as pipeline:
        request = build_request(config, pipeline)
        outcome = task.run(pipeline, request, started)
        result = result_of(task.name, pipeline, request, outcome)
    generation = outcome.generation
    folder.save(generation.audio, generation.sample_rate, generation.codes, result)
    print(summary_of(result, output_dir), flush=True)

    for group in ("model", "codec"):
        config[group].pop("stand_in", None)  # sizes that say nothing about this run
    if logged := tracker.log(output_dir, config, result):
        print(summary_line("W&B", logged))
