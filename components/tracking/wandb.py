"""`logger=wandb`. It runs after the run's files are saved, so its failure loses nothing."""

import logging
import os
import secrets
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepgraph.components.errors import check_flag, first_line
from stepgraph.components.tracking.run_folder import AUDIO

log = logging.getLogger(__name__)

CONTENT_KEYS = ("text", "text_file", "instruct")  # of `input`: the user's words
INIT_SECONDS, FINISH_SECONDS = 20, 120
OPT_OUT = "logger.upload_content=false keeps them out"


class WandbTracker:
    def __init__(self, *, project: str = "stepgraph", entity: str | None = None, upload_content: bool = True) -> None:
        check_flag("logger.upload_content", upload_content)
        self.project, self.entity, self.upload_content = project, entity, upload_content

    def log(self, folder: Path, config: Mapping[str, Any], result: Mapping[str, Any]) -> str:
        try:
            mode = _choose_mode()
            if mode == "disabled":
                return "disabled by WANDB_MODE"
            if mode == "online":
                try:
                    return self._log_run(mode, folder, config, result)
                except Exception as error:
                    log.warning("W&B could not log online (%s), so the run is logged offline.", first_line(error))
            return self._log_run("offline", folder, config, result)
        except Exception as error:
            log.warning("W&B failed (%s). The run's files are saved; logger=none skips W&B.", first_line(error))
            return "not logged"

    def _log_run(self, mode: Any, folder: Path, config: Mapping[str, Any], result: Mapping[str, Any]) -> str:
        import wandb

        if not self.upload_content:
            config = {**config, "input": {key: v for key, v in config["input"].items() if key not in CONTENT_KEYS}}
        settings = wandb.Settings(
            silent=True,
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,  # it holds the command line, and so the text
            x_disable_stats=True,
            x_save_requirements=False,
            init_timeout=INIT_SECONDS,
            finish_timeout=FINISH_SECONDS,
            finish_timeout_raises=True,
        )
        with wandb.init(
            project=str(self.project),
            entity=self.entity,
            id=secrets.token_hex(6),  # an inherited WANDB_RUN_ID would merge a sweep's jobs
            job_type=result["task"],
            dir=str(folder),
            config=dict(config),
            mode=mode,
            reinit="create_new",
            settings=settings,
        ) as run:
            entries = dict(result["metrics"])
            if self.upload_content:
                entries["audio"] = wandb.Audio(str(folder / AUDIO))
            run.log(entries)
            run.summary.update({key: value for key, value in result.items() if key != "metrics"})
            place = (
                run.url
                if mode == "online"
                else f"offline; `wandb sync {shlex.quote(run.settings.sync_dir)}` uploads it"
            )
        if not self.upload_content:
            return f"{place}\ntext and audio were kept out"
        if mode == "online":
            return f"{place}\ntext and audio were uploaded ({OPT_OUT})"
        return f"{place}\nnothing was uploaded; syncing uploads the text and audio too ({OPT_OUT})"


def _choose_mode() -> str:
    """Online only with stored credentials, and unless the user turned it off. It never prompts."""
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    chosen = wandb.setup().settings.mode  # from WANDB_MODE or `wandb offline`
    if chosen in ("offline", "dryrun", "disabled"):
        return chosen
    return "online" if wandb.login(prompt=False, verify=False) else "offline"
