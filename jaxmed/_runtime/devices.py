"""The devices of this process, and spreading a batch's lanes over them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxmed._runtime.placement import local_devices

# Two worker threads may each run a batch, beside the estimates on all samples.
BATCH_MEMORY_FRACTION = 0.3
MAX_BATCH_SIZE = 512


def _mesh(n_lanes: int) -> Mesh | None:
    """As many devices as can have equal shares; None if that is one."""
    count = math.gcd(n_lanes, len(local_devices()))
    return Mesh(np.array(local_devices()[:count]), ("lanes",)) if count > 1 else None


def for_every_device(n_lanes: int) -> int:
    """The least number of lanes, from this one, that all devices can share."""
    return -(-n_lanes // len(local_devices())) * len(local_devices())


def across_devices(function: Callable[..., Any], shared: tuple[Any, ...], *lanes: Any) -> Any:
    """Within a kernel: each device calls `function` with all of `shared`, then its own `lanes`."""
    mesh, by_lane = _mesh(len(jax.tree.leaves(lanes)[0])), PartitionSpec("lanes")
    if mesh is None:
        return function(*shared, *lanes)
    specs = (PartitionSpec(),) * len(shared) + (by_lane,) * len(lanes)
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=by_lane, check_vma=False)
    return mapped(*shared, *lanes)


def _map_arrays(function: Callable[[jax.Array], jax.Array], tree: Any) -> Any:
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
        # Mapping would put a dictionary's keys in another order.
        return tree
    return jax.tree.map(lambda a: function(a) if isinstance(a, jax.Array) else a, tree)


def replicated(tree: Any, n_lanes: int) -> Any:
    """Its JAX arrays on every device that so many lanes use, so that no call copies them again."""
    if (mesh := _mesh(n_lanes)) is None:
        return tree
    return _map_arrays(partial(jax.device_put, device=NamedSharding(mesh, PartitionSpec())), tree)


def moved_here(tree: Any) -> Any:
    """Its JAX arrays on this scope's device."""
    return _map_arrays(lambda array: jax.device_put(np.asarray(array)), tree)


def free_device_memory() -> float:
    """Of the first accelerator, in bytes."""
    stats = local_devices()[0].memory_stats() or {}
    return stats.get("bytes_limit", math.inf) - stats.get("bytes_in_use", 0)


def fit_batch_on_device(bytes_per_item: float) -> int:
    """Return the batch size, a power of two for each device, that the free memory allows."""
    item_count = min(BATCH_MEMORY_FRACTION * free_device_memory() / bytes_per_item, MAX_BATCH_SIZE)
    return len(local_devices()) << int(math.log2(max(item_count, 1)))


def map_lanes(function: Callable[..., Any], *lanes: Any, lockstep: bool) -> Any:
    """Map over the leading axis: all lanes together, or one by one so that none waits."""
    if lockstep:
        return jax.vmap(function)(*lanes)
    return jax.lax.map(lambda lane: function(*lane), lanes)


def share_lanes(
    function: Callable[..., Any], shared: tuple[Any, ...], *lanes: Any, lockstep: bool
) -> Any:
    """`map_lanes` over all devices. `function` takes the `shared` arguments first."""

    def on_one_device(shared: tuple[Any, ...], *own: Any) -> Any:
        return map_lanes(partial(function, *shared), *own, lockstep=lockstep)

    return across_devices(on_one_device, (shared,), *lanes)
