"""A table as a `.jaxmed` file, whose numbers are read in place.

The file is four arrays in NumPy's `.npy` format, one after the other: the numbers, the format's
name and version, the row labels and the column names. In version 2, the CRC-32 of all that
follows, as four big-endian bytes.
"""

import zlib
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from jaxmed.errors import InputError

SUFFIX = ".jaxmed"
FORMAT = "jaxmed-matrix"
VERSIONS = ("1", "2")
CHUNK_BYTES = 2**20


def _checksum(file: BinaryIO) -> bytes:
    """Of everything before the file's position, to which it returns."""
    end, value = file.tell(), 0
    file.seek(0)
    for start in range(0, end, CHUNK_BYTES):
        value = zlib.crc32(file.read(min(CHUNK_BYTES, end - start)), value)
    return value.to_bytes(4)


def append_labels(
    path: str | PathLike[str], row_title: str, rows: list[str], columns: list[str]
) -> None:
    with Path(path).open("a+b") as file:
        for labels in ([FORMAT, VERSIONS[-1], row_title], rows, columns):
            np.save(file, np.char.encode(np.array(labels, str), "utf-8"), allow_pickle=False)
        file.write(_checksum(file))


def read_converted(path: Path) -> Any:
    values = np.load(path, mmap_mode="r", allow_pickle=False)
    with path.open("rb") as file:
        file.seek(values.offset + values.nbytes)
        (name, version, row_title), rows, columns = (
            [label.decode() for label in np.load(file, allow_pickle=False).tolist()]
            for _ in range(3)
        )
        if name != FORMAT or version not in VERSIONS:
            raise InputError(
                f"{path.name} has the format {name} {version}. Upgrade jaxmed to read it."
            )
        if (b"" if version == "1" else _checksum(file)) != file.read(5):
            raise InputError(
                f"{path.name} is damaged: its contents are not those that were written. Copy it "
                "again, or make it anew with jaxmed convert."
            )
    if not rows and not columns:
        return values
    index = pd.Index(rows, name=row_title or None) if rows else None
    return pd.DataFrame(values, index, columns, copy=False)
