"""Reading run folders back."""

import json
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from ....components.errors import first_line
from ....components.tracking.run_folder import ADOPTION, CODES, FAILURE, FORMAT_VERSION, RESULT, UTTERANCES
from ....components.tracking.tracker import QUALITY_KEYS
from ....components.tracking.utterances import Utterance, read_utterances

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Run:
    """The keys of `result.json` or `failure.json` that a comparison uses. Any that a file lacks stay blank."""

    folder: Path
    task: str = ""
    name: str = ""
    sweep: str = ""
    error: str | None = None
    overrides: list[str] = field(default_factory=list)
    preset: list[str] = field(default_factory=list)  # what the user's own experiment set, as overrides
    flags: list[str] = field(default_factory=list)  # of the command, that find its config
    settings: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)  # only those that it has
    repeats: list[float] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    pipeline: str = ""
    checkpoint: str = ""
    weights: str = ""
    weights_id: str = ""
    input_id: str = ""
    released_input_id: str = ""  # the `input_id` that earlier releases gave the same input
    device_name: str = ""
    dtype: str = ""
    quantize: str = ""
    graph: str = ""
    cache: str = ""
    kernels: str = ""
    rows: int = 1
    seed: int = 0
    frames: int = 0
    prompt_positions: int = 0
    codes: np.ndarray | None = None
    utterances: list[Utterance] = field(default_factory=list)

    @property
    def cost(self) -> float:
        """Milliseconds for a frame of one row, so that batches of any size rank by throughput."""
        if self.task == "evaluate" and "frames_per_s" in self.metrics:  # its rows end at different times
            return 1e3 / self.metrics["frames_per_s"]
        return self.metrics.get("ms_per_frame", math.inf) / self.rows

    @property
    def is_lossy(self) -> bool:
        """By design, and not only by rounding."""
        return bool(self.quantize) or self.has_int8_cache or self.cache == "windowed"

    @property
    def imitates_capture(self) -> bool:
        """Whether the run was on a CPU, where its graph policy says nothing of its speed on a GPU."""
        return self.device_name == "CPU"

    @property
    def has_int8_cache(self) -> bool:
        """Whether the run rounded its keys and values to int8."""
        return self.settings.get("cache.dtype") == "int8"


def find_runs(roots: Sequence[Path]) -> list[Run]:
    """Each once, in the order of `roots`, and below each in the order of the jobs' numbers."""
    folders = {folder.resolve(): folder for root in roots for folder in _run_folders(root)}
    runs = [_read_run(folder) for folder in folders.values()]
    adopted = {run.released_input_id: run.input_id for run in runs if run.released_input_id}
    for run in runs:
        run.input_id = adopted.get(run.input_id, run.input_id)
    return runs


def _run_folders(root: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(root):
        children[:] = sorted((name for name in children if name != "wandb" and name[0] != "."), key=_natural_order)
        if RESULT in files or FAILURE in files:
            yield Path(folder)


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def _read_run(folder: Path) -> Run:
    path = folder / FAILURE if (folder / FAILURE).is_file() else folder / RESULT  # a success removes a failure
    try:
        run = _from_record(folder, json.loads(path.read_bytes()))
        if run.error is None and (folder / ADOPTION).is_file():
            adopted = _from_record(folder, json.loads((folder / ADOPTION).read_bytes()))
            run.sweep, run.name = adopted.sweep, adopted.name
    except (OSError, ValueError) as error:
        log.warning("%s can't be read (%s), so the run is listed as failed.", path, first_line(error))
        return Run(folder, error=f"{path.name} can't be read: {first_line(error)}")
    if run.error is None:
        try:
            codes = np.load(folder / CODES)
            run.codes = codes if codes.ndim == 2 else None
        except (OSError, ValueError, EOFError):
            log.warning("%s can't be read, so the run's tokens are not compared.", folder / CODES)
        try:
            run.utterances = read_utterances(folder / UTTERANCES) if run.task == "evaluate" else []
        except (OSError, ValueError) as error:
            log.warning(
                "%s can't be read (%s), so its sentences are not shown.", folder / UTTERANCES, first_line(error)
            )
    return run


def _from_record(folder: Path, record: Any) -> Run:
    version = record.get("format_version") if isinstance(record, dict) else None
    if type(version) is not int:
        raise ValueError("it is not stepgraph's")
    if version > FORMAT_VERSION:
        raise ValueError(f"its format is {version}, and this release reads up to {FORMAT_VERSION}; upgrade stepgraph")
    run = Run(folder)
    for key in (item.name for item in fields(Run) if item.name not in ("folder", "codes", "utterances")):
        value, blank = record.get(key), getattr(run, key)
        if value is not None and not isinstance(value, str if blank is None else type(blank)):
            raise ValueError(f"its {key} is of the wrong type")
        setattr(run, key, blank if value is None else value)
    run.metrics = {key: value for key, value in run.metrics.items() if _is_figure(value, key in QUALITY_KEYS)}
    run.repeats, run.rows = list(filter(_is_figure, run.repeats)), max(run.rows, 1)
    run.overrides, run.preset, run.flags = (list(map(str, items)) for items in (run.overrides, run.preset, run.flags))
    return run


def _is_figure(value: object, may_be_zero: bool = False) -> bool:
    return isinstance(value, int | float) and math.isfinite(value) and (value > 0 or may_be_zero)
