"""`output.split=chapters`: a file for each chapter, beside `output.path` and named after it.

The user named none of those files, so a hidden list beside them says which are ours to replace.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...components.audio.export import export
from ...components.audio.tags import Tags, Track
from ...components.errors import InputError
from ...components.files import check_is_free, discard, drafts_of, replacing, tagged
from ...components.text.chapters import BookChapter
from ...components.tracking.run_folder import read_record
from .base import Job
from .outputs import Copy

LIST_VERSION = 1
LONGEST_TITLE = 40  # characters, in a file's name
NOT_IN_NAMES = re.compile(r"[\s\x00-/:-@\[-`{-\xbf\u2000-\u206f]+")  # blanks, and the common punctuation


class ChapterFiles(Copy):
    """Writes the files of these `chapters`, of a book that has `total`. Making it checks that their names are free."""

    def __init__(self, job: Job, rate: int, channels: int, chapters: Sequence[BookChapter], total: int) -> None:
        super().__init__(job, rate, channels)
        if self.path is None:
            raise InputError("output.split is set, which needs output.path to name the files after, as in book/a.mp3.")
        self._list_path = self.path.with_name(f".{self.path.name}.json")
        self._tracks = {chapter.number: Track(chapter.number, total, chapter.title) for chapter in chapters}
        self._total = total
        self._paths = {track.number: tagged(self.path, _name_of(track)) for track in self._tracks.values()}
        self._refuse_others_files()

    def write(self, wav: Path, own: Tags, is_fragment: bool) -> str:
        """`own` has the times of the chapters. A run that `max_frames` has ended has only the first few."""
        if is_fragment:
            return "none yet, since the chapters' files are written only when the whole book is done"
        tags = self._with_users_tags(own)
        written = self._refuse_others_files()
        paths = []
        for track, part in zip(self._tracks.values(), own.chapters, strict=False):
            path = self._paths[track.number]
            for draft in drafts_of(path):  # of a run that was killed
                discard(draft)
            self._save_list(written | {path.name: {"chapter": track.number, "size": None}})  # it is ours after a kill
            export(wav, path, self._encoding, replace(tags, chapters=(), track=track), part)
            # The chapter may have had another title, and the book may have had more chapters.
            for name, notes in list(written.items()):
                is_outdated = notes["chapter"] == track.number or (notes["chapter"] or 0) > self._total
                if is_outdated and name != path.name:
                    del written[name]
                    discard(path.with_name(name))
            written[path.name] = {"chapter": track.number, "size": path.stat().st_size}
            paths.append(path)
            self._save_list(written)
        return str(paths[0]) if len(paths) == 1 else f"{len(paths)} files, from {paths[0]}\nto {paths[-1]}"

    def _refuse_others_files(self) -> dict[str, dict[str, int | None]]:
        """Return the list's entries for the files that are still as an earlier run wrote them."""
        record = read_record(self._list_path)
        if record is None:
            check_is_free(self._list_path, "output.path")
        elif record["format_version"] > LIST_VERSION:
            raise InputError(f"{self._list_path} is of a later release. Upgrade stepgraph, or change output.path.")
        folder = self._list_path.parent
        listed = {} if record is None else record.get("files", {})
        written = {
            path.name: listed[path.name]
            for path in folder.iterdir()
            if path.name in listed and listed[path.name]["size"] in (None, path.stat().st_size)
        }
        for path in self._paths.values():
            if path.name in listed and path.name not in written and path.exists():
                raise InputError(f"{path} has been changed since stepgraph wrote it, and would be replaced. Move it.")
            if path.name not in written:
                check_is_free(path, "output.path")
        return written

    def _save_list(self, files: dict[str, dict[str, int | None]]) -> None:
        with replacing(self._list_path) as draft:
            draft.write_text(json.dumps({"format_version": LIST_VERSION, "files": files}), encoding="utf-8")


def _name_of(track: Track) -> str:
    """Return what follows the stem of `output.path`, such as "-03-the-storm". The files sort in the book's order."""
    digits = max(len(str(track.total)), 2)
    title = NOT_IN_NAMES.sub("-", track.title.lower())[:LONGEST_TITLE].strip("-")
    return f"-{track.number:0{digits}}-{title}".rstrip("-")
