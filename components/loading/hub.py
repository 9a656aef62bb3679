"""Files of a repository on the Hugging Face hub: from its cache if they are all there, and else from the network."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..errors import CheckpointUnavailableError, first_line

log = logging.getLogger(__name__)

Names = Sequence[str]


def fetch(key: str, hub_id: str, revision: str | None, files: Names, optional: Names, one_of: Names) -> Path:
    """A snapshot with `files`, and what the repository has of the others. A restart never waits for a network."""
    from huggingface_hub import snapshot_download

    def lacks(folder: Path) -> list[str]:
        wanted = [*optional, *one_of] if len(_missing(folder, one_of)) == len(one_of) else optional
        return _missing(folder, _published(hub_id, folder, wanted))

    snapshots = [folder for folder in _snapshots(hub_id, revision) if folder.is_dir() and not _missing(folder, files)]
    if whole := next((folder for folder in snapshots if not lacks(folder)), None):
        return whole
    try:
        folder = Path(snapshot_download(hub_id, revision=revision, allow_patterns=[*files, *optional, *one_of]))
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        # Other libraries keep no list of a repository's files, so what they fetched may well be whole.
        unlisted = [folder for folder in snapshots if _listing(hub_id, folder) is None]
        if not unlisted:
            raise _unavailable(key, hub_id, error) from error
        folder = unlisted[0]
    if lacking := lacks(folder):
        if _listing(hub_id, folder) is not None:  # without a network, the client hands back what it has
            raise _unavailable(key, hub_id, OSError(f"its download broke off before {', '.join(lacking)}"))
        log.warning(
            "'%s' is opened without %s, since the hub is out of reach. Run `hf download %s` once it is back.",
            *(hub_id, " or ".join(lacking), hub_id),
        )
    return folder


def is_listed(hub_id: str, snapshot: Path, name: str) -> bool:
    """Says whether the repository is known to have the file, downloaded or not. It never asks the network."""
    return name in (_listing(hub_id, snapshot) or ())


def _snapshots(hub_id: str, revision: str | None) -> list[Path]:
    """The revision's. With none named the others follow, newest first: `main` may have moved since their download."""
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE, f"models--{hub_id.replace('/', '--')}")
    try:
        commit = (repository / "refs" / (revision or "main")).read_text().strip()
    except (OSError, ValueError):
        commit = revision or "main"
    others = [] if revision not in (None, "main") else repository.glob("snapshots/*")
    return [repository / "snapshots" / commit, *sorted(others, key=lambda folder: -folder.stat().st_mtime)]


def _missing(folder: Path, names: Names) -> list[str]:
    return [name for name in names if not (folder / name).is_file()]


def _listing(hub_id: str, snapshot: Path) -> set[str] | None:
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return {file.path for file in get_cached_repo_tree(hub_id, revision=snapshot.name)}
    except CachedRepoTreeNotFoundError:
        return None


def _published(hub_id: str, snapshot: Path, names: Names) -> list[str]:
    """Those that the repository is not known to lack."""
    listing, absent = _listing(hub_id, snapshot), snapshot.parent.with_name(".no_exist") / snapshot.name
    return _missing(absent, names) if listing is None else [name for name in names if name in listing]


def _unavailable(key: str, hub_id: str, error: Exception) -> CheckpointUnavailableError:
    from huggingface_hub.errors import GatedRepoError

    opening = f"'{hub_id}' could not be fetched from the Hugging Face hub"
    for cause in (error, error.__cause__):
        if isinstance(cause, GatedRepoError):
            return CheckpointUnavailableError(
                f"{opening}, since it is gated ({(cause.server_message or first_line(cause)).rstrip('.')}). "
                f"Ask for access at https://huggingface.co/{hub_id}, then run `hf auth login` or set HF_TOKEN."
            )
    return CheckpointUnavailableError(
        f"{opening} ({_cause_of(error)}), and no folder has that name. "
        "Check the name, the network and `hf auth login`. "
        f"Or run `hf download {hub_id} --local-dir DIR` on another machine, copy DIR here, and set {key}=DIR."
    )


def _cause_of(error: Exception) -> str:
    """Return the hub's HTTP status if it answered, or else what its client said."""
    for cause in (error, error.__cause__):
        response = getattr(cause, "response", None)
        if response is not None:
            return f"it answered {response.status_code} {response.reason_phrase}"
    return first_line(error).rstrip(".")
