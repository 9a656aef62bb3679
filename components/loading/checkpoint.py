"""Finding a checkpoint's files, in a folder or on the Hugging Face hub."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, CheckpointUnavailableError, InputError, brief, check_choice, first_line
from .config import RawConfig, read_json

WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def find_checkpoint(
    key: str,
    checkpoint: str | os.PathLike,
    revision: str | None,
    files: Sequence[str],
    remedy: str | None = None,
    optional: Sequence[str] = (),
) -> Path:
    """The folder that holds `files`, downloaded first if `checkpoint` is a hub id. `key` names it in messages."""
    if not isinstance(checkpoint, str | os.PathLike) or not str(checkpoint):
        raise InputError(f"{key} is {brief(checkpoint)}. Give a hub id or a folder.")
    folder = Path(os.path.expanduser(checkpoint))  # noqa: PTH111 (pathlib's raises on an unknown user)
    failure = CheckpointError
    if not folder.is_dir():
        if folder.exists() or not isinstance(checkpoint, str) or not HUB_ID.fullmatch(checkpoint):
            raise CheckpointError(
                f"{key} is '{checkpoint}', which is no folder. "
                f"Give the folder that holds {files[0]}, or a hub id in the form owner/name."
            )
        folder = _cached(checkpoint, revision, files, optional) or _download(
            key, checkpoint, revision, [*files, *optional]
        )
        failure = CheckpointUnavailableError
    missing = [name for name in files if not (folder / name).is_file()]
    if missing:
        raise failure(
            f"The checkpoint '{checkpoint}' has no {', '.join(missing)}. "
            f"Download all of it again, or {remedy or f'point {key} at a complete one'}."
        )
    return folder


def find_model_config(
    checkpoint: str | os.PathLike, revision: str | None, weights: str, dummy: Mapping[str, Any] | None
) -> tuple[RawConfig, Path | None]:
    """A model's config and its folder. Random weights need no files where `dummy` holds this checkpoint's config."""
    check_choice("model.weights", weights, ("checkpoint", "random"))
    if weights == "random" and dummy and dummy["checkpoint"] == checkpoint:
        return RawConfig(dummy["config"], "model.dummy.config"), None
    folder = find_checkpoint("model.checkpoint", checkpoint, revision, ["config.json"])
    return RawConfig.read(folder / "config.json"), folder


def find_weight_files(
    key: str, checkpoint: str | os.PathLike, revision: str | None, optional: Sequence[str]
) -> tuple[Path, list[Path]]:
    """The folder, with whichever it has of `optional`, and its safetensors file or shards."""
    folder = find_checkpoint(key, checkpoint, revision, ["config.json"], optional=[WEIGHTS, SHARD_INDEX, *optional])
    names = [WEIGHTS]
    if not (folder / WEIGHTS).is_file() and (folder / SHARD_INDEX).is_file():
        shards = read_json(folder / SHARD_INDEX).get("weight_map")
        if not shards or not isinstance(shards, dict) or not all(map(is_file_name, shards.values())):
            raise CheckpointError(f"{folder / SHARD_INDEX} does not map tensors to files beside it. Download it again.")
        names = sorted(set(shards.values()))
    if not all((folder / name).is_file() for name in names):
        remedy = "convert its weights to safetensors if they are in another format"
        folder = find_checkpoint(key, checkpoint, revision, names, remedy, optional)
    return folder, [folder / name for name in names]


def is_file_name(name: object) -> bool:
    return isinstance(name, str) and bool(name) and Path(name).name == name


def _cached(hub_id: str, revision: str | None, files: Sequence[str], optional: Sequence[str]) -> Path | None:
    """The hub's cache, if it has all the files, so that a restart never waits for a network."""
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(hub_id, files[0], revision=None if revision is None else str(revision))
    except (OSError, ValueError):  # downloading says what is wrong
        return None
    if not isinstance(found, str):
        return None
    folder = Path(found).parents[len(Path(files[0]).parts) - 1]
    whole = all((folder / name).is_file() for name in files)
    # Optional files come in one download, so with weights here the rest are not on the hub.
    asked = all((folder / name).is_file() for name in optional) or any(folder.glob("*.safetensors"))
    return folder if whole and asked else None


def _download(key: str, hub_id: str, revision: str | None, files: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        pinned = None if revision is None else str(revision)
        return Path(snapshot_download(hub_id, revision=pinned, allow_patterns=list(files)))
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        reason = first_line(error).rstrip(".")
        raise CheckpointUnavailableError(
            f"'{hub_id}' is no folder and could not be fetched from the Hugging Face hub ({reason}). "
            f"Check the name, the network and `hf auth login`, or run `hf download {hub_id} --local-dir DIR` "
            f"elsewhere and set {key}=DIR."
        ) from error
