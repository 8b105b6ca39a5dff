"""The one way from a method's public function, through its fit, to a result."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any, get_type_hints

import jax
import numpy as np

from jaxmed._calls.options import checked
from jaxmed._calls.support import SUPPORTED, require_support
from jaxmed._io.inputs import MAIN_ARGUMENTS, resolve_study
from jaxmed._io.pairs import read_pairs
from jaxmed._io.reading_options import READING
from jaxmed._models.orthogonal.estimator import estimate_mediation
from jaxmed._models.orthogonal.groups import group_table
from jaxmed._models.residualised import for_estimation
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.safeguards import USUAL_FDR
from jaxmed._results.exposures import stack_exposures
from jaxmed._results.findings import Findings, as_result
from jaxmed._results.result import Result
from jaxmed._runtime.blocks import tiles
from jaxmed._runtime.checkpoint import Checkpoint, CheckpointPath, begin_analysis
from jaxmed._runtime.schedule import Schedule
from jaxmed._runtime.scope import analysis_scope
from jaxmed._runtime.uploads import share_uploads
from jaxmed._runtime.wording import listing
from jaxmed._study.study import Pairs, Study
from jaxmed.errors import InputError

P_VALUES = ("p_alpha", "p_beta")


def split_call(function: Callable[..., Any], given: Mapping[str, Any]) -> tuple[dict, dict]:
    """From the `locals()` of a public function: its study arguments, and its checked options."""
    hints, own = get_type_hints(function, include_extras=True), function.__kwdefaults__ or {}
    of_study = [name for name in own if name in (*MAIN_ARGUMENTS, *P_VALUES)]
    arguments = {name: given[name] for name in of_study if given[name] is not None}
    options = {
        name: checked(name, given[name], hints[name]) for name in own if name not in of_study
    }
    return arguments | given["arguments"], options


def _pairs(study: Study | None, arguments: Mapping[str, Any]) -> Pairs:
    others = [*(set(arguments) - {*P_VALUES, "data", *READING}), *["study"] * (study is not None)]
    if others:
        raise InputError(f"{listing(others)} cannot be used with p_alpha and p_beta.")
    return read_pairs(**arguments)


def _call(fit: Callable[..., Any], study: Study | Pairs, rules: Any, options: dict) -> Any:
    """Each further parameter of `fit` is the option of its name, or a named tuple of options."""
    _, _, *parameters = inspect.signature(fit).parameters.values()
    values = [
        one.annotation._make(map(options.get, one.annotation._fields))
        if hasattr(one.annotation, "_fields")
        else options.get(one.name)
        for one in parameters
    ]
    return fit(study, rules, *values)


def _with_groups(study: Study, found: Findings, options: Mapping[str, Any]) -> Findings:
    if (groups := study.groups) is None or "groups" in found.tables:
        return found
    levels = options["confidence"], options.get("fdr") or USUAL_FDR
    table = group_table(estimate_mediation(for_estimation(study))[0], groups, *levels)
    return replace(found, tables={**found.tables, "groups": table})


@share_uploads()
def analyse(
    method: Callable[..., Result],
    given: Mapping[str, Any],
    fit: Callable[..., Findings | list[Findings]],
    default: Any,
    published: Any,
) -> Result:
    """Check a call of `method`, choose its rules, and `fit` each exposure.

    Parameters
    ----------
    given : the `locals()` of the call.
    fit : takes a study, the rules and options. One that returns a list takes all exposures at once.
    default, published : the two records of rules. An option replaces the rule of the same name.
    """
    name, (arguments, options) = method.__name__, split_call(method, given)
    # These change how a run goes, but not its answer.
    settings = {key: value for key, value in options.items() if key not in Schedule._fields}
    rules, form = (published, " with as_published") if options["as_published"] else (default, "")
    rules = rules._replace(**{k: options[k] for k in rules._fields if options.get(k) is not None})
    recorded = rules._asdict()
    if recorded.get("orthogonal"):
        recorded["estimator"] = asdict(ESTIMATOR)

    def result(study: Study | Pairs, found: Findings, exposure: int = 0) -> Result:
        settled = replace(
            found, settings=settings | {**found.settings}, rules=recorded | {**found.rules}
        )
        return as_result(name, study, settled, exposure)

    if set(P_VALUES) & set(arguments) & set(given):
        pairs = _pairs(given["study"], arguments)
        return result(pairs, _call(fit, pairs, rules, options))
    study = resolve_study(name, given["study"], arguments, list(options))
    require_support(name + form if name + form in SUPPORTED else name, study)
    kept = checkpoint_for(options.get("checkpoint"), name, study, settings)
    with analysis_scope(study.mediators.size):
        if inspect.signature(fit).return_annotation is Findings:
            each = []
            for index in range(len(study.exposures)):
                one = study.with_one_exposure(index)
                found = _call(fit, one, rules, options | {"checkpoint": kept.part(index)})
                each.append(_with_groups(one, found, options))
        else:
            each = _call(fit, study, rules, options | {"checkpoint": kept})
    results = [result(study, found, index) for index, found in enumerate(each)]
    return stack_exposures(results, [exposure.variable for exposure in study.exposures])


def _digest(study: Study) -> str:
    digest = hashlib.sha256(repr((study.mediators.shape, study.family)).encode())
    adjusted = (study.covariates, study.mediator_covariates)
    small: tuple[Any, ...] = (study.exposures, study.outcome, study.event, study.sampling, adjusted)
    small += (study.entry, study.offset)
    groups = study.groups
    for values in jax.tree.leaves((small, groups and groups[1:])):
        # Narrowing hides the last bits of derived values, which vary with the number of threads.
        digest.update(values.encode() if isinstance(values, str) else np.float32(values).tobytes())
    for tile in tiles(study.mediators):
        digest.update(study.mediators[tile].astype(np.float32).tobytes("A"))
    return digest.hexdigest()


def checkpoint_for(
    path: CheckpointPath, method: str, study: Study, settings: Mapping[str, Any]
) -> Checkpoint:
    def identify() -> dict[str, Any]:
        described = {name: repr(value) for name, value in settings.items()}
        return {"data": _digest(study), "method": method, "version": version("jaxmed"), **described}

    return begin_analysis(path, identify)
