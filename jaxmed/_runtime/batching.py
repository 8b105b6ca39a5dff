"""Running batches side by side, and stopping them promptly."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from operator import call
from typing import Any

import jax

from jaxmed._runtime.blas import one_blas_thread
from jaxmed._runtime.limits import cpu_quota
from jaxmed._runtime.placement import chosen_device, full_precision, on_accelerator

MAX_WORKERS = 16
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def cpu_count() -> int:
    """The cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota()))


def worker_count() -> int:
    """Sequential loops use one core each; an accelerator only needs its queue kept full."""
    return 2 if on_accelerator() else min(cpu_count(), MAX_WORKERS)


def stop_if_abandoned() -> None:
    """Called between kernels, so that Ctrl-C does not wait for a whole batch."""
    event = _abandoned.get()
    if event is not None and event.is_set():
        raise CancelledError


@one_blas_thread()
def run_overlapped[Item, Output](
    work: Callable[[Item], Output],
    items: Sequence[Item],
    *,
    workers: int | None = None,
    while_waiting: Callable[[], None] = lambda: None,
) -> list[Output]:
    """Apply `work` to each item in worker threads, on this device and precision, in order."""
    abandoned, device = threading.Event(), chosen_device()

    def run(item: Item) -> Output:
        _abandoned.set(abandoned)
        with full_precision(), jax.default_device(device):
            return work(item)

    pool = ThreadPoolExecutor(workers or worker_count())
    try:
        futures = [pool.submit(copy_context().run, run, item) for item in items]
        for future in futures:
            # A wait without a timeout cannot be interrupted on Windows.
            while wait([future], timeout=0.1).not_done:
                stop_if_abandoned()
                while_waiting()
            future.result()
        return [future.result() for future in futures]
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def run_concurrently(
    *tasks: Callable[[], Any], while_waiting: Callable[[], None] = lambda: None
) -> list[Any]:
    """Return the outputs of `tasks`, which `run_overlapped` starts in order."""
    return run_overlapped(call, tasks, while_waiting=while_waiting)
