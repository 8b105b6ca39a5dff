"""Several methods on one study."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from jaxmed._calls.analyse import split_call
from jaxmed._calls.support import supports
from jaxmed._io.inputs import StudyArguments, resolve_study
from jaxmed._methods.bslmm.method import bslmm
from jaxmed._methods.composite.method import dact, hdmt
from jaxmed._methods.guo import guo
from jaxmed._methods.hdmm.method import hdmm
from jaxmed._methods.hilma.method import hilma
from jaxmed._methods.hima.method import hima, hima2
from jaxmed._methods.huang_pan import huang_pan
from jaxmed._methods.mediate import mediate
from jaxmed._methods.multivariate import multivariate
from jaxmed._methods.pathway_lasso.method import pathway_lasso
from jaxmed._methods.priors.method import gmm, horseshoe, ptg, spike_slab
from jaxmed._methods.ps5.method import ps5
from jaxmed._methods.single import single
from jaxmed._methods.spcma.method import spcma
from jaxmed._results.comparison import Comparison
from jaxmed._results.result import Result
from jaxmed._runtime.wording import listing, suggestion
from jaxmed._study.study import Study
from jaxmed.errors import InputError

_ALL: tuple[Callable[..., Result], ...] = (
    *(mediate, ps5, bslmm, gmm, ptg, spike_slab, horseshoe, hima, hima2, hilma, guo),
    *(pathway_lasso, huang_pan, spcma, hdmm, dact, hdmt, single, multivariate),
)
METHODS = {method.__name__: method for method in _ALL}
USUAL_METHODS = ("mediate", "ps5", "bslmm", "hima", "hima2", "hilma", "hdmt")


def method_named(name: str, methods: Mapping[str, Any] = METHODS) -> str:
    """The method's name as `methods` has it."""
    if (known := str(name).strip().casefold()) not in methods:
        raise InputError(
            f"There is no method {name!r}.{suggestion(known, methods)} "
            f"The methods are {listing(methods, len(methods))}."
        )
    return known


def compare(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    methods: str | Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
    as_published: bool = False,
    seed: int = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Comparison:
    """Run several methods on one study, and show where they agree.

    Parameters
    ----------
    study
        A prepared study, in place of the study arguments.
    exposure, mediators, outcome, covariates, data
        As for any method.
    methods
        Their names, or a mapping from each name to its options. By default those of mediate, ps5,
        bslmm, hima, hima2, hilma and hdmt that take the study. One that cannot analyse it is
        reported, and the others still run.
    as_published
        Passed to every method.
    seed
        Passed to every method.
    progress
        Show progress bars on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`.

    Returns
    -------
    Comparison
        It has each method's result, and tables of their effects and their agreement.

    Examples
    --------
    >>> comparison = jaxmed.compare(jaxmed.simulate.example(), methods=["mediate", "hima"])
    >>> comparison.agreement.to_numpy().tolist()
    [[2, 2], [2, 2]]
    """
    given, options = split_call(compare, locals())
    study = resolve_study("compare", study, given, list(options))
    if methods is None:
        methods = [name for name in USUAL_METHODS if supports(name, study)]
    names = methods.split(",") if isinstance(methods, str) else list(methods)
    shared = {"as_published": as_published, "seed": seed, "progress": progress}
    chosen = {
        method_named(name): methods[name] if isinstance(methods, Mapping) else {} for name in names
    }
    results, refusals = {}, {}
    for name, own in chosen.items():
        try:
            results[name] = METHODS[name](study, **shared | dict(own))
        except InputError as error:
            refusals[name] = str(error)
    if not results:
        reasons = " ".join(dict.fromkeys(refusals.values())) or "Name at least one."
        raise InputError(f"No method could be run. {reasons}")
    return Comparison(results, refusals)
