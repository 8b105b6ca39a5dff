"""Running numbered items in batches: on all cores and hosts, from where a checkpoint left off."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from jaxmed._runtime.batching import run_concurrently, run_overlapped, worker_count
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.checkpoint import Checkpoint
from jaxmed._runtime.hosts import host_count, over_hosts
from jaxmed._runtime.progress import progress_bar
from jaxmed._runtime.records import merge_batches


class Schedule(NamedTuple):
    """What changes how a run goes, but not its answer."""

    checkpoint: Checkpoint
    progress: bool
    batch_size: int | None


type Indices = tuple[int, ...]


class _Lazy[Value]:
    """A value that the first thread to need it computes, while any other thread waits."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute
        self._claim = threading.Lock()
        self.future: Future[Value] = Future()

    def get(self) -> Value:
        if self._claim.acquire(blocking=False):
            try:
                self.future.set_result(self._compute())
            except BaseException as error:
                self.future.set_exception(error)
        return self.future.result()


def map_in_batches[First, Shared, Output](
    first_stage: Callable[[Indices], First],
    prepare: Callable[[], Shared],
    second_stage: Callable[[Shared, First], Output],
    count: int,
    schedule: Schedule,
    title: str,
) -> tuple[Shared, Output]:
    """Take the items 0 to `count` through both stages, and return their outputs in order.

    An output is a record of arrays with a row for each item of its batch. What the second stages
    share is made by `prepare`, while other workers do first stages.
    """
    finished: dict[Indices, Output] = dict(schedule.checkpoint.read().values())
    pending = tuple(sorted(set(range(count)).difference(*finished)))
    batches = [pending[part] for part in steps(len(pending), schedule.batch_size or 1)]
    first_outputs = {batch: _Lazy(partial(first_stage, batch)) for batch in batches}
    shared = _Lazy(prepare)

    def start_batch(batch: Indices) -> None:
        if not shared.future.done() and (first_output := first_outputs.get(batch)):
            first_output.get()

    def compute_batch(batch: Indices) -> Output:
        first_output = first_outputs[batch].get()
        del first_outputs[batch]
        return second_stage(shared.get(), first_output)

    def store_batch(batch: Indices, output: Output) -> None:
        schedule.checkpoint.write({batch[0]: (batch, output)})
        finished[batch] = output

    def finish_batch(batch: Indices) -> None:
        store_batch(batch, compute_batch(batch))

    with progress_bar(title, count, enabled=schedule.progress) as report:

        def report_progress() -> None:
            report(sum(map(len, list(finished))))

        if host_count() == 1:
            stages = (start_batch, finish_batch)
            tasks = (partial(stage, batch) for stage in stages for batch in batches)
            run_concurrently(shared.get, *tasks, while_waiting=report_progress)
        else:
            shared.get()
            # Hosts meet after each wave, so that the first can keep the work of all.
            for wave in steps(len(batches), host_count() * worker_count()):
                run = partial(run_overlapped, compute_batch, while_waiting=report_progress)
                outputs = over_hosts(run, batches[wave])
                for batch, output in zip(batches[wave], outputs, strict=True):
                    store_batch(batch, output)
    return shared.get(), merge_batches(list(finished.values()), list(finished))
