"""A comparison as text for the terminal, and as a spreadsheet."""

import csv
import io
from collections.abc import Mapping

from ....components.tracking.tracker import METRIC_KEYS
from .comparison import Comparison, Entry, shipping_overrides

RUN_COLUMNS = (
    *("pipeline", "checkpoint", "weights", "weights_id", "device_name", "dtype", "graph", "cache", "kernels"),
    *("rows", "seed", "frames"),
)
TEXT_HEADINGS = ("run", "tokens", "notes")  # the others hold numbers
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 100 else f"{value:.2f}"


def rows_of(comparison: Comparison) -> list[dict[str, str]]:
    """The table that the terminal and the page share."""
    runs = [entry.run for entry in comparison.entries if entry.run.error is None]
    columns = {"ms/frame": "ms_per_frame", "p50": "ms_per_frame_p50", "p95": "ms_per_frame_p95"}
    if any(run.rows > 1 for run in runs):
        columns["frames/s"] = "frames_per_s"
    columns |= {f"first {first_output(comparison)} ms": "first_audio_ms", "memory MB": "peak_memory_mb"}
    return [_row_of(entry, columns) for entry in comparison.entries]


def first_output(comparison: Comparison) -> str:
    return "token" if comparison.baseline and comparison.baseline.run.pipeline == "lm" else "audio"


def caveats_of(comparison: Comparison) -> list[str]:
    runs = [entry.run for entry in comparison.entries if entry.run.error is None]
    caveats = list(dict.fromkeys(str(notice) for run in runs for notice in run.notices))
    if any(run.device_name == "CPU" for run in runs) and len({run.graph for run in runs}) > 1:
        caveats.append("On a CPU a policy only imitates capture, and is no faster for it. Choose one on the GPU.")
    if any(len(run.repeats) < 3 for run in runs):
        caveats.append("Some runs were timed fewer than 3 times, so their noise is unknown. task=benchmark repeats.")
    return caveats


def _row_of(entry: Entry, columns: Mapping[str, str]) -> dict[str, str]:
    return {
        "run": entry.name,
        **{heading: figure(entry.run.metrics.get(key)) for heading, key in columns.items()},
        "speed-up": "-" if entry.speedup is None else f"{entry.speedup:.2f}x",
        "tokens": entry.tokens,
        "notes": ", ".join(entry.marks),
    }


def terminal_table(comparison: Comparison) -> str:
    rows = rows_of(comparison)
    widths = {heading: max(len(heading), *(len(row[heading]) for row in rows)) for heading in rows[0]}
    lines = [
        "  ".join(f"{row[key]:{'<' if key in TEXT_HEADINGS else '>'}{width}}" for key, width in widths.items()).rstrip()
        for row in ({heading: heading for heading in widths}, *rows)
    ]
    lines += ["", *(f"note: {caveat}" for caveat in caveats_of(comparison))]
    for winner in comparison.winners:
        where = f" for {winner.conditions}" if len(comparison.winners) > 1 else ""
        lines.append(f"winner{where}: {shipping_overrides(winner.run)}")
    return "\n".join(lines)


def spreadsheet(comparison: Comparison) -> str:
    rows = [
        {
            "run": entry.name,
            "status": "finished" if entry.run.error is None else "failed",
            "notes": ", ".join(entry.marks),
            "speedup": entry.speedup and round(entry.speedup, 4),
            "tokens": entry.tokens,
            "parts_at_frame": entry.parts_at,
            **{key: entry.run.metrics.get(key) for key in METRIC_KEYS},
            **{key: getattr(entry.run, key) if entry.run.error is None else None for key in RUN_COLUMNS},
            "overrides": shipping_overrides(entry.run) if entry.run.error is None else None,
            "error": entry.run.error,
            "folder": str(entry.run.folder),
        }
        for entry in comparison.entries
    ]
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    return file.getvalue()


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
