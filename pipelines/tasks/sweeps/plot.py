"""Quality against speed, as places in percent of a plot of any size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .comparison import Race, RankedRun
from .quality import DIVERGENCE, Measure, pareto_front
from .tables import figure

LEAST_DIVERGENCE = 1e-5  # where a logarithmic axis puts 0
PERCENT_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5)


@dataclass(frozen=True)
class Point:
    entry: RankedRun
    x: float
    y: float
    low: float  # the ends of its interval, as `y`
    high: float


@dataclass(frozen=True)
class Plot:
    measure: Measure
    points: list[Point]
    front: list[Point]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    limit: float  # as `y`: above it, a run is worse than the best


def plot_of(race: Race) -> Plot | None:
    """Time is logarithmic, and so is divergence."""
    if not race.measures or len(entries := [e for e in race.entries if race.measures[0].key in e.run.metrics]) < 2:
        return None
    measure, costs = race.measures[0], [math.log(entry.run.cost) for entry in entries]
    best = min((entry.run for entry in entries), key=measure.loss)
    limit = measure.interval(best)[1] + measure.tolerance_in(best)
    top = max(limit, 0.01, *(measure.interval(entry.run)[1] for entry in entries))
    left, right = min(costs) - 0.05, max(costs) + 0.05
    step = next((step for step in PERCENT_STEPS if 5 * step >= top), math.ceil(top / 5))
    y_ticks = [(step * n, f"{step * n:.0%}") for n in range(math.ceil(top / step) + 1)]
    across, up = _axis(left, right, 4, 96), _axis(0, y_ticks[-1][0], 94, 6)
    if measure is DIVERGENCE:
        powers = range(round(math.log10(LEAST_DIVERGENCE)), math.ceil(math.log10(top)) + 1)
        y_ticks = [(10.0**power, f"{10.0**power:g}" if power > powers[0] else "0") for power in powers]
        by_power = _axis(powers[0], powers[-1], 94, 6)
        up = lambda value: by_power(math.log10(max(value, LEAST_DIVERGENCE)))  # noqa: E731
    points = {
        entry.run: Point(entry, across(cost), up(measure.loss(entry.run)), *map(up, measure.interval(entry.run)))
        for entry, cost in zip(entries, costs, strict=True)
    }
    return Plot(
        measure,
        list(points.values())[::-1],  # the fastest are drawn last, on top
        [points[run] for run in pareto_front(list(points), measure)],
        [(across(cost), figure(math.exp(cost))) for cost in _evenly(left, right, 4)],
        [(up(value), label) for value, label in y_ticks],
        up(limit),
    )


def _axis(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * (value - low) / (high - low), 2)


def _evenly(low: float, high: float, count: int) -> Sequence[float]:
    return [low + (high - low) * n / (count - 1) for n in range(count)]
