"""The simulation designs of the PS5 and BSLMM papers."""

from typing import Literal, get_args

import numpy as np

from jaxmed._calls.options import number_between, one_of
from jaxmed.errors import InputError
from jaxmed.simulate.model import Errors, ExposureKind, Seed, Simulated, ar1, linear_model

Null = Literal["complete", "dense", "sparse", "disjunctive"]
Correlation = Literal["independent", "ar1", "pairs"]
N_OUTCOME_EFFECTS = 50


def ps5_null(
    seed: Seed = 0,
    *,
    null: Null = "complete",
    rho: float = 0.0,
    n: int = 500,
    p: int = 1000,
    exposure: ExposureKind = "continuous",
    errors: Errors = "normal",
) -> Simulated:
    """Section 4.1 of the PS5 paper: no mediator has both effects. Effects are uniform on (1, 3).

    "dense" has every alpha; "sparse" has the first 50 betas; "disjunctive" has those betas, and
    the alphas of all other mediators. Errors of the mediators are AR(1) with `rho`.
    """
    one_of("null", null, get_args(Null))
    rng = np.random.default_rng(seed)
    alpha, beta = rng.uniform(1, 3, (2, p))
    first = np.arange(p) < N_OUTCOME_EFFECTS
    alpha *= ~first if null == "disjunctive" else null == "dense"
    beta *= first & (null in ("sparse", "disjunctive"))
    noise = ar1(rng, (n, p), number_between("rho", rho, -1, 1))
    return linear_model(rng, noise, alpha, beta, exposure=exposure, errors=errors)


def ps5_power(
    seed: Seed = 0,
    *,
    n_active: int = 10,
    alpha: float = 0.2,
    correlation: Correlation = "ar1",
    n: int = 500,
    p: int = 1000,
    exposure: ExposureKind = "continuous",
    errors: Errors = "normal",
) -> Simulated:
    """Section 4.2 of the PS5 paper: 50 betas of 1, the first `n_active` with an `alpha`.

    "ar1" has rho 0.5. In "pairs", the active mediators are correlated at 0.9, two by two.
    """
    if not 0 <= n_active <= min(N_OUTCOME_EFFECTS, p):
        raise InputError(f"n_active must be from 0 to {min(N_OUTCOME_EFFECTS, p)}, not {n_active}.")
    one_of("correlation", correlation, get_args(Correlation))
    rng = np.random.default_rng(seed)
    alphas, betas = np.zeros((2, p))
    alphas[:n_active], betas[:N_OUTCOME_EFFECTS] = alpha, 1.0
    noise = ar1(rng, (n, p), 0.5 if correlation == "ar1" else 0)
    if correlation == "pairs":
        second = np.arange(1, n_active, 2)
        first_noise, second_noise = noise[:, second - 1], noise[:, second]
        noise[:, second] = 0.9 * first_noise + np.sqrt(1 - 0.9**2) * second_noise
    return linear_model(rng, noise, alphas, betas, exposure=exposure, errors=errors)


def methylation_noise(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Stands in for the private covariance of the BSLMM paper: AR(1) 0.3, plus five factors."""
    return 0.9 * ar1(rng, (n, p), 0.3) + rng.normal(size=(n, 5)) @ rng.normal(0, 0.2, (5, p))


def bslmm_design(
    seed: Seed = 0,
    *,
    p: int = 100,
    n: int = 1000,
    pve_exposure: float = 0.5,
    pve_indirect: float = 0.4,
    pve_direct: float = 0.1,
    pi_alpha: float | None = None,
    pi_beta: float | None = None,
    pi_active: float | None = None,
) -> Simulated:
    """Section 5 of the BSLMM paper, with its baseline for p = 100, or for p = 2,000 if p > n.

    The `pi`s are the shares of mediators with an alpha, a beta, and both. Normal effects are scaled
    so that the exposure explains `pve_exposure` of the mediators' variance, and the indirect and
    direct effects explain `pve_indirect` and `pve_direct` of the outcome's. Effects that cancel
    too much for that are drawn again.
    """
    baseline = (0.03, 0.02, 0.01) if p > n else (0.3, 0.2, 0.1)
    n_alpha, n_beta, n_active = (
        round(p * (usual if share is None else share))
        for share, usual in zip((pi_alpha, pi_beta, pi_active), baseline, strict=True)
    )
    if not (1 <= n_active <= min(n_alpha, n_beta) and n_alpha + n_beta - n_active <= p):
        raise InputError(
            f"{n_alpha} alphas and {n_beta} betas, {n_active} of them shared, do not fit {p}"
            " mediators with at least one active. Change pi_alpha, pi_beta or pi_active."
        )
    number_between("pve_exposure", pve_exposure, 0, 1)
    number_between("pve_indirect + pve_direct", pve_indirect + pve_direct, 0, 1)
    rng = np.random.default_rng(seed)
    noise = methylation_noise(rng, n, p)
    order = rng.permutation(p)
    with_beta = order[:n_beta]
    with_alpha = np.concatenate([order[:n_active], order[n_beta : n_beta + n_alpha - n_active]])
    for _ in range(10_000):
        alpha, beta = np.zeros((2, p))
        alpha[with_alpha], beta[with_beta] = rng.normal(size=n_alpha), rng.normal(size=n_beta)
        alpha *= np.sqrt(pve_exposure / (1 - pve_exposure) * noise.var() / np.mean(alpha**2))
        # On an outcome of variance 1, counting the two effects as if they were uncorrelated.
        beta *= np.sqrt(pve_indirect) / (alpha @ beta)
        error_variance = (
            1 - pve_indirect - pve_direct - np.var(noise[:, with_beta] @ beta[with_beta])
        )
        if error_variance > 0.05:
            scale = 1 / np.sqrt(error_variance)
            direct = float(np.sqrt(pve_direct) * scale)
            return linear_model(rng, noise, alpha, beta * scale, direct=direct, n_covariates=0)
    raise InputError("No effects give these shares of variance. Lower pve_indirect or pve_direct.")
