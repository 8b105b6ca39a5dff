"""The precision of some work, and the device that it runs on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import jax

from jaxmed.errors import JaxmedError


@contextmanager
def full_precision() -> Iterator[None]:
    """Allow float64, and keep GPUs from rounding float32 products to TF32.

    The scope is local to a thread, so every worker thread enters it again.
    """
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def chosen_device() -> Any:
    """JAX's default in this thread: a device, a platform's name, or None if JAX decides."""
    return jax.default_device.value


def local_devices() -> list[Any]:
    """Those that the work in this scope may use."""
    chosen = chosen_device()
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def on_accelerator() -> bool:
    chosen = chosen_device() or jax.default_backend()
    return getattr(chosen, "platform", chosen) != "cpu"


def loops_on_accelerator(*, pays: bool) -> bool:
    """Whether paths or chains run there too: if the user chose the device, or if that `pays`."""
    return on_accelerator() and (pays or chosen_device() is not None)


@contextmanager
def on_host() -> Iterator[None]:
    """New arrays and kernels are on the CPU."""
    if not on_accelerator():
        yield
        return
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise JaxmedError("jaxmed needs the CPU beside a GPU. Add cpu to JAX_PLATFORMS.") from error
    with jax.default_device("cpu"):
        yield


def sequential[**Arguments, Output](
    kernel: Callable[Arguments, Output],
) -> Callable[Arguments, Output]:
    """Always run this kernel on the CPU, where a small dependent step is far cheaper."""

    @wraps(kernel)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        if not on_accelerator():
            return kernel(*args, **kwargs)
        with on_host():
            return jax.device_get(kernel(*jax.device_get(args), **kwargs))

    return call
