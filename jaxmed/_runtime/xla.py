"""Every option of the XLA compiler, and everything that depends on the version of JAX."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib.util import find_spec
from typing import Any

import jax
import jaxlib
import numpy as np
from jaxlib import xla_client

# Compilation is most of a first call's time.
# Searching for the fastest form of each product takes longer than any analysis gains by it.
NO_GPU_SEARCH = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
OPTIONS = NO_GPU_SEARCH if find_spec("jax_plugins") else {}


def exact_products(device: Any) -> AbstractContextManager[None]:
    """A CPU never rounds a product's inputs, and is up to ten times slower when told not to."""
    return jax.default_matmul_precision("default" if device.platform == "cpu" else "highest")


def compiler_identity(device: Any) -> tuple[Any, ...]:
    """The versions, and the processor's features: its code can crash another processor."""
    processor = xla_client.get_topology_for_devices([device]).fingerprint()
    return jax.__version__, jaxlib.__version__, device.client.platform_version, processor


@cache
def register_linear_algebra() -> None:
    """Initialise LAPACK, which JAX does only when it lowers a factorisation for the CPU.

    A deserialised executable is never lowered, and segfaults if LAPACK is uninitialised.
    """
    traced = jax.jit(jax.lax.linalg.cholesky).trace(np.eye(1, dtype=np.float32))
    traced.lower(lowering_platforms=("cpu",))


def as_one_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """On a CPU, compile a loop to one native function instead of dispatching each step.

    From JAX 0.12 on, XLA does this by itself. The loop must hold nothing that XLA may hand to a
    library, or compilation aborts: no reduction, matrix product, sort or factorisation. Nor may an
    array that is a constant of the program be passed in.
    """
    if jax.__version_info__ >= (0, 12):
        return function
    from jax.experimental.scheduling_groups import xla_metadata_call

    return xla_metadata_call(xla_cpu_small_call="true", inlineable="false")(function)
