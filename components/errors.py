"""The errors that users can act on."""

from collections.abc import Collection


class StepgraphError(Exception):
    """A failure with a known cause. The command prints its message without a traceback."""


class InputError(StepgraphError, ValueError):
    """A request or a setting that can't be used."""


class CheckpointError(StepgraphError):
    """A checkpoint that is missing, damaged or of another model."""


class CheckpointUnavailableError(CheckpointError):
    """A checkpoint that could not be fetched from the hub."""


class GenerationError(StepgraphError):
    """A request that failed while it ran."""


class CaptureError(StepgraphError):
    """A step that can't be captured."""


def brief(value: object) -> str:
    """A value as a message quotes it."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def first_line(error: Exception) -> str:
    """Another library's error, short enough to quote inside a message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def unknown_choice(key: str, value: object, choices: Collection[str]) -> InputError:
    """For choices that are known only once a checkpoint is open."""
    return InputError(f"{key} is {brief(value)}. Choose one of: {', '.join(choices)}.")


def unused_key(key: str) -> InputError:
    """Return the error for a key that other models take, and this one does not."""
    return InputError(f"{key} is set, but this model has no use for it. Leave it out.")
