"""A request's phases on the terminal and in `result.json`."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from ...components.runtime.device import GIGABYTE
from ..request import Phase


def show_phase(bar: tqdm, phases: Sequence[Phase]) -> None:
    """Of the one that runs."""
    phase = next((phase for phase in phases if phase.finish_reason is None), None)
    if phase is None or bar.disable:
        return
    if bar.desc != phase.name:
        bar.desc, bar.unit = phase.name, f" {phase.unit}"
        bar.reset()
    bar.total = phase.total
    bar.update(phase.done - bar.n)


def phase_figures(runs: Sequence[Sequence[Phase]], gb_per_s: float | None) -> dict[str, dict[str, Any]]:
    """For runs of one request, with the median of their times. `gb_per_s` is the device's, if it was measured."""
    figures = {}
    for same in zip(*runs, strict=True):
        phase, seconds = same[0], statistics.median(phase.seconds for phase in same)
        gigabytes = phase.bytes_read and phase.bytes_read / GIGABYTE
        numbers = {
            "seconds": seconds,
            "gb_read": gigabytes,
            "times_floor": gigabytes and gb_per_s and seconds * gb_per_s / gigabytes,
            "tflop_per_s": phase.operations / seconds / 1e12 if phase.operations and phase.finish_reason else None,
        }
        figures[phase.name] = {
            "done": phase.done,
            "unit": phase.unit,
            "finish_reason": phase.finish_reason or "cancelled",
            **{key: None if value is None else round(value, 4) for key, value in numbers.items()},
        }
    return figures


def phase_lines(figures: Mapping[str, Mapping[str, Any]]) -> str:
    lines = []
    for name, phase in figures.items():
        parts = ["{:<9}{seconds:8.2f} s  {done} {unit}".format(name, **phase)]
        parts += [phase["finish_reason"]] if phase["finish_reason"] != "end" else []
        parts += [f"{phase['times_floor']:.2f}x the floor"] if phase["times_floor"] else []
        parts += [f"{phase['tflop_per_s']:.3g} TFLOP/s"] if phase["tflop_per_s"] else []
        lines.append("; ".join(parts))
    return "\n".join(lines)
