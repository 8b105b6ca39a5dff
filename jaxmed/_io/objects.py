"""Frames, arrays and AnnData objects as tables."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxmed._runtime.forking import require_own_threads
from jaxmed._runtime.memory import require_memory
from jaxmed._study.table import Table
from jaxmed.errors import InputError


def _is_instance(value: Any, module: str, name: str) -> bool:
    """isinstance, without importing a library that the caller has not."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _dense(matrix: Any, source: str) -> np.ndarray:
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    if hasattr(matrix, "dtype") and not isinstance(matrix, np.ndarray):
        n_bytes = np.prod(matrix.shape, dtype=float) * matrix.dtype.itemsize
        require_memory(n_bytes, f"Loading {source} as a dense matrix")
    if hasattr(matrix, "toarray"):
        return matrix.toarray()
    if isinstance(matrix, np.ma.MaskedArray):
        return np.ma.filled(matrix.astype(np.float64), np.nan)
    try:
        return np.asarray(matrix)
    except ValueError as error:
        raise InputError(f"The rows of {source} have different lengths.") from error


def _from_array(values: Any, source: str) -> Table:
    array = _dense(values, source)
    if array.dtype.names:
        return Table(pd.DataFrame(array), source)
    if array.ndim not in (1, 2):
        raise InputError(
            f"{source} must be a vector or a matrix with a row for each sample, or a table; got "
            f"{type(values).__name__} of shape {array.shape}."
        )
    return Table(pd.DataFrame(array, copy=False), source, is_bare=True)


def annotated(matrix: Any, samples: pd.DataFrame, names: pd.Index, source: str) -> Table:
    """AnnData's X, obs and var_names."""
    if matrix is None:
        raise InputError(f"{source} has no matrix X. Name a layer, as in 'file.h5ad::layer'.")
    frame = pd.DataFrame(_dense(matrix, source), samples.index, names, copy=False)
    return Table(frame, source, annotations=Table(samples, f"{source} (obs)"))


def _from_polars(frame: Any) -> pd.DataFrame:
    """Column by column, since `to_pandas` needs pyarrow."""

    def convert(column: Any) -> Any:
        if type(column.dtype).__name__ == "Enum":
            return pd.Categorical(column.to_list(), column.dtype.categories.to_list())
        return column.to_numpy()

    return pd.DataFrame({column.name: convert(column) for column in frame})


def _from_xarray(array: Any) -> Any:
    """An axis without labels loses its name, which would make its positions pass for ids."""
    labelled = array.to_pandas()
    for axis, dimension in enumerate(array.dims):
        if dimension not in array.coords:
            labelled = labelled.rename_axis(None, axis=axis)
    return labelled


def from_object(value: Any, source: str) -> Table:
    if any(_is_instance(value, "polars", kind) for kind in ("LazyFrame", "DataFrame", "Series")):
        require_own_threads("polars")
    if _is_instance(value, "anndata", "AnnData"):
        return annotated(value.X, value.obs, value.var_names, source)
    if _is_instance(value, "polars", "LazyFrame"):
        value = value.collect()
    if _is_instance(value, "polars", "DataFrame"):
        value = _from_polars(value)
    elif _is_instance(value, "polars", "Series"):
        value = _from_polars(value.to_frame(value.name or source))
    elif _is_instance(value, "xarray", "DataArray"):
        value = _from_xarray(value)
    elif _is_instance(value, "pyarrow", "Table"):
        value = value.to_pandas()
    elif isinstance(value, list) and value and all(isinstance(v, pd.Series) for v in value):
        value = pd.concat(value, axis="columns")
    elif isinstance(value, pd.Categorical):
        return Table(pd.DataFrame({source: value}), source, is_bare=True)
    elif isinstance(value, Mapping):
        try:
            value = pd.DataFrame(value)
        except ValueError as error:
            raise InputError(
                f"{source} must map names to columns of one length: {error}"
            ) from error
    if isinstance(value, pd.Series):
        value = value.to_frame(source if value.name is None else value.name)
    return Table(value, source) if isinstance(value, pd.DataFrame) else _from_array(value, source)
