"""Writing a comparison's files."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....components.files import check_is_free, discard
from ....components.tracking.run_folder import WINNER, RunFolder
from ....components.tracking.tracker import OFFLINE
from .comparison import compare
from .page import render_page
from .runs import Run
from .shipping import shipping_command, shipping_config
from .tables import records_of, spreadsheet, terminal_table

PAGE, SPREADSHEET = "report.html", "results.csv"

OWN_OPENINGS = {  # by which we know the files that we wrote, as every release has
    PAGE: b"content=\"default-src 'none'; style-src 'unsafe-inline'; media-src data:",
    SPREADSHEET: b"run,status,notes,",
    WINNER: b"# A sweep's winner, for `experiment=PATH`.",
}
OPENING_BYTES = 512
OFFLINE_RUNS = "wandb/offline-run-*"  # inside the folder of a job or of a sweep

Log = Callable[[Sequence[Mapping[str, Any]]], str | None]


def refuse_others_files(folder: Path, folder_key: str) -> None:
    """Refuse a folder in which a comparison would replace a file that is not ours. `folder_key` chooses the folder."""
    for name, opening in OWN_OPENINGS.items():
        with suppress(OSError), (folder / name).open("rb") as file:
            if opening in file.read(OPENING_BYTES):
                continue
        check_is_free(folder / name, folder_key)


def publish(
    runs: Sequence[Run], folder: Path, *, planned: int = 0, baseline: Run | None = None, log: Log | None = None
) -> str:
    """Write the page, the spreadsheet and the winner into `folder`, and return what the terminal shows.

    `log` is given the spreadsheet's rows, if they weigh quality against speed.
    """
    refuse_others_files(folder, "hydra.run.dir")
    comparison = compare(runs, baseline)
    sweeps = {run.sweep for run in runs}
    missing = f"Only {len(runs)} of the sweep's {planned} jobs came to an end." if len(runs) < planned else None
    title = f"Sweep {runs[0].sweep}" if len(sweeps) == 1 and runs[0].sweep else "Comparison of runs"
    pages = {PAGE: render_page(comparison, title, missing), SPREADSHEET: spreadsheet(comparison)}
    lines = [missing, terminal_table(comparison), f"report: {folder / PAGE}", f"table:  {folder / SPREADSHEET}"]
    for winner in comparison.winners[:1]:
        pages[WINNER] = shipping_config(winner.run, comparison.shared_settings)
        lines.append(f"ship:   {shipping_command(winner.run, folder / WINNER)}")
    RunFolder(folder).write({name: text.encode(errors="replace") for name, text in pages.items()})
    if WINNER not in pages:
        discard(folder / WINNER)  # an earlier sweep's
    logged = log(records_of(comparison)) if log is not None and comparison.measures else None
    is_report_offline = logged is not None and logged.startswith(OFFLINE)
    if logged and not is_report_offline:
        lines.append(f"W&B:    {logged}")
    lines.append(_upload_line(runs, folder if is_report_offline else None))
    return "\n".join(filter(None, lines))


def _upload_line(runs: Sequence[Run], report_folder: Path | None) -> str | None:
    """Return the one command that uploads all that W&B logged offline, including the report's run in its folder."""
    places = _offline_places(runs)
    if report_folder is not None:
        places.append(shlex.quote(str(report_folder)))
    if not places:
        return None
    return "upload: wandb sync " + " ".join(f"{place}/{OFFLINE_RUNS}" for place in places)


def _offline_places(runs: Sequence[Run]) -> list[str]:
    """Return the folders of the runs that were logged offline, for a shell, as one pattern if that is exact."""
    offline = [run.folder for run in runs if any(run.folder.glob(OFFLINE_RUNS))]
    if len(offline) > 1:
        parent = offline[0].parent
        if set(offline) == {path.parent.parent for path in parent.glob(f"*/{OFFLINE_RUNS}")}:
            return [f"{shlex.quote(str(parent))}/*"]
    return [shlex.quote(str(folder)) for folder in offline]
