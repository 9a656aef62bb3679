"""`task=batch`."""

import logging
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from itertools import islice
from typing import Literal

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from ...components.audio.export import Encoding
from ...components.errors import GenerationError, InputError
from ...components.files import user_path
from ...components.interrupts import one_interrupt
from ...components.terminal import progress_bar, say
from ...components.validation import Positive, Text, validated
from ..pipeline import Pipeline
from ..request import Request
from .base import Job
from .measure import timed_load
from .offline.data_set import FAILURES, METADATA, DataSet, Wanted
from .offline.fingerprints import Fingerprints, derived_seed
from .offline.ray_engine import RayEngine, Worker
from .offline.remaking import Standards
from .offline.row_maker import Recipe, RowMaker
from .offline.rows import KEY, RowReader
from .offline.sizing import Workload, expected_frames, with_an_end
from .outputs import TAG_KEYS, effects_of, refuse_output_keys
from .record import summary_line
from .recorded import closed_after

log = logging.getLogger(__name__)

MOST_LISTED = 10  # rows, in a message
USUAL_FOLDER = "data_set"  # in the run's


class Batch:
    """A table of requests becomes a data set, with a file for each row."""

    applies_effects = True

    @validated("task.")
    def __init__(
        self,
        *,
        requests_file: Text | None = None,
        output_dir: Text | None = None,
        format: Literal["wav", "flac", "mp3", "opus", "ogg", "m4a"] = "wav",
        attempts: int = Standards.attempts,
        asr: str | None = None,
        max_word_error_rate: float = Standards.max_word_error_rate,
        engine: Literal["local", "ray"] = "local",
        ray_address: Text | None = None,
        actors: Positive | None = None,
    ) -> None:
        if requests_file is None:
            raise InputError(f"task=batch needs a table. Give a CSV, JSONL or Parquet file in {KEY}.")
        if engine != "ray" and (ray_address is not None or actors is not None):
            raise InputError("task.ray_address and task.actors need task.engine=ray. Add that, or leave them out.")
        self._table, self._folder, self._format = requests_file, output_dir, format
        self._standards = Standards(attempts, asr, max_word_error_rate)
        self._ray = RayEngine(ray_address, actors) if engine == "ray" else None

    def run(self, job: Job) -> None:
        folder = job.folder / USUAL_FOLDER if self._folder is None else user_path("task.output_dir", self._folder)
        folder = job.folder / folder.name if job.in_sweep else folder  # the jobs would overwrite one another's
        # Under Ray this process only checks the rows, and may have no GPU.
        with closed_after(job.pipeline_maker({"device": "cpu"} if self._ray else {})()) as pipeline:
            recipe = self._recipe(job, pipeline)
            with closing(DataSet(folder, recipe.encoding.suffix if recipe.encoding else ".txt")) as data_set:
                workload = self._check_rows(job, pipeline, recipe, data_set)
                try:
                    with one_interrupt(), data_set.opened():
                        speed = self._make_missing(job, pipeline, recipe, data_set, workload)
                except KeyboardInterrupt:
                    say(summary_line("resume", f"run the same command with task.output_dir={folder}"))
                    raise
                _report(data_set, workload.requests, speed)

    def _recipe(self, job: Job, pipeline: Pipeline) -> Recipe:
        refuse_output_keys(job, ("path", *TAG_KEYS), "task=generate")
        self._standards.find_whisper(pipeline)
        if not pipeline.sample_rate:
            return Recipe(self._standards, effects_of(job), None)
        output = job.config["output"]
        return Recipe(
            self._standards,
            effects_of(job),
            Encoding(f"task.format is {self._format}", f".{self._format}", output.get("bitrate")),
        )

    def _check_rows(self, job: Job, pipeline: Pipeline, recipe: Recipe, data_set: DataSet) -> Workload:
        """All of them, before anything is loaded or written."""
        reader, workload, faults, bad = RowReader(self._table, pipeline.model.request_type), Workload(), list[str](), 0
        for key in ("text", "text_file"):
            if job.config["input"].get(key) is not None:
                raise InputError(f"Both {KEY} and input.{key} are set. Give one of them.")
        rates: set[int] = set()  # that the format has
        fingerprints = Fingerprints(pipeline, job.config, recipe.effects, recipe.encoding)
        for number, cells in tqdm(reader.table.rows(), desc="checking", unit=" rows", leave=False, disable=None):
            try:
                identity, hashed, fields, columns = reader.read(cells)
                request = _request(job, pipeline, fields)
                workload.has_phases |= bool(pipeline.plan(request).phases)
                if recipe.encoding is not None and (rate := pipeline.rate_of(request)) not in rates:
                    recipe.encoding.check(rate, pipeline.channels)
                    rates.add(rate)
                if identity is None:  # by what it says, since its place may change
                    identity = hashed if (count := data_set.repeats_of(hashed)) == 1 else f"{hashed}-{count}"
                fields.setdefault("seed", derived_seed(request.seed, identity))
                keys = fingerprints.of(replace(request, seed=fields["seed"]))
                row = Wanted(number, identity, *keys, expected_frames(pipeline, request))
                data_set.add(row, fields, columns | {"text": getattr(request, reader.text_field, None)})
                workload.add(row.frames)
            except InputError as error:
                bad += 1
                faults += [f"{reader.table.unit} {number}: {error}"] if bad <= MOST_LISTED else []
        if bad:
            more = [f"and {bad - len(faults)} more"] if bad > len(faults) else []
            raise InputError("\n  ".join([f"{KEY} is '{self._table}', which has {bad} bad row(s).", *faults, *more]))
        if not workload.requests:
            raise InputError(f"{KEY} is '{self._table}', which has no row. Give one with a column `text`.")
        return workload

    def _make_missing(self, job: Job, pipeline: Pipeline, recipe: Recipe, data_set: DataSet, workload: Workload) -> str:
        """Returns a line on what it made."""
        kept, frames, seconds = data_set.totals()
        if kept == workload.requests:
            return "all were made by an earlier run"
        missing, rows = replace(workload, requests=workload.requests - kept), job.config["batch"].get("rows")
        requests = ((row, _request(job, pipeline, fields)) for row, fields in data_set.missing())
        if self._ray:
            worker = Worker(job.pipeline_maker({}), recipe, missing, str(job.config["device"]), rows)
            rounds = self._ray.make(requests, worker, data_set.write)
        else:
            missing.fit(pipeline, rows is None)
            timed_load(pipeline, job.started)
            rounds = RowMaker(pipeline, recipe).make(requests, data_set.write)
        begin = time.perf_counter()
        with closing(rounds), progress_bar("making", workload.frames, frames) as bar, logging_redirect_tqdm():
            for ready in rounds:
                data_set.note(ready)
                bar.update(min(sum(made.row.frames for made in ready), bar.total - bar.n))
        (count, _, now), taken = data_set.totals(), time.perf_counter() - begin
        speed = f", at {(now - seconds) / taken:.4g}x real time" if pipeline.sample_rate else ""
        return f"{count - kept} made in {taken:.1f} s{speed}" + (f"; {kept} kept from an earlier run" if kept else "")


def _request(job: Job, pipeline: Pipeline, fields: dict) -> Request:
    return with_an_end(pipeline, job.request(pipeline, fields))


def _report(data_set: DataSet, wanted: int, speed: str) -> None:
    count, _, seconds = data_set.totals()
    length = f", {timedelta(seconds=round(seconds))} of sound" if seconds else ""
    say(summary_line("data set", f"{data_set.folder / METADATA}\n{count} of {wanted} rows{length}\n{speed}"))
    if not (failed := sum(1 for _ in data_set.failures())):
        return
    for failure in islice(data_set.failures(), MOST_LISTED):
        log.warning("Line {line}, id {id!r}: {fault}".format(**failure))
    say(summary_line("failures", f"{failed} rows, in {data_set.folder / FAILURES}"))
    if count < wanted:
        raise GenerationError(f"{wanted - count} row(s) have no file. The same command tries those again.")
