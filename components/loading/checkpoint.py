"""Finding a checkpoint's files, in a folder or on the Hugging Face hub."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from stepgraph.components.errors import CheckpointError, CheckpointUnavailableError, InputError, brief, first_line

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def find_checkpoint(
    key: str, checkpoint: str | os.PathLike, revision: str | None, files: Sequence[str], remedy: str | None = None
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
        folder, failure = _download(key, checkpoint, revision, files), CheckpointUnavailableError
    missing = [name for name in files if not (folder / name).is_file()]
    if missing:
        raise failure(
            f"The checkpoint '{checkpoint}' has no {', '.join(missing)}. "
            f"Download all of it again, or {remedy or f'point {key} at a complete one'}."
        )
    return folder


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
