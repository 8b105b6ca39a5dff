"""The user's codes for missing values, and which variables each applies to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from jaxmed._study.cells import folded
from jaxmed._study.sentinels import SENTINELS, among, is_far_outside
from jaxmed.errors import InputError

MEDIATORS = "mediators"
# A category that says of itself that it is none.
SAYS_MISSING = re.compile(
    r"[\W_]*|<.*|n\W?a|dk|unk|.*\b(missing|unknown|refus\w*|declined|no (answer|response|data)"
    r"|prefer not|do\W?n\W?o?t know|not (applicable|available|asked|known|recorded|reported))\b.*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class MissingCodes:
    """Cells as they are spelt.

    Attributes
    ----------
    general : these apply to the mediators, and to a variable in which they cannot be a value.
    by_name : these apply to the column of that folded name alone, or to the `MEDIATORS`.
    real : numbers that only look like codes.
    """

    general: tuple[str, ...] = ()
    by_name: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    real: tuple[float, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        """Those that are no numbers, and so may be missing in any column of numbers."""
        codes = [*self.general, *(code for own in self.by_name.values() for code in own)]
        return tuple(code for code in codes if np.isnan(_as_number(code)))

    def own_numbers(self, name: str) -> list[float]:
        return _numbers(self.by_name.get(folded(name), ()))

    @property
    def of_mediators(self) -> list[float]:
        return _numbers(self.general) + self.own_numbers(MEDIATORS)

    def in_numbers(self, name: str, values: np.ndarray) -> np.ndarray:
        """Where the variable of that name holds a code."""
        codes, general = self.own_numbers(name), _numbers(self.general)
        others = values[~among(values, [*codes, *general]) & ~np.isnan(values)]
        for code in set(general).intersection(values.tolist()).difference(codes):
            # Zero is a value of most scales, however far from the rest.
            if cannot_be_a_value(str(code)) or (code != 0 and _is_set_off(code, others)):
                codes.append(code)
            elif len(np.unique(values[~np.isnan(values)])) > 2:
                raise _could_be_a_value(name, f"{code:g}")
        return among(values, codes)

    def among_levels(self, name: str, levels: list[str]) -> set[str]:
        """The levels of the variable of that name that are codes."""
        numbers = np.array([_as_number(level) for level in levels])
        codes = {*np.array(levels)[self.in_numbers(name, numbers)].tolist()} if levels else set()
        codes.update(self.by_name.get(folded(name), ()))
        words = set(self.general).intersection(np.array(levels)[np.isnan(numbers)].tolist())
        rest_are_numbers = np.isfinite(numbers).any() and np.isnan(numbers).sum() == len(words)
        for code in words - codes:
            if rest_are_numbers or cannot_be_a_value(code):
                codes.add(code)
            elif len(levels) > 2:
                raise _could_be_a_value(name, code)
        return codes


def _as_number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan


def _numbers(cells: tuple[str, ...]) -> list[float]:
    return [number for number in map(_as_number, cells) if not np.isnan(number)]


def cannot_be_a_value(code: str) -> bool:
    """Whether a declared code means missing wherever it stands, as -999 and 'unknown' do."""
    number = _as_number(code)
    if np.isnan(number):
        return SAYS_MISSING.fullmatch(code) is not None
    return number in SENTINELS and not -90 < number < 990


def _is_set_off(code: float, others: np.ndarray) -> bool:
    """Outside the other values, by more than twice the widest gap among them."""
    others = np.unique(others)
    if len(others) < 2:
        return code in SENTINELS and abs(code) > 1
    gap = max(others[0] - code, code - others[-1])
    return bool(gap > 2 * np.diff(others).max()) or is_far_outside(code, others)


def _could_be_a_value(name: str, code: str) -> InputError:
    return InputError(
        f"missing_values has {code!r}, which could also be a real value of {name!r}. Say where it "
        f"means missing: missing_values={{'mediators': [{code!r}]}} (--missing-values "
        f"mediators={code}), and likewise for each column, such as {name!r}, in which it does."
    )
