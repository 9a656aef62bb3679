"""Checking every row of `task.requests_file`, before anything is loaded or written."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any, cast

from tqdm import tqdm

from ....components.audio.effects import Effects
from ....components.audio.export import Encoding
from ....components.audio.formats import Layout
from ....components.errors import InputError
from ....components.loading.tables import BadRow
from ....components.sampling.overriding import with_values
from ....components.text.ssml import has_tags, without_tags
from ....components.wording import counted
from ...contract.request import Request
from ...engine.demand import Workload
from ...pipeline import Pipeline
from ...speech.model import SpeechModel
from ...speech.narrator import Narrator, roles_in
from ...speech.request import SpeechRequest
from ...streams.prepared import PreparedRequest
from ..base import Job
from ..lengths import check_seconds, with_an_end
from ..outputs import effects_of
from .data_set import DataSet
from .job_runner import KEPT_PLANS, Work
from .keys import KeyMaker, derived_seed
from .row_file import WantedRow
from .rows import KEY, RowReader, TableRow, id_among

MOST_LISTED = 10  # rows, in a message


class CheckedTable:
    """Turns a table's rows into requests. If it `keeps_plans`, the first rows are not planned again when they start."""

    def __init__(self, job: Job, pipeline: Pipeline, encoding: Encoding | None, keeps_plans: bool) -> None:
        self.encoding = encoding
        self.workload = Workload(chooses_rows=job.config["batch"].get("rows") is None)
        self._job = job
        self._pipeline = pipeline
        self._effects = effects_of(job)
        self._key_maker = KeyMaker(pipeline, job.config)
        checkpoint = PurePath(pipeline.model.record_name())
        # A data set may be published, and a whole path would show the user's home.
        self._checkpoint = checkpoint.name if checkpoint.is_absolute() else pipeline.model.record_name()
        self._most_plans = KEPT_PLANS if keeps_plans else 0
        self._plans: dict[int, PreparedRequest] = {}  # by the rows' lines
        self._rates: set[int] = set()  # that the format is known to have

    def check(self, name: str, data_set: DataSet, skips_bad_rows: bool) -> None:
        """Add each row of the table to the data set. Bad rows are noted there too, or else they refuse the table."""
        for key in ("text", "text_file"):
            if self._job.config["input"].get(key) is not None:
                raise InputError(f"Both {KEY} and input.{key} are set. Give one of them.")
        model = self._pipeline.model
        check_seconds(self._pipeline, self._effects)
        reader = RowReader(name, model.request_type, self._job.config, model.is_endless)
        faults = []
        bad = 0
        rows = reader.table.rows_and_faults()
        for line, cells in tqdm(rows, desc="checking", unit=" rows", leave=False, disable=None):
            try:
                if isinstance(cells, BadRow):
                    raise InputError(f"It {cells.fault}.")
                self._add(line, reader.read(cells), reader.text_field, data_set)
            except InputError as error:
                bad += 1
                data_set.skip(line, None if isinstance(cells, BadRow) else id_among(cells), str(error))
                if bad <= MOST_LISTED:
                    faults.append(f"{reader.table.unit} {line}: {error}")
        if bad and not (skips_bad_rows and self.workload.requests):
            more = [f"and {bad - len(faults)} more"] if bad > len(faults) else []
            has_others = self.workload.requests > 0
            remedy = "Mend them, or make the others with task.bad_rows=skip." if has_others else "It has no other."
            opening = f"{KEY} is '{name}', which has {counted(bad, 'bad row')}. {remedy}"
            raise InputError("\n  ".join([opening, *faults, *more]))
        if not self.workload.requests:
            raise InputError(f"{KEY} is '{name}', which has no row. Give one with a column `text`.")

    def request_of(self, fields: Mapping[str, Any], effects: Effects) -> Request:
        """Return the request of a row, whose `sampler` field holds any of the sampler's values."""
        request = self._job.request(self._pipeline, {key: value for key, value in fields.items() if key != "sampler"})
        if "sampler" in fields:
            request = replace(request, sampler=with_values(self._pipeline.setup.sampler, fields["sampler"]))
        return with_an_end(self._pipeline, request, effects)

    def work_of(self, row: WantedRow, fields: Mapping[str, Any]) -> Work[WantedRow]:
        prepared = self._plans.pop(row.line, None)
        return Work(row, self.request_of(fields, row.effects) if prepared is None else prepared.request, prepared)

    def _add(self, line: int, row: TableRow, text_field: str, data_set: DataSet) -> None:
        row_id = row.id
        if row_id is None:  # it is known by what it says, since its place may change
            repeats = data_set.repeats_of(row.content)
            row_id = row.content if repeats == 1 else f"{row.content}-{repeats}"
        fields = {"seed": derived_seed(self._job.config["seed"], row_id)} | row.fields
        if row.effects and self.encoding is None:
            raise InputError(f"It sets {min(row.effects)}, and this pipeline makes no sound. Remove that column.")
        effects = replace(self._effects, **row.effects) if row.effects else self._effects
        request = self.request_of(fields, effects)
        prepared = self._pipeline.prepare(request)
        self._check_rate(self._pipeline.rate_of(request))
        keys, of_speech = self._key_maker.in_contexts(request, self._context_of(effects), None)

        wanted = WantedRow(line, row_id, keys, of_speech.good, prepared.outline.expected_frames, effects)
        columns = row.columns | self._spoken_columns(request, text_field) | {"checkpoint": self._checkpoint}
        data_set.add(wanted, fields, columns)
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
        return file_format, {name: float(value) for name, value in vars(effects).items() if value is not None}

    def _spoken_columns(self, request: Request, text_field: str) -> dict[str, object]:
        """Return what the metadata says of the words and of who spoke them."""
        text = getattr(request, text_field, None)
        model = self._pipeline.model
        if isinstance(model, Narrator) and isinstance(text, str) and has_tags(text):
            text = without_tags(text).strip()
        speaker = self._speakers_of(model, cast(SpeechRequest, request)) if isinstance(model, SpeechModel) else None
        return {"text": text, "speaker": speaker} if speaker else {"text": text}

    def _speakers_of(self, model: SpeechModel, request: SpeechRequest) -> str:
        """A row with `<voice>` tags names all who speak in it. A saved voice goes by its name in the text."""
        roles = roles_in(model, request) or {None: None}
        names = (model.speaker_of(request) if role is None else role.speaker or name for name, role in roles.items())
        return ", ".join(dict.fromkeys(filter(None, names)))
