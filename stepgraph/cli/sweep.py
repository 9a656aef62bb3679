"""What Hydra leaves to us in a multirun: telling each job what varies, and the report at the end."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from ..components.errors import StepgraphError
from ..components.terminal import say
from ..components.tracking.tracker import Content, Tracker
from .assemble import build
from .overrides import CONTENT_KEYS, OPTION_KEYS, literal, may_have

log = logging.getLogger(__name__)


class CarriedError(BaseException):
    """Carries an error past Hydra, which would add a message of its own to an `Exception`, or only warn of it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class SweepCallback(Callback):
    """It hands its findings to the jobs as overrides of its own node, which every launcher passes on.

    Hydra calls nothing at the end of a sweep that had a failure or an interrupt, so the command calls `finish`.
    """

    _running: ClassVar[list[tuple[Path, str, int, DictConfig]]] = []  # folder, name, number of jobs, config

    def __init__(self, *, name: str | None = None, varies: object = (), spared: object = ()) -> None:
        """The sweep's name; the keys that it varies; the `OPTION_KEYS` whose option is among those it sweeps."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            choices = _choices(config)
        except HydraException:
            return  # the sweeper is about to report it
        folder = Path(config.hydra.sweep.dir).absolute()
        _refuse_others_files(folder)
        unique = OmegaConf.select(config, "hydra.callbacks.sweep.name")
        name = folder.name if unique in folder.name else f"{folder.name}-{unique}"
        varies = [key for key, values in choices.items() if len(values) != 1]
        spared = [key for key in OPTION_KEYS if any(may_have(each, key) for each in choices.get(key.split(".")[0], ()))]
        told = {"name": literal(name), "varies": _listed(varies), "spared": _listed(spared)}
        with read_write(config.hydra):
            config.hydra.overrides.hydra.extend([f"hydra.callbacks.sweep.{key}={value}" for key, value in told.items()])
        _let_a_search_outlive_failures(config)
        planned = config.hydra.sweeper.get("n_trials") or math.prod(map(len, choices.values()))
        self._running[:] = [(folder, name, planned, config)]

    @classmethod
    def check_trials(cls) -> None:
        """A search goes on past failed trials and then raises nothing, so this gives it a sweep's exit status."""
        if not cls._running:
            return
        from ..pipelines.tasks.sweeps.runs import find_runs

        folder, name, _, _ = cls._running[-1]
        runs = [run for run in find_runs([folder]) if run.sweep == name]
        errors = [run.error for run in runs if run.error]
        if errors:
            raise StepgraphError(f"{len(errors)} of the {len(runs)} trials failed. The first said: {errors[0]}")

    @classmethod
    def finish(cls) -> None:
        """Report on the sweep that this process began, if any. Runs of an earlier one in its folder are left out."""
        if not cls._running:
            return
        from ..pipelines.tasks.sweeps.publish import publish
        from ..pipelines.tasks.sweeps.runs import find_runs

        folder, name, planned, config = cls._running.pop()
        try:
            if runs := [run for run in find_runs([folder]) if run.sweep == name]:
                say("\n" + publish(runs, folder, planned=planned, log=partial(_log_sweep, config, folder, name)))
        except StepgraphError as error:
            log.warning("The sweep has no report: %s task=report rebuilds it.", error)


def _refuse_others_files(folder: Path) -> None:
    if not folder.exists():
        return
    from ..pipelines.tasks.sweeps.publish import refuse_others_files

    try:
        refuse_others_files(folder, "hydra.sweep.dir")
    except StepgraphError as error:
        raise CarriedError(error) from None


def _let_a_search_outlive_failures(config: DictConfig) -> None:
    """By default, Optuna's sweeper stops at the first trial that fails. A limit that the user has set stays."""
    typed: Any = OmegaConf.to_container(config.hydra.overrides.hydra, resolve=False)
    is_typed = any("max_failure_rate" in override for override in typed)
    if config.hydra.sweeper.get("max_failure_rate") == 0 and not is_typed:
        with read_write(config.hydra):
            config.hydra.sweeper.max_failure_rate = 1.0


def _log_sweep(config: DictConfig, folder: Path, name: str, rows: Sequence[Mapping[str, Any]]) -> str | None:
    """`config` has no value for a key that is swept, so only its logger is read."""
    tracker: Tracker = build({"logger": OmegaConf.to_container(config.logger, resolve=True)}, "logger")
    return tracker.log_sweep(folder, name, rows, Content(dict.fromkeys([*CONTENT_KEYS, "task.prompts_file"]), True))


def _listed(keys: list[str]) -> str:
    return f"[{','.join(map(literal, keys))}]"


def _choices(config: DictConfig) -> dict[str, list[str]]:
    """The values of each key, from a preset and from the command line. A continuous range lists none."""
    sweeper: Any = OmegaConf.to_container(config.hydra.sweeper, resolve=False)
    typed: Any = OmegaConf.to_container(config.hydra.overrides.task, resolve=False)
    lines = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()] + typed
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())  # for glob(*)
    return {override.key_or_group: _values(override) for override in parser.parse_overrides(lines)}


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.value())]
    if override.is_choice_sweep() or override.is_range_sweep():
        return list(override.sweep_string_iterator())
    return []
