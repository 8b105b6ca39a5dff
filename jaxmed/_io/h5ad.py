"""An AnnData file, of which only the samples, the names and one matrix are read."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from jaxmed._io.objects import annotated
from jaxmed._io.optional import optional_module
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import listing
from jaxmed._study.table import Table
from jaxmed.errors import InputError

BYTES_OF_A_STRING = 64


def _n_bytes(element: Any) -> float:
    """Of a dataset, or of all in a group, once loaded. The file may hold them far smaller."""
    if hasattr(element, "dtype"):
        cell = BYTES_OF_A_STRING if element.dtype.kind in "OS" else element.dtype.itemsize
        return math.prod(element.shape) * cell
    return sum(map(_n_bytes, element.values()))


def read_h5ad(path: Path, layer: str | None) -> Table:
    read = optional_module("anndata.io", "anndata").read_elem
    with optional_module("h5py", "anndata").File(path) as file:
        layers = file.get("layers", {})
        if layer is not None and layer not in layers:
            raise InputError(
                f"{path.name} has no layer {layer!r}. It has {listing(layers) or 'none'}."
            )
        matrix = file.get("X") if layer is None else layers[layer]
        names = file["var"][file["var"].attrs["_index"]]
        parts = [file["obs"], names, *([] if matrix is None else [matrix])]
        require_memory(sum(map(_n_bytes, parts)), f"Reading {path.name}")
        values = None if matrix is None else read(matrix)
        return annotated(values, read(file["obs"]), pd.Index(read(names)), path.name)
