"""Checks on a method's options. Each returns the value as JSON can hold it."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

from jaxmed._runtime.wording import suggestion
from jaxmed.errors import InputError

# Far above what an analysis needs, and low enough that a slip of the finger is refused at once.
MOST_SPLITS = 100_000
MOST_DRAWS = 1_000_000
MOST_CHAINS = 256
MOST_OF_OTHERS = 100_000_000


def whole_number(name: str, value: Any, *, least: int, most: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} can be at most {most:,}, not {int(value):,}.")
    return int(value)


def number_between(name: str, value: Any, low: float, high: float = np.inf) -> float:
    """The bounds themselves are refused."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        wanted = f"above {low:g}" if high == np.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be a number {wanted}, not {value!r}.")
    return float(value)


def one_of[Choice](name: str, value: Choice, choices: Collection[Choice]) -> Choice:
    if value not in list(choices):
        listed = ", ".join(repr(choice) for choice in choices)
        raise InputError(f"{name} must be one of {listed}, not {value!r}.")
    return value


def number_from(name: str, value: Any, low: float, high: float = np.inf) -> float:
    """The bounds themselves are allowed, if they are finite."""
    if not isinstance(value, bool) and isinstance(value, Real) and value in {low, high} - {np.inf}:
        return float(value)
    return number_between(name, value, low, high)


def positive_numbers(name: str, value: Any) -> list[float]:
    """From one number, several, or text with commas."""
    try:
        numbers = np.array(value.split(",") if isinstance(value, str) else value, float).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not len(numbers):
        raise InputError(f"{name} must be one or more numbers above 0, not {value!r}.")
    return [number_between(name, number, 0) for number in numbers.tolist()]


def with_given(name: str, defaults: Mapping[str, float], given: Any) -> dict[str, float]:
    """Named positive numbers, of which the `given` ones replace their defaults."""
    if given is not None and not isinstance(given, Mapping):
        example = dict(list(defaults.items())[-1:])
        raise InputError(f"{name} must map names to numbers, such as {example}, not {given!r}.")
    values = dict(defaults)
    for key, value in (given or {}).items():
        if key not in values:
            remedy = suggestion(str(key), values) or f" Choose from {', '.join(values)}."
            raise InputError(f"{name} has no entry {key!r}.{remedy}")
        values[key] = number_between(f"{name}[{key!r}]", value, 0)
    return values


class Check(partial):
    """In an annotation, what an option must satisfy."""

    def __repr__(self) -> str:
        return ", ".join(f"{name}={bound:g}" for name, bound in self.keywords.items()) or "above 0"


Count = Annotated[int, Check(whole_number, least=1, most=MOST_OF_OTHERS)]
Draws = Annotated[int, Check(whole_number, least=100, most=MOST_DRAWS)]
Several = Annotated[int, Check(whole_number, least=2, most=MOST_DRAWS)]
Chains = Annotated[int, Check(whole_number, least=2, most=MOST_CHAINS)]
Splits = Annotated[int, Check(whole_number, least=1, most=MOST_SPLITS)]
SplitsFromZero = Annotated[int, Check(whole_number, least=0, most=MOST_SPLITS)]
Seed = Annotated[int, Check(whole_number, least=0)]
Level = Annotated[float, Check(number_between, low=0, high=1)]
Share = Annotated[float, Check(number_from, low=0, high=1)]
Positive = Annotated[float, Check(number_between, low=0)]
NonNegative = Annotated[float, Check(number_from, low=0)]
Grid = Annotated[Sequence[float] | float | str, Check(positive_numbers)]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Apply the check that an option's annotation implies."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = get_args(annotation) if is_union else (annotation,)
    choices = [one for kind in members if get_origin(kind) is Literal for one in get_args(kind)]
    checks = [kind.__metadata__[0] for kind in members if get_origin(kind) is Annotated]
    if value is None and NoneType in members:
        return None
    if choices and (isinstance(value, str) or not (checks or bool in members)):
        return one_of(name, value, choices + [True, False] * (bool in members))
    if bool in members:
        return bool(one_of(name, value, (True, False)))
    return checks[0](name, value) if checks else value
