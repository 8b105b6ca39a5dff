"""Refusing to wait, in a forked process, for threads that only its parent has."""

import os
from types import ModuleType

from jaxmed.errors import JaxmedError

_first_user: dict[str, int] = {}


def require_own_threads(library: str) -> None:
    """Called before each use of a library that keeps a pool of threads."""
    if _first_user.setdefault(library, os.getpid()) != os.getpid():
        raise JaxmedError(
            f"This process was forked after jaxmed had used {library}, which would hang here. "
            "Start workers with multiprocessing.get_context('spawn'), which ProcessPoolExecutor "
            "takes as mp_context, or use joblib's default backend."
        )


def polars() -> ModuleType:
    import polars

    require_own_threads("polars")
    return polars
