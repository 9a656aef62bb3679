"""`task=workspace`."""

from typing import Any

from ...components.errors import InputError, StepgraphError, first_line
from ...components.terminal import say
from ...components.tracking.tracker import WITH_INTERVALS
from ...components.tracking.wandb import RUNS_TABLE, SENTENCES_TABLE, WandbTracker, choose_mode
from ...components.validation import Text, validated
from .base import Job

BAR_CHARTS = {
    "ms a frame": ["ms_per_frame"],
    "ms between frames: p50, p95, p99": ["ms_per_frame_p50", "ms_per_frame_p95", "ms_per_frame_p99"],
    "First audio, ms: p50, p95": ["first_audio_ms", "first_audio_ms_p95"],
    "Peak memory and the weights in it, MB": ["peak_memory_mb", "weights_mb"],
}
PINNED_COLUMNS = ["config:graph", "config:cache", "summary:kernels", "summary:ms_per_frame", "summary:first_audio_ms"]


class Workspace:
    """Saves a view for comparing runs in the logger's W&B project."""

    @validated("task.")
    def __init__(self, *, title: Text = "Compare strategies") -> None:
        self.title = title

    def run(self, job: Job) -> None:
        tracker = job.tracker()
        if not isinstance(tracker, WandbTracker):
            raise InputError("task=workspace makes a view in W&B, and the logger is another. Use logger=wandb.")
        try:
            import wandb_workspaces  # noqa: F401
        except ImportError:
            raise StepgraphError(
                "task=workspace needs the wandb-workspaces package. Install it: `pip install wandb-workspaces`."
            ) from None
        if choose_mode() != "online":
            raise StepgraphError("task=workspace needs W&B online. Run `wandb login`, and unset WANDB_MODE.")
        try:
            import wandb

            view = self._view(tracker.entity or wandb.Api().default_entity, str(tracker.project))
            say(f"The workspace is at {view.save().url}")
        except Exception as error:  # the client raises its transport's errors as well as its own
            raise StepgraphError(
                f"W&B did not save the workspace ({first_line(error)}). "
                f"Check the network and logger.entity, and that the project {tracker.project!r} has a run."
            ) from None

    def _view(self, entity: Any, project: str) -> Any:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as views

        sections: dict[str, list[Any]] = {
            "Quality against speed": [
                *(
                    panels.ScatterPlot(title=key, x=panels.SummaryMetric("frames_per_s"), y=panels.SummaryMetric(key))
                    for key in WITH_INTERVALS
                ),
                *(panels.WeavePanelSummaryTable(table_name=name) for name in (RUNS_TABLE, SENTENCES_TABLE)),
            ],
            "Which to ship": [panels.BarPlot(title=title, metrics=list(keys)) for title, keys in BAR_CHARTS.items()],
            "In detail": [
                panels.LinePlot(title="ms for each frame", x="frame", y=["frame_ms"], log_y=True),
                panels.ScatterPlot(
                    title="Speed against memory",
                    x=panels.SummaryMetric("peak_memory_mb"),
                    y=panels.SummaryMetric("ms_per_frame"),
                    log_y=True,
                ),
                panels.RunComparer(diff_only=True),
            ],
            "Output": [panels.MediaBrowser(media_keys=[key]) for key in ("audio", "text")],
        }
        return views.Workspace(
            entity=entity,
            project=project,
            name=self.title,
            sections=[views.Section(name=name, panels=held, is_open=True) for name, held in sections.items()],
            settings=views.WorkspaceSettings(max_runs=24),
            runset_settings=views.RunsetSettings(
                order=[views.Ordering(views.Summary("ms_per_frame"), ascending=True)],
                pinned_columns=list(PINNED_COLUMNS),
            ),
        )
