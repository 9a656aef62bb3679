"""What a job returns to a sweeper that searches, such as Optuna's."""

from collections.abc import Mapping
from typing import Annotated, Any

from ...components.errors import StepgraphError
from ...components.tracking.tracker import METRIC_KEYS
from ...components.validation import Give


def _names_metrics(value: Any) -> bool:
    return value is None or all(name in METRIC_KEYS for name in (value if value and type(value) is list else [value]))


Objective = Annotated[Any, Give(f"null, or one or a list of: {', '.join(METRIC_KEYS)}", _names_metrics)]


def objective_of(record: Mapping[str, Any], objective: str | list[str] | None) -> float | list[float] | None:
    """By default the word error rate, or else the time for a frame of one row, multiplied by any excess divergence."""
    metrics = record["metrics"]
    if objective is not None:
        names = objective if isinstance(objective, list) else [objective]
        if missing := [name for name in names if metrics[name] is None]:
            raise StepgraphError(f"task.objective names {missing[0]}, which this run lacks. Choose another metric.")
        return [metrics[name] for name in names] if isinstance(objective, list) else metrics[objective]
    if metrics["word_error_rate"] is not None or metrics["ms_per_frame"] is None:
        return metrics["word_error_rate"]
    excess = (metrics["kl_divergence"] or 0) / max(record["settings"].get("task.tolerance", 1), 1e-6)
    return metrics["ms_per_frame"] / record["rows"] * max(excess, 1)
