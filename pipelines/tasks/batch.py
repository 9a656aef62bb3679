"""`task=batch`."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal

from tqdm.contrib.logging import logging_redirect_tqdm

from ...components.audio.export import Encoding
from ...components.errors import GenerationError, InputError
from ...components.files import user_path
from ...components.interrupts import one_interrupt
from ...components.progress import ProgressMeter
from ...components.terminal import say, summary_line
from ...components.validation import Positive, Text, validated
from ...components.wording import counted, duration
from ..pipeline import Pipeline
from .base import Job
from .measure import timed_load
from .migrations import ReleasedRows, upgrade_data_set
from .offline.checked_table import CheckedTable
from .offline.data_set import DataSet
from .offline.job_runner import JobRunner, Work
from .offline.lists import FAILURES, METADATA
from .offline.ray_engine import RayEngine, Worker
from .offline.row_file import WantedRow, encode_row, with_stored_file
from .offline.rows import KEY
from .offline.standards import Standards
from .outputs import BOOK_KEYS, TAG_KEYS, refuse_output_keys
from .recorded import closed_after

log = logging.getLogger(__name__)

MOST_LISTED = 10  # rows, in a message
USUAL_FOLDER = "data_set"  # in the run's


class MakeDataSet:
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
        bad_rows: Literal["refuse", "skip"] = "refuse",
        prune: bool = False,
        engine: Literal["local", "ray"] = "local",
        ray_address: Text | None = None,
        actors: Positive | None = None,
    ) -> None:
        if requests_file is None:
            raise InputError(f"task=batch needs a table. Give a CSV, JSONL or Parquet file in {KEY}.")
        if engine != "ray" and (ray_address is not None or actors is not None):
            raise InputError("task.ray_address and task.actors need task.engine=ray. Add that, or leave them out.")
        self._table = requests_file
        self._folder = output_dir
        self._format = format
        self._standards = Standards(attempts, asr, max_word_error_rate)
        self._skips_bad_rows = bad_rows == "skip"
        self._prunes = prune
        self._ray = RayEngine(ray_address, actors) if engine == "ray" else None

    def run(self, job: Job) -> None:
        folder = job.folder / USUAL_FOLDER if self._folder is None else user_path("task.output_dir", self._folder)
        if job.in_sweep:  # the jobs would overwrite one another's
            folder = job.folder / folder.name
        # Under Ray this process only checks the rows, and may have no GPU.
        with closed_after(job.pipeline_maker({"device": "cpu"} if self._ray else {})()) as pipeline:
            encoding = self._encoding(job, pipeline)
            with closing(DataSet(folder, encoding.suffix if encoding else ".txt", self._standards)) as data_set:
                table = CheckedTable(job, pipeline, encoding, keeps_plans=self._ray is None)
                table.check(self._table, data_set, self._skips_bad_rows)
                released = ReleasedRows(pipeline, job.config, table.request_of)
                try:
                    with one_interrupt(), data_set.opened(upgrade_data_set, released.adopt):
                        speed = self._make_missing(job, pipeline, table, data_set)
                        if self._prunes:
                            speed += f"; {counted(data_set.prune(), 'unused file')} deleted"
                        failures = _first_failures(data_set)
                except KeyboardInterrupt:
                    say(summary_line("resume", f"run the same command with task.output_dir={folder}"))
                    raise
                _report(data_set, table.workload.requests, speed, *failures)

    def _encoding(self, job: Job, pipeline: Pipeline) -> Encoding | None:
        """Check the keys of the output, and return the files' format. Text has none."""
        refuse_output_keys(job, ("path", *TAG_KEYS, *BOOK_KEYS), "task=generate")
        self._standards.find_whisper(pipeline)
        if not pipeline.sample_rate:
            return None
        return Encoding(f"task.format is {self._format}", f".{self._format}", job.config["output"].get("bitrate"))

    def _make_missing(self, job: Job, pipeline: Pipeline, table: CheckedTable, data_set: DataSet) -> str:
        """Return a line on what was made."""
        kept = data_set.totals
        if kept.rows == table.workload.requests:
            return "all were made by an earlier run"
        missing = replace(table.workload, requests=table.workload.requests - kept.rows)
        work = self._work(table, data_set)
        encode = partial(encode_row, table.encoding, pipeline.channels)
        if self._ray:
            rows = job.config["batch"].get("rows")
            worker = Worker(job.pipeline_maker({}), self._standards, encode, missing, str(job.config["device"]), rows)
            rounds = self._ray.make(work, worker, data_set.write)
        else:
            pipeline.plan_memory(missing)
            timed_load(pipeline, job.started)
            rounds = JobRunner(pipeline, self._standards).run(work, lambda made: data_set.write(encode(made)))

        begin = time.perf_counter()
        warnings = Counter[str]()
        progress = ProgressMeter("generating", table.workload.frames, kept.expected_frames)
        with closing(rounds), progress, logging_redirect_tqdm():
            for ready in rounds:
                for made in ready:
                    data_set.note(made)
                    warnings.update(made.warnings)
                data_set.store.commit_if_due()
                progress.advance(sum(made.row.expected_frames for made in ready))
        taken = time.perf_counter() - begin
        for warning, rows_warned in warnings.items():
            log.warning("In %s: %s", counted(rows_warned, "row"), warning)

        line = f"{data_set.totals.rows - kept.rows - data_set.listened} made in {duration(taken)}"
        if data_set.made_seconds:
            line += f", at {data_set.made_seconds / taken:.4g}x real time"
        if data_set.listened:
            line += f"; {data_set.listened} of an earlier run listened to, and kept"
        return f"{line}; {kept.rows} kept from an earlier run" if kept.rows else line

    def _work(self, table: CheckedTable, data_set: DataSet) -> Iterator[Work[WantedRow]]:
        for row, fields in data_set.missing():
            work = table.work_of(row, fields)
            entry = data_set.unchecked_entry(row)
            if entry is None:
                work.attempts = data_set.rejected_attempts(row)
                yield work
            else:
                yield with_stored_file(work, data_set.folder, entry, self._standards)


def _first_failures(data_set: DataSet) -> tuple[list[dict[str, Any]], int]:
    """Return the first few rows that failed, and the number of all."""
    failures = data_set.failures()
    first = list(islice(failures, MOST_LISTED))
    return first, len(first) + sum(1 for _ in failures)


def _report(data_set: DataSet, wanted: int, speed: str, first_failures: list[dict[str, Any]], failed: int) -> None:
    rows, _, seconds = data_set.totals
    length = f", {duration(seconds)} of sound" if seconds else ""
    size = f"{rows} of {counted(wanted + data_set.skipped, 'row')}{length}"
    say(summary_line("data set", f"{data_set.folder / METADATA}\n{size}\n{speed}"))
    if not failed:
        return
    for failure in first_failures:
        log.warning("Line {line}, id {id!r}: {fault}".format(**failure))
    say(summary_line("failures", f"{counted(failed, 'row')}, in {data_set.folder / FAILURES}"))
    if rows < wanted:
        raise GenerationError(f"{counted(wanted - rows, 'row')} failed. Run the same command to retry what is missing.")
