"""`task=report`."""

import glob
import os
from pathlib import Path

from ...components.errors import InputError, brief
from ...components.terminal import say
from ...components.validation import Text, validate
from ...components.wording import counted
from .base import Job
from .sweeps.publish import publish
from .sweeps.runs import find_runs


class Report:
    """Compares the runs in or below some folders. The `baseline` is by default the one with the most exact strategy."""

    def __init__(self, *, runs: str | list[str] | None = None, baseline: str | None = None) -> None:
        if not runs:
            raise InputError("task.runs is not set. Give run or sweep folders, as in task.runs=outputs/DAY/TIME-sweep.")
        self._folders = _folders("task.runs", runs)
        self._baseline = None if baseline is None else _folders("task.baseline", baseline)

    def run(self, job: Job) -> None:
        runs = find_runs([*(self._baseline or ()), *self._folders])
        if not runs:
            raise InputError(f"task.runs names {brief(str(self._folders[0]))}, and no run is there. Check the path.")
        if self._baseline is not None:
            chosen = find_runs(self._baseline)
            if len(chosen) != 1 or chosen[0].error is not None:
                held = counted(len(chosen), "run")
                raise InputError(f"task.baseline holds {held}. Give the folder of one run that finished.")
        say(publish(runs, job.folder, baseline=None if self._baseline is None else runs[0]))


def _folders(key: str, value: object) -> list[Path]:
    """From a path, a pattern, several of them with commas between, or a list."""
    if isinstance(value, list):
        return [folder for item in value for folder in _folders(key, str(item))]
    validate(key, value, Text)
    path = os.path.expanduser(str(value))  # noqa: PTH111 (pathlib's raises on an unknown user)
    found = [path] if Path(path).is_dir() else sorted(glob.glob(path))  # noqa: PTH207 (pathlib's takes no absolute one)
    if not found and "," in path:
        return _folders(key, path.split(","))
    folders = [Path(name) for name in found if name and Path(name).is_dir()]
    if not folders:
        raise InputError(f"{key} names '{value}', which is not a folder. Check the path.")
    return folders
