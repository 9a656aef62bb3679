"""What a task is, and what the command offers it. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...components.tracking.tracker import Content, Tracker
from .prompt_sets import Prompts

if TYPE_CHECKING:
    from ...components.kernels.steps import KernelChoice
    from ..contract.request import Request
    from ..pipeline import Pipeline
    from ..serving.card import ModelSource
    from ..serving.settings import Settings
    from ..streams.prepared import PreparedRequest


class Job(Protocol):
    """One run of the command. Each part is built only when a task asks for it."""

    folder: Path
    shared_folder: Path | None  # where runs keep what later ones go on from, unless the user chose the run's folder
    started: float  # by `time.perf_counter`
    in_sweep: bool
    config: dict[str, Any]
    is_silent: bool  # a demo that fell back to random weights writes no noise

    def tracker(self) -> Tracker: ...

    def kernels(self) -> "KernelChoice": ...

    def pipeline(self, *, small_model: bool = False, random_weights: bool = False) -> "Pipeline":
        """Not yet loaded. The flags say what a demo may fall back to, in this order."""

    def requests(self, pipeline: "Pipeline", prompts: Prompts) -> list["PreparedRequest"]:
        """Return the planned request of `input`, or one for each of `prompts`."""

    def request(self, pipeline: "Pipeline", fields: Mapping[str, Any]) -> "Request":
        """The command's, with these `fields` in place of its own. It is not planned."""

    def pipeline_maker(self, changes: Mapping[str, Any]) -> Callable[[], "Pipeline"]:
        """With `changes` to the config's top level. It can be sent to another process, and has no fallback."""

    def served_models(self) -> tuple[list["ModelSource"], "Settings"]: ...

    def output_path(self) -> Path | None: ...

    def identity_of(self, task: str, requests: Sequence["Request"]) -> dict[str, Any]:
        """What sets the run apart, for its record."""

    def resumed(self, prompts: Prompts) -> dict[str, Any] | None:
        """In a sweep: the result of this same job, if its folder has one. That run is then this sweep's."""

    def content(self) -> Content:
        """The user's own keys, which the record leaves out."""


class Task(Protocol):
    """An option of the `task` group. One that heeds `output.speed` and the other effects has `applies_effects`."""

    def run(self, job: Job) -> object:
        """Returns its objective, if it has one."""
