"""Any supported file or object as a table."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike, fspath
from os.path import isfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmed._io import labelled
from jaxmed._io.compressed import COMPRESSED_SUFFIXES
from jaxmed._io.converted import SUFFIX, read_converted
from jaxmed._io.delimited import read_delimited
from jaxmed._io.h5ad import read_h5ad
from jaxmed._io.layout import ReadOptions
from jaxmed._io.objects import from_object
from jaxmed._io.optional import optional_module
from jaxmed._io.r_files import read_r
from jaxmed._io.workbooks import read_workbook
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import suggestion
from jaxmed._study.table import Table
from jaxmed.errors import InputError, JaxmedError

Reader = Callable[[Path, str | None, ReadOptions], Table]
PART_SEPARATOR = "::"
_WORKBOOK_SIGNATURES = (b"\xd0\xcf", b"PK")


def _read_arrow(path: Path) -> pd.DataFrame:
    kind = "parquet" if path.suffix.lower() in (".parquet", ".pq") else "feather"
    contents = optional_module("pyarrow.dataset", "pyarrow").dataset(path, format=kind)
    # Arrow's columns and the frame made of them exist at the same time.
    require_memory(2 * 8 * contents.count_rows() * len(contents.schema), f"Reading {path.name}")
    return contents.to_table().to_pandas()


def _read_xls(path: Path, sheet: str | None, options: ReadOptions) -> Table:
    """Many instruments give this extension to text, so that Excel opens it."""
    with path.open("rb") as file:
        is_workbook = file.read(2) in _WORKBOOK_SIGNATURES
    return (read_workbook if is_workbook else read_delimited)(path, sheet, options)


def _of_objects(read: Callable[[Path], Any]) -> Reader:
    return lambda path, _, __: from_object(read(path), path.name)


# Formats that hold several tables, of which 'file::name' chooses one.
_PART_READERS: dict[str, Reader] = {
    ".zip": read_delimited,
    ".h5ad": lambda path, layer, _: read_h5ad(path, layer),
    ".xls": _read_xls,
    **dict.fromkeys((".xlsx", ".xlsm", ".ods"), read_workbook),
    **dict.fromkeys(
        (".rds", ".rdata", ".rda"), lambda path, name, options: read_r(path, name, options.encoding)
    ),
}
_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ".dat", *COMPRESSED_SUFFIXES), read_delimited),
    **dict.fromkeys((".parquet", ".pq", ".feather", ".arrow"), _of_objects(_read_arrow)),
    **dict.fromkeys(
        labelled.READERS, lambda path, _, options: labelled.read_labelled(path, options.encoding)
    ),
    SUFFIX: _of_objects(read_converted),
    ".npy": _of_objects(lambda path: np.load(path, mmap_mode="r", allow_pickle=False)),
    **_PART_READERS,
}


def _split_part(name: str | PathLike[str]) -> tuple[Path, str | None]:
    file, separator, part = fspath(name).rpartition(PART_SEPARATOR)
    if separator and Path(file).suffix.lower() in _PART_READERS:
        return Path(file).expanduser(), part
    return Path(name).expanduser(), None


def names_a_file(value: Any) -> bool:
    """Whether `value` is a path, and not a choice of columns."""
    if not isinstance(value, str):
        return isinstance(value, PathLike)
    # Path.is_file raises on a long list of names.
    return _split_part(value)[0].suffix.lower() in _READERS or isfile(value)  # noqa: PTH113


def _read_file(name: str | PathLike[str], options: ReadOptions) -> Table:
    path, part = _split_part(name)
    if not path.is_file():
        siblings = (other.name for other in path.parent.glob("*") if other != path)
        raise InputError(f"There is no file {str(path)!r}.{suggestion(path.name, siblings)}")
    read = _READERS.get(path.suffix.lower(), read_delimited)
    inner = Path(part or path.stem).suffix.lower() if read is read_delimited else ""
    if path.suffix.lower() in COMPRESSED_SUFFIXES and _READERS.get(inner, read) not in (
        read_delimited,
        _read_xls,
    ):
        raise InputError(f"Only text is read from inside {path.name}. Unpack the {inner} file.")
    try:
        return read(path, part, options)
    except (JaxmedError, MemoryError):
        raise
    # Each library has exceptions of its own for a damaged file.
    except Exception as error:
        raise InputError(
            f"{path.name} cannot be read: {error}. Check that it is complete, and that its "
            f"extension is the right one of {', '.join(_READERS)}."
        ) from error


def as_table(value: Any, argument: str, options: ReadOptions) -> Table:
    """A path, a frame, an AnnData object or anything array-like, passed as `argument`."""
    is_path = isinstance(value, str | PathLike)
    table = _read_file(value, options) if is_path else from_object(value, argument)
    if not len(table.frame):
        raise InputError(f"{table.source} has no rows of data.")
    notation = replace(options.notation, decimal=options.decimal or table.notation.decimal)

    def as_told(one: Table) -> Table:
        return replace(one, notation=notation, codes=options.codes)

    return replace(as_told(table), annotations=table.annotations and as_told(table.annotations))
