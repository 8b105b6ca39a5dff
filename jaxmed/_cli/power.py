"""`jaxmed power`: the power of a planned study, or the sample size that it needs."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxmed._cli.machine import MACHINE_OPTIONS, set_up
from jaxmed._cli.options import add_options, keywords, option, parameter_help
from jaxmed.errors import InputError
from jaxmed.simulate import planning
from jaxmed.simulate.planning import Aim, PlannedStudy

_PLAN = keywords(PlannedStudy.__init__)
_AIMS = {
    "global": "Power of the global test",
    "mediators": "Share of the active mediators that is selected",
}


def power(
    n: Annotated[int | None, typer.Option(help="Find the power at this sample size.")] = None,
    target: Annotated[
        float | None, typer.Option(help="Find the sample size with this power. Default: 0.8.")
    ] = None,
    aim: Annotated[
        Aim, typer.Option(help="To reject the global null, or to select the active mediators.")
    ] = "global",
    method: Annotated[str, typer.Option(help="The method, with its default settings.")] = "ps5",
    level: Annotated[float, typer.Option(help="Of the global test.")] = 0.05,
    n_replicates: Annotated[int, typer.Option(help="Data sets for each sample size.")] = 100,
    seed: Annotated[int, typer.Option(help="Fixes the simulation.")] = 0,
    checkpoint: Annotated[
        Path | None, typer.Option(help="A file that lets an interrupted run resume.")
    ] = None,
    **values: Any,
) -> None:
    if n is not None and target is not None:
        raise InputError("Give --n to find the power, or --target to find the size, not both.")
    set_up(values)
    given = {name: values[name] for name in _PLAN if values.get(name) is not None}
    plan = PlannedStudy(**{name: _PLAN[name].convert(text) for name, text in given.items()})
    if plan.pilot is not None:
        samples, mediators = plan.pilot_values.shape
        typer.echo(f"The pilot has {samples:,} samples and {mediators:,} mediators that vary.")
    options: dict[str, Any] = {
        "aim": aim,
        "method": method,
        "level": level,
        "n_replicates": n_replicates,
        "seed": seed,
        "checkpoint": checkpoint,
    }
    if n is None:
        *found, tried = planning.sample_size(plan, 0.8 if target is None else target, **options)
        typer.echo(tried.reset_index().to_string(index=False, float_format="{:.3f}".format))
        typer.echo(f"\nSample size needed: {found[0]:,}")
    else:
        found = list(planning.power(plan, n, **options))
    size, estimate, se = found
    typer.echo(
        f"{_AIMS[aim]} with {size:,} samples: {estimate:.0%}"
        f" (standard error {se:.0%}, from {n_replicates} simulated studies)"
    )


def _plan_option(name: str, default: Any) -> Any:
    keyword, text = _PLAN[name], parameter_help(PlannedStudy)[name]
    if name in ("alpha", "beta"):
        return option(name, str, text, "Planned study", keyword.metavar, keyword.default)
    if default is not None:
        text += f" Default: {default}."
    return option(name, str | None, text, "Planned study", keyword.metavar)


_PLAN_OPTIONS = [_plan_option(field.name, field.default) for field in fields(PlannedStudy)]
add_options(power, [*_PLAN_OPTIONS, *MACHINE_OPTIONS])
