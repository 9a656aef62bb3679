"""The server on several GPUs, with a replica of Ray Serve on each: `serve run stepgraph.ray_serve:app`."""

import asyncio
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from ray import serve

from .cli.overrides import quote_overrides
from .cli.served import served_models
from .components.errors import InputError, StepgraphError, brief
from .components.validation import between, validate
from .pipelines.serving.app import Service
from .pipelines.serving.card import ModelSource
from .pipelines.serving.processes.board import Board
from .pipelines.serving.processes.engines import Engines
from .pipelines.serving.processes.workers import Workers
from .pipelines.serving.settings import WATCH_SECONDS, Settings

__all__ = ["app"]

MOST_SECONDS_AHEAD = 30  # of real time: Ray queues all that is sent, and never tells how much a caller has read
MOST_REQUESTS = 10_000  # of a replica, for Ray; the server's own limits refuse long before


class _Replica:
    """Ray runs the processes here, so a replica has one front end, and its engines are threads."""

    async def __init__(self, sources: list[ModelSource], settings: Settings) -> None:  # type: ignore[misc]
        self._board = Board(len(sources), front_ends=1)
        self._engines = Engines(sources, settings, self._board, Workers(as_processes=False))
        cards = await asyncio.to_thread(self._engines.describe)
        doorways = [engine.doorway for engine in self._engines.members]
        self._service = Service(cards, doorways, settings, self._board, number=0)
        self._service.admission.most_seconds_ahead = MOST_SECONDS_AHEAD
        while not self._board.has_loaded:
            await self._look()
        self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while True:
            await self._look()

    async def _look(self) -> None:
        self._engines.look()
        await asyncio.sleep(WATCH_SECONDS)

    def __serve_build_asgi_app__(self) -> Any:
        return self._service.app

    async def check_health(self) -> None:
        """Ray replaces a replica that raises here."""
        if fault := self._board.fault:
            raise StepgraphError(fault)


def app(arguments: Mapping[str, Any]) -> Any:
    """Build a Ray Serve application that runs a replica of the server on each GPU.

    Start it with `serve run stepgraph.ray_serve:app replicas=2 overrides="model=qwen3_tts_1.7b"`. It needs the `ray`
    extra. `arguments` may have two keys:

    - `overrides` holds the command's overrides, as one string or as a list.
    - `replicas` is the number of GPUs to use, from 1 (the default) to 1,024.
    """
    if unknown := arguments.keys() - {"overrides", "replicas"}:
        raise InputError(f"The deployment takes overrides and replicas, and not {brief(min(unknown))}.")
    overrides, replicas = arguments.get("overrides", []), arguments.get("replicas", 1)
    replicas = int(replicas) if isinstance(replicas, str) and replicas.isdecimal() else replicas
    validate("replicas", replicas, Annotated[int, between(1, 1024)])
    typed = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    quoted = ["task=serve", *quote_overrides(typed)]
    with initialize_config_module("stepgraph.conf", version_base="1.3"):
        config: Any = OmegaConf.to_container(compose("config", quoted), resolve=True)
        config["serve"]["voices_dir"] = str(Path(config["serve"]["voices_dir"]).expanduser().absolute())
        sources, settings = served_models(config, quoted)
    if settings.unload_after_s is not None and len(sources) > 1:
        raise InputError(
            "serve.unload_after_s is for one model under Ray, whose engines share a process. Leave it out."
        )
    deployment = serve.deployment(
        serve.ingress()(_Replica),
        name="stepgraph",
        num_replicas=replicas,
        ray_actor_options={"num_gpus": int(config["device"] not in ("cpu", "mps")), "num_cpus": 1},
        max_ongoing_requests=MOST_REQUESTS,
        graceful_shutdown_timeout_s=config["serve"]["drain_s"],
        health_check_period_s=2,
        logging_config={"enable_access_log": False},  # paths hold the names of voices
    )
    return deployment.bind(sources, settings)
