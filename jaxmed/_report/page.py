"""From a result to the page's parts, and from those to HTML."""

import base64
import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from jaxmed import plots
from jaxmed._report import (
    answer,
    checklist,
    compared,
    contents,
    figures,
    methods,
    monte_carlo,
    sections,
    several,
)
from jaxmed._report.finding_rule import mediator_rule
from jaxmed._report.glossary import Term
from jaxmed._report.recorded import is_meta, is_split
from jaxmed._report.references import cited_in
from jaxmed._report.tables import cell_text, small_table
from jaxmed._results.comparison import Comparison, verdict, what_is_shared
from jaxmed._results.overlap import SHARED_BETA, By, compare_exposures
from jaxmed._results.result import Result, ranked
from jaxmed._results.scales import exposure_label, in_words, level_of
from jaxmed._results.scan import Scan
from jaxmed._results.summary import number, p_value_text

Parts = dict[str, Any]
NOTEBOOK_ROWS = 10


def _headline(result: Result, name: str) -> Parts:
    one = result.for_exposure(name)
    return {
        "name": exposure_label(result, name),
        "answer": answer.answer(one),
        "cautions": answer.cautions(one),
        "monte_carlo": monte_carlo.sentences(one),
    }


def _opening(result: Result) -> Parts:
    """What the page and a notebook both begin with."""
    is_several = len(result.exposures) > 1
    return {
        "headlines": [_headline(result, name) for name in result.exposures],
        "joint_test": p_value_text(result) if is_several and result.p_value is not None else None,
        "rule": mediator_rule(result),
        "n_splits": result.settings["n_splits"] if is_split(result) else 0,
        "study": result.study,
        "level": level_of(result),
        "effects": (contents.effects_side_by_side if is_several else contents.effects)(result),
        "warnings": result.warnings,
        "notes": result.notes,
    }


def _details(result: Result, order: pd.DataFrame, most: int) -> Parts:
    """Of one exposure, whose analysed mediators are ranked in `order`."""
    has_groups = result.groups is not None
    return {
        "name": exposure_label(result, result.exposures[0]),
        "groups": contents.groups(result, order, most // 2) if has_groups else None,
        "group_sum": answer.why_groups_do_not_add_up(result) if has_groups else "",
        "mediators": contents.mediators(result, order, most),
        "plots": figures.pictures(result, figures.FINDINGS),
        "sections": sections.sections(result),
        "benchmarks": contents.benchmarks(result),
        "sensitivity": contents.sensitivity(result),
        "sensitivity_plots": figures.pictures(result, figures.SENSITIVITY),
        "diagnostics": contents.diagnostics(result),
        "checks": figures.pictures(result, figures.CHECKS),
    }


def _overlap(result: Result) -> Parts | None:
    if len(result.exposures) != 2 or not mediator_rule(result):
        return None
    by: By = "mediator" if result.groups is None else "group"
    test = compare_exposures(result, by=by).overlap
    rows, columns = (
        {"found": Term(f"A finding for {name}"), "not found": Term(f"No finding for {name}")}
        for name in result.exposures
    )
    ratio = cell_text(float(test.odds_ratio)) or "undetermined"
    return {
        "counts": small_table(test.counts, "overlap", f"{by.capitalize()}s", columns, {}, rows),
        "test": f"The odds ratio is {ratio}; Fisher's exact p = {number(test.p_value)}.",
        "caution": SHARED_BETA,
    }


def _result_parts(result: Result) -> Parts:
    each = [result.for_exposure(name) for name in result.exposures]
    orders, most = [ranked(answer.analysed(one)) for one in each], contents.MOST_ROWS // len(each)
    is_several = len(each) > 1
    return _opening(result) | {
        "diagram": figures.pictures(
            result, figures.SIDE_BY_SIDE if is_several else figures.DIAGRAM
        ),
        "side_by_side": contents.mediators_side_by_side(result, orders) if is_several else None,
        "overlap": _overlap(result),
        "exposures": [_details(*pair, most) for pair in zip(each, orders, strict=True)],
        "methods": (several.meta_text if is_meta(result) else methods.methods_text)(result),
    }


def _compared_opening(comparison: Comparison) -> Parts:
    results = comparison.results
    first = next(iter(results.values()))
    return {
        "compared": [
            {
                "name": exposure_label(first, name),
                "verdict": verdict(one),
                "tests": compared.tests(one),
                "estimates": compared.estimates(one),
                "strongest": compared.strongest(one, NOTEBOOK_ROWS),
            }
            for name in comparison.exposures
            for one in [comparison.for_exposure(name)]
        ],
        "shared": what_is_shared(comparison),
        "refusals": comparison.refusals,
        "hypotheses": {
            name: one.study["hypothesis"]
            for name, one in results.items()
            if "hypothesis" in one.study
        },
        "study": first.study,
        "warnings": [f"{name}: {text}" for name, one in results.items() for text in one.warnings],
        "notes": [
            note if len(owners) == len(results) else f"{in_words(owners)}: {note}"
            for note in dict.fromkeys(note for one in results.values() for note in one.notes)
            for owners in [[name for name, one in results.items() if note in one.notes]]
        ],
    }


def _comparison_parts(comparison: Comparison) -> Parts:
    parts, sharing = _compared_opening(comparison), comparison.sharing
    most = contents.MOST_ROWS // len(comparison.exposures)
    for own, name in zip(parts["compared"], comparison.exposures, strict=True):
        one = comparison.for_exposure(name)
        caption = "Each distinct estimate of the indirect effect, and each method's findings."
        shared = [one.results[method] for method in sharing[:1]]
        own |= {
            "size": [text for r in shared for text in (*answer.size(r), answer.odd_share(r))],
            "plots": [
                figures.picture(plots.agreement(one), "agreement", caption),
                *(picture for r in shared for picture in figures.pictures(r, figures.DIAGRAM)),
            ],
            "mediators": compared.mediators(one, most),
        }
    results = list(comparison.results.values())
    return parts | {"methods": methods.compared_methods_text(results, sharing)}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxmed._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    script = (files("jaxmed._report") / "templates" / "page.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": Markup(script), "script_digest": digest}
    return environment


def render(found: Result | Comparison | Scan) -> str:
    """Users' text is escaped. The page's policy lets it load nothing and run only its script."""
    if isinstance(found, Result):
        template, parts, results, main = "result.html", _result_parts(found), [found], found
    elif isinstance(found, Scan):
        template, (parts, main) = "scan.html", several.scan_parts(found)
        results = [main]
    else:
        template, parts = "comparison.html", _comparison_parts(found)
        results = list(found.results.values())
        main = found.results[(*found.sharing, *found.results)[0]]
    items = checklist.checklist(main)
    return (
        _environment()
        .get_template(template)
        .render(
            exposure_names=in_words(methods.variables_of(main)),
            assumptions=answer.assumptions(main),
            references=cited_in(parts["methods"]),
            checklist=small_table(items, "agrema", "Item", {}, {}),
            checklist_credit=checklist.CREDIT,
            checklist_references=cited_in([checklist.CREDIT]),
            settings={
                one.method: {k: json.dumps(v, default=str) for k, v in one.settings.items()}
                for one in results
            },
            versions=main.versions,
            **parts,
        )
    )


def notebook_view(found: Result | Comparison) -> str:
    """The answer and the main tables, as HTML without a script."""
    if isinstance(found, Comparison):
        parts = _compared_opening(found)
    else:
        kinds = ["mediators", *["groups"] * (found.groups is not None)]
        parts = _opening(found)
        for own, name in zip(parts["headlines"], found.exposures, strict=True):
            one = found.for_exposure(name)
            own["tables"] = [contents.strongest(one, kind, NOTEBOOK_ROWS) for kind in kinds]
    return _environment().get_template("notebook.html").render(**parts)
