"""Keeping BLAS to one thread, since its idle threads spin and take the cores from JAX."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController

# The limit is the whole process's, so the first user sets it and the last lifts it.
_lock, _limit, _n_users = threading.Lock(), ExitStack(), 0


@cache
def _libraries() -> ThreadpoolController:
    # JAX factorises with SciPy's copy of LAPACK, which must be loaded to be found.
    import_module("scipy.linalg")
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _n_users
    with _lock:
        if not _n_users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _n_users += 1
    try:
        yield
    finally:
        with _lock:
            _n_users -= 1
            if not _n_users:
                _limit.close()
