"""How much memory is free, and refusing a job that cannot fit before it starts."""

import math
import re

from jaxmed._runtime.limits import memory_limit
from jaxmed.errors import InputError

# Asking the system takes longer than preparing a study this small.
ALWAYS_FITS = 50e6

_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_budget = math.inf


def limit_memory(size: str | float | None) -> None:
    """Plan every later analysis to keep this process within `size`: bytes, or text such as '8GB'.

    None removes the limit. A smaller one makes PS5 slower, and does not change its answer.

    Examples
    --------
    >>> jaxmed.limit_memory("8GB")
    >>> jaxmed.limit_memory(None)
    """
    global _budget
    found = re.fullmatch(r"(\d+\.?\d*(?:E\+?\d+)?) *([KMGT]?)I?B?", str(size).strip().upper())
    if size is not None and not (found and float(found[1]) * _UNITS[found[2]] >= 1e6):
        raise InputError(f"The memory limit must be a size such as '8GB', not {size!r}.")
    _budget = float(found[1]) * _UNITS[found[2]] if found else math.inf


def has_memory_limit() -> bool:
    return _budget < math.inf


def available_memory() -> float:
    """The bytes that this process can still take, within its container's or its job's limit."""
    import psutil

    in_use = psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, min(_budget, memory_limit()) - in_use)


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= ALWAYS_FITS or n_bytes <= available_memory()


def require_memory(n_bytes: float, task: str) -> None:
    """Raise an InputError that states the amount, unless `n_bytes` more are available."""
    if not fits_in_memory(n_bytes):
        available = max(available_memory(), 0)
        raise InputError(
            f"{task} needs about {n_bytes / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB "
            "are available. Use a machine with more memory, fewer mediators, or mediate or ps5 on "
            "a file from jaxmed convert, which is read in place."
        )
