"""Named designs in which correlated, skewed or modest mediators mislead a method."""

from dataclasses import replace

import numpy as np

from jaxmed.simulate.model import Seed, Simulated, linear_model, modules

DIRECT = 0.2


def _null(
    seed: Seed, n: int, p: int, size: int, rho: float, step: int, end: int, *sizes: float
) -> Simulated:
    """Among the first `end` mediators, every `step`-th has an alpha, and the next one a beta."""
    rng = np.random.default_rng(seed)
    alpha, beta = np.zeros((2, p))
    alpha[0:end:step], beta[1:end:step] = sizes
    return linear_model(rng, modules(rng, n, p, size, rho), alpha, beta, direct=DIRECT)


def modules_null(seed: Seed = 0) -> Simulated:
    """No active mediator. In four modules of 60, half have an alpha and half a tiny beta."""
    return _null(seed, 400, 1200, 60, 0.5, 2, 240, 0.4, 0.03)


def mild_null(seed: Seed = 0) -> Simulated:
    """As `modules_null`, in one module of 40 that is correlated at only 0.3."""
    return _null(seed, 300, 800, 40, 0.3, 2, 40, 0.4, 0.06)


def neighbours_null(seed: Seed = 0) -> Simulated:
    """No active mediator. In 30 blocks of 6, one has an alpha and another a small beta."""
    return _null(seed, 400, 1200, 6, 0.6, 6, 180, 0.5, 0.12)


def rare_exposure_null(seed: Seed = 0, *, n_exposed: int = 15) -> Simulated:
    """No alphas. Few of the 300 samples are exposed, and the mediators are skewed and 70% zeros."""
    rng = np.random.default_rng(seed)
    mediators = rng.lognormal(size=(300, 50)) * (rng.random((300, 50)) < 0.3)
    beta = (np.arange(50) < 5) / mediators.std(axis=0)
    study = linear_model(rng, mediators, np.zeros(50), beta, direct=0.0)
    return replace(study, exposure=1.0 * (np.arange(300) < n_exposed))


def _sparse(
    seed: Seed, n: int, p: int, rho: float, counts: tuple[int, int, int], a: float, b: float
) -> Simulated:
    """In blocks of 6. `counts` are of the mediators with both effects, an alpha, and a beta."""
    rng = np.random.default_rng(seed)
    noise, (alpha, beta) = modules(rng, n, p, 6, rho), np.zeros((2, p))
    active, moved, acting, _ = np.split(rng.permutation(p), np.cumsum(counts))
    sign = rng.choice([-1, 1], p)
    alpha[active], beta[active] = sign[active] * [[a], [b]] * rng.uniform(0.7, 1.3, (2, counts[0]))
    alpha[moved], beta[acting] = a * sign[moved], b * sign[acting]
    return linear_model(rng, noise, alpha, beta, direct=DIRECT)


def ewas(seed: Seed = 0) -> Simulated:
    """Six active mediators, each too weak to survive selection among all 1,200."""
    return _sparse(seed, 400, 1200, 0.4, (6, 20, 5), 0.3, 0.22)


def small_study(seed: Seed = 0) -> Simulated:
    """Three strong active mediators among 600, and 120 samples."""
    return _sparse(seed, 120, 600, 0.3, (3, 10, 2), 0.6, 0.55)


def many_weak(seed: Seed = 0) -> Simulated:
    """Forty active mediators that cannot be found one by one."""
    return _sparse(seed, 800, 600, 0.3, (40, 40, 20), 0.15, 0.08)


def in_modules(seed: Seed = 0) -> Simulated:
    """Five active mediators among 1,000, in blocks of 6 that correlate at 0.5; 600 samples."""
    return _sparse(seed, 600, 1000, 0.5, (5, 30, 5), 0.4, 0.25)
