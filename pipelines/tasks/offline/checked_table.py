"""Checking every row of `task.requests_file`, before anything is loaded or written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from tqdm import tqdm

from ....components.audio.effects import Effects
from ....components.audio.export import Encoding
from ....components.audio.formats import Layout
from ....components.errors import InputError
from ....components.sampling.overriding import with_values
from ....components.text.breaks import BREAK, without_breaks
from ...contract.request import Request
from ...engine.demand import Workload
from ...pipeline import Pipeline
from ...speech.model import SpeechModel
from ...speech.narrator import Narrator
from ...speech.request import SpeechRequest
from ...streams.prepared import PreparedRequest
from ..base import Job
from ..lengths import with_an_end
from ..outputs import effects_of
from .data_set import DataSet
from .job_runner import KEPT_PLANS, Work
from .keys import KeyMaker, derived_seed
from .row_file import WantedRow
from .rows import KEY, RowReader, TableRow
from .standards import Standards

MOST_LISTED = 10  # rows, in a message


class CheckedTable:
    """Turns a table's rows into requests. If it `keeps_plans`, the first rows are not planned again when they start."""

    def __init__(
        self, job: Job, pipeline: Pipeline, encoding: Encoding | None, standards: Standards, keeps_plans: bool
    ) -> None:
        self.encoding = encoding
        self.workload = Workload(chooses_rows=job.config["batch"].get("rows") is None)
        self._job = job
        self._pipeline = pipeline
        self._effects = effects_of(job)
        self._key_maker = KeyMaker(pipeline, job.config)
        self._listening = None if standards.asr is None else (standards.asr, standards.max_word_error_rate)
        self._most_plans = KEPT_PLANS if keeps_plans else 0
        self._plans: dict[int, PreparedRequest] = {}  # by the rows' lines
        self._rates: set[int] = set()  # that the format is known to have

    def check(self, name: str, data_set: DataSet) -> None:
        """Add each row of the table to the data set, or refuse the table and name its bad rows."""
        for key in ("text", "text_file"):
            if self._job.config["input"].get(key) is not None:
                raise InputError(f"Both {KEY} and input.{key} are set. Give one of them.")
        reader = RowReader(name, self._pipeline.model.request_type, self._job.config)
        faults = []
        bad = 0
        for line, cells in tqdm(reader.table.rows(), desc="checking", unit=" rows", leave=False, disable=None):
            try:
                self._add(line, reader.read(cells), reader.text_field, data_set)
            except InputError as error:
                bad += 1
                if bad <= MOST_LISTED:
                    faults.append(f"{reader.table.unit} {line}: {error}")
        if bad:
            more = [f"and {bad - len(faults)} more"] if bad > len(faults) else []
            raise InputError("\n  ".join([f"{KEY} is '{name}', which has {bad} bad row(s).", *faults, *more]))
        if not self.workload.requests:
            raise InputError(f"{KEY} is '{name}', which has no row. Give one with a column `text`.")

    def request_of(self, fields: Mapping[str, Any]) -> Request:
        """Return the request of a row, whose `sampler` field holds any of the sampler's values."""
        request = self._job.request(self._pipeline, {key: value for key, value in fields.items() if key != "sampler"})
        if "sampler" in fields:
            request = replace(request, sampler=with_values(self._pipeline.setup.sampler, fields["sampler"]))
        return with_an_end(self._pipeline, request)

    def work_of(self, row: WantedRow, fields: Mapping[str, Any]) -> Work[WantedRow]:
        prepared = self._plans.pop(row.line, None)
        return Work(row, self.request_of(fields) if prepared is None else prepared.request, prepared)

    def _add(self, line: int, row: TableRow, text_field: str, data_set: DataSet) -> None:
        row_id = row.id
        if row_id is None:  # it is known by what it says, since its place may change
            repeats = data_set.repeats_of(row.content)
            row_id = row.content if repeats == 1 else f"{row.content}-{repeats}"
        fields = {"seed": derived_seed(self._job.config["seed"], row_id)} | row.fields
        request = self.request_of(fields)
        prepared = self._pipeline.prepare(request)
        self._check_rate(self._pipeline.rate_of(request))
        if row.effects and self.encoding is None:
            raise InputError(f"It sets {min(row.effects)}, and this pipeline makes no sound. Remove that column.")
        effects = replace(self._effects, **row.effects) if row.effects else self._effects
        keys = self._key_maker.of(request, self._context_of(effects))

        wanted = WantedRow(line, row_id, keys, prepared.outline.expected_frames, effects)
        data_set.add(wanted, fields, row.columns | self._spoken_columns(request, text_field))
        self.workload = self.workload.plus(prepared.outline)
        if len(self._plans) < self._most_plans:
            self._plans[line] = prepared

    def _check_rate(self, rate: int) -> None:
        if self.encoding is not None and rate not in self._rates:
            self.encoding.check(Layout(rate, self._pipeline.channels))
            self._rates.add(rate)

    def _context_of(self, effects: Effects) -> object:
        """Return what a row's file depends on, beside its request."""
        file_format = self.encoding and (self.encoding.suffix, self.encoding.bitrate)
        return file_format, float(effects.speed), effects.loudness and float(effects.loudness), self._listening

    def _spoken_columns(self, request: Request, text_field: str) -> dict[str, object]:
        """Return what the metadata says of the words and of who spoke them."""
        text = getattr(request, text_field, None)
        model = self._pipeline.model
        if isinstance(model, Narrator) and isinstance(text, str) and BREAK.search(text):
            text = without_breaks(text).strip()
        speaker = model.speaker_of(cast(SpeechRequest, request)) if isinstance(model, SpeechModel) else None
        return {"text": text} if speaker is None else {"text": text, "speaker": speaker}
