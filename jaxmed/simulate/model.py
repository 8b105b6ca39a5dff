"""The linear mediation model that every design draws from, and its kinds of noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from jaxmed._calls.options import one_of

Seed = int | np.random.Generator
Errors = Literal["normal", "heavy_tailed", "unequal"]
ExposureKind = Literal["continuous", "discrete", "binary"]


@dataclass(frozen=True, eq=False, repr=False)
class Simulated:
    """A data set and the truth behind it."""

    exposure: np.ndarray  # (n,)
    mediators: np.ndarray  # (n, p)
    outcome: np.ndarray  # (n,)
    covariates: np.ndarray  # (n, l)
    alpha: np.ndarray  # (p,)
    beta: np.ndarray  # (p,)
    direct: float
    other_arguments: Mapping[str, Any] = field(default_factory=dict)  # such as the family
    other_effects: Mapping[str, float] = field(default_factory=dict)  # such as risk differences

    @property
    def contributions(self) -> np.ndarray:
        return self.alpha * self.beta

    @property
    def active(self) -> np.ndarray:
        return self.contributions != 0

    @property
    def effects(self) -> dict[str, float]:
        """The true values of the rows of a result's `effects`."""
        indirect = float(self.contributions.sum())
        total = indirect + self.direct
        return {
            "indirect": indirect,
            "direct": self.direct,
            "total": total,
            "proportion_mediated": indirect / total if total else np.nan,
            **self.other_effects,
        }

    @property
    def arguments(self) -> dict[str, Any]:
        """The study arguments of any method: `jaxmed.ps5(**simulated.arguments)`."""
        return {
            "exposure": self.exposure,
            "mediators": self.mediators,
            "outcome": self.outcome,
            "covariates": self.covariates if self.covariates.size else None,
            **self.other_arguments,
        }


Design = Callable[[np.random.Generator], Simulated]


def ar1(rng: np.random.Generator, shape: tuple[int, ...], rho: float) -> np.ndarray:
    """Noise of variance 1, with correlation rho ** distance along axis 1."""
    noise = rng.normal(size=shape)
    if rho:
        for j in range(1, shape[1]):
            noise[:, j] = rho * noise[:, j - 1] + np.sqrt(1 - rho**2) * noise[:, j]
    return noise


def modules(rng: np.random.Generator, n: int, p: int, size: int, rho: float) -> np.ndarray:
    """Noise of variance 1, in blocks of `size` mediators that are correlated at `rho`."""
    shared = np.repeat(rng.normal(size=(n, -(-p // size))), size, axis=1)[:, :p]
    return np.sqrt(rho) * shared + np.sqrt(1 - rho) * rng.normal(size=(n, p))


def draw_exposure(rng: np.random.Generator, n: int, kind: ExposureKind) -> np.ndarray:
    """Standard normal; or 0, 1 and 2 in equal numbers; or 0 and 1 in equal numbers."""
    if one_of("exposure", kind, get_args(ExposureKind)) == "continuous":
        return rng.normal(size=n)
    return rng.permutation(np.arange(n) % (3 if kind == "discrete" else 2)).astype(float)


def _error_scales(rng: np.random.Generator, exposure: np.ndarray, errors: Errors) -> np.ndarray:
    """What each sample's errors are multiplied by. The mean square is 1."""
    if one_of("errors", errors, get_args(Errors)) == "heavy_tailed":
        return np.sqrt(1 / rng.chisquare(3, len(exposure)))
    if errors == "unequal":
        scales = np.exp(0.5 * (exposure - exposure.mean()) / exposure.std())
        return scales / np.sqrt(np.mean(scales**2))
    return np.ones(len(exposure))


def linear_model(
    rng: np.random.Generator,
    noise: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    *,
    direct: float = 0.3,
    exposure: ExposureKind | np.ndarray = "continuous",
    errors: Errors = "normal",
    n_covariates: int = 3,
) -> Simulated:
    """Mediators are `exposure * alpha + noise`. The outcome's own error has variance 1.

    Parameters
    ----------
    noise : (n, p)
    exposure : a kind to draw, or the (n,) values.
    errors : "heavy_tailed" turns normal errors of both regressions into t with 3 degrees of
        freedom; "unequal" multiplies their standard deviation by 1.65 per SD of exposure.
    n_covariates : the first is binary and the others normal; each adds 0.1 to the outcome.
    """
    n = len(noise)
    x = draw_exposure(rng, n, exposure) if isinstance(exposure, str) else exposure
    covariates = np.empty((n, 0))
    if n_covariates:
        covariates = np.column_stack(
            [rng.integers(0, 2, n), rng.normal(size=(n, n_covariates - 1))]
        )
    mediators = noise * _error_scales(rng, x, errors)[:, None]
    mediators += np.outer(x, alpha)
    outcome = mediators @ beta + direct * x + 0.1 * covariates.sum(axis=1)
    outcome += rng.normal(size=n) * _error_scales(rng, x, errors)
    return Simulated(x, mediators, outcome, covariates, alpha, beta, direct)
