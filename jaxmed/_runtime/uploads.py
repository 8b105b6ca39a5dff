"""One copy of the raw mediators on a GPU, which is first checked and then residualised there."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxmed._runtime.devices import free_device_memory
from jaxmed._runtime.forking import require_own_threads
from jaxmed._runtime.placement import on_accelerator
from jaxmed._runtime.scope import may_use_gpu

# The copy, and one more in float64 while it is checked, may take this fraction of the free memory.
MAX_MEMORY_FRACTION = 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceMatrix:
    """An (n, p) matrix in the memory order that it has on the host."""

    stored: jax.Array
    is_transposed: bool = field(metadata={"static": True})

    @property
    def values(self) -> jax.Array:
        """(n, p). Within a kernel, this makes no copy."""
        return self.stored.T if self.is_transposed else self.stored


# Within `share_uploads`, the last host array that was uploaded for checking, and its copy.
_shared: ContextVar[list[tuple[np.ndarray, DeviceMatrix]] | None] = ContextVar(
    "shared_uploads", default=None
)


@contextmanager
def share_uploads() -> Iterator[None]:
    """Enclose the preparation and the analysis of a study, so that both use one upload."""
    outer = _shared.get()
    token = _shared.set([] if outer is None else outer)
    try:
        yield
    finally:
        _shared.reset(token)


def _upload(values: np.ndarray) -> DeviceMatrix | None:
    """Return None if there is no accelerator in use, or if `values` are too large for it."""
    if not on_accelerator():
        return None
    if values.nbytes + 8 * values.size > MAX_MEMORY_FRACTION * free_device_memory():
        return None
    is_transposed = abs(values.strides[0]) < abs(values.strides[1])
    with jax.enable_x64(True):
        stored = jax.device_put(values.T if is_transposed else values)
    return DeviceMatrix(stored, is_transposed)


def upload_for_checks(values: np.ndarray) -> DeviceMatrix | None:
    """Upload `values` if an analysis on a GPU follows. They must not be changed afterwards."""
    if (shared := _shared.get()) is None or not may_use_gpu(values.size):
        return None
    require_own_threads("JAX")
    shared.clear()
    if (uploaded := _upload(values)) is not None:
        shared.append((values, uploaded))
    return uploaded


def take_upload(values: np.ndarray) -> DeviceMatrix | None:
    """Return the copy of `values` that was checked, or a new one. The caller owns it."""
    shared = _shared.get() or []
    copies = [uploaded for source, uploaded in shared if source is values]
    shared.clear()
    return copies[0] if copies and on_accelerator() else _upload(values)
