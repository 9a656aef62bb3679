"""Where a book's pieces are stored."""

import re
from dataclasses import replace
from pathlib import Path

from ....components.files import user_path
from ....components.tracking.run_folder import PIECES
from ...contract.request import SpokenRequest
from ...pipeline import Pipeline
from ..base import Job
from .keys import chosen_settings, digest, request_contents

LONGEST_STEM = 40  # characters
HASH_DIGITS = 10


def pieces_folder(job: Job, pipeline: Pipeline, request: SpokenRequest) -> Path:
    """Return the folder of a book's store, which is in the run's own folder if the user chose that.

    Otherwise each run has a new folder, and so replaces no earlier run's files. The pieces of a text file are then kept
    apart, under a name that follows from the file's path and from the model and the voice. So the same command finds
    them again, also after an edit or with other chapters, while a run in another voice has its own.
    """
    name = job.config["input"].get("text_file")
    if name is None or job.shared_folder is None:
        return job.folder / PIECES
    path = user_path("input.text_file", name)
    source = request.whole_text if name == "-" else str(path.resolve())
    plain = replace(request, lexicon=None, normalize=False, sample_rate=None, trim_silence=False)
    voice = request_contents(pipeline.model, plain)
    del voice["text"]
    sampler = chosen_settings(job.config["sampler"], pipeline.setup.sampler)
    identity = digest(source, pipeline.model.record_name(), sampler, voice)[:HASH_DIGITS]
    stem = re.sub(r"\W+", "-", path.stem)[:LONGEST_STEM].strip("-") or "text"
    return job.shared_folder / PIECES / f"{stem}-{identity}"
