"""A result as one self-contained HTML page."""

from os import PathLike
from pathlib import Path

from jaxmed._report.page import notebook_view, render
from jaxmed._results.comparison import Comparison
from jaxmed._results.result import Result
from jaxmed._results.scan import Scan
from jaxmed.errors import InputError

__all__ = ["notebook_view", "render", "write_report"]


def write_report(
    result: Result | Comparison | Scan, path: str | PathLike[str], *, overwrite: bool
) -> Path:
    path, content = Path(path).expanduser(), render(result).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb" if overwrite else "xb") as file:
            file.write(content)
    except FileExistsError as error:
        raise InputError(
            f"{error.filename} exists. Choose another file, or replace it with overwrite=True"
            " (--overwrite)."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    return path
