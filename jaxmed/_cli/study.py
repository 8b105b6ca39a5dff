"""The options that describe a study, and the commands that only read one."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxmed._cli.machine import MACHINE_OPTIONS
from jaxmed._cli.options import add_options, keywords, option, parameter_help
from jaxmed._io import conversion
from jaxmed._io.inputs import StudyArguments, prepare
from jaxmed._runtime.memory import limit_memory
from jaxmed._study.study import Study

SamplesFile = Annotated[
    Path,
    typer.Argument(
        metavar="SAMPLES",
        help="The table with the exposure, outcome and covariates, a row for each sample.",
        show_default=False,
    ),
]
_REQUIRED = inspect.Parameter.empty
# In Python these also take arrays, so their type and help are stated here.
_COLUMNS: dict[str, tuple[Any, Any, str]] = {
    "exposure": (str, _REQUIRED, "The exposure's column, of numbers or categories; or 'a,b'."),
    "outcome": (str, _REQUIRED, "The outcome's column. For --family cox, '[entry,]time,event'."),
    "mediators": (
        str | None,
        None,
        "A file; or columns of SAMPLES as a list 'a,b', a pattern 'cg*' or a range 'm1:m400'.",
    ),
    "covariates": (
        list[str] | None,
        None,
        "A list 'age,sex' or a formula 'age + I(age**2) + C(site)'.",
    ),
    "mediator_covariates": (
        list[str] | None,
        None,
        "The mediator model's covariates, if they differ from the outcome model's.",
    ),
    "reference": (
        str | None,
        None,
        "The level that the others are compared with. For several exposures, 'a=never,b=low'.",
    ),
    "contrast": (
        str | None,
        None,
        "The change in a numeric exposure, as '20:30'. For several exposures, 'a=0:1,b=20:30'.",
    ),
    "weights": (str | None, None, "The column of sampling weights."),
    "clusters": (str | None, None, "The column that names each sample's family, site or subject."),
    "strata": (str | None, None, "The column of a Cox model's strata, or of matched sets."),
    "offset": (str | None, None, "For counts, the column that is added to the log of their mean."),
    "person_time": (str | None, None, "For counts, the column of each sample's time at risk."),
    "moderator": (str | None, None, "The column whose levels or values get their own effects."),
    "annotation": (str | None, None, parameter_help(prepare)["annotation"]),
    "groups": (str | None, None, "The column of the annotation that has each mediator's group."),
    "missing_values": (
        list[str] | None,
        None,
        parameter_help(prepare)["missing_values"] + " May be repeated.",
    ),
    "real_values": (
        list[str] | None,
        None,
        parameter_help(prepare)["real_values"] + " May be repeated.",
    ),
    "exclude": (str | None, None, parameter_help(prepare)["exclude"]),
}
_SETTINGS = {
    name: keyword
    for name, keyword in keywords(prepare, StudyArguments).items()
    if name not in _COLUMNS
}

STUDY_OPTIONS = [
    *(
        option(name, kind, text, "Study", "TEXT", default)
        for name, (kind, default, text) in _COLUMNS.items()
    ),
    *(option(name, str | None, k.help, "Study", k.metavar) for name, k in _SETTINGS.items()),
]


def study_arguments(samples: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """From the `STUDY_OPTIONS` among `values`."""
    arguments = {name: values[name] for name in _COLUMNS}
    for name in ("covariates", "mediator_covariates"):
        arguments[name] = ",".join(arguments[name]) if arguments[name] else None
    for name, keyword in _SETTINGS.items():
        if (text := values[name]) is not None:
            # A level may be called "none" or "01".
            arguments[name] = text if str in keyword.types else keyword.convert(text)
    return arguments | {"data": samples}


def study_from(samples: Path, values: Mapping[str, Any]) -> Study:
    return prepare(**study_arguments(samples, values))


def check(samples: SamplesFile, **values: Any) -> None:
    typer.echo(study_from(samples, values).summary())


add_options(check, STUDY_OPTIONS)

_OPTIONS = ("mediators_in", "id_column", "long", "missing_values", "decimal", "encoding", "memory")


def convert(
    table: Annotated[str, typer.Argument(help="The mediators, in any supported format.")],
    out: Annotated[Path, typer.Argument(help="The new file, ending in .jaxmed.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    **values: Any,
) -> None:
    limit_memory(values.pop("memory"))
    typer.echo("\n".join(conversion.convert(table, out, overwrite=overwrite, **values)))


add_options(convert, [one for one in (*STUDY_OPTIONS, *MACHINE_OPTIONS) if one.name in _OPTIONS])
