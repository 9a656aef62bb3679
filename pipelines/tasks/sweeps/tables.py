"""A comparison as text for the terminal, and as a spreadsheet."""

import csv
import io
from typing import Any

from ....components.tracking.tracker import METRIC_KEYS
from ....components.wording import listed
from .comparison import FEWEST_REPEATS, UNSTEADY_SPREAD, WITHIN_NOISE, Comparison, Race, RankedRun, is_unsteady
from .quality import DIVERGENCE, USUAL_TOLERANCE, WORDS, pareto_front
from .shipping import shipping_line, strategy_line

RUN_COLUMNS = (
    *("pipeline", "checkpoint", "weights", "weights_id", "device_name", "dtype", "graph", "cache", "kernels"),
    *("rows", "seed", "frames"),
)
TEXT_HEADINGS = ("run", "tokens", "notes")  # the others hold numbers
SHARES = {"top-1": "top1_agreement", "cut": "cut_or_looped", "failed": "failed_requests"}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 100 else f"{value:.2f}"


def _has_batches(comparison: Comparison) -> bool:
    return any(entry.run.rows > 1 for entry in comparison.entries)


def cost_label(comparison: Comparison) -> str:
    """Of the time that decides a race."""
    return "ms a frame for each row" if _has_batches(comparison) else "ms a frame"


def first_output(comparison: Comparison) -> str:
    return "token" if comparison.baseline and comparison.baseline.run.pipeline == "lm" else "audio"


def caveats_of(comparison: Comparison) -> list[str]:
    runs = [entry.run for entry in comparison.entries if entry.run.error is None]
    caveats = list(dict.fromkeys(str(notice) for run in runs for notice in run.notices))
    if len({run.graph for run in runs if run.imitates_capture}) > 1:
        caveats.append("A CPU only imitates capture, so no graph policy is recommended. Compare them on a GPU.")
    unsteady = [entry.name for entry in comparison.entries if is_unsteady(entry.run)]
    if unsteady:
        caveats.append(
            f"The repeats of {listed(unsteady)} differ by over {UNSTEADY_SPREAD:.0%}, so a real difference may pass "
            "for noise. Run the sweep again in a new folder, while the machine does nothing else."
        )
    if any(len(run.repeats) < FEWEST_REPEATS for run in runs):
        few = f"fewer than {FEWEST_REPEATS} times"
        caveats.append(f"Some runs were timed {few}, so their noise is unknown. Raise task.repeats to measure it.")
    if DIVERGENCE in comparison.measures and any(run.is_lossy and run.weights == "random" for run in runs):
        caveats.append("Random weights hide what a window or int8 costs, so those get no tolerance. Use trained ones.")
    if not comparison.measures and (len({run.dtype for run in runs}) > 1 or any(run.is_lossy for run in runs)):
        caveats.append("Quality was not measured, so speed alone chose. task=benchmark and task=evaluate weigh both.")
    return caveats


def verdict_of(race: Race, comparison: Comparison) -> list[str]:
    """By how much the winner won, and what each worse run loses."""
    winner = race.winner
    run = winner.run
    speed = f"{figure(run.cost)} {cost_label(comparison)}"
    if _has_batches(comparison):
        speed += f", which is {figure(1e3 / run.cost)} frames a second in all"
    rivals = {race.runner_up: "the next" + " that is as good" * bool(race.measures)}
    rivals.setdefault(comparison.baseline, "the baseline")
    margins = [
        f"{rival.run.cost / run.cost:.2f}x the speed of {role} ({rival.name})"
        + ", though that may be only noise in the timings" * (WITHIN_NOISE in rival.marks)
        for rival, role in rivals.items()
        if rival is not None and rival is not winner and rival in race.entries and rival.run.cost >= run.cost
    ]
    sentences = [f"It takes {speed}{': ' * bool(margins)}{', and '.join(margins)}."]
    if race.runner_up is not None and race.runner_up.run.cost < run.cost:
        lead = f"{race.runner_up.name} was timed {run.cost / race.runner_up.run.cost:.2f}x as fast"
        sentences.append(f"{lead}, but that may be only noise, and it gives up more by a window or int8.")
    for measure in (measure for measure in race.measures if measure.key in run.metrics):
        tolerance = format(measure.tolerance_in(run), ".1%" if measure is WORDS else "g")
        rule = f"within the 95% intervals and a tolerance of {tolerance}"
        sentences.append(f"It has {measure.stated(run, in_full=True)}: as good as the best, {rule}.")
        best = min((entry.run for entry in race.entries if measure.key in entry.run.metrics), key=measure.loss)
        if measure is WORDS and measure.loss(run) > measure.loss(best) + measure.tolerance_in(run):
            sentences.append(f"The best has {measure.shown(best)}, but these prompts are too few to tell them apart.")
        if measure is DIVERGENCE and measure.loss(run) > (measure.tolerance_in(run) or USUAL_TOLERANCE):
            sentences.append("Even so it is far from the exact strategy. Add one with no window or int8 to the sweep.")
    if run.cache == "windowed":
        sentences.append("Its window can lose words in a longer text than this sweep's, so sweep your longest text.")
    return sentences + [_loss_of(entry, winner) for entry in race.entries if entry.loss]


def _loss_of(entry: RankedRun, winner: RankedRun) -> str:
    if entry.run.cost < winner.run.cost:
        return f"{entry.name} is {winner.run.cost / entry.run.cost:.2f}x as fast, but has {entry.loss}."
    return f"{entry.name} is no faster, and has {entry.loss}."


def _row_of(entry: RankedRun, comparison: Comparison) -> dict[str, str]:
    """The time that decides the race comes first."""
    run, metrics = entry.run, entry.run.metrics
    row = {"run": entry.name, "ms/row-frame": figure(run.cost if "ms_per_frame" in metrics else None)}
    row |= {"ms/frame": figure(metrics.get("ms_per_frame")), "frames/s": figure(metrics.get("frames_per_s"))}
    if not _has_batches(comparison):
        row = {"run": entry.name, "ms/frame": row["ms/row-frame"]}
    row |= {measure.label: measure.shown(run, measure is not DIVERGENCE) for measure in comparison.measures}
    for heading, key in SHARES.items():
        if any(key in other.run.metrics for other in comparison.entries):
            row[heading] = f"{metrics[key]:.1%}" if key in metrics else "-"
    columns = {"p95 gap ms": "ms_per_frame_p95", f"first {first_output(comparison)} ms": "first_audio_ms"}
    return row | {
        **{heading: figure(metrics.get(key)) for heading, key in (columns | {"memory MB": "peak_memory_mb"}).items()},
        "speed-up": "-" if entry.speedup is None else f"{entry.speedup:.2f}x",
        "tokens": entry.tokens,
        "notes": ", ".join(entry.marks),
    }


def terminal_table(comparison: Comparison) -> str:
    rows = [_row_of(entry, comparison) for entry in comparison.entries]
    widths = {heading: max(len(heading), *(len(row[heading]) for row in rows)) for heading in rows[0]}
    lines = [
        "  ".join(f"{row[key]:{'<' if key in TEXT_HEADINGS else '>'}{width}}" for key, width in widths.items()).rstrip()
        for row in ({heading: heading for heading in widths}, *rows)
    ]
    lines.append("")
    if comparison.shared_settings:
        lines.append(f"every run has: {' '.join(comparison.shared_settings)}")
    lines += [f"note: {caveat}" for caveat in caveats_of(comparison)]
    for race in comparison.races:
        where = f" for {race.winner.conditions}" if len(comparison.races) > 1 else ""
        lines.append(f"winner{where}: {shipping_line(race.winner.run, comparison.shared_settings)}")
        lines += [f"        {sentence}" for sentence in verdict_of(race, comparison)]
    return "\n".join(lines)


def records_of(comparison: Comparison) -> list[dict[str, Any]]:
    """A row for each run, with every figure."""
    fronts = [
        pareto_front([e.run for e in race.entries], race.measures[0]) for race in comparison.races if race.measures
    ]
    return [
        {
            "run": entry.name,
            "status": "finished" if entry.run.error is None else "failed",
            "notes": ", ".join(entry.marks),
            "speedup": entry.speedup and round(entry.speedup, 4),
            "ms_per_row_frame": round(entry.run.cost, 4) if "ms_per_frame" in entry.run.metrics else None,
            "on_pareto_front": any(entry.run in front for front in fronts),
            "tokens": entry.tokens,
            "parts_at_frame": entry.parts_at,
            **{key: entry.run.metrics.get(key) for key in METRIC_KEYS},
            **{key: getattr(entry.run, key) if entry.run.error is None else None for key in RUN_COLUMNS},
            "overrides": strategy_line(entry.run) if entry.run.error is None else None,
            "error": entry.run.error,
            "folder": str(entry.run.folder),
        }
        for entry in comparison.entries
    ]


def spreadsheet(comparison: Comparison) -> str:
    rows, file = records_of(comparison), io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    return file.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
