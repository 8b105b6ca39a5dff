"""The Bayesian sparse linear mixed model. Sections and equations are those of Song et al."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from jaxmed._calls.analyse import analyse
from jaxmed._calls.options import Chains, Count, Level, Seed
from jaxmed._io.inputs import StudyArguments
from jaxmed._methods.bslmm import scheduling
from jaxmed._methods.bslmm.models import prepare_inputs
from jaxmed._methods.bslmm.priors import resolve_priors
from jaxmed._methods.bslmm.sampler import MIN_WARMUP_ROUNDS, BslmmSampler
from jaxmed._models.chains import tables
from jaxmed._models.chains.driver import Posterior, Run, sample_posterior
from jaxmed._models.orthogonal.estimator import Mediation, estimate_mediation
from jaxmed._models.residualised import for_estimation
from jaxmed._models.safeguards import with_posterior_checked
from jaxmed._results.findings import Findings
from jaxmed._results.result import Result
from jaxmed._runtime.checkpoint import CheckpointPath
from jaxmed._study.design import orthonormal_basis
from jaxmed._study.study import Study
from jaxmed.errors import InputError

PROBIT_SCALE = (
    "The posterior's effects and contributions are on the probit scale: in SDs of the latent"
    " outcome's error. The samples are taken to represent their population."
)


def bslmm(
    study: Study | None = None,
    /,
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    seed: Seed = 0,
    n_chains: Chains | None = None,
    max_draws: Count = 20_000,
    priors: Mapping[str, float] | None = None,
    fdr: Level | None = None,
    confidence: Level = 0.95,
    permutation_check: bool = False,
    as_published: bool = False,
    checkpoint: CheckpointPath = None,
    progress: bool = True,
    **arguments: Unpack[StudyArguments],
) -> Result:
    """Bayesian mediation analysis with sparse linear mixed model priors (Song et al., 2020).

    Every alpha and beta comes from a small or a large normal, and a mediator is active when both
    are large. The chains run until R-hat is at most 1.01 and the effective sample size at least
    400 for every effect and hyperparameter, and no PIP has a Monte Carlo error above 0.01.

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
    seed
        Seed of the chains and of the permutation.
    n_chains
        Number of chains, at least 2. By default 4, or up to 16 if they run on a GPU.
    max_draws
        Most draws kept from a chain, rounded up to a multiple of 25. A fit that has not converged
        by then says so first.
    priors
        Hyperparameters that replace the paper's, for standardised data: the inverse-gamma `_shape`
        or `_scale` of var_beta_small, var_beta_large, var_alpha_small, var_alpha_large, var_direct,
        var_outcome or var_mediator, and the `_min` or `_max` of pi_beta or pi_alpha.
    fdr
        Select mediators at this Bayesian false discovery rate, in place of PIP > 0.5.
    confidence
        The level of every interval.
    permutation_check
        Also fit a permuted outcome, and report its PIPs as `pip_permuted`.
    as_published
        Report the paper's posterior alone. By default the indirect, direct and total effects and
        the groups' tests are those of `mediate`, whose test a selected mediator must also pass.
    checkpoint
        A file that keeps the chains, from which a run that was stopped resumes.
    progress
        Show a progress bar in terminals and notebooks.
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
    in omics studies.

    Examples
    --------
    >>> study = jaxmed.simulate.example()
    >>> result = jaxmed.bslmm(study)
    >>> result.mediators.query("selected").index.tolist()
    ['m1', 'm2']
    """
    return analyse(bslmm, locals(), _bslmm, tables.DEFAULT, tables.PUBLISHED)


def _bslmm(
    study: Study,
    rules: tables.Rules,
    run: Run,
    priors: Mapping[str, float] | None,
    fdr: float | None,
    permutation_check: bool,
) -> list[Findings]:
    # Section 4.1: each alpha and each beta is drawn from a small or a large normal.
    given, priors = priors or {}, resolve_priors(priors, study.n_mediators)
    if study.family == "binomial" and any(name.startswith("var_outcome") for name in given):
        raise InputError("The probit model fixes var_outcome at 1. Leave its prior out.")
    # Equations 1 and 2: the outcome model and the mediator model, on standardised data.
    order = np.random.default_rng(run.seed).permutation(study.n_samples)
    inputs = prepare_inputs(study, priors, order if permutation_check else None)
    run = run._replace(n_chains=run.n_chains or scheduling.choose_chain_count(inputs, run))

    def estimate_orthogonal() -> Mediation | None:
        """The default's one departure: the effects and a test from the orthogonal estimator."""
        if not rules.orthogonal:
            return None
        return estimate_mediation(for_estimation(_with_all_covariates(study)))[0]

    def sample(sampler: BslmmSampler, description: str, **options: Any) -> Posterior:
        options |= {"min_warmup_rounds": MIN_WARMUP_ROUNDS}
        with scheduling.select_chain_device(inputs):
            return sample_posterior(sampler, study.n_mediators, run, description, **options)

    (sampler, *permuted), shared = scheduling.build_samplers_concurrently(
        inputs, run.n_chains, estimate_orthogonal
    )
    # Section 4.2: draws from their posterior.
    posterior, units = sample(sampler, "BSLMM", groups=study.groups), inputs.units
    # Equations 3 to 5: in each draw, the direct effect is beta_a, the indirect effect is the sum of
    # alpha_j beta_j, and the total is their sum. A PIP is the chance that both effects are large.
    draws, notes = tables.draw_table(posterior, units), []
    if study.family == "binomial":
        # The latent outcome was not standardised, so this is no share of its variance.
        del draws["variance_explained"]
        notes.append(PROBIT_SCALE)
    found = tables.posterior_findings(posterior, draws, units, rules, fdr)
    settings = {"priors": priors, "n_chains": run.n_chains}
    found = replace(found, notes=[*found.notes, *notes], settings=settings)
    for other in permuted:
        check = sample(other, "BSLMM, permuted outcome", stream=1)
        found = _with_permutation(found, check, rules.selection_pip)
    return [with_posterior_checked(found, shared, run.confidence, fdr)]


def _with_permutation(found: Findings, check: Posterior, selection_pip: float) -> Findings:
    """The paper's Figure 4: with the outcome permuted, no PIP should be large."""
    pip = check.group_probabilities[0]
    note = (
        f"With the outcome permuted, the largest PIP is {pip.max():.3g}, and "
        f"{(pip > selection_pip).sum():,} exceed {selection_pip}."
    )
    warnings = [
        *found.warnings,
        *tables.convergence_warnings(check, "The fit to the permuted outcome"),
    ]
    mediators = {**found.mediators, "pip_permuted": pip}
    return replace(found, mediators=mediators, notes=[*found.notes, note], warnings=warnings)


def _with_all_covariates(study: Study) -> Study:
    """Both lists in both models. A covariate that one model does not need changes no estimand."""
    if study.mediator_covariates is study.covariates:
        return study
    both = np.column_stack([study.covariates, study.mediator_covariates])
    covariates = both[:, orthonormal_basis(list(both.T), study.n_samples)[1]]
    return replace(study, covariates=covariates, mediator_covariates=covariates)
