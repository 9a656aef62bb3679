"""`task.engine=ray`: the rows of a data set on Ray Data, with an actor for each GPU.

The actors send back the files' bytes, and only this process writes. So a cluster needs no shared disk for the output,
and a block that Ray runs again, after its actor died, still gives each of its rows once.
"""

import logging
import os
import pickle
import re
import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....components.errors import GenerationError, InputError, StepgraphError, first_line
from ....components.wording import counted
from ...engine.demand import MOST_ROWS, Workload
from ...pipeline import Pipeline
from .job_runner import JobRunner, Work
from .row_file import RowFile, WantedRow
from .standards import Standards

BLOCKS_AT_ONCE = 4  # in an actor, whose rows stay full from one block to the next
BLOCK_FRAMES_PER_ROW = 250  # on average; a block of long requests has fewer of them
CONNECT_SECONDS = 10
OWN_CLUSTER = "local"


@dataclass(frozen=True)
class Worker:
    """What each actor is made from."""

    make_pipeline: Callable[[], Pipeline]
    standards: Standards
    encode: Callable[[Work[WantedRow]], RowFile]
    workload: Workload
    device: str  # as the config has them
    rows: int | None
    folder: Path = field(default_factory=Path.cwd)


class RayEngine:
    """With no `address`, it starts a cluster of its own."""

    def __init__(self, address: str | None, actors: int | None) -> None:
        self._address = address or os.environ.get("RAY_ADDRESS") or OWN_CLUSTER
        self._actors = actors
        if self._address == OWN_CLUSTER:  # Ray runs the code of whoever reaches its ports, so they stay on loopback
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # despite its name, on Linux too
        try:
            import ray.data
        except ImportError:
            raise StepgraphError("task.engine=ray needs Ray Data. Install it: `pip install 'ray[data]'`.") from None
        self._ray = ray

    def make(
        self, work: Iterable[Work[WantedRow]], worker: Worker, write: Callable[[RowFile], RowFile]
    ) -> Generator[list[RowFile], None, None]:
        """Yield the rows of each block that comes back, once they have been through `write`."""
        ray = self._ray
        with ExitStack() as stack:
            if not ray.is_initialized():
                self._connect()
                stack.callback(ray.shutdown)
            actors, gpus = self._resources(worker.device)
            ray.data.DataContext.get_current().enable_progress_bars = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            size = worker.rows or MOST_ROWS["cuda" if gpus else "cpu"]
            blocks = list(map(ray.put, _blocks(work, min(size, -(-worker.workload.requests // actors)))))
            pool = ray.data.ActorPoolStrategy(
                size=min(actors, len(blocks)),
                max_tasks_in_flight_per_actor=BLOCKS_AT_ONCE,
                max_concurrent_calls_per_actor=BLOCKS_AT_ONCE,
                enable_true_multi_threading=True,
            )
            made = ray.data.from_arrow_refs(blocks).map_batches(
                RowActor,
                fn_constructor_args=(worker,),
                batch_size=1,  # a block is one cell; Ray asks for a size wherever there is a GPU
                batch_format="pyarrow",
                compute=pool,
                num_cpus=1,
                num_gpus=gpus,
            )
            try:
                for block in made.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                    yield list(map(write, _unpacked(block)))
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                raise GenerationError(f"Ray stopped the job ({cause}). The same command goes on from here.") from None

    def _connect(self) -> None:
        try:
            if place := re.fullmatch(r"([\w.-]+):(\d{1,5})", self._address):  # Ray would try for a quarter of an hour
                socket.create_connection((place[1], int(place[2])), CONNECT_SECONDS).close()
            with _without_api_server():
                self._ray.init(self._address, include_dashboard=False, logging_level="warning")
        except (OSError, OverflowError, ValueError) as error:
            raise InputError(
                f"task.ray_address is {self._address!r}, which Ray can't join ({first_line(error)}). "
                "Check that cluster, or leave the address out for a new one on this machine."
            ) from None

    def _resources(self, device: str) -> tuple[int, int]:
        """The actors, and the GPUs of each. Ray would wait for ever for what the cluster lacks."""
        cluster = self._ray.cluster_resources()
        gpus = int(device != "cpu" and (cluster.get("GPU", 0) > 0 or device != "auto"))
        kind = "GPU" if gpus else "CPU"
        there = int(cluster.get(kind, 0))
        actors = self._actors or (max(there, 1) if gpus else 1)
        if actors > there:
            raise InputError(
                f"The actors need {counted(actors, kind)}, and the cluster has {there}. Lower task.actors."
            )
        return actors, gpus


def _without_api_server() -> AbstractContextManager[object]:
    """Keep a new cluster from starting the process that asks the clouds' metadata addresses where it is running.

    Ray starts that process even with no dashboard and no usage statistics, has no setting for it, and Ray Data does
    not need it.
    """
    from unittest import mock

    return mock.patch("ray._private.node.Node.start_api_server")


class RowActor:
    """One pipeline in a process of the cluster. Each call makes a block of rows."""

    def __init__(self, worker: Worker) -> None:
        with suppress(OSError):  # paths are from where the command was typed, on the machines that have that folder
            os.chdir(worker.folder)
        pipeline = worker.make_pipeline()
        pipeline.plan_memory(worker.workload)
        self._runner = JobRunner(pipeline.load(), worker.standards)
        self._encode = worker.encode

    def __call__(self, block: Any) -> Any:
        return _packed([made for ready in self._runner.run(_unpacked(block), self._encode) for made in ready])


def _blocks(work: Iterable[Work[WantedRow]], size: int) -> Iterator[Any]:
    block = []
    frames = 0.0
    for each in work:
        block.append(each)
        frames += each.tag.expected_frames
        if len(block) == size or frames > size * BLOCK_FRAMES_PER_ROW:
            yield _packed(block)
            block = []
            frames = 0.0
    if block:
        yield _packed(block)


def _packed(items: list[Any]) -> Any:
    """As one cell, which Ray can't split. A block that was split might be cut elsewhere when it is run again."""
    import pyarrow

    return pyarrow.table({"items": pyarrow.array([pickle.dumps(items)], pyarrow.large_binary())})


def _unpacked(block: Any) -> list[Any]:
    return [item for cell in block["items"] for item in pickle.loads(cell.as_buffer())]
