"""Each study design, analysed with its feature and without."""

from dataclasses import replace
from functools import partial

import numpy as np

import jaxmed
from jaxmed import simulate
from jaxmed.simulate.model import ar1

N_IMPUTATIONS = 5
CONFOUNDING = 0.3


def with_imputed_outcomes(rng, null: bool) -> simulate.Simulated:
    """Half of the outcomes are missing, and are drawn from a Bayesian regression's prediction."""
    study = replace(simulate.three_levels(rng, null=null), other_arguments={})
    known = np.column_stack([np.ones(600), study.exposure, study.covariates])
    design = np.hstack([known, study.mediators[:, (study.alpha != 0) | (study.beta != 0)]])
    seen = np.arange(600) < 300
    fit, squares, *_ = np.linalg.lstsq(design[seen], study.outcome[seen])
    covariance = np.linalg.inv(design[seen].T @ design[seen])
    outcomes = []
    for _ in range(N_IMPUTATIONS):
        noise = squares[0] / rng.chisquare(300 - len(fit))
        drawn = design @ rng.multivariate_normal(fit, noise * covariance)
        outcomes.append(np.where(seen, study.outcome, rng.normal(drawn, np.sqrt(noise))))
    return replace(study, other_arguments={"outcome": outcomes})


def pool_imputations(analyse, outcome, **arguments):
    return jaxmed.pool(analyse(outcome=each, **arguments) for each in outcome)


def first_imputation(analyse, outcome, **arguments):
    return analyse(outcome=outcome[0], **arguments)


def time_as_continuous(analyse, outcome, family, **arguments):
    return analyse(outcome=outcome[0], **arguments)


def levels_as_numbers(analyse, exposure, **arguments):
    return analyse(exposure=np.unique(exposure, return_inverse=True)[1], **arguments)


def first_exposure(analyse, exposure, **arguments):
    return analyse(exposure=exposure[:, 0], **arguments)


def through(options: dict, method: str) -> dict:
    """The options of a cell. One that names a function above calls the `method` through it."""
    if "method" not in options:
        return options | {"method": method}
    analyse = partial(options["method"], getattr(jaxmed, method))
    analyse.__qualname__ = f"{options['method'].__name__} {method}"
    return options | {"method": analyse}


# A design, the options that handle it, and those that ignore its feature.
DESIGNS = {
    "binary": (simulate.binary, {}, {"family": "gaussian"}),
    "case-control": (simulate.case_control, {}, {"prevalence": None}),
    "survival": (simulate.survival, {}, {"method": time_as_continuous}),
    "three levels": (simulate.three_levels, {}, {"method": levels_as_numbers}),
    "two exposures": (simulate.two_exposures, {}, {"method": first_exposure}),
    "weights": (simulate.weighted, {}, {"weights": None}),
    "clusters": (simulate.clustered, {}, {"clusters": None}),
    "imputed": (with_imputed_outcomes, {"method": pool_imputations}, {"method": first_imputation}),
    "hidden batch": (simulate.hidden_batch, {}, {"n_factors": 0}),
}


def twin_null(rng) -> simulate.Simulated:
    """Ten pairs correlated at 0.9. Five have only betas; the others one alpha and one beta."""
    noise = ar1(rng, (500, 1000), 0)
    noise[:, 1:20:2] = 0.9 * noise[:, :20:2] + np.sqrt(1 - 0.9**2) * noise[:, 1:20:2]
    alpha, beta = np.zeros((2, 1000))
    beta[:10] = beta[10:20:2] = 1.0
    alpha[11:20:2] = 0.3
    return simulate.linear_model(rng, noise, alpha, beta)


def confounded(rng) -> simulate.Simulated:
    """No mediation, but the outcome's error goes with the sum of the five exposed mediators'."""
    alpha, beta = np.zeros((2, 300))
    alpha[:5], beta[5:10] = 0.25, 0.4
    noise = ar1(rng, (600, 300), 0)
    study = simulate.linear_model(rng, noise, alpha, beta)
    shift = CONFOUNDING / np.sqrt(1 - CONFOUNDING**2) * noise[:, :5].sum(axis=1) / np.sqrt(5)
    return replace(study, outcome=study.outcome + shift)


def bounded_coverage(result, truth) -> dict:
    """Of the interval that allows for any hidden cause from none up to the true strength."""
    curve = result.sensitivity_curve(rho=[0, CONFOUNDING])
    lower, upper = curve["lower"].min(), curve["upper"].max()
    erasing = result.sensitivity()["rho_to_erase"].iloc[0]
    return {"coverage_bounded": lower <= 0 <= upper, "rho_to_erase": erasing}


def probit(rng, null: bool) -> simulate.Simulated:
    study = replace(simulate.three_levels(rng, null=null), other_arguments={"family": "binomial"})
    return replace(study, outcome=(study.outcome > 0.5).astype(float))


def as_binary(rng) -> simulate.Simulated:
    """`regions`, with a logistic outcome that has twice its effects."""
    study = simulate.regions(rng, n=1000)
    return simulate.with_binary_outcome(
        replace(study, beta=2 * study.beta, direct=2 * study.direct), rng
    )


def with_outcome(rng, design, add_outcome) -> simulate.Simulated:
    return add_outcome(design(rng), rng)


_interleaved = partial(
    simulate.random_design, structure="modules", p=500, one_sign=True, interleaved=True
)
# Betas that are just too small to be selected, among the neighbours of every alpha.
bystanders = _interleaved(
    n=150,
    rho=0.5,
    size=10,
    shape="normal",
    exposure="continuous",
    n_alphas=40,
    n_betas=40,
    alpha_z=8,
    beta_z=2.5,
)
two_factors = _interleaved(
    0,
    n=200,
    size=250,
    rho=0.3,
    shape="normal",
    exposure="continuous",
    n_alphas=100,
    n_betas=150,
    alpha_z=6,
    beta_z=1,
)
skewed_modules = _interleaved(
    n=200,
    rho=0.3,
    size=18,
    shape="zero_heavy",
    exposure="continuous",
    n_alphas=55,
    n_betas=109,
    alpha_z=5,
    beta_z=2.3,
)


def wide_ewas(rng) -> simulate.Simulated:
    """Three strong active mediators among 40 times as many as there are samples."""
    effects = 0.6 * (np.arange(4000) < 3)
    return simulate.linear_model(rng, ar1(rng, (100, 4000), 0), effects, effects)


def dense_betas(rng) -> simulate.Simulated:
    """Every mediator has a small beta, and none has an alpha."""
    return simulate.linear_model(
        rng, ar1(rng, (400, 400), 0), np.zeros(400), rng.normal(0, 0.1, 400)
    )


def ungrouped(rng, n_active: int = 5) -> simulate.Simulated:
    return replace(simulate.regions(rng, n_active=n_active), other_arguments={})
