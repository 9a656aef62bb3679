"""The server on several GPUs, with a replica of Ray Serve on each: `serve run stepgraph.ray_serve:app`."""

import asyncio
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from ray import serve

from .cli.assemble import build_service
from .cli.overrides import quote_overrides
from .components.errors import InputError, StepgraphError, brief
from .components.validation import between, validate

__all__ = ["app"]

MOST_SECONDS_AHEAD = 30  # of real time: Ray queues all that is sent, and never tells how much a caller has read
MOST_REQUESTS = 10_000  # of a replica, for Ray; the server's own limits refuse long before


class _Replica:
    async def __init__(self, config: dict[str, Any]) -> None:  # type: ignore[misc]
        self._service = build_service(config)
        self._service.admission.most_seconds_ahead = MOST_SECONDS_AHEAD
        await asyncio.to_thread(self._service.load)

    def __serve_build_asgi_app__(self) -> Any:
        return self._service.app

    async def check_health(self) -> None:
        """Ray replaces a replica that raises here."""
        if fault := self._service.admission.fault:
            raise StepgraphError(fault)


def app(arguments: Mapping[str, Any]) -> Any:
    """Ray's builder. `overrides` are the command's, as one string or a list. `replicas` is one for each GPU to use."""
    if unknown := arguments.keys() - {"overrides", "replicas"}:
        raise InputError(f"The deployment takes overrides and replicas, and not {brief(min(unknown))}.")
    overrides, replicas = arguments.get("overrides", []), arguments.get("replicas", 1)
    replicas = int(replicas) if isinstance(replicas, str) and replicas.isdecimal() else replicas
    validate("replicas", replicas, Annotated[int, between(1, 1024)])
    typed = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    with initialize_config_module("stepgraph.conf", version_base="1.3"):
        config: Any = OmegaConf.to_container(compose("config", ["task=serve", *quote_overrides(typed)]), resolve=True)
    config["serve"]["voices_dir"] = str(Path(config["serve"]["voices_dir"]).expanduser().absolute())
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
    return deployment.bind(config)
