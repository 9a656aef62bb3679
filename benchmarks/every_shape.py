"""Time every pipeline at several batch sizes, input lengths and precisions, each against its floor.

python -m benchmarks.every_shape results.jsonl [--models csm_1b ...] [--rows 1 8 64 most] [--inputs short long]
    [--precisions bfloat16 int8 int8-cache] [--frames 48] [--minutes 6] [--set KEY=VALUE ...]

The weights are random. Each model and precision is loaded once, with the most rows that are asked for, in a process of
its own, so a crash loses only its own cases. A smaller batch leaves the other rows idle, as it does in a server.

Each result is printed and added to the file at once. The cases that the file already has a time for are skipped, so the
same command goes on from where `--minutes` stopped it. `benchmarks/floors.py` says what a floor counts.
"""

import argparse
import json
import logging
import multiprocessing
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path

from benchmarks.floors import Rates, Rehearsal, floor_of_batch, floor_of_phases, measure_rates
from stepgraph import InputError
from stepgraph.cli.assemble import build_pipeline, build_requests
from stepgraph.components.cache.kv_cache import BLOCK_POSITIONS
from stepgraph.components.runtime.device import GIGABYTE
from stepgraph.components.runtime.memory import PeakMemory
from stepgraph.pipelines.contract.request import Request
from stepgraph.pipelines.pipeline import Pipeline
from stepgraph.pipelines.tasks.measure import TimedRequest, speed_metrics, timed_batch, timed_load
from tests.support import composed, first_sequence

SENTENCE = "The harbour was quiet that morning, and the first ferry left. "
MOST_SENTENCES = 16  # of a long input
WARM_UP_FRAMES = 4
SPARE_POSITIONS = 4 * BLOCK_POSITIONS  # of a row: a block that is part full, and those that the scheduler keeps free
WORST_SHOWN = 8
MOST_REPEATS = 3
ENOUGH_SECONDS = 0.4  # a case that has taken so long is not repeated
LOAD_SECONDS = 180  # that a model and precision may take, with its compiling and all its cases
PRECISIONS = {"bfloat16": (), "int8": ("model.quantize=int8",), "int8-cache": ("cache.dtype=int8",)}
HEADER = (
    f"{'model':<16}{'precision':<11}{'rows':>4} {'input':<6}{'tokens':>6}{'ms/frame':>10}{'p50':>8}{'p99':>8}"
    f"{'first ms':>10}{'real time':>11}{'floor':>8}{'x floor':>9}  bound by"
)


@dataclass(frozen=True)
class Subject:
    """A model as the command selects it. `text_key` is the input that can be long, if it has one."""

    overrides: Sequence[str]
    most_rows: int
    text_key: str | None = "text"
    opening: str = ""  # of that input


SONG = ("pipeline=song", "input.style=folk", "score.min_tokens=64", "score.max_tokens=64", "flow.steps=4")
SUBJECTS = {
    "qwen3_tts_1.7b": Subject(["model=qwen3_tts_1.7b"], 512),
    "orpheus_3b": Subject(["model=orpheus_3b"], 128),
    "mrt2_small": Subject(["pipeline=music"], 128, text_key=None),
    "voxcpm2": Subject(["model=voxcpm2"], 128),
    "pocket_tts": Subject(["model=pocket_tts"], 256),
    "csm_1b": Subject(["model=csm_1b"], 256),
    "dia2_2b": Subject(["pipeline=dialogue"], 128, opening="[S1] "),
    "smollm2_135m": Subject(["pipeline=lm"], 256),
    "yue2_3b": Subject(SONG, 1, text_key="lyrics"),
}


@dataclass(frozen=True)
class Case:
    model: str
    precision: str
    rows: int
    input: str


class Results:
    """A file with a line of JSON for each case that has been tried."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def records(self) -> list[dict]:
        return list(map(json.loads, self.path.read_text().splitlines())) if self.path.exists() else []

    def timed(self) -> dict[Case, dict]:
        return {Case(**record["case"]): record for record in self.records() if "error" not in record}

    def add(self, case: Case, **figures: object) -> None:
        record = {"case": asdict(case), **figures}
        with self.path.open("a") as file:
            print(json.dumps(record), file=file)
        print(line_of(record), flush=True)


def line_of(record: dict) -> str:
    """Return a result as a line under the `HEADER`."""

    def cell(key: str, width: int, decimals: int) -> str:
        return "-".rjust(width) if record[key] is None else f"{record[key]:{width}.{decimals}f}"

    start = "{model:<16}{precision:<11}{rows:>4} {input:<6}".format(**record["case"])
    if "error" in record:
        return f"{start}failed: {record['error']}"
    times = cell("ms_per_frame", 10, 2) + cell("ms_per_frame_p50", 8, 2) + cell("ms_per_frame_p99", 8, 2)
    sound = cell("first_audio_ms", 10, 1) + cell("all_times_real_time", 11, 0)
    floor = cell("floor_ms_per_frame", 8, 2) + cell("times_floor", 9, 1)
    return f"{start}{cell('prompt_positions', 6, 0)}{times}{sound}{floor}  {record['bound']}"


def cases_of(model: str, subject: Subject, precision: str, rows: Sequence[str], inputs: Sequence[str]) -> list[Case]:
    counts = {subject.most_rows if count == "most" else min(int(count), subject.most_rows) for count in rows}
    lengths = [length for length in inputs if subject.text_key or length == "short"]
    return [Case(model, precision, count, length) for count, length in product(sorted(counts), lengths)]


def request_of(config: dict, pipeline: Pipeline, subject: Subject, length: str) -> Request:
    """Return a request of one sentence or, if it is to be long, of as many as the model takes in one piece."""

    def prepared(sentences: int):
        text = {subject.text_key: subject.opening + SENTENCE * sentences} if subject.text_key else {}
        return build_requests(config | {"input": config["input"] | text}, pipeline, {})[0]

    for sentences in range(MOST_SENTENCES if length == "long" else 1, 1, -1):
        try:
            candidate = prepared(sentences)
        except InputError:  # it does not fit the cache
            continue
        if candidate.outline.pieces == 1:
            return candidate.request
    return prepared(1).request


class Workload:
    """A model's requests of each length, and the work that they need. It is made before the model is loaded."""

    def __init__(self, config: dict, subject: Subject, lengths: Collection[str]) -> None:
        with build_pipeline(config) as pipeline:
            self.requests = {length: request_of(config, pipeline, subject, length) for length in lengths}
            self.prompts = {length: first_sequence(pipeline, self.requests[length]).prompt for length in lengths}
            rehearsal = Rehearsal(pipeline)
        prompt = max(self.prompts.values(), key=lambda prompt: prompt.positions)
        self.arithmetic = rehearsal.arithmetic(len(prompt.ids))

        # In this pool no row waits for blocks, which would be timed as if it were the model's work.
        model = pipeline.model
        cache = rehearsal.runner.cache
        drawn = (config["max_frames"] + model.pattern.delay) * model.pattern.passes
        positions = pipeline.setup.rows * (prompt.positions + drawn + SPARE_POSITIONS) + cache.capacity
        self.pool_gb = model.max_branches * positions * cache.bytes_per_position / GIGABYTE


def seconds_of(batch: Sequence[TimedRequest]) -> float:
    return max(timed.seconds for timed in batch)


def median_batch(pipeline: Pipeline, request: Request, rows: int) -> list[TimedRequest]:
    """Time a batch from the text to the last sample, more than once if that is quick, and return the median."""
    requests = [replace(request, seed=row) for row in range(rows)]
    batches = []
    while len(batches) < MOST_REPEATS and sum(map(seconds_of, batches)) < ENOUGH_SECONDS:
        batches.append(timed_batch(pipeline, requests))
    return sorted(batches, key=seconds_of)[(len(batches) - 1) // 2]


def time_case(pipeline: Pipeline, case: Case, workload: Workload, rates: Rates, peak: PeakMemory) -> dict:
    """Return a case's figures. Its `ms_per_frame` is the whole batch's time, prefill included, over a row's frames."""
    batch = median_batch(pipeline, workload.requests[case.input], case.rows)
    seconds = seconds_of(batch)
    first = batch[0]
    if first.phases:
        floor = floor_of_phases(first.phases, rates)
    else:
        floor = floor_of_batch(pipeline, batch, workload.prompts[case.input], workload.arithmetic, rates)
    return speed_metrics(pipeline, [batch], peak) | {
        "ms_per_frame": 1e3 * seconds / first.frames,
        "all_times_real_time": sum(timed.audio_seconds for timed in batch) / seconds or None,
        "floor_ms_per_frame": 1e3 * floor.seconds / first.frames,
        "times_floor": seconds / floor.seconds,
        "bound": floor.bound,
        "frames": first.frames,
        "prompt_positions": first.prompt_positions,
    }


def time_cases(subject: Subject, cases: Sequence[Case], overrides: Sequence[str], results: Results) -> None:
    """Load one model in one precision, and add a result for each of its cases."""
    logging.getLogger("stepgraph").setLevel(logging.ERROR)  # the results have the notices
    rows = max(case.rows for case in cases)
    config = composed(*subject.overrides, *PRECISIONS[cases[0].precision], f"batch.rows={rows}", *overrides)
    workload = Workload(config, subject, {case.input for case in cases})
    config["cache"]["pool_gb"] = config["cache"]["pool_gb"] or workload.pool_gb

    with build_pipeline(config) as pipeline:
        rates = measure_rates(pipeline.device, pipeline.setup.dtype)
        loading, peak = timed_load(pipeline, time.perf_counter())
        common = {
            "device": pipeline.info.device_name,
            "dtype": pipeline.info.dtype,
            "load_s": loading["load_s"],
            "notices": pipeline.info.notices,
            "rates": asdict(rates),
            "overrides": overrides,
        }
        timed_batch(pipeline, [workload.requests[cases[0].input].cut_short(WARM_UP_FRAMES)] * rows)
        for case in cases:
            try:
                results.add(case, **time_case(pipeline, case, workload, rates, peak), **common)
            except Exception as error:
                results.add(case, error=repr(error))


def time_apart(
    subject: Subject, cases: Sequence[Case], overrides: Sequence[str], results: Results, seconds: float
) -> None:
    """Run `time_cases` in a process of its own for up to so many seconds, and note the cases that it never reached."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.floors"])  # so that torch is imported only once
    earlier = len(results.records())
    process = context.Process(target=time_cases, args=(subject, cases, overrides, results))
    process.start()
    process.join(seconds)
    reason = "Its time ran out." if process.is_alive() else f"Its process ended with status {process.exitcode}."
    process.kill()
    process.join()
    reached = [Case(**record["case"]) for record in results.records()[earlier:]]
    for case in cases:
        if case not in reached:
            results.add(case, error=reason)


def main(arguments: Sequence[str] | None = None, subjects: dict[str, Subject] = SUBJECTS) -> int:
    """Return the exit status, which is 1 if a case has no time."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--models", nargs="+", choices=subjects, default=list(subjects))
    parser.add_argument("--rows", nargs="+", default=["1", "8", "64", "most"])
    parser.add_argument("--inputs", nargs="+", choices=["short", "long"], default=["short", "long"])
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=["bfloat16", "int8"])
    parser.add_argument("--frames", type=int, default=48)
    parser.add_argument("--minutes", type=float, default=6)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more overrides, for every model")
    options = parser.parse_args(arguments)

    results = Results(options.path)
    deadline = time.monotonic() + 60 * options.minutes
    overrides = ["model.weights=random", f"min_frames={options.frames}", f"max_frames={options.frames}", *options.set]
    wanted = []
    print(HEADER, flush=True)
    for precision, model in product(options.precisions, options.models):
        cases = cases_of(model, subjects[model], precision, options.rows, options.inputs)
        wanted += cases
        done = results.timed()
        missing = [case for case in cases if case not in done]
        left = deadline - time.monotonic()
        if missing and left > 0:
            time_apart(subjects[model], missing, overrides, results, min(left, LOAD_SECONDS))

    timed = [record for case, record in results.timed().items() if case in wanted]
    print(f"\n{len(timed)} of {len(wanted)} cases have a time. These are the furthest from their floors:")
    for record in sorted(timed, key=lambda record: -record["times_floor"])[:WORST_SHOWN]:
        print(line_of(record))
    return int(len(timed) < len(wanted))


if __name__ == "__main__":
    raise SystemExit(main())
