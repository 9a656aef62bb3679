"""Finding a checkpoint's files, in a folder or on the Hugging Face hub."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import CheckpointError, CheckpointUnavailableError, InputError, brief
from .config import RawConfig, read_json
from .hub import fetch

CONFIG, WEIGHTS, SHARD_INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Checkpoint:
    key: str  # names it in messages
    name: str | os.PathLike  # a hub id or a folder
    revision: str | None = None

    @property
    def local_folder(self) -> Path | None:
        if not isinstance(self.name, str | os.PathLike) or not str(self.name):
            raise InputError(f"{self.key} is {brief(self.name)}. Give a hub id or a folder.")
        folder = Path(os.path.expanduser(self.name))  # noqa: PTH111 (pathlib's raises on an unknown user)
        return folder if folder.is_dir() else None

    def find(self, *files: str, optional: Sequence[str] = (), remedy: str | None = None) -> Path:
        """The folder that holds `files`, downloaded first if need be. Ask at once for those that must match."""
        folder, failure = self.local_folder, CheckpointError
        if folder is None:
            if not isinstance(self.name, str) or Path(self.name).exists() or not HUB_ID.fullmatch(self.name):
                raise CheckpointError(
                    f"{self.key} is '{self.name}', which is no folder. "
                    f"Give the folder that holds {files[0]}, or a hub id in the form owner/name."
                )
            revision = None if self.revision is None else str(self.revision)
            folder, failure = fetch(self.key, self.name, revision, files, optional), CheckpointUnavailableError
        if missing := [name for name in files if not (folder / name).is_file()]:
            raise failure(
                f"The checkpoint '{self.name}' has no {', '.join(missing)}. "
                f"Download all of it again, or {remedy or f'point {self.key} at a complete one'}."
            )
        return folder

    def config(self) -> RawConfig:
        return RawConfig.read(self.find(CONFIG) / CONFIG)

    def find_weights(self, *files: str, optional: Sequence[str] = ()) -> list[Path]:
        """Its safetensors file or shards, in a folder with the config and the other files.

        Where the config names its weights, as `transformers_weights`, no others are fetched or read.
        """
        raw, remedy = self.config(), "convert its weights to safetensors if they are in another format"
        named = raw.get("transformers_weights")
        if named is not None and not is_file_name(named):
            raise raw.fault("transformers_weights", "the name of a file beside it")
        entries = [WEIGHTS, SHARD_INDEX] if named is None else [named]
        folder = self.find(CONFIG, *files, optional=[*entries, *optional])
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
    return isinstance(name, str) and bool(name) and Path(name).name == name
