"""The commands that run methods, with the options of whatever methods there are."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer
from typer.core import TyperCommand

from jaxmed import _compare as comparison
from jaxmed import _scan
from jaxmed._cli import COMMANDS
from jaxmed._cli.help_pages import Page, paged_help, panel_rows
from jaxmed._cli.machine import MACHINE_OPTIONS, set_up
from jaxmed._cli.options import Keyword, add_options, flag, keywords, option
from jaxmed._cli.output import OutFolder, Overwrite, analyse_and_report
from jaxmed._cli.study import STUDY_OPTIONS, SamplesFile, study_arguments, study_from
from jaxmed._compare import METHODS, method_named
from jaxmed._io.reading_options import READING
from jaxmed._results.result import Result
from jaxmed._study.outcomes import Family
from jaxmed.errors import InputError

Methods = Mapping[str, Callable[..., Result]]
COMMON_OPTIONS = [
    ("SAMPLES", "A table with a row for each sample."),
    ("--exposure COLUMN", "The exposure, of numbers or categories. Required."),
    ("--outcome COLUMN", "The outcome; for survival, 'time,event'. Required."),
    ("--mediators TEXT", "A file, or columns such as 'a,b', 'cg*' or 'm1:m9'."),
    ("--covariates TEXT", "A list 'age,sex' or a formula 'age + C(site)'."),
    ("--family NAME", f"One of {', '.join(get_args(Family))}."),
    ("--reference LEVEL", "The level that the others are compared with."),
    ("--method NAME", "By default ps5."),
    ("--seed INT", "Fixes every random step."),
    ("--out FOLDER", "Where to save the tables and report.html."),
    ("--overwrite", "Replace an earlier result in that folder."),
    ("--help study", "Designs, subgroups, transforms, groups, files."),
    ("--help METHOD", "That method's own options."),
    ("--help machine", "Devices, memory and hosts."),
    ("--help all", "Every option."),
]


def _describe(keyword: Keyword) -> str:
    is_shown = keyword.default is not None and keyword.default is not False
    return keyword.help + (f" Default: {keyword.default}." if is_shown else "")


def _method_page(name: str, function: Callable[..., Result]) -> Page:
    rows = [
        (
            f"--[no-]{flag(one.name)[2:]}" if one.is_switch else f"{flag(one.name)} {one.metavar}",
            _describe(one),
        )
        for one in keywords(function).values()
    ]
    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    return Page(f"--method {name}: {summary}", rows)


def _paged_help(methods: Methods) -> type[TyperCommand]:
    def topics(ctx: Any) -> dict[str, Page]:
        return {
            "study": Page("The options that describe a study.", panel_rows(ctx, "Study")),
            "machine": Page("Where the analysis runs.", panel_rows(ctx, "Machine")),
            **{name: _method_page(name, function) for name, function in methods.items()},
        }

    closing = f"Methods: {', '.join(methods)}."
    return paged_help(Page(COMMANDS["run"][1], COMMON_OPTIONS, closing), topics)


def _method_option(name: str, by_method: Mapping[str, Keyword]) -> inspect.Parameter:
    """One option for all methods that have this keyword. Its text is converted after parsing."""
    methods_by_text: dict[str, list[str]] = defaultdict(list)
    for method, keyword in by_method.items():
        methods_by_text[_describe(keyword)].append(method)
    help_text = " ".join(f"{', '.join(names)}: {text}" for text, names in methods_by_text.items())
    panel = f"Options of {next(iter(by_method)) if len(by_method) == 1 else 'several methods'}"
    if len(by_method) == 1:
        help_text = next(iter(methods_by_text))
    if all(keyword.is_switch for keyword in by_method.values()):
        return option(name, bool | None, help_text, panel)
    metavar = "|".join(dict.fromkeys(keyword.metavar for keyword in by_method.values()))
    return option(name, str | None, help_text, panel, metavar)


class MethodOptions:
    """The keywords of some methods. A new method, or a new keyword of one, needs no change here."""

    def __init__(self, methods: Methods) -> None:
        self._by_name: dict[str, dict[str, Keyword]] = defaultdict(dict)
        for method, function in methods.items():
            for name, keyword in keywords(function).items():
                self._by_name[name][method] = keyword
        self.options = [_method_option(*entry) for entry in self._by_name.items()]

    def settings(self, method: str, values: Mapping[str, Any]) -> dict[str, Any]:
        settings = {}
        for name, by_method in self._by_name.items():
            if (value := values[name]) is None:
                continue
            if method not in by_method:
                raise InputError(
                    f"{flag(name)} does not apply to {method}, only to {', '.join(by_method)}. "
                    "Leave it out, or change --method."
                )
            settings[name] = value if isinstance(value, bool) else by_method[method].convert(value)
        return settings


def run_command(methods: Methods) -> Callable[..., None]:
    known = MethodOptions(methods)

    def run(
        samples: SamplesFile,
        method: Annotated[str, typer.Option(help=f"One of {', '.join(methods)}.")] = "ps5",
        out: OutFolder = None,
        overwrite: Overwrite = False,
        **values: Any,
    ) -> None:
        method = method_named(method, methods)
        settings = known.settings(method, values)
        set_up(values)
        analyse_and_report(
            lambda: methods[method](study_from(samples, values), **settings), out, overwrite
        )

    add_options(run, [*STUDY_OPTIONS, *known.options, *MACHINE_OPTIONS])
    run.command_class = _paged_help(methods)  # type: ignore[attr-defined]
    return run


run = run_command(METHODS)
_METHODS_HELP = f"A list such as 'ps5,hima'. By default {', '.join(comparison.USUAL_METHODS)}."


def compare(
    samples: SamplesFile,
    methods: Annotated[str | None, typer.Option(help=_METHODS_HELP, show_default=False)] = None,
    as_published: Annotated[bool, typer.Option("--as-published", help="For every method.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="For every method.")] = 0,
    out: OutFolder = None,
    overwrite: Overwrite = False,
    **values: Any,
) -> None:
    names = None if methods is None else list(map(comparison.method_named, methods.split(",")))
    options: dict[str, Any] = {"methods": names, "as_published": as_published, "seed": seed}
    set_up(values)
    analyse_and_report(
        lambda: comparison.compare(study_from(samples, values), **options), out, overwrite
    )


add_options(compare, [*STUDY_OPTIONS, *MACHINE_OPTIONS])

_SCAN_OPTIONS = MethodOptions(_scan.METHODS)


def scan(
    samples: SamplesFile,
    method: Annotated[
        Literal["mediate", "ps5"], typer.Option(help="Of the full analyses.")
    ] = "mediate",
    screen: Annotated[bool, typer.Option(help="Analyse only the promising pairs in full.")] = True,
    out: OutFolder = None,
    overwrite: Overwrite = False,
    **values: Any,
) -> None:
    """Analyse many exposures or outcomes, with error rates over the whole scan.

    --exposure and --outcome may be patterns such as 'rs*', ranges, or files.
    """
    options = _SCAN_OPTIONS.settings(method, values)
    own = {name: options.pop(name) for name in keywords(_scan.scan) if name in options}
    given: dict[str, Any] = {"method": method, "screen": screen}
    given = study_arguments(samples, values) | own | given
    set_up(values)
    analyse_and_report(lambda: _scan.scan(**given, options=options), out, overwrite)


add_options(scan, [*STUDY_OPTIONS, *_SCAN_OPTIONS.options, *MACHINE_OPTIONS])

_METHODS = {name: METHODS[name] for name in ("hdmt", "dact")}
_OPTIONS = MethodOptions(_METHODS)


def composite(
    table: Annotated[Path, typer.Argument(help="A row for every candidate mediator.")],
    p_alpha: Annotated[str, typer.Option(help="The column of the alphas' p-values.")] = "p_alpha",
    p_beta: Annotated[str, typer.Option(help="The column of the betas' p-values.")] = "p_beta",
    method: Annotated[Literal["hdmt", "dact"], typer.Option(case_sensitive=False)] = "hdmt",
    out: OutFolder = None,
    overwrite: Overwrite = False,
    **values: Any,
) -> None:
    given = {
        "data": table,
        "p_alpha": p_alpha,
        "p_beta": p_beta,
        **_OPTIONS.settings(method, values),
    }
    given |= {name: values[name] for name in READING}
    analyse_and_report(lambda: _METHODS[method](**given), out, overwrite)


add_options(composite, [*_OPTIONS.options, *(one for one in STUDY_OPTIONS if one.name in READING)])
