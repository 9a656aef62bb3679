"""A checkpoint's files, in a folder or on the hub, and its JSON configs, read so that a wrong entry is named."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, CheckpointUnavailableError, InputError, brief
from ..sampling.samplers import SamplingValues, validate_sampling_value
from .content_ids import id_of_values
from .hub import fetch

GENERATION_CONFIG = "generation_config.json"
"""This is the name of the file that holds a checkpoint's default sampling values."""

CONFIG = "config.json"
"""This is the name of a checkpoint's config."""

WEIGHTS = "model.safetensors"
"""This is the name of a checkpoint's weights, if they are in one file."""

SHARD_INDEX = "model.safetensors.index.json"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())  # from bytes it accepts a BOM and UTF-16
    except OSError as error:
        raise CheckpointError(f"{path} can't be read: {error.strerror}. Download the checkpoint again.") from None
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON ({error}). Download it again.") from None
    if not isinstance(values, dict):
        raise CheckpointError(f"{path} holds {brief(values)}, not a JSON object. Download it again.")
    return values


class RawConfig:
    """A checkpoint's config, whose methods check each value. Their `CheckpointError`s name the file and the key.

    `origin` names the file in those messages. A key whose value is null counts as left out.
    """

    def __init__(self, values: Mapping[str, Any], origin: str, path: str = "", **defaults: Any) -> None:
        self.origin = origin
        self._given, self._path, self._defaults = values, path, defaults
        self._values = {**values, **{key: value for key, value in defaults.items() if values.get(key) is None}}

    @classmethod
    def read(cls, path: Path) -> "RawConfig":
        """Read a JSON file."""
        return cls(read_json(path), str(path))

    @classmethod
    def read_optional(cls, folder: Path | None, name: str) -> "RawConfig":
        """Read the named JSON file in a folder, or return an empty config if there is no such file."""
        return cls.read(folder / name) if folder and (folder / name).is_file() else cls({}, name)

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        """Return a key's value unchecked, or `default` if the key is left out."""
        return self._values[key] if key in self else default

    def content_id(self) -> str:
        """Return an id of the values that the file gives, whatever their order and layout."""
        return id_of_values(self._given)

    def is_null(self, key: str) -> bool:
        """Return whether the file sets the key to null, for the few keys where that differs from leaving it out."""
        return self._given.get(key, ...) is None

    def with_defaults(self, **defaults: Any) -> "RawConfig":
        """Return the config with these values for keys that are left out or null.

        A null `num_key_value_heads` is the exception, and means one for each head.
        """
        if self.is_null("num_key_value_heads"):
            defaults["num_key_value_heads"] = self.get("num_attention_heads", defaults.get("num_attention_heads"))
        return RawConfig(self._given, self.origin, self._path, **defaults | self._defaults)

    def fault(self, key: str, wanted: str) -> CheckpointError:
        """Return a `CheckpointError` which says that the key's value must be `wanted`, such as `"an even number"`."""
        found = brief(self._given[key]) if key in self._given else "missing"
        return CheckpointError(
            f"{self._path}{key} in {self.origin} is {found}, and must be {wanted}. "
            "Check that this is the right checkpoint, with its own config."
        )

    def expect(self, key: str, value: object) -> None:
        """Raise a `CheckpointError` unless the key has this value."""
        if self.get(key) != value:
            raise self.fault(key, repr(value))

    def section(self, key: str) -> "RawConfig":
        """Return the mapping under a key as a config. One that is left out is empty."""
        if not isinstance(self.get(key, {}), Mapping):
            raise self.fault(key, "a mapping")
        return RawConfig(self.get(key, {}), self.origin, f"{self._path}{key}.")

    def size(self, key: str, at_least: int = 1) -> int:
        """Return a key's value, which must be a whole number from `at_least` up."""
        if type(self.get(key)) is not int or self._values[key] < at_least:
            raise self.fault(key, f"a whole number from {at_least} up")
        return self._values[key]

    def sizes(self, key: str, at_least: int = 1) -> list[int]:
        """Return a key's value, which must be a list of whole numbers from `at_least` up."""
        values = self.get(key)
        if not isinstance(values, list) or not all(type(value) is int and value >= at_least for value in values):
            raise self.fault(key, f"a list of whole numbers from {at_least} up")
        return values

    def number(self, key: str) -> float:
        """Return a key's value, which must be a finite number above 0."""
        if type(self.get(key)) not in (int, float) or not 0 < self._values[key] < math.inf:
            raise self.fault(key, "a positive number")
        return float(self._values[key])

    def token_id(self, key: str, vocabulary: int) -> int:
        """Return a key's value, which must be an id below `vocabulary`."""
        if type(self.get(key)) is not int or not 0 <= self._values[key] < vocabulary:
            raise self.fault(key, f"an id from 0 to {vocabulary - 1}")
        return self._values[key]

    def id_list(self, key: str, vocabulary: int) -> tuple[int, ...]:
        """Return the ids under a key, which may hold one id or a list of them, or be left out."""
        ids = self.get(key, [])
        ids = ids if isinstance(ids, list) else [ids]
        if not all(type(token) is int and 0 <= token < vocabulary for token in ids):
            raise self.fault(key, f"an id or a list of ids, from 0 to {vocabulary - 1}")
        return tuple(ids)

    def token_ids(self, key: str, vocabulary: int) -> dict[str, int]:
        """Return the mapping of names to ids under a key, with the names in lower case."""
        section = self.section(key)
        return {name.lower(): section.token_id(name, vocabulary) for name in self.get(key, {})}

    def sampling(self, prefix: str, defaults: Mapping[str, Any]) -> SamplingValues:
        """Return the `SamplingValues` in a generation config.

        It reads the keys of `defaults`, each with `prefix` in front.
        """
        values = {key: self.get(prefix + key, default) for key, default in defaults.items() if default is not None}
        top_k = values.get("top_k")
        if isinstance(top_k, int | float) and top_k % 1 == 0:  # other engines' files have -1 for all, or 50.0
            values["top_k"] = max(int(top_k), 0)
        try:
            for key, value in values.items():
                validate_sampling_value(key, value)
        except InputError as error:
            raise CheckpointError(f"In {self.origin}, {prefix}{error}") from None
        return SamplingValues(**values)


@dataclass(frozen=True)
class Checkpoint:
    """A hub id or a folder, from which files can be fetched. A `Pretrained` model has its own as `origin`."""

    key: str
    """Messages name the checkpoint by this key, such as `"model.checkpoint"`."""

    name: str | os.PathLike
    """The name is a hub id or a folder."""

    revision: str | None = None
    """The revision pins a hub id to a commit, a branch or a tag."""

    @property
    def local_folder(self) -> Path | None:
        """This is the folder that `name` gives, or None if that is not a folder."""
        if not isinstance(self.name, str | os.PathLike) or not str(self.name):
            raise InputError(f"{self.key} is {brief(self.name)}. Give a hub id or a folder.")
        folder = Path(os.path.expanduser(self.name))  # noqa: PTH111 (pathlib's raises on an unknown user)
        return folder if folder.is_dir() else None

    def find(
        self, *files: str, optional: Sequence[str] = (), one_of: Sequence[str] = (), remedy: str | None = None
    ) -> Path:
        """Return the folder that holds `files`, and download them first if need be.

        `optional` files are fetched if they exist, and `one_of` lists files of which one is needed. Ask in one call for
        files that must come from the same commit. If the hub refuses or can't be reached, the method raises a
        `CheckpointUnavailableError`. `remedy` is added to the message about a missing file.
        """
        folder, failure = self.local_folder, CheckpointError
        if folder is None:
            if not isinstance(self.name, str) or Path(self.name).exists() or not HUB_ID.fullmatch(self.name):
                raise CheckpointError(
                    f"{self.key} is '{self.name}', which is not a folder. "
                    f"Give the folder that holds {[*files, *one_of, *optional][0]}, or a hub id in the form owner/name."
                )
            revision = None if self.revision is None else str(self.revision)
            folder, failure = fetch(self.key, self.name, revision, files, optional, one_of), CheckpointUnavailableError
        if missing := [name for name in files if not (folder / name).is_file()]:
            raise failure(
                f"The checkpoint '{self.name}' has no {', '.join(missing)}. "
                f"Download all of it again, or {remedy or f'point {self.key} at a complete one'}."
            )
        return folder

    def config(self) -> RawConfig:
        """Fetch `config.json`, and return it as a `RawConfig`."""
        return RawConfig.read(self.find(CONFIG) / CONFIG)

    def find_weights(self, *files: str, optional: Sequence[str] = ()) -> list[Path]:
        """Return the paths of the safetensors file or shards, in a folder that has the config and the other files too.

        Where the config names its weights, as `transformers_weights`, no others are fetched or read.
        """
        raw, remedy = self.config(), "convert its weights to safetensors if they are in another format"
        named = raw.get("transformers_weights")
        if named is not None and not is_file_name(named):
            raise raw.fault("transformers_weights", "the name of a file beside it")
        entries = [WEIGHTS, SHARD_INDEX] if named is None else [named]
        folder = self.find(CONFIG, *files, optional=optional, one_of=entries)
        names = entries = [next((name for name in entries if (folder / name).is_file()), entries[0])]
        if (index := folder / entries[0]).suffix == ".json" and index.is_file():
            shards = read_json(index).get("weight_map")
            if not shards or not isinstance(shards, dict) or not all(map(is_file_name, shards.values())):
                raise CheckpointError(f"{index} does not map tensors to files beside it. Download it again.")
            names = sorted(set(shards.values()))
        if not all((folder / name).is_file() for name in names):
            folder = self.find(*dict.fromkeys([*entries, *names]), CONFIG, *files, optional=optional, remedy=remedy)
        return [folder / name for name in names]


def is_file_name(name: object) -> bool:
    """Return whether a name from a config is that of a file beside it, and not a path to elsewhere."""
    return isinstance(name, str) and bool(name) and Path(name).name == name
