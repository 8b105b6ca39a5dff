"""Binary and survival outcomes for any design, with the true effects on each scale."""

from dataclasses import replace

import numpy as np
import scipy
from scipy import special

from jaxmed._models.rules import ESTIMATOR
from jaxmed.simulate.model import Simulated

# Copies of the samples that stand for their population.
COPIES = 32
FOLLOW_UP, TIME_GRID = 4.0, 50


def linear_predictor(study: Simulated) -> np.ndarray:
    return (
        study.mediators @ study.beta + study.direct * study.exposure + 0.1 * study.covariates.sum(1)
    )


def _population(study: Simulated, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exposures and linear predictors, with the rest of each predictor dealt out afresh."""
    through_exposure = (study.contributions.sum() + study.direct) * study.exposure
    rest = np.quantile(predictor - through_exposure, (np.arange(COPIES) + 0.5) / COPIES)
    return np.repeat(study.exposure, COPIES), np.add.outer(through_exposure, rest).ravel()


def _scaled(indirect: float, direct: float, factor: float, prefix: str = "") -> dict[str, float]:
    effects = {"indirect": indirect, "direct": direct, "total": indirect + direct}
    return {prefix + name: value * factor for name, value in effects.items()}


def _on_plain_scale(indirect: float, direct: float, total: float) -> dict[str, float]:
    """`total` is the exposure's coefficient in the model without mediators."""
    factor = total / (indirect + direct) if indirect + direct else 0.0
    return _scaled(indirect, direct, factor) | {"conditional_indirect": indirect}


def binary_truth(
    exposure: np.ndarray, log_odds: np.ndarray, indirect: float, direct: float
) -> dict[str, float]:
    """For a population with a continuous exposure. The effects given are those on `log_odds`."""
    risk, design = special.expit(log_odds), np.stack([np.ones(len(exposure)), exposure])
    plain = scipy.optimize.fsolve(
        lambda b: design @ (risk - special.expit(b @ design)), np.zeros(2)
    )
    slopes = _scaled(indirect, direct, np.mean(risk * (1 - risk)), "risk_")
    return _on_plain_scale(indirect, direct, plain[1]) | slopes


def with_binary_outcome(study: Simulated, rng: np.random.Generator) -> Simulated:
    """The design's effects become log odds ratios, given the mediators. About 40% are cases."""
    log_odds = linear_predictor(study) - 0.6
    truth = binary_truth(*_population(study, log_odds), study.contributions.sum(), study.direct)
    return replace(
        study,
        outcome=(rng.logistic(size=len(log_odds)) < log_odds).astype(float),
        other_arguments={**study.other_arguments, "family": "binomial"},
        other_effects=truth,
    )


def _cox_slope(exposure: np.ndarray, hazards: np.ndarray) -> float:
    """Where the expected score of Cox's model on the exposure alone is zero."""
    times = FOLLOW_UP * np.linspace(0, 1, TIME_GRID + 1) ** 3
    alive = np.exp(-np.outer(times, hazards))
    followed = 1 - (times[1:, None] + times[:-1, None]) / (2 * FOLLOW_UP)
    events, at_risk = (alive[:-1] - alive[1:]) * followed, alive[:-1] + alive[1:]

    def score(slope: np.ndarray) -> float:
        ratios = np.exp(slope * exposure)
        means = at_risk @ (ratios * exposure) / (at_risk @ ratios)
        return np.sum(events @ exposure) - events.sum(axis=1) @ means

    return scipy.optimize.fsolve(score, 0.0)[0]


def with_survival_outcome(study: Simulated, rng: np.random.Generator) -> Simulated:
    """The design's effects become log hazard ratios. Some 35% are censored, and times are tied."""
    predictor = linear_predictor(study)
    times = rng.exponential(size=len(predictor)) / np.exp(predictor)
    ends = rng.uniform(0, FOLLOW_UP, len(predictor))
    observed = np.ceil(TIME_GRID * np.sqrt(np.minimum(times, ends)))
    (exposure, log_hazards) = _population(study, predictor)
    parts = (study.contributions.sum(), study.direct)
    horizon = np.quantile(observed, ESTIMATOR.horizon_quantile)
    steps = np.arange(np.ceil(horizon))
    cumulative = np.outer(np.exp(predictor), (steps / TIME_GRID) ** 2)
    slope = -np.mean(cumulative * np.exp(-cumulative), axis=0) @ np.minimum(horizon - steps, 1)
    return replace(
        study,
        outcome=observed,
        other_arguments={
            **study.other_arguments,
            "family": "cox",
            "outcome": (observed, times <= ends),
        },
        other_effects=_on_plain_scale(*parts, _cox_slope(exposure, np.exp(log_hazards)))
        | _scaled(*parts, slope, "rmst_"),
    )
