"""What imputing missing mediator values does to PS5's global test and its indirect effect.

    python scripts/missing_values.py [--replicates 200] [--shares 0.1 0.2] [--samples 1000]

Every mediator lacks the same share of its cells: the worst case for a given `max_missing`. Each
replicate is analysed complete, and with each kind of missing cell, by one fit of all mediators.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import jaxmed

P = 60
LAGS = np.abs(np.subtract.outer(np.arange(P), np.arange(P)))
CORRELATIONS = {
    "chain": 0.5**LAGS,
    "tight": 0.9**LAGS,
    "factors": np.where(LAGS == 0, 1, 0.5 * np.equal.outer(*[np.arange(P) // 20] * 2)),
}
# The mediators that the exposure affects, and those that affect the outcome.
DESIGNS = {
    "no_exposure_effects": ([], range(0, 20, 4)),
    "apart": (range(40, 60, 4), range(0, 20, 4)),
    "neighbours": (range(1, 21, 4), range(0, 20, 4)),
    "two_active": ([0, 4, 40, 44, 48], range(0, 20, 4)),
}
MECHANISMS = ("at random", "at high exposure", "lowest values", "mostly low values")
ALPHA, BETA = 0.3, 0.5


def simulate(rng, design, covariance, n, skewed):
    alpha, beta = np.zeros((2, P))
    alpha[list(design[0])], beta[list(design[1])] = ALPHA, BETA
    exposure, covariate = rng.normal(size=(2, n))
    noise = rng.multivariate_normal(np.zeros(P), covariance, n, method="cholesky")
    mediators = noise + np.outer(exposure, alpha) + 0.3 * covariate[:, None]
    if skewed:
        # Log-normal. With normal exposures, the slope of exp(m) is alpha times its mean.
        mediators, alpha = np.exp(mediators), alpha * np.exp((1 + alpha**2 + 0.3**2) / 2)
    outcome = mediators @ beta + 0.3 * exposure + 0.3 * covariate + rng.normal(size=n)
    variables = {"exposure": exposure, "outcome": outcome, "covariates": covariate}
    return variables, mediators, alpha @ beta


def with_missing_cells(rng, mediators, exposure, mechanism, share):
    noise = rng.normal(size=mediators.shape)
    risk = {
        "at random": noise,
        "at high exposure": noise + 2 * exposure[:, None],
        "lowest values": -mediators,
        "mostly low values": noise / 2
        - stats.norm.ppf(stats.rankdata(mediators, axis=0) / (len(noise) + 1)),
    }[mechanism]
    rank = risk.argsort(axis=0).argsort(axis=0)
    return np.where(rank >= len(rank) - round(share * len(rank)), np.nan, mediators)


def replicate(design, options, seed):
    rng, covariance = np.random.default_rng(seed), CORRELATIONS[options.correlation]
    variables, complete, truth = simulate(
        rng, DESIGNS[design], covariance, options.samples, options.skewed
    )
    versions = {("none", 0.0): complete}
    for mechanism in options.mechanisms:
        for share in options.shares:
            versions[mechanism, share] = with_missing_cells(
                rng, complete, variables["exposure"], mechanism, share
            )
    for (mechanism, share), mediators in versions.items():
        result = jaxmed.ps5(
            **variables, mediators=mediators, max_missing=share, n_splits=0, n_draws=1000, seed=seed
        )
        estimate, lower, upper = result.effects.loc["indirect"]
        yield {
            "design": design,
            "missing": mechanism,
            "share": share,
            "rejects": result.p_value <= 0.05,
            "bias": estimate - truth,
            "covers": lower <= truth <= upper,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 0.2])
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=["neighbours"])
    parser.add_argument("--correlation", choices=CORRELATIONS, default="chain")
    parser.add_argument("--mechanisms", nargs="+", choices=MECHANISMS, default=MECHANISMS)
    parser.add_argument("--skewed", action="store_true", help="log-normal mediators")
    options = parser.parse_args()
    warnings.simplefilter("ignore", jaxmed.JaxmedWarning)
    for design in options.designs:
        seeds = range(options.replicates)
        rows = [row for seed in seeds for row in replicate(design, options, seed)]
        means = pd.DataFrame(rows).groupby(["design", "missing", "share"], sort=False).mean()
        print(means.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
