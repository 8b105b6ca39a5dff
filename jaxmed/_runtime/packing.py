"""Arrays and named tuples as bytes, for checkpoints and other hosts."""

import io
import pickle
import sys
from typing import Any

import jax
import numpy as np

_OF_NUMPY = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


class _DataOnly(pickle.Unpickler):
    """Builds nothing but arrays and jaxmed's own named tuples, so a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _OF_NUMPY:
            return super().find_class(module, name)
        is_ours = module.startswith("jaxmed.") and module in sys.modules
        found = vars(sys.modules[module]).get(name) if is_ours else None
        if isinstance(found, type) and issubclass(found, tuple):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


class _OnHost(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return np.asarray(value).__reduce__() if isinstance(value, jax.Array) else NotImplemented


def pack(value: Any) -> bytes:
    content = io.BytesIO()
    _OnHost(content, protocol=4).dump(value)
    return content.getvalue()


def unpack(content: bytes) -> Any:
    return _DataOnly(io.BytesIO(content)).load()
