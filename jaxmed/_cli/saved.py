"""The commands that work on saved results."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jaxmed import _meta
from jaxmed._cli.output import OutFolder, Overwrite, analyse_and_report
from jaxmed._io.store import load
from jaxmed._results import pooling
from jaxmed._results.meta import Model
from jaxmed._results.overlap import By, compare_exposures
from jaxmed._results.summary import as_text
from jaxmed._runtime.wording import printable


def report(
    folder: Annotated[Path, typer.Argument(help="A saved result.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write.")] = Path(
        "report.html"
    ),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
) -> None:
    typer.echo(f"Wrote {load(folder).report(out, overwrite=overwrite)}")


def overlap(
    folders: Annotated[list[Path], typer.Argument(help="One result of two exposures, or two.")],
    by: Annotated[By, typer.Option(help="What is counted.")] = "mediator",
    level: Annotated[
        float | None, typer.Option(min=0, max=1, help="Count q-values below this.")
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 10,
) -> None:
    typer.echo(compare_exposures(list(map(load, folders)), by=by, level=level).summary(top))


def pool(
    folders: Annotated[list[Path], typer.Argument(help="A saved result for each data set.")],
    out: OutFolder = None,
    overwrite: Overwrite = False,
) -> None:
    analyse_and_report(lambda: pooling.pool(map(load, folders)), out, overwrite)


def meta(
    folders: Annotated[list[Path], typer.Argument(help="A saved result for each cohort.")],
    model: Annotated[Model, typer.Option(help="Which effects to report first.")] = "fixed",
    replicated_in: Annotated[int, typer.Option(help="The cohorts that a replication needs.")] = 2,
    fdr: Annotated[float, typer.Option(help="The false discovery rate.")] = 0.05,
    confidence: Annotated[float, typer.Option(help="The level of every interval.")] = 0.95,
    out: OutFolder = None,
    overwrite: Overwrite = False,
) -> None:
    combine = partial(
        _meta.meta,
        folders,
        model=model,
        replicated_in=replicated_in,
        fdr=fdr,
        confidence=confidence,
    )
    analyse_and_report(combine, out, overwrite)


def sensitivity(
    folder: Annotated[Path, typer.Argument(help="A saved result.")],
    top: Annotated[int, typer.Option(min=0, help="How many mediators to show.")] = 10,
) -> None:
    result = load(folder)
    for name in result.exposures:
        one = result.for_exposure(name)
        typer.echo(printable(f"{name}\n{as_text(one.sensitivity().head(1 + top))}\n"))
        if len(one.tables.get("covariates", ())):
            table = as_text(one.sensitivity_benchmarks())
            typer.echo(printable(f"A hidden cause beside each covariate\n{table}\n"))
