"""`task=evaluate`."""

import hashlib
import logging
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from tqdm import tqdm

from ...components.audio.recognition import SpeakerVerifier
from ...components.audio.recording import Recording
from ...components.audio.transcribing import find_whisper
from ...components.errors import CheckpointError, GenerationError, InputError, StepgraphError
from ...components.sampling.samplers import MAX_SEED
from ...components.tracking.run_folder import AUDIO, UTTERANCES
from ...components.tracking.utterances import Utterance, encode_utterances
from ...components.validation import Text, between, validated
from ..pipeline import Pipeline
from ..request import Chunk, Request
from .base import Job
from .benchmark import Repeats, Tolerance, WeighedTask
from .measure import Outcome, TimedRequest, speed_metrics, timed_batch, timed_load
from .objective import Objective
from .prompt_sets import OWN_SETS, read_prompts
from .recorded import Findings
from .scoring import score_speakers, score_words
from .writer import OutputWriter

log = logging.getLogger(__name__)

USUAL_ROWS = 8

Spoken = tuple[TimedRequest, list[Chunk]]


class Evaluate(WeighedTask):
    """Speaks each prompt to its own end, `batch.rows` at once, and scores what Whisper hears.

    All the sound goes into `audio.wav`, in the prompts' order.
    """

    name = "evaluate"
    fallbacks: ClassVar = {}

    @validated("task.")
    def __init__(
        self,
        *,
        prompts_file: Text | None = None,
        asr: Text = "openai/whisper-large-v3",
        speaker_model: Text | None = "microsoft/wavlm-base-plus-sv",
        warmup: Annotated[int, between(0, 10_000)] = 1,
        repeats: Repeats = 1,
        divergence: bool = True,
        tolerance: Tolerance = 0.01,
        objective: Objective = None,
    ) -> None:
        super().__init__(prompts_file, warmup, repeats, divergence, objective)
        self._asr, self._speaker_model, self._is_own_set = asr, speaker_model, prompts_file in OWN_SETS
        self._utterances: list[Utterance] = []
        self._sent: list[Utterance] = []  # those that have a request
        self._clones: dict[Utterance, Recording] = {}
        self._notices: list[str] = []

    def requests(self, job: Job, pipeline: Pipeline) -> list[Request]:
        """A prompt that is refused counts as wrong. Each has a seed of its own."""
        inputs, model, requests = job.config["input"], pipeline.model, []
        if not pipeline.sample_rate or "text" not in inputs:
            raise InputError(f"task=evaluate is for speech. For pipeline={pipeline.name}, use task=benchmark.")
        if not self.prompts and inputs["text"] is None and inputs.get("text_file") is None:
            self.prompts, self._is_own_set = read_prompts(getattr(model, "prompt_set", "hard")), True
        if job.config["batch"].get("rows") is None and self.prompts:
            job.config["batch"]["rows"] = pipeline.setup.rows = min(USUAL_ROWS, len(self.prompts))
        only_english = self._is_own_set or set(getattr(model, "languages", ())) <= {"auto", "english"}
        for number, (origin, fields) in enumerate(self.prompts.items() or {"": {}}.items()):
            given = inputs | dict(fields)
            each = Utterance(given["text"], "en" if only_english else str(given.get("language")))
            self._utterances.append(each)
            if given.get("ref_audio") is not None:
                self._clones[each] = given["ref_audio"]
            try:
                (request,) = job.requests(pipeline, {origin: fields} if fields else {})
            except InputError as error:
                each.error = str(error)
                continue
            each.text = vars(request)["text"]
            self._sent.append(each)
            requests.append(replace(request, seed=(request.seed + number) & MAX_SEED))
        if not requests:
            raise InputError(self._utterances[0].error)
        self._find_judges()
        return requests

    def _find_judges(self) -> None:
        """Before the run, so that none is made for nothing."""
        self._whisper = find_whisper("task.asr", self._asr)
        try:
            self._verifier(torch.device("cpu"))
        except CheckpointError as error:
            self._speaker_model = None
            self._notices.append(f"Speaker similarity is not measured: {error}")

    def _verifier(self, device: torch.device) -> SpeakerVerifier | None:
        if not self._clones or self._speaker_model is None:
            return None
        return SpeakerVerifier("task.speaker_model", self._speaker_model, device)

    def measure(self, pipeline: Pipeline, requests: Sequence[Request], writer: OutputWriter, started: float) -> Outcome:
        startup, peak = timed_load(pipeline, started)
        rows, batches = self.batches_of(pipeline, requests)
        for _ in range(self.warmup):
            _speak(pipeline, batches[0])
        passes: list[list[list[TimedRequest]]] = [[] for _ in range(self.repeats)]
        kept: list[TimedRequest] = []
        with tqdm(
            desc="speaking", total=self.repeats * len(batches), unit=" batches", leave=False, disable=None
        ) as bar:
            for timed in passes:
                for number, batch in enumerate(batches):
                    outcomes, timings = _speak(pipeline, batch)
                    timed += timings
                    if timed is passes[0]:  # the last batch's filling has no utterance
                        for each, outcome in zip(self._sent[number * rows :], outcomes, strict=False):
                            kept += _keep(each, outcome, writer)
                    bar.update()
        if not any(request.frames for request in kept):
            raise GenerationError(f"No prompt was spoken. {self._sent[0].error or ''}".strip())
        reason = next((request for request in kept if request.finish_reason != "end"), kept[0]).finish_reason
        whole = replace(kept[0], frames=writer.frames, audio_seconds=round(writer.seconds, 6), finish_reason=reason)
        whole = replace(whole, pieces=[piece for request in kept for piece in request.pieces])
        metrics = speed_metrics(pipeline, [batch for timed in passes for batch in timed], peak) | startup
        rates = [statistics.median(map(_frames_per_second, timed)) for timed in passes if timed]
        return Outcome(whole, metrics, rows, [1e3 * rows / rate for rate in rates if rate])

    def assess(
        self, job: Job, pipeline: Pipeline, requests: Sequence[Request], rows: int, files: Mapping[str, Any]
    ) -> Findings:
        spoken = [request for request, each in zip(requests, self._sent, strict=True) if each.error is None]
        findings, audio = super().assess(job, pipeline, spoken, rows, files), Path(files[AUDIO])
        findings.metrics |= score_words(self._utterances, audio, self._whisper, pipeline.device)
        if verifier := self._verifier(pipeline.device):
            findings.metrics |= score_speakers(self._clones, audio, verifier)
        if failed := [each for each in self._utterances if each.error is not None]:
            log.warning("%d prompt(s) failed, and count as wrong. The first: %s", len(failed), failed[0].error)
        findings.files[UTTERANCES] = encode_utterances(self._utterances)
        findings.notices += self._notices
        # Runs race on the same prompts and judges, whichever prompts each could speak.
        work = repr([list(self.prompts.values()), job.config["input"], self._asr, self._speaker_model])
        findings.input_id = hashlib.sha256(work.encode(errors="replace")).hexdigest()[:12]
        return findings


def _speak(
    pipeline: Pipeline, batch: Sequence[Request]
) -> tuple[list[Spoken | StepgraphError], list[list[TimedRequest]]]:
    """Each one's output or error, and the timings by batch. If they fail together, each is tried alone."""
    chunks: list[list[Chunk]] = [[] for _ in batch]
    try:
        timed = timed_batch(pipeline, batch, lambda row, chunk: chunks[row].append(chunk))
    except (GenerationError, InputError) as error:
        if len(batch) == 1:
            return [error], []
        alone = [_speak(pipeline, [request]) for request in batch]
        return [outcomes[0] for outcomes, _ in alone], [timed for _, timings in alone for timed in timings]
    return list(zip(timed, chunks, strict=True)), [timed]


def _keep(utterance: Utterance, outcome: Spoken | StepgraphError, writer: OutputWriter) -> list[TimedRequest]:
    if isinstance(outcome, StepgraphError):
        utterance.error = str(outcome)
        return []
    (timed, chunks), start = outcome, writer.seconds
    for chunk in chunks:
        writer.add(replace(chunk, timestamps=tuple((word, start + time) for word, time in chunk.timestamps)))
    utterance.start, utterance.seconds = round(start, 6), round(timed.audio_seconds, 6)
    utterance.finish_reason = timed.finish_reason
    return [timed]


def _frames_per_second(batch: Sequence[TimedRequest]) -> float:
    return sum(request.frames for request in batch) / max(request.seconds for request in batch)
