"""Validation by pydantic, from annotations. A message names the key, its value, the limit and the remedy.

Only annotations that say more than a type are checked: `Annotated` ones, `Literal` and `bool`.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from annotated_types import Interval
from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import core_schema

from .errors import InputError, brief

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
MAX_INTEGER = 2**31 - 1


def between(low: float, high: float = MAX_INTEGER) -> Interval:
    """Return the limits of a number, for use in an annotation such as `Annotated[int, between(1, 64)]`.

    Both are included.
    """
    return Interval(ge=low, le=high)


def longest(characters: int, remedy: str) -> AfterValidator:
    """Return a check for use in `Annotated`, which refuses a string of more characters with this `remedy`."""

    def refuse_longer(text: Any) -> Any:
        if isinstance(text, str) and len(text) > characters:
            raise ValueError(f"has {len(text)} characters, over the limit of {characters}. {remedy}")
        return text

    return AfterValidator(refuse_longer)


def _refuse_surrogates(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"is not valid Unicode at character {error.start + 1}. Give it as UTF-8.") from None
    return text


Text = Annotated[str, AfterValidator(_refuse_surrogates)]
"""This annotation accepts a string of valid Unicode."""

Count = Annotated[int, between(0)]
"""This annotation accepts a whole number from 0."""

Positive = Annotated[int, between(1)]
"""This annotation accepts a whole number from 1."""


@dataclass(frozen=True)
class Give:
    """In `Annotated`, this words the remedy for a wrong value, where the type can't say what to give."""

    wanted: str
    """The message ends with "Give" and these words, such as `"a list of names"`."""

    accepts: Callable[[Any], bool] | None = None
    """If this function is given, it tests a value in place of the annotated type."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler(source) if self.accepts is None else core_schema.no_info_plain_validator_function(self._test)

    def _test(self, value: Any) -> Any:
        if self.accepts is not None and not self.accepts(value):
            raise ValueError(f"is {brief(value)}. Give {self.wanted}.")
        return value


UNCHECKED = Give("anything", lambda value: True)
"""In `Annotated`, this accepts anything. Use it for a value that is checked when it is read."""


def part(method: str, example: str) -> Give:
    """From Python, a part is an object and not its option's name."""
    return Give(f"an object such as {example}", lambda value: hasattr(value, method) and not isinstance(value, type))


def validate(key: str, value: Any, kind: Any) -> Any:
    """Check one value against an annotation, and return it. A NumPy scalar is made a plain one.

    A wrong value raises an `InputError` that names the key, the value, the limit and the remedy.
    """
    return _validate(key, value, kind, _adapter(kind))


def _validate(key: str, value: Any, kind: Any, adapter: TypeAdapter) -> Any:
    value = value.item() if type(value).__module__ == "numpy" and value.shape == () else value
    try:
        adapter.validator.validate_python((value,), strict=True)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]  # of a union's, the first choice's
        fault = first["ctx"]["error"] if first["type"] == "value_error" else f"is {brief(value)}. {_remedy(kind)}."
        raise InputError(f"{key} {fault}") from None
    return value


def validated(prefix: str = "") -> Callable[[FunctionT], FunctionT]:
    """Return a decorator that checks a function's `Annotated`, `Literal` and `bool` arguments.

    `prefix` goes before their names in a message. Under `@validated("model.")`, an argument
    `flow_steps: Annotated[int, between(1, 64)]` refuses 0 with the `InputError` "model.flow_steps is 0. Give a whole
    number from 1 to 64."
    """

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)

        @wraps(function)
        def checking(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs)
            for name, kind in _checked_hints(function).items():
                if name in given.arguments:
                    given.arguments[name] = validate(prefix + name, given.arguments[name], kind)
            return function(*given.args, **given.kwargs)

        return cast(FunctionT, checking)

    return decorate


@dataclass(frozen=True)
class Validated:
    """A dataclass whose fields are checked, a subclass's too."""

    key_prefix: ClassVar[str] = ""

    @classmethod
    def key_of(cls, name: str) -> str:
        """What users call a field."""
        return cls.key_prefix + name

    def __post_init__(self) -> None:
        for name, default, check in _checks(type(self)):  # type: ignore[arg-type]
            if (value := getattr(self, name)) is not default:
                object.__setattr__(self, name, check(value))


def parts_of(kind: Any) -> Iterator[Any]:
    """The types and the metadata in an annotation, but for None."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        for argument in get_args(kind):
            yield from parts_of(argument)
    elif kind is not NoneType:
        yield kind


@cache
def _checked_hints(owner: Any) -> dict[str, Any]:
    def is_checked(kind: Any) -> bool:
        if get_origin(kind) in (Union, UnionType):
            return any(map(is_checked, get_args(kind)))
        return kind is bool or get_origin(kind) in (Annotated, Literal)

    return {name: kind for name, kind in get_type_hints(owner, include_extras=True).items() if is_checked(kind)}


@cache
def _checks(owner: type[Validated]) -> list[tuple[str, Any, Callable[[Any], Any]]]:
    """Each checked field's name, default and check. Hashing an annotation takes longer than checking a value."""

    def check_for(key: str, kind: Any) -> Callable[[Any], Any]:
        adapter = cache(lambda: _adapter(kind))  # made on first use, since most fields keep their defaults
        return lambda value: _validate(key, value, kind, adapter())

    kinds = _checked_hints(owner)  # type: ignore[arg-type]
    checked = [field for field in fields(owner) if field.name in kinds]
    return [(field.name, field.default, check_for(owner.key_of(field.name), kinds[field.name])) for field in checked]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    """Of a tuple of one, since pydantic takes no config beside a dataclass."""
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


def _remedy(kind: Any) -> str:
    parts = list(parts_of(kind))
    if given := next((part for part in reversed(parts) if isinstance(part, Give)), None):
        return f"Give {given.wanted}"
    if get_origin(parts[0]) is Literal:
        return f"Choose one of: {', '.join(get_args(parts[0]))}"
    if bounds := next((part for part in parts if isinstance(part, Interval)), None):
        whole = f"Give a whole number from {bounds.ge} to {bounds.le}"
        return whole if int in parts else f"Give a number from {bounds.ge:g} to {bounds.le:g}"
    plain = {bool: "true or false", str: "text", float: "a number", int: "a whole number"}
    wanted = [words for kind, words in plain.items() if kind in parts]
    return f"Give {wanted[0]}" if wanted else f"Give a value of the type {getattr(parts[0], '__name__', parts[0])}"
