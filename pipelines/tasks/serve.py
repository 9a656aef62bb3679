"""`task=serve`."""

from importlib.util import find_spec

from ...components.errors import InputError
from .base import Job

NEEDED = ("fastapi", "uvicorn", "websockets", "python_multipart", "prometheus_client", "av")


def require_extra(task: str, modules: tuple[str, ...]) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"task={task} needs {missing[0]}. Install the serve extra: `pip install -e '.[serve]'` in a clone."
        )


class Serve:
    """Runs until a signal. It saves nothing, and logs nothing to W&B: its figures are at /metrics."""

    def __init__(self) -> None:
        require_extra("serve", NEEDED)

    def run(self, job: Job) -> None:
        from ..serving.processes.supervisor import Supervisor

        if job.in_sweep:
            raise InputError("task=serve runs until it is stopped, so it can't be swept. Leave out -m and experiment.")
        Supervisor(*job.served_models()).run_to_end()
