"""Printing and saving a result, for every command that makes one."""

import secrets
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from jaxmed._io.store import REPORT, check_destination, save
from jaxmed._results.comparison import Comparison
from jaxmed._results.result import Result
from jaxmed._results.scan import Scan
from jaxmed._runtime.hosts import from_every_host, is_first_host
from jaxmed._runtime.uploads import share_uploads
from jaxmed.errors import InputError, JaxmedError, JaxmedWarning

OutFolder = Annotated[
    Path | None,
    typer.Option("--out", metavar="FOLDER", help="Where to save the result.", show_default=False),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an earlier result in that folder.")
]


def _elsewhere(out: Path) -> Iterator[Path]:
    """New folders: beside `out`, then in the working and home folders, then a temporary one."""
    out = out.expanduser().absolute()
    name = f"{out.name}-{secrets.token_hex(3)}"
    yield from (parent / name for parent in (out.parent, Path.cwd(), Path.home()))
    yield Path(tempfile.mkdtemp(prefix="jaxmed-"))


def _keep(
    result: Result | Comparison | Scan, out: Path, overwrite: bool, report: dict[str, bytes]
) -> None:
    """Save as much as possible, as near as possible. Anything less than all of it is an error."""
    problem = None
    for folder in chain([out], _elsewhere(out)):
        for beside in (report, {}) if report else ({},):
            try:
                save(result, folder, overwrite=overwrite, beside=beside)
            except InputError as error:
                problem = problem or error
                continue
            if problem is None:
                return
            saved = "result was" if beside else "tables were"
            raise JaxmedError(f"{problem} The {saved} saved in {folder}.")
    raise JaxmedError(f"{problem} No other folder could take the result.")


def _save(result: Result | Comparison | Scan, out: Path, overwrite: bool) -> None:
    report = {}
    try:
        # Matplotlib takes long to import, and only this needs it.
        from jaxmed._report import render

        report[REPORT] = render(result).encode()
    except Exception as error:
        raise JaxmedError(
            f"The report could not be made ({error!r}). The tables were saved in {out}."
        ) from error
    finally:
        # A long analysis is kept even if its report is interrupted.
        _keep(result, out, overwrite, report)


def analyse_and_report[Found: (Result, Comparison, Scan)](
    analyse: Callable[[], Found], out: Path | None, overwrite: bool
) -> Found:
    """Check the folder first, so that no long analysis ends with nowhere to go."""
    if out is not None:
        check = partial(check_destination, out, overwrite=overwrite, file_names=[REPORT])
        from_every_host(lambda index: [] if index else check())
    with warnings.catch_warnings(), share_uploads():
        # The summary opens with them.
        warnings.simplefilter("ignore", JaxmedWarning)
        result = analyse()
    if not is_first_host():
        return result
    # Each is done even if the other fails, on a full disk or a closed pipe.
    try:
        typer.echo(result.summary())
    finally:
        if out is not None:
            _save(result, out, overwrite)
    if out is not None:
        typer.echo(f"\nSaved in {out}")
    return result
