"""The errors that users can act on."""

from collections.abc import Collection


class StepgraphError(Exception):
    """The base class of every failure with a known cause. The command prints its message without a traceback."""


class InputError(StepgraphError, ValueError):
    """The error for a request or a setting that can't be used. It is a `ValueError` too."""


class CheckpointError(StepgraphError):
    """The error for a checkpoint that is missing, damaged or of another model."""


class CheckpointUnavailableError(CheckpointError):
    """The error for a checkpoint that the hub refused, or that needs the hub while it is out of reach."""


class GenerationError(StepgraphError):
    """The error for a request that failed while it ran.

    The causes are NaN from the model or the codec, no memory left, or a pipeline that was closed.
    """


class CaptureError(StepgraphError):
    """The error for a step that can't be captured, or for a `GraphRunner` whose tensors moved after its capture."""


def brief(value: object) -> str:
    """Return a value as a message quotes it, in at most 80 characters."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def first_line(error: Exception) -> str:
    """Return the first line of another library's error, which is short enough to quote inside a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def unknown_choice(key: str, value: object, choices: Collection[str]) -> InputError:
    """Return an `InputError` that lists the choices, for those that are known only once a checkpoint is open."""
    return InputError(f"{key} is {brief(value)}. Choose one of: {', '.join(choices)}.")


def unused_key(key: str) -> InputError:
    """Return an `InputError` for a key that other models take, and this one has no use for."""
    return InputError(f"{key} is set, but this model has no use for it. Leave it out.")
