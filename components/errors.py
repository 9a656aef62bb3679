"""The errors that users can act on, and the checks that raise them."""

import numbers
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


def check_integer(key: str, value: object, low: int, high: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{key} is {brief(value)}. Give a whole number from {low} to {high}.")


def check_number(key: str, value: object, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= value <= high:  # type: ignore[operator]
        raise InputError(f"{key} is {brief(value)}. Give a number from {low:g} to {high:g}.")


def check_flag(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{key} is {brief(value)}. Give true or false.")


def check_choice(key: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{key} is {brief(value)}. Choose one of: {', '.join(choices)}.")


def check_text(key: str, value: object) -> None:
    if not isinstance(value, str):
        raise InputError(f"{key} is {brief(value)}. Give text.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{key} is not valid Unicode at character {error.start + 1}. Give it as UTF-8.") from None


def check_part(key: str, part: object, method: str, example: str) -> None:
    """From Python, a part is an object and not its option's name. None is the default one."""
    if part is not None and (isinstance(part, type) or not hasattr(part, method)):
        raise InputError(f"{key} is {brief(part)}. Give an object such as {example}.")
