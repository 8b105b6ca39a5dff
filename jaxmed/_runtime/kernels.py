"""Jitted functions that are compiled once for each shape, and kept between processes."""

import inspect
import pickle
import threading
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any
from weakref import WeakSet

import jax
from jax.stages import Compiled

from jaxmed._runtime import code_cache, xla
from jaxmed._runtime.placement import local_devices

_ALL: "WeakSet[Kernel]" = WeakSet()


def _has_several_devices() -> bool:
    return len(local_devices()) > 1 or jax.process_count() > 1


class Kernel:
    """In place of `jax.jit`, for a function that no other kernel calls.

    What it computes must follow from its arguments and the package's source alone.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnames: str | tuple[str, ...] = (),
        **options: Any,
    ) -> None:
        update_wrapper(self, function)
        self.jitted = jax.jit(function, static_argnames=static_argnames, **options)
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._signature = inspect.signature(function)
        self._static = (static_argnames,) if isinstance(static_argnames, str) else static_argnames
        self._programs: dict[tuple[Any, ...], Compiled] = {}
        self._lock = threading.Lock()
        _ALL.add(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _has_several_devices():
            with xla.exact_products(local_devices()[0]):
                return self.jitted(*args, **kwargs)
        arrays, static = self._bind_arguments(args, kwargs)
        return self._program(arrays, static)(**arrays)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile the program for such arguments without running it, as another thread works."""
        if not _has_several_devices():
            self._program(*self._bind_arguments(args, kwargs))

    def _bind_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the array arguments and the static arguments, by name."""
        arrays = self._signature.bind(*args, **kwargs).arguments
        return arrays, {name: arrays.pop(name) for name in self._static if name in arrays}

    def _program(self, arrays: dict[str, Any], static: dict[str, Any]) -> Compiled:
        (leaves, tree), (device,) = jax.tree.flatten(arrays), local_devices()
        # JAX's own types compare by identity, and those of a loaded program's outputs are copies.
        types = tuple((one.shape, one.dtype, one.weak_type) for one in map(jax.typeof, leaves))
        key = (tree, types, *static.values(), device, jax.enable_x64.value)
        if (program := self._programs.get(key)) is not None:
            return program
        with self._lock:
            if key not in self._programs:
                description = repr((self._name, tree, types, pickle.dumps(static)))
                file = code_cache.place_of(description, device)
                if (program := code_cache.read(file, device) if file else None) is None:
                    with xla.exact_products(device):
                        program = self.jitted.lower(**arrays, **static).compile()
                    if file:
                        code_cache.write(file, program)
                self._programs[key] = program
            return self._programs[key]


def forget_programs() -> None:
    for each in _ALL:
        each._programs.clear()


kernel = partial(Kernel, compiler_options=xla.OPTIONS)
