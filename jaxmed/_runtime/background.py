"""Running an independent task while the calling thread works on a sequential one."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import jax

from jaxmed._runtime.batching import cpu_count, run_concurrently, stop_if_abandoned
from jaxmed._runtime.blas import one_blas_thread
from jaxmed._runtime.placement import chosen_device, on_accelerator

# With more cores, BLAS threads gain more than a second task does.
MAX_CPU_COUNT = 3


def _has_few_cores() -> bool:
    return not on_accelerator() and 1 < cpu_count() <= MAX_CPU_COUNT


def run_independent_tasks(*tasks: Callable[[], Any]) -> list[Any]:
    """Return the outputs of `tasks`, which start in order.

    On 2 to MAX_CPU_COUNT cores, one task runs on each core. Put the longest first: the others then
    queue for the remaining cores, and do not slow it down. Otherwise they run one after another.
    """
    if _has_few_cores():
        return run_concurrently(*tasks)
    return [task() for task in tasks]


@contextmanager
def run_in_background[Output](task: Callable[[], Output]) -> Iterator[Callable[[], Output]]:
    """Yield a function that returns the output of `task`. Call it once, within the block.

    On 2 to MAX_CPU_COUNT cores, `task` starts at once in another thread, and BLAS has one thread
    throughout the block, so that rounding does not depend on timing. Otherwise `task` runs when
    its output is requested. Leaving the block cancels `task` at its next `stop_if_abandoned`.
    """
    if not _has_few_cores():
        yield task
        return
    cancelled, device = threading.Event(), chosen_device()

    def raise_if_cancelled() -> None:
        if cancelled.is_set():
            raise CancelledError

    def run_task() -> Output:
        with jax.default_device(device):
            return run_concurrently(task, while_waiting=raise_if_cancelled)[0]

    def get_output() -> Output:
        # A wait without a timeout cannot be interrupted on Windows.
        while wait([future], timeout=0.1).not_done:
            stop_if_abandoned()
        return future.result()

    with one_blas_thread(), ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_task)
        try:
            yield get_output
        finally:
            cancelled.set()
