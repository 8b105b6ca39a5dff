"""Random designs, for looking for the conditions under which a method fails."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from jaxmed._calls.options import one_of
from jaxmed.errors import InputError
from jaxmed.simulate.model import Seed, Simulated, ar1, draw_exposure, linear_model, modules
from jaxmed.simulate.workloads import standardise_pilot

Structure = Literal["modules", "sequences", "trees", "factors", "real"]
Shape = Literal["normal", "skewed", "zero_heavy"]
Exposure = Literal["continuous", "binary", "rare"]
RARE_SHARE, FEWEST_EXPOSED = 0.05, 8


def _tree(rng: np.random.Generator, n: int, p: int, size: int, rho: float) -> np.ndarray:
    """Trees of `size` mediators. Each is correlated at `rho` with a random earlier one."""
    noise = rng.normal(size=(p, n))
    for child in np.flatnonzero(np.arange(p) % size):
        parent = rng.integers(child - child % size, child)
        noise[child] = rho * noise[parent] + np.sqrt(1 - rho**2) * noise[child]
    return noise.T


def _factors(rng: np.random.Generator, n: int, p: int, count: int, share: float) -> np.ndarray:
    """Factors of falling strength hold `share` of the variance. Nearby columns load alike."""
    loadings = ar1(rng, (count, p), 0.95) / np.sqrt(np.arange(1, count + 1))[:, None]
    loadings *= np.sqrt(share / np.mean(np.sum(loadings**2, axis=0)))
    return rng.normal(size=(n, count)) @ loadings + np.sqrt(1 - share) * rng.normal(size=(n, p))


def _in_order_of_likeness(values: np.ndarray) -> np.ndarray:
    """Standardised columns, with correlated ones side by side."""
    from scipy.cluster import hierarchy

    return values[:, hierarchy.leaves_list(hierarchy.linkage(values.T, "average", "cosine"))]


@dataclass(frozen=True)
class RandomDesign:
    """A design: call it with a seed or a generator to draw a data set.

    Effects are sized in standard errors, as if the mediators were independent, so that every
    sample size is about as hard.
    """

    structure: Structure
    n: int
    p: int
    rho: float  # within a module, between neighbours, or the factors' share of the variance
    size: int  # of a module or a tree, or the number of factors
    shape: Shape
    exposure: Exposure
    n_alphas: int  # mediators with only an alpha
    n_betas: int  # with only a beta
    n_active: int
    alpha_z: float
    beta_z: float
    one_sign: bool
    interleaved: bool  # whether the effects lie among each other's neighbours, or are scattered
    real: np.ndarray | None = field(default=None, repr=False, compare=False)

    def _noise(self, rng: np.random.Generator) -> np.ndarray:
        if self.real is not None:
            return np.roll(self.real, rng.integers(self.p), axis=1)
        if self.structure == "sequences":
            noise = ar1(rng, (self.n, self.p), self.rho)
        else:
            draw = {"modules": modules, "trees": _tree, "factors": _factors}[self.structure]
            noise = draw(rng, self.n, self.p, self.size, self.rho)
        if self.shape == "normal":
            return noise
        noise = np.exp(noise) * (self.shape == "skewed" or noise > 0.5)
        return (noise - noise.mean()) / noise.std()

    def __call__(self, seed: Seed = 0) -> Simulated:
        rng = np.random.default_rng(seed)
        if self.exposure == "rare":
            exposure = 1.0 * (rng.permutation(self.n) < max(RARE_SHARE * self.n, FEWEST_EXPOSED))
        else:
            exposure = draw_exposure(rng, self.n, self.exposure)
        counts = np.cumsum([self.n_alphas, self.n_active, self.n_betas])
        order = rng.permutation(counts[-1] if self.interleaved else self.p)
        alpha, beta = np.zeros((2, self.p))
        beta_start, alpha_stop, beta_stop = counts[:3]
        alpha_indices, beta_indices = order[:alpha_stop], order[beta_start:beta_stop]
        alpha[alpha_indices] = self.alpha_z / exposure.std()
        beta[beta_indices] = self.beta_z
        sizes = rng.uniform(0.5, 1.5, (2, self.p)) / np.sqrt(self.n)
        if not self.one_sign:
            sizes *= rng.choice([-1, 1], sizes.shape)
        alpha, beta = sizes * [alpha, beta]
        return linear_model(rng, self._noise(rng), alpha, beta, exposure=exposure)


def random_design(
    seed: Seed = 0,
    *,
    structure: Structure | None = None,
    null: bool = True,
    mediators: Any = None,
    **fixed: Any,
) -> RandomDesign:
    """Draw a design: its correlations, effects, distributions and size.

    Parameters
    ----------
    structure
        Of the mediators' correlation. By default "real" if `mediators` are given, and otherwise
        one of the other four at random.
    null
        Whether no mediator has both effects.
    mediators
        A real matrix, which serves as the noise and fixes `n` and `p`.
    **fixed
        Fields of `RandomDesign` that are not to be drawn, such as `n=200`.
    """
    rng, synthetic = np.random.default_rng(seed), get_args(Structure)[:-1]

    def between(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def choice(*options: Any) -> Any:
        return options[rng.integers(len(options))]

    drawn = choice(*synthetic) if mediators is None else "real"
    kind: Any = one_of("structure", structure or drawn, get_args(Structure))
    if (kind == "real") != (mediators is not None):
        raise InputError("Give mediators with structure='real', and with no other structure.")
    real = None if mediators is None else _in_order_of_likeness(standardise_pilot(mediators))
    n, p = round(between(100, 5000)), choice(250, 500, 1000)
    if real is not None:
        n, p = real.shape
    p, is_dense = fixed.get("p", p), choice(False, True)
    design = RandomDesign(
        structure=kind,
        n=n,
        p=p,
        rho=round(rng.uniform(0.2, 0.9), 2),
        size=round(between(2, 30) if kind == "factors" else between(3, 100)),
        shape=choice("normal", "normal", "skewed", "zero_heavy") if real is None else "normal",
        exposure=choice("continuous", "continuous", "binary", "rare"),
        n_alphas=min(round(between(10, 120)), p // 3),
        n_betas=min(round(between(20, 150) if is_dense else between(3, 15)), p // 3),
        n_active=0 if null else min(round(between(2, 20 if is_dense else 8)), p // 3),
        alpha_z=round(between(3, 10), 1),
        beta_z=round(between(0.5, 2.5) if is_dense else between(2.5, 8), 1),
        one_sign=choice(True, True, False),
        interleaved=choice(True, True, True, False),
        real=real,
    )
    return replace(design, **fixed)
