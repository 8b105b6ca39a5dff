"""One mediator at a time."""

from typing import Any, NamedTuple, Unpack

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Draws, Level, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._models.one_at_a_time import Test, analyse_each
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._study.study import Study


class Rules(NamedTuple):
    """The choices that the two forms make, and their constants.

    Attributes
    ----------
    robust
        Errors are robust, with t tails, for unequal variances and rare exposures.
    test
        Joint significance has more power than Sobel's test.
    """

    robust: bool = True
    test: Test = "joint"


DEFAULT, PUBLISHED = Rules(), Rules(robust=False, test="sobel")


def single(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    test: Test | None = None,
    n_draws: Draws = 1000,
    fdr: Level = 0.05,
    confidence: Level = 0.95,
    as_published: bool = False,
    seed: Seed = 0,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Analyse each mediator as if it were the only one.

    Parameters
    ----------
    study
        A study from `jaxmed.prepare`, in place of the study arguments.
    exposure, outcome
        Each is a column of `data`, or a value for each sample.
    mediators
        A file, table or matrix, or columns of `data`.
    covariates
        Columns of `data`, a formula, or their values.
    data
        The table or file whose columns the other arguments name.
    test
        Joint significance (the default), Sobel's (the default as published), quasi-Bayesian draws,
        or the bootstrap with percentile or BCa intervals.
    n_draws
        Monte Carlo draws, or bootstrap resamples.
    fdr
        A mediator is selected when its q-value is at most this.
    confidence
        The level of every interval.
    as_published
        Follow the authors' definition, to reproduce their results.
    seed
        Fixes everything that is random.
    progress
        Show a progress bar on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has each mediator's own indirect and direct effects, with their tests.

    References
    ----------
    Sobel (1982).

    Imai, Keele and Yamamoto (2010).

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.single(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(single, locals(), _single, DEFAULT, PUBLISHED)


def _single(
    study: Study,
    rules: Rules,
    n_draws: int,
    fdr: float,
    confidence: float,
    seed: int,
    progress: bool,
) -> Findings:
    return analyse_each(study, rules.test, rules.robust, n_draws, fdr, confidence, seed, progress)
