"""The scope of a public call."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from jaxmed._runtime.blas import one_blas_thread
from jaxmed._runtime.compiled_code import make_room_for_compiled_code
from jaxmed._runtime.forking import require_own_threads
from jaxmed._runtime.placement import chosen_device, full_precision, on_host

# A smaller study is over on the CPU before a GPU has compiled its kernels.
LEAST_CELLS_FOR_GPU = 2e7
LEAST_CELLS_FOR_BLAS_THREADS = 2e6


def may_use_gpu(element_count: float) -> bool:
    """Return whether a study is large enough for a GPU, or else the user has chosen a device."""
    return element_count >= LEAST_CELLS_FOR_GPU or chosen_device() is not None


@contextmanager
def analysis_scope(n_cells: float) -> Iterator[None]:
    """The precision, device and threads of a public call. The user's device comes first."""
    require_own_threads("JAX")
    make_room_for_compiled_code()
    with (
        full_precision(),
        nullcontext() if may_use_gpu(n_cells) else on_host(),
        nullcontext() if n_cells >= LEAST_CELLS_FOR_BLAS_THREADS else one_blas_thread(),
    ):
        yield
