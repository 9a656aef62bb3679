"""`logger=wandb`. It runs after the run's files are saved, so its failure loses nothing."""

import hashlib
import html
import logging
import os
import re
import secrets
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import first_line
from ..validation import validated
from .run_folder import AUDIO, FRAME_TIMES, TEXT, UTTERANCES
from .tracker import METRIC_KEYS, OFFLINE, WITH_INTERVALS, Content
from .utterances import clip_of, read_utterances

log = logging.getLogger(__name__)

SUMMARY_KEYS = (
    *("error", "pipeline", "frames", "finish_reason", "audio_seconds", "checkpoint", "weights", "weights_id"),
    *("device", "device_name", "dtype", "graph", "cache", "kernels", "rows", "notices", "versions", "phases"),
)
MOST_LOGGED_FRAMES, MOST_AUDIO_BYTES = 10_000, 200_000_000
RUNS_TABLE, SENTENCES_TABLE = "runs", "worst_sentences"
MOST_SENTENCES, SENTENCE_SECONDS = 25, 60
INIT_SECONDS, FINISH_SECONDS = 20, 120
OPT_IN = "logger.upload_content=true logs them"


def _column_of(key: str) -> str:
    """A config key as a flat column. W&B would read a dot as nesting, which clashes with the group's own column."""
    return key.replace(".", "/")


def _without_content(name: str | None, content: Content) -> str | None:
    """A run's name, with a short hash in place of each private value."""

    def hidden(override: re.Match[str]) -> str:
        is_plain = override[1].lstrip("+") not in content.values or override[2].startswith("#")
        return override[0] if is_plain else f"{override[1]}=#{hashlib.sha256(override[2].encode()).hexdigest()[:6]}"

    return name and re.sub(r"(\S+?)=(.*?)(?= \S+=|\Z)", hidden, name, flags=re.DOTALL)


class WandbTracker:
    """With `upload_content` at None, text and sound are logged only if they are not the user's own."""

    @validated("logger.")
    def __init__(
        self, *, project: str | None = None, entity: str | None = None, upload_content: bool | None = None
    ) -> None:
        self.project = project or os.environ.get("WANDB_PROJECT") or "stepgraph"
        self.entity, self.upload_content = entity, upload_content

    def log(self, folder: Path, record: Mapping[str, Any], content: Content) -> str:
        return self._logged(lambda mode: self._log_run(mode, folder, record, content))

    def log_sweep(self, folder: Path, name: str, rows: Sequence[Mapping[str, Any]], content: Content) -> str:
        def log_in(mode: str) -> str:
            import wandb

            columns = [key for key in rows[0] if key not in ("error", "folder", "overrides")]
            named = [{**row, "run": self._name(row["run"], content)} for row in rows]
            entries: dict[str, Any] = {
                RUNS_TABLE: wandb.Table([*columns], [[r[key] for key in columns] for r in named])
            }
            for key in WITH_INTERVALS:
                if points := [[r["run"], r["ms_per_row_frame"], r[key]] for r in named if r[key] is not None]:
                    table = wandb.Table(["run", "ms_per_row_frame", key], points)
                    entries[f"{key}_against_speed"] = wandb.plot.scatter(table, "ms_per_row_frame", key, key)
            with self._init(mode, folder, name="report", group=name, job_type="report") as run:
                run.log(entries)
                return _place_of(run, mode)

        return self._logged(log_in)

    def _name(self, name: str | None, content: Content) -> str | None:
        return name if self.upload_content else _without_content(name, content)

    def _logged(self, log_in: Callable[[str], str]) -> str:
        """`log_in` takes W&B's mode."""
        try:
            mode = choose_mode()
            if mode == "disabled":
                return "disabled by WANDB_MODE"
            if mode == "online":
                try:
                    return log_in(mode)
                except Exception as error:
                    log.warning("W&B could not log online (%s), so the run is logged offline.", first_line(error))
            return log_in("offline")
        except Exception as error:
            log.warning("W&B failed (%s). The run's files are saved; logger=none skips W&B.", first_line(error))
            return "not logged"

    def _init(self, mode: Any, folder: Path, **identity: Any) -> Any:
        import wandb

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
        return wandb.init(
            project=str(self.project),
            entity=self.entity,
            id=secrets.token_hex(6),  # an inherited WANDB_RUN_ID would merge a sweep's jobs
            dir=str(folder),
            mode=mode,
            reinit="create_new",
            settings=settings,
            **identity,
        )

    def _log_run(self, mode: str, folder: Path, record: Mapping[str, Any], content: Content) -> str:
        uploads = not content.is_private if self.upload_content is None else self.upload_content
        config = {key: value for key, value in record["settings"].items() if key not in content.values}
        config |= content.values if self.upload_content else {}
        identity = {"name": self._name(record["name"], content), "group": record["sweep"], "job_type": record["task"]}
        with self._init(mode, folder, config={_column_of(key): config[key] for key in config}, **identity) as run:
            place = _place_of(run, mode)
            failed, metrics = "error" in record, record.get("metrics", {})
            logged = {} if failed else self._log_outputs(run, folder, metrics, uploads)
            summary = {key: metrics.get(key) for key in METRIC_KEYS} | {key: record.get(key) for key in SUMMARY_KEYS}
            summary |= {key: None for key in ("audio", "text") if key not in logged}
            if failed and not self.upload_content:
                summary["error"] = "kept out, since it may quote the text"
            run.summary.update(summary | {"status": "failed" if failed else "finished"})
            run.finish(exit_code=int(failed))
        if not uploads:
            return f"{place}\ntext and audio were kept out; {OPT_IN}"
        if mode == "online":
            return f"{place}\ntext and audio were uploaded"
        return f"{place}\nnothing was uploaded; syncing uploads the text and audio too"

    def _log_outputs(self, run: Any, folder: Path, metrics: Mapping[str, Any], uploads: bool) -> dict[str, Any]:
        run.define_metric("frame", summary="none", hidden=True)
        run.define_metric("frame_ms", step_metric="frame", summary="none")
        for frame, milliseconds in enumerate(np.load(folder / FRAME_TIMES)[:MOST_LOGGED_FRAMES].tolist()):
            run.log({"frame": frame, "frame_ms": milliseconds})
        entries = {key: value for key, value in metrics.items() if value is not None}
        if uploads:
            entries |= _content(folder)
        if (folder / UTTERANCES).is_file():
            entries[SENTENCES_TABLE] = _worst_sentences(folder, uploads)
        run.log(entries)
        return entries


def _place_of(run: Any, mode: str) -> str:
    return run.url if mode == "online" else f"{OFFLINE}; `wandb sync {shlex.quote(run.settings.sync_dir)}` uploads it"


def _worst_sentences(folder: Path, with_content: bool) -> Any:
    import wandb

    numbered = enumerate(read_utterances(folder / UTTERANCES), 1)
    figures = ["errors", "words", "finish_reason", "seconds", "speaker_similarity"]
    table = wandb.Table(["prompt", *figures, *["text", "transcript", "audio"] * with_content])
    for number, said in sorted(numbered, key=lambda pair: -pair[1].errors / pair[1].words)[:MOST_SENTENCES]:
        content: list[Any] = [said.text, said.transcript, None] if with_content else []
        if with_content and said.seconds:
            content[-1] = wandb.Audio(*clip_of(folder / AUDIO, said.start, min(said.seconds, SENTENCE_SECONDS)))
        table.add_data(number, *(getattr(said, key) for key in figures), *content)
    return table


def _content(folder: Path) -> dict[str, Any]:
    import wandb

    if (folder / TEXT).is_file():
        return {"text": wandb.Html(f"<pre>{html.escape((folder / TEXT).read_text(encoding='utf-8'))}</pre>")}
    if not (folder / AUDIO).is_file():
        return {}
    if (folder / AUDIO).stat().st_size > MOST_AUDIO_BYTES:
        log.warning("The sound is over %d MB, so W&B gets only the figures.", MOST_AUDIO_BYTES // 10**6)
        return {}
    return {"audio": wandb.Audio(str(folder / AUDIO))}


def choose_mode() -> str:
    """Online only with stored credentials, and unless the user turned it off. It never prompts."""
    import wandb

    chosen = wandb.setup(wandb.Settings(silent=True)).settings.mode  # from WANDB_MODE or `wandb offline`
    if chosen in ("offline", "dryrun", "disabled"):
        return chosen
    return "online" if wandb.login(prompt=False, verify=False) else "offline"
