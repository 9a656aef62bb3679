"""Writing a comparison's files."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from ....components.tracking.run_folder import RunFolder
from .comparison import compare
from .page import render_page
from .runs import Run
from .tables import spreadsheet, terminal_table

PAGE, SPREADSHEET = "report.html", "results.csv"


def publish(runs: Sequence[Run], folder: Path, *, planned: int = 0) -> str:
    """Write the page and the spreadsheet into `folder`, and return what the terminal shows."""
    comparison, sweeps = compare(runs), {run.sweep for run in runs}
    missing = f"Only {len(runs)} of the sweep's {planned} jobs came to an end." if len(runs) < planned else None
    title = f"Sweep {runs[0].sweep}" if len(sweeps) == 1 and runs[0].sweep else "Comparison of runs"
    pages = {PAGE: render_page(comparison, title, missing), SPREADSHEET: spreadsheet(comparison)}
    RunFolder(folder).write({name: text.encode(errors="replace") for name, text in pages.items()})
    lines = [missing, terminal_table(comparison), f"report: {folder / PAGE}", f"table:  {folder / SPREADSHEET}"]
    return "\n".join(filter(None, [*lines, _upload_line(runs)]))


def _upload_line(runs: Sequence[Run]) -> str | None:
    pattern = "wandb/offline-run-*"
    offline = [run.folder for run in runs if any(run.folder.glob(pattern))]
    if not offline:
        return None
    places = [shlex.quote(str(folder)) for folder in offline]
    parent = offline[0].parent
    if len(offline) > 1 and set(offline) == {path.parent.parent for path in parent.glob(f"*/{pattern}")}:
        places = [f"{shlex.quote(str(parent))}/*"]
    return "upload: wandb sync " + " ".join(f"{place}/{pattern}" for place in places)
