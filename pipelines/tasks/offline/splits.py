"""A table's `split` column. `datasets` makes a split of each folder that has one of three names."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from ....components.errors import InputError, brief
from .store import Store, StoreEntry

FILES = "files"
COLUMN = "split"
SPLITS = ("train", "validation", "test")
SPLIT_FOLDERS = tuple(f"{FILES}/{split}" for split in SPLITS)
OTHER_NAMES = {  # that `datasets` knows them by
    "training": "train",
    **dict.fromkeys(("valid", "val", "dev"), "validation"),
    **dict.fromkeys(("testing", "eval", "evaluation"), "test"),
}


def checked_split(cell: object) -> str:
    """Return the split that a cell names. `datasets` would pass over the rows of any other, and not say so."""
    name = str(cell).lower()
    name = OTHER_NAMES.get(name, name)
    if name not in SPLITS:
        raise InputError(f"Its split is {brief(cell)}. Give one of {', '.join(SPLITS)}, or rename that column.")
    return name


def sort_into_splits(store: Store) -> None:
    """Move each file into the folder of its row's split. So a row that changes its split is not made again.

    Once any row has a split, those with none are for training. A row that stayed bad is in no split.
    """
    has_splits = any(_split_of(entry) for entry in store.entries())

    def moves() -> Iterator[tuple[str, str]]:
        for entry in store.entries():
            is_in_split = has_splits and not entry.notes["fault"]
            folder = f"{FILES}/{_split_of(entry) or SPLITS[0]}" if is_in_split else FILES
            if folder_of(entry.file_name) != folder:
                yield entry.file_name, f"{folder}/{PurePosixPath(entry.file_name).name}"

    store.move(moves())


def folder_of(file_name: str) -> str:
    return file_name.rpartition("/")[0]


def _split_of(entry: StoreEntry) -> str | None:
    split = entry.notes["columns"].get(COLUMN)
    return split if split in SPLITS else None
