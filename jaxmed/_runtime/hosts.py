"""Sharing the items of one analysis among processes that all make the same call."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmed._runtime import slurm
from jaxmed._runtime.blocks import bucket, pad
from jaxmed._runtime.packing import pack, unpack
from jaxmed._runtime.placement import on_host
from jaxmed.errors import InputError, JaxmedError

_is_joined = False
_is_alone: ContextVar[bool] = ContextVar("is_alone", default=False)


def join_hosts(
    coordinator: str | None = None, n_hosts: int | None = None, index: int | None = None
) -> None:
    """Share the splits, chains and replicates of every later call with the other processes.

    Call it before any other use of JAX. Every process must then make the same calls, and each gets
    the whole result. Without arguments, they come from Slurm.

    Parameters
    ----------
    coordinator
        The first process's 'host:port'. It listens on that address alone, unless the environment
        variable JAX_COORDINATOR_BIND_ADDRESS names another.
    n_hosts, index
        How many processes there are, and which this one is, from 0.
    """
    global _is_joined
    given = [value is not None for value in (coordinator, n_hosts, index)]
    if any(given) != all(given):
        raise InputError("Give the coordinator, the number of hosts and this one's index, or none.")
    try:
        gpu_indices = None
        if coordinator is None:
            coordinator = slurm.get_coordinator_address(os.environ)
            n_hosts, index = int(os.environ["SLURM_NTASKS"]), int(os.environ["SLURM_PROCID"])
            gpu_indices = slurm.get_gpu_indices(os.environ)
        jax.distributed.initialize(
            coordinator,
            n_hosts,
            index,
            gpu_indices,
            # JAX's default bind address is every network interface.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator,
            # JAX's cluster detection would query cloud metadata servers.
            cluster_detection_method="deactivate",
        )
    except (RuntimeError, ValueError, KeyError) as error:
        raise JaxmedError(
            f"The hosts could not be joined; is this a Slurm task? {error}"
        ) from error
    _is_joined = True
    # The first exchange waits only 30 seconds for a host, so it comes before any data are read.
    _exchange(None)


def host_count() -> int:
    return jax.process_count() if _is_joined and not _is_alone.get() else 1


def is_first_host() -> bool:
    return host_count() == 1 or jax.process_index() == 0


def _gather_rows(local_row: np.ndarray) -> np.ndarray:
    """Return every host's `local_row`, stacked in host order.

    The collective runs on CPU devices, because NCCL rejects two processes that share a GPU.
    """
    with on_host():
        devices = [jax.local_devices(index, "cpu")[0] for index in range(jax.process_count())]
        mesh = Mesh(np.array(devices), ("hosts",))
        sharded_rows = jax.make_array_from_process_local_data(
            NamedSharding(mesh, PartitionSpec("hosts")), local_row[None]
        )
        replicate = jax.jit(jax.numpy.copy, out_shardings=NamedSharding(mesh, PartitionSpec()))
        return np.asarray(replicate(sharded_rows))


def _exchange(value: Any) -> list[Any]:
    content = np.frombuffer(pack(value), np.uint8)
    sizes = _gather_rows(np.array(divmod(len(content), 2**30), np.int32)) @ np.array([2**30, 1])
    rows = _gather_rows(pad(content, bucket(int(sizes.max()), steps_per_doubling=4)))
    return [unpack(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


@contextmanager
def _alone() -> Iterator[None]:
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def from_every_host[Output](compute: Callable[[int], Output]) -> list[Output]:
    """Each host computes its part, given its index. An error on any is raised on all."""
    if host_count() == 1:
        return [compute(0)]
    try:
        with _alone():
            own = compute(jax.process_index())
    except Exception as error:
        _exchange((None, str(error) or type(error).__name__))
        raise
    parts = _exchange((own, None))
    for index, (_, message) in enumerate(parts):
        if message is not None:
            raise JaxmedError(f"On host {index}: {message}")
    return [part for part, _ in parts]


def over_hosts[Item, Output](
    run: Callable[[Sequence[Item]], list[Output]], items: Sequence[Item]
) -> list[Output]:
    """Deal out the items, `run` each share on its host, and give all hosts all outputs."""
    count = host_count()
    shares = from_every_host(lambda index: run(items[index::count]))
    return [shares[index % count][index // count] for index in range(len(items))]
