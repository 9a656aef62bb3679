"""The keys of `output` that are not a request's: effects on the sound, and its copy at `output.path`."""

import logging
from dataclasses import fields, replace
from pathlib import Path

from ...components.audio.effects import Effects
from ...components.audio.export import check_export, export
from ...components.audio.formats import TAGGED_SUFFIXES
from ...components.audio.tags import Tags, picture_size
from ...components.errors import InputError
from ...components.files import discard, drafts_of, fragment_tag, read_user_file, tagged
from ...components.validation import Text, validate
from .base import Job

log = logging.getLogger(__name__)

MOST_COVER_BYTES = 2**24
TAG_KEYS = ("title", "author", "cover")
BOOK_KEYS = ("split", "margins")


def effects_of(job: Job) -> Effects:
    output = job.config.get("output", {})
    return Effects(**{each.name: output[each.name] for each in fields(Effects) if output.get(each.name) is not None})


def refuse_output_keys(job: Job, keys: tuple[str, ...], needed: str) -> None:
    for key in keys:
        if job.config.get("output", {}).get(key) is not None:
            raise InputError(f"output.{key} is set, which needs {needed}. Leave it out, or change that.")


class Copy:
    """Writes the file at `output.path`. Making it checks the keys, so that no work is done for nothing."""

    def __init__(self, job: Job, rate: int, channels: int) -> None:
        self.path, output = job.output_path(), job.config.get("output", {})
        if self.path is None:
            refuse_output_keys(job, ("bitrate", *TAG_KEYS), "a file in output.path")
            return
        self._encoding = check_export("output.path", self.path, rate, channels, output.get("bitrate"))
        if self._encoding.suffix not in TAGGED_SUFFIXES:
            refuse_output_keys(job, TAG_KEYS, f"an output.path that ends in {', '.join(reversed(TAGGED_SUFFIXES))}")
        self._tags = {key: validate(f"output.{key}", output.get(key), Text | None) for key in TAG_KEYS}
        if (cover := self._tags["cover"]) is not None:
            self._tags["cover"] = read_user_file("output.cover", cover, MOST_COVER_BYTES)
            picture_size(f"output.cover is '{cover}', which", self._tags["cover"])

    def write(self, wav: Path, own: Tags, is_fragment: bool) -> str:
        """Write the run's sound, which has its `own` tags. Return what to tell the user."""
        assert self.path is not None
        for draft in drafts_of(self.path):  # of a run that was killed
            discard(draft)
        path = tagged(self.path, fragment_tag(self.path)) if is_fragment else self.path
        export(wav, path, self._encoding, self._with_users_tags(own))
        return str(path)

    def _with_users_tags(self, own: Tags) -> Tags:
        """The user's keys outrank a book's `own` tags."""
        tags = replace(own, **{key: value for key, value in self._tags.items() if value is not None})
        if tags.cover is not None and self._encoding.suffix in TAGGED_SUFFIXES:
            try:
                picture_size("The book's cover", tags.cover)
            except InputError as error:
                log.warning("%s It is left out.", error)
                tags = replace(tags, cover=None)
        return tags
