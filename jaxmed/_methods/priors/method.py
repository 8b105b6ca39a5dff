"""Four more priors on the two regressions: GMM, PTG, spike-and-slab and the horseshoe."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Chains, Count, Level, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.priors.fit import fit_prior
from jaxmed._models.chains.tables import DEFAULT, PUBLISHED
from jaxmed._results.result import Result
from jaxmed._runtime.checkpoint import CheckpointPath
from jaxmed._study.study import Study

MAX_DRAWS = 20_000


def gmm(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    priors: Mapping[str, float] | None = None,
    fdr: Level | None = None,
    confidence: Level = 0.95,
    standardise: bool = True,
    n_chains: Chains = 4,
    max_draws: Count = MAX_DRAWS,
    as_published: bool = False,
    seed: Seed = 0,
    checkpoint: CheckpointPath = None,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Sort mediators into four groups by a Gaussian mixture prior (Song et al., 2021).

    The published hyperparameters fill the one-path groups with tiny effects, so that a mediator
    with one real path looks active. The default's do not, and a selected mediator must also pass
    mediate's test.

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
    priors
        Hyperparameters that replace the usual ones; docs/methods.md names them.
    fdr
        Select mediators at this Bayesian false discovery rate, in place of PIP > 0.5.
    confidence
        The level of every interval.
    standardise
        Scale the mediators first, so that their units do not matter.
    n_chains
        Number of chains, at least 2.
    max_draws
        Most draws kept from a chain. A fit that has not converged by then says so.
    as_published
        Follow the authors' definition, to reproduce their results.
    seed
        Fixes everything that is random.
    checkpoint
        A file that keeps the chains, from which a run that was stopped resumes.
    progress
        Show a progress bar on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has posterior means, intervals and inclusion probabilities, and the draws in
        `tables["draws"]`.

    References
    ----------
    Song et al. (2021), Journal of the Royal Statistical Society, Series C 70:1391-1412.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.gmm(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(gmm, locals(), partial(fit_prior, "gmm"), DEFAULT, PUBLISHED)


def ptg(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    priors: Mapping[str, float] | None = None,
    fdr: Level | None = None,
    confidence: Level = 0.95,
    standardise: bool = True,
    n_chains: Chains = 4,
    max_draws: Count = MAX_DRAWS,
    as_published: bool = False,
    seed: Seed = 0,
    checkpoint: CheckpointPath = None,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Keep a normal effect if it or its product passes a threshold (Song et al., 2021).

    The published thresholds are fixed numbers. The default's follow the study's noise, and a
    selected mediator must also pass mediate's test.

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
    priors
        Hyperparameters that replace the usual ones; docs/methods.md names them.
    fdr
        Select mediators at this Bayesian false discovery rate, in place of PIP > 0.5.
    confidence
        The level of every interval.
    standardise
        Scale the mediators first, so that their units do not matter.
    n_chains
        Number of chains, at least 2.
    max_draws
        Most draws kept from a chain. A fit that has not converged by then says so.
    as_published
        Follow the authors' definition, to reproduce their results.
    seed
        Fixes everything that is random.
    checkpoint
        A file that keeps the chains, from which a run that was stopped resumes.
    progress
        Show a progress bar on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has posterior means, intervals and inclusion probabilities, and the draws in
        `tables["draws"]`.

    References
    ----------
    Song et al. (2021), Journal of the Royal Statistical Society, Series C 70:1391-1412.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.ptg(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(ptg, locals(), partial(fit_prior, "ptg"), DEFAULT, PUBLISHED)


def spike_slab(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    priors: Mapping[str, float] | None = None,
    fdr: Level | None = None,
    confidence: Level = 0.95,
    standardise: bool = True,
    n_chains: Chains = 4,
    max_draws: Count = MAX_DRAWS,
    as_published: bool = False,
    seed: Seed = 0,
    checkpoint: CheckpointPath = None,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Let each alpha and each beta be exactly zero, or normal.

    By default, a selected mediator must also pass mediate's test.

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
    priors
        Hyperparameters that replace the usual ones; docs/methods.md names them.
    fdr
        Select mediators at this Bayesian false discovery rate, in place of PIP > 0.5.
    confidence
        The level of every interval.
    standardise
        Scale the mediators first, so that their units do not matter.
    n_chains
        Number of chains, at least 2.
    max_draws
        Most draws kept from a chain. A fit that has not converged by then says so.
    as_published
        Follow the authors' definition, to reproduce their results.
    seed
        Fixes everything that is random.
    checkpoint
        A file that keeps the chains, from which a run that was stopped resumes.
    progress
        Show a progress bar on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has posterior means, intervals and inclusion probabilities, and the draws in
        `tables["draws"]`.

    References
    ----------
    Song et al. (2020), Bayesian shrinkage estimation of high dimensional causal mediation effects
    in omics studies. They compare with this prior.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.spike_slab(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(spike_slab, locals(), partial(fit_prior, "spike_slab"), DEFAULT, PUBLISHED)


def horseshoe(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    priors: Mapping[str, float] | None = None,
    confidence: Level = 0.95,
    standardise: bool = True,
    n_chains: Chains = 4,
    max_draws: Count = MAX_DRAWS,
    as_published: bool = False,
    seed: Seed = 0,
    checkpoint: CheckpointPath = None,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Shrink each alpha and beta by the horseshoe prior (Carvalho, Polson and Scott, 2010).

    There are no PIPs. A mediator is selected if the interval of its contribution excludes zero
    and, by default, it passes mediate's test.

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
    priors
        Hyperparameters that replace the usual ones; docs/methods.md names them.
    confidence
        The level of every interval.
    standardise
        Scale the mediators first, so that their units do not matter.
    n_chains
        Number of chains, at least 2.
    max_draws
        Most draws kept from a chain. A fit that has not converged by then says so.
    as_published
        Follow the authors' definition, to reproduce their results.
    seed
        Fixes everything that is random.
    checkpoint
        A file that keeps the chains, from which a run that was stopped resumes.
    progress
        Show a progress bar on long runs.
    **arguments
        The other arguments of `jaxmed.prepare`, such as `family` or `groups`.

    Returns
    -------
    Result
        It has posterior means and intervals, and the draws in `tables["draws"]`.

    References
    ----------
    Carvalho, Polson and Scott (2010).

    Makalic and Schmidt (2016), for the sampler.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.horseshoe(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(horseshoe, locals(), partial(fit_prior, "horseshoe"), DEFAULT, PUBLISHED)
