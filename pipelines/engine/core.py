"""The engine's side of the boundary. It answers calls in the thread that brings them, and passes commands to the loop.

So planning a request, encoding a recording and loading never hold up the streams that are running.
"""

import copy
import logging
import os
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import torch

from ...components.errors import InputError, StepgraphError
from ...components.kernels.steps import KernelChoice
from ...components.runtime.device import GIGABYTE
from ...components.runtime.memory import free_unused_memory, measure_bandwidth, measure_link
from ...components.runtime.streams import OnDemand
from ..contract.model import AudioModel, Model, Steerable
from ..contract.plan import Plan, PlanItem
from ..contract.request import Request
from ..contract.setup import Setup
from ..speech.model import SpeechModel
from ..speech.narrator import Narrator
from ..speech.voice import Voice
from .demand import Demand, MemoryPlan, Outline, ServerBudget
from .failures import explain_failure, is_out_of_memory
from .loading import load_engine
from .loop import Arrivals, EngineLoop
from .memory import hold_process_to, least_server_bytes, plan_memory
from .messages import (
    Add,
    Call,
    Cancel,
    CheckRemote,
    Command,
    CountHeldBytes,
    EncodeVoice,
    FindFault,
    Follow,
    LeastGigabytes,
    LoadModel,
    MeasureCopyRate,
    Pacing,
    PipelineInfo,
    PlanMemory,
    Preload,
    Prepare,
    ReplyT,
    SetLimits,
    Settle,
    StartTimingStages,
    Steer,
    StopTimingStages,
    TurnOutput,
)
from .plan_checks import checked_items
from .request_state import RequestState

log = logging.getLogger(__name__)

RETRY_SHARE = 0.08  # of a server's budget, left free after each load that does not fit


class EngineCore:
    """Owns the model, the plans and, once it is loaded, the loop. `publish` is given each turn's output."""

    def __init__(
        self, model: Model, setup: Setup, kernels: KernelChoice, publish: Callable[[TurnOutput], None]
    ) -> None:
        self.loop: EngineLoop | None = None
        self._model = model
        self._chosen = setup  # by the user
        self._setup = setup  # with the memory planner's sizes
        self._demand: Demand | None = None
        self._memory_plan = MemoryPlan(setup.rows, setup.cache)
        self._kernels = kernels
        self._publish = publish
        self._plans: dict[int, tuple[Plan, Request]] = {}
        self._info: PipelineInfo | None = None
        self._lifetime = threading.Lock()  # is held to load, to close, and to add requests in between
        self._is_closed = False
        self._process = os.getpid()

    def answer(self, message: Call[ReplyT]) -> ReplyT:
        if self.loop is not None and os.getpid() != self._process:
            raise StepgraphError(
                "This pipeline was loaded before the process forked, and its thread stayed with the parent. "
                "Make the pipeline in the child, or start the child with the 'spawn' method."
            )
        try:
            return self._answer(message)
        except RuntimeError as error:
            explained = explain_failure(self._model, self._setup, error)
            if explained is error:
                raise
            traceback.clear_frames(error.__traceback__)  # whoever keeps the error must not keep the weights
            raise explained from None

    def obey(self, command: Command) -> None:
        if isinstance(command, Cancel):
            self._plans.pop(command.id, None)
        loop = self.loop
        if loop is not None:
            loop.post(command)

    def stop(self) -> None:
        loop = self.loop
        if loop is not None:
            loop.stop()

    def close(self) -> None:
        with self._lifetime:
            self._is_closed = True
            self._plans.clear()
            self._setup.encoders.release()
            if self.loop is not None:
                self.loop.release()
                self.loop = None
                free_unused_memory()
            if self._memory_plan.gigabytes is not None:
                hold_process_to(None, self._setup.device)

    def _answer(self, message: Call[Any]) -> Any:
        match message:
            case Prepare(request_id, request):
                return self._prepare(request_id, request)
            case Add(ids, pacing, more_follow):
                return self._add(ids, pacing, more_follow)
            case Steer(request_id, change):
                return self._steer(request_id, change)
            case CheckRemote(change):
                return cast(Steerable, self._model).check_remote(change)
            case LeastGigabytes(rows):
                return least_server_bytes(self._model, self._chosen, rows) / GIGABYTE
            case PlanMemory(demand):
                return self._plan_memory(demand)
            case LoadModel(notices):
                return self._load(notices)
            case CountHeldBytes():
                return torch.cuda.memory_reserved(self._setup.device)
            case EncodeVoice() | Preload() | Follow():
                return self._ask_model(message)
        return self._ask_loop(message)

    def _prepare(self, request_id: int, request: Request) -> Outline:
        plan = self._model.plan(request, self._setup)
        self._plans[request_id] = plan, request
        phases = tuple(map(copy.copy, plan.phases))
        sizes = plan.pieces, plan.expected_frames, plan.kept_frames, plan.prefill_tokens, plan.frames_ahead
        return Outline(*sizes, plan.cache, plan.warnings, phases)

    def _add(self, ids: Iterable[int], pacing: Pacing, more_follow: bool) -> None:
        self._refuse_if_closed()
        frames_per_second = self._setup.codec.frames_per_second if self._setup.opened_codec else 0.0
        requests = []
        for request_id in ids:
            plan, request = self._plans[request_id]
            items = self._started(plan)
            requests.append(RequestState(request_id, plan, items, pacing, request.max_frames, frames_per_second))
        taken = threading.Event() if more_follow else None
        with self._lifetime:
            self._loaded_loop().post(Arrivals(requests, taken))
        if taken is not None:
            taken.wait()  # the loop would hardly get Python's lock beside a caller who plans

    def _started(self, plan: Plan) -> Iterator[PlanItem]:
        """Start a plan, which may encode a recording. If that fails, its request does, and the others go on."""
        try:
            return checked_items(plan.start(), self._model, self._setup, self._loaded_loop().runner.has_end_ids)
        except Exception as error:
            return _failing(explain_failure(self._model, self._setup, error))

    def _steer(self, request_id: int, change: dict[str, Any]) -> None:
        plan, _ = self._plans.get(request_id, (None, None))
        if plan is None:  # its stream has ended
            return
        if plan.steer is None:
            raise InputError("Only music can be steered. For other sound, send another request.")
        plan.steer(change)

    def _plan_memory(self, demand: Demand, margin: float = 0.0) -> MemoryPlan:
        assert self.loop is None
        if isinstance(demand, ServerBudget) and demand.encodes_on_cpu and not margin:
            self._chosen = replace(self._chosen, encoders=OnDemand(torch.device("cpu")))
        self._memory_plan = plan_memory(self._model, self._chosen, demand, margin)
        self._demand = demand
        self._setup = self._memory_plan.applied_to(self._chosen)
        return self._memory_plan

    def _load(self, notices: tuple[str, ...]) -> tuple[PipelineInfo, MemoryPlan]:
        with self._lifetime:
            self._refuse_if_closed()
            if self._info is None:
                loop, self._info = self._load_within_budget(notices)
                self._process = os.getpid()
                self.loop = loop
                loop.start()
            return self._info, self._memory_plan

    def _load_within_budget(self, notices: tuple[str, ...]) -> tuple[EngineLoop, PipelineInfo]:
        """If a server's estimate was too low, as it is for torch's kernels, it takes fewer rows and tries again."""
        budget = self._memory_plan.gigabytes
        if budget is not None:
            hold_process_to(budget, self._setup.device)
        margin = 0.0  # bytes
        while True:
            try:
                return load_engine(self._model, self._setup, self._kernels, notices, self._publish)
            except RuntimeError as error:
                if budget is None or self._demand is None or not is_out_of_memory(error):
                    raise
            free_unused_memory()
            margin += RETRY_SHARE * budget * GIGABYTE
            rows = self._plan_memory(self._demand, margin).rows
            log.warning("That did not fit in %.3g GB. Trying again with %d rows.", budget, rows)

    def _ask_model(self, message: EncodeVoice | Preload[Any] | Follow[Any]) -> Voice | Request:
        """Encode recordings. That needs only the model's encoders, so the loop need not be loaded."""
        self._refuse_if_closed()
        if isinstance(message, EncodeVoice):
            return cast(SpeechModel, self._model).prepare_voice(message.request, self._setup)
        if isinstance(message, Preload):
            return cast(AudioModel, self._model).preload(message.request, self._setup)
        return cast(Narrator, self._model).following(message.request, message.text, message.speech, self._setup)

    def _ask_loop(self, message: Call[Any]) -> object:
        loop = self._loaded_loop()
        match message:
            case SetLimits(limits):
                loop.scheduler.limits = limits
            case Settle():
                loop.settle()
            case FindFault(stall_seconds):
                return loop.watchdog.fault(stall_seconds)
            case MeasureCopyRate(from_host):
                return measure_link(loop.stream) if from_host else measure_bandwidth(loop.stream)
            case StartTimingStages():
                loop.start_timing_stages()
            case StopTimingStages():
                return loop.stop_timing_stages()
            case _:
                raise TypeError(f"The engine has no answer to {type(message).__name__}.")
        return None

    def _loaded_loop(self) -> EngineLoop:
        self._refuse_if_closed()
        assert self.loop is not None
        return self.loop

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise StepgraphError("This pipeline is closed. Make a new one.")


def _failing(error: Exception) -> Iterator[PlanItem]:
    yield from ()
    raise error
