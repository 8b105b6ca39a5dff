"""The public way into a meta-analysis."""

import warnings
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import get_type_hints

from jaxmed._calls.options import Level, Several, checked
from jaxmed._io.store import load
from jaxmed._results.meta import Model, combine_cohorts
from jaxmed._results.result import Result
from jaxmed._runtime.wording import printable
from jaxmed.errors import InputError, JaxmedWarning

Saved = Result | str | PathLike[str]


def _named(results: list[Saved]) -> dict[str, Saved]:
    """By their folders' names, if those tell them apart."""
    paths = [fspath(one) for one in results if isinstance(one, str | PathLike)]
    numbers = [f"cohort {number}" for number in range(1, len(results) + 1)]
    choices = ([Path(path).name for path in paths], paths, numbers)
    names = next(own for own in choices if len(set(own)) == len(results))
    return dict(zip(names, results, strict=True))


def meta(
    results: Iterable[Saved] | Mapping[str, Saved],
    *,
    model: Model = "fixed",
    replicated_in: Several = 2,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
) -> Result:
    """Combine the results of several independent cohorts, which may have different mediators.

    Parameters
    ----------
    results
        Results or their saved folders, or a mapping from each cohort's name to one.
    model
        Which of the two the effects and the mediators follow. `tables["models"]` has both.
    replicated_in
        A mediator is replicated if it has a contribution of one sign in this many cohorts.
    fdr
        A mediator is selected, or replicated, when its q-value is at most this.
    confidence
        The level of every interval.

    Returns
    -------
    Result
        It has the combined effects and mediators, their heterogeneity, and tests of replication.

    References
    ----------
    DerSimonian and Laird (1986), and Hartung and Knapp (2001), for the random effects.

    Wang, Gui, Su, Sabatti and Owen (2022), for the test of replication.

    Examples
    --------
    >>> cohorts = [jaxmed.mediate(jaxmed.simulate.example(seed)) for seed in (1, 2)]
    >>> jaxmed.meta(cohorts).mediators.query("replicated").index.tolist()
    ['m1', 'm2']
    """
    given, hints = locals(), get_type_hints(meta, include_extras=True)
    settings = {name: checked(name, given[name], hints[name]) for name in meta.__kwdefaults__ or ()}
    if isinstance(results, str | PathLike) or not isinstance(results, Iterable):
        raise InputError("meta takes a list of results or folders, one for each cohort.")
    cohorts = {}
    for name, one in (results if isinstance(results, Mapping) else _named(list(results))).items():
        if not isinstance(one, Result | str | PathLike):
            raise InputError(f"meta takes results or their folders, not a {type(one).__name__}.")
        cohorts[str(name)] = one if isinstance(one, Result) else load(one)
    combined = combine_cohorts(cohorts, settings)
    for text in combined.warnings:
        warnings.warn(printable(text), JaxmedWarning, stacklevel=2)
    return combined
