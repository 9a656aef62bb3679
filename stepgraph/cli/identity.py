"""What sets a job apart, for its record. The user's words are kept aside."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf

from ..components.overrides import key_of
from .keys import flatten, top_level_keys
from .overrides import CONTENT_KEYS, FILE_KEYS, NUMBER_KEYS, REQUEST_KEYS, as_typed, may_have
from .presets import FILE_OPTION, keys_set_by

USUAL_FOLDER = "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${unique:}"  # as conf/config.yaml has it
UNRECORDED_KEYS = ("_target_", "dummy", "demo")  # the option's name says the first, and the others nothing of a run


class Identity:
    """Of the job that Hydra's node `job` describes."""

    def __init__(self, job: Any) -> None:
        self.in_sweep = job.mode is not None and job.mode.name == "MULTIRUN"
        typed_folder: Any = OmegaConf.to_container(job.run, resolve=False)
        self.has_usual_folder = not self.in_sweep and typed_folder["dir"] == USUAL_FOLDER
        sweep = job.callbacks.get("sweep") if self.in_sweep else None
        self._sweep: str | None = sweep.name if sweep else None
        self._varies = list(sweep.varies if sweep else ())
        self.choices = {group: name for group, name in job.runtime.choices.items() if not group.startswith("hydra")}
        spared = sweep.spared if sweep else ()
        self._unused = [key for key in spared if not may_have(self.choices[key.split(".")[0]], key)]
        typed: Any = OmegaConf.to_container(job.overrides.task, resolve=False)
        self.quoted_overrides: list[str] = typed  # as Hydra was given them
        typed = [override for override in typed if override != f"experiment={FILE_OPTION}"]  # `preset` has its keys
        self._overrides = [as_typed(override) for override in typed if key_of(override) not in self._unused]
        self.typed_keys = set(map(key_of, self._overrides))
        folders = (source.path for source in job.runtime.config_sources if source.provider == "command-line")
        config_dir, config_name = next(folders, None), job.job.config_name
        self._flags = ["--config-dir", config_dir] if config_dir else []
        self._flags += ["--config-name", config_name] if config_name != "config" else []
        self._preset_keys = list(keys_set_by(self.choices.get("experiment"), config_dir))

    def drop_unused_keys(self, config: dict[str, Any]) -> None:
        """In a sweep over a group, a key of one of its options is for the jobs with that option."""
        for key in self._unused:
            group, name = key.split(".")
            config[group].pop(name, None)

    def record(self, config: Mapping[str, Any]) -> dict[str, Any]:
        named = [_without_text(override) for override in self._overrides if key_of(override) in self._varies]
        settings = self.choices | {key: value for key, value in _flatten(config) if not _is_content(key)}
        preset = {key: settings[key] for key in self._preset_keys if key in settings}
        return {
            "task": self.choices.get("task"),
            "name": " ".join(named) or None,
            "sweep": self._sweep,
            "overrides": [override for override in self._overrides if not _is_content(key_of(override))],
            "preset": [f"{key}={'null' if value is None else value}" for key, value in preset.items()],
            "flags": self._flags,
            "settings": settings,
        }


def content_of(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in _flatten(config) if _is_content(key)}


def _is_content(key: str) -> bool:
    """A key that we don't know may hold the user's words too."""
    group = re.split("[./@]", key)[0]
    return key in CONTENT_KEYS or group not in top_level_keys() or (group == "input" and key not in REQUEST_KEYS)


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:12]


def _without_text(override: str) -> str:
    key, _, value = override.partition("=")
    is_text = _is_content(key_of(override)) and key_of(override) not in FILE_KEYS | NUMBER_KEYS
    return f"{key}=#{digest_of(value)[:6]}" if is_text else override


def _flatten(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in flatten(config, UNRECORDED_KEYS):
        plain = isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value))
        yield key, value if plain else str(value)
