"""Handing the command line to Hydra, and its jobs to `CommandJob`."""

import io
import logging
import os
import sys
import traceback
from contextlib import chdir
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..components.errors import StepgraphError, first_line
from ..components.terminal import say
from ..components.tracking.run_folder import unwritable
from .arguments import hydra_arguments
from .assemble import check_top_level
from .hydra_errors import explain_hydra_error
from .identity import Identity
from .job import CommandJob, leave_process_clean, record_failure
from .sweep import CarriedError, SweepCallback

log = logging.getLogger(__name__)

KNOWN_ERRORS = (StepgraphError, HydraException, OmegaConfBaseException, OSError)
NODE_DETAILS = "\n    full_key:"  # OmegaConf follows its message with these


def launch() -> None:
    """A failure with a known cause ends in one message. HYDRA_FULL_ERROR=1 shows its traceback instead."""
    arguments, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra hands errors on instead of printing them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path in another script must not fail a finished run
    try:
        sys.argv = [arguments[0], *hydra_arguments(arguments[1:])]
        _run_hydra()
    except KNOWN_ERRORS as error:
        if full_error == "1":
            raise
        say(f"error: {_explain(error)}", sys.stderr)
        sys.exit(1)
    finally:
        sys.argv = arguments
        if full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = full_error
        SweepCallback.finish()


def _run_hydra() -> None:
    try:
        _hydra_main()
    except CarriedError as failure:
        raise failure.error from failure.error.__cause__
    except (ValueError, RuntimeError) as error:
        # Optuna's sweeper raises these at its end: if every trial failed, or if the last trial of a grid did.
        if not isinstance(error, KNOWN_ERRORS):
            SweepCallback.check_trials()
        raise
    SweepCallback.check_trials()


def _explain(error: Exception) -> str:
    if isinstance(error, HydraException):
        return explain_hydra_error(error, sys.argv[1:]).split(NODE_DETAILS)[0]
    if isinstance(error, OmegaConfBaseException):
        return str(error).split(NODE_DETAILS)[0].strip()
    if isinstance(error, OSError):  # outside a job it is Hydra's, making the folder or saving the config in it
        return str(unwritable(error.filename or "the run's folder", error))
    return str(error)


@hydra.main(config_path="pkg://stepgraph.conf", config_name="config", version_base="1.3")
def _hydra_main(composed: DictConfig) -> object:
    job = HydraConfig.get()
    identity, output_dir = Identity(job), Path(job.runtime.output_dir)
    config: Any = {}
    objective = None
    try:
        config = OmegaConf.to_container(composed, resolve=True)  # once: a second pass would expand users' text
        check_top_level(config, repr([composed, job.run, job.sweep, job.launcher]))
        with chdir(job.runtime.cwd):  # paths are from where the command was typed, also under hydra.job.chdir
            objective = CommandJob(config, identity, output_dir).run()
        reason = None
    except Exception as error:
        failure = StepgraphError(f"The system refused an operation: {error}") if isinstance(error, OSError) else error
        known = isinstance(failure, KNOWN_ERRORS)
        if not identity.in_sweep:
            raise CarriedError(failure) from None
        if not known:
            traceback.print_exc()
        reason = _explain(failure) if known else f"{type(error).__name__}: {first_line(error)}"
        del failure
    if not identity.in_sweep:
        return objective
    # Hydra keeps a job's error, and every tensor in its traceback, for the rest of the sweep. So it gets a new one.
    leave_process_clean()
    if reason is not None:
        log.warning("Job %s failed: %s", job.job.num, reason)  # Hydra goes on, and reports only the first
        record_failure(config, identity, output_dir, reason)
        raise StepgraphError(reason)
    return objective
