"""Chosen mediators in one unpenalised outcome model on all samples, with classical errors."""

from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from jaxmed._models.classical.lanes import classical_fits, in_lanes
from jaxmed._models.classical.terms import HeldOutFit
from jaxmed._models.columns import Columns, evidence_columns, path_columns, path_p_values, scattered
from jaxmed._models.marginal import ExposureEffects, exposure_effects
from jaxmed._models.residualised import Residualised
from jaxmed._numerics.intervals import Interval, critical_value, decomposition
from jaxmed._numerics.linalg.matrix import gathered
from jaxmed._numerics.tails import normal_log_p, t_log_p
from jaxmed._runtime.blocks import pad


class JointFit(NamedTuple):
    """In residual units. `columns` are those that add something to the ones before them."""

    residualised: Residualised
    exposure: ExposureEffects
    fit: HeldOutFit
    columns: np.ndarray  # (q,)
    beta: np.ndarray  # (q,)
    beta_se: np.ndarray  # (q,)

    @property
    def df(self) -> float:
        return max(float(self.fit.df), 1) if self.residualised.study.events is None else np.inf

    @property
    def beta_log_p(self) -> np.ndarray:
        if self.df == np.inf:
            return normal_log_p(self.beta, self.beta_se**2)
        return t_log_p(self.beta / self.beta_se, self.df)

    @property
    def product_variance(self) -> np.ndarray:
        """Sobel's, of each contribution: alpha^2 var(beta) + beta^2 var(alpha)."""
        alpha, alpha_se = (values[self.columns] for values in self.exposure[:2])
        return (alpha * self.beta_se) ** 2 + (alpha_se * self.beta) ** 2

    def residuals(self) -> np.ndarray:
        """(N,) of a continuous outcome on the fitted mediators."""
        size, matrix = len(self.fit.coefficients.beta), self.residualised.matrix
        block = np.asarray(gathered(matrix, pad(self.columns, size)))
        return np.asarray(self.residualised.outcome) - pad(self.beta, size) @ block

    def effects(self, confidence: float) -> dict[str, Interval]:
        """Of a continuous outcome."""
        unit = float(self.residualised.outcome_fit.scale)
        indirect, total, *variances = map(float, self.fit.effects[:5])
        total = (total + self.exposure.total) * unit
        return decomposition(
            indirect * unit, total, np.multiply(variances, unit**2), confidence, np.inf
        )

    def path_columns(self, confidence: float) -> Columns:
        """A mediator that was not fitted contributes 0, without an interval."""
        p = self.residualised.study.n_mediators
        margin = critical_value(confidence, np.inf) * np.sqrt(self.product_variance)
        beta = scattered(self.beta, self.columns, p)
        return path_columns(self.residualised, beta, scattered(margin, self.columns, p, np.nan))

    def evidence_columns(self, fdr: float) -> Columns:
        """Of joint significance, adjusted for the fitted mediators alone."""
        alpha_log_p = self.exposure.log_p
        beta_log_p = scattered(self.beta_log_p, self.columns, len(alpha_log_p))
        larger = np.maximum(alpha_log_p, beta_log_p)
        tests = evidence_columns(larger, fdr, self.columns, len(self.columns))
        return path_p_values(alpha_log_p, beta_log_p) | tests


def fit_jointly(residualised: Residualised, columns: np.ndarray) -> JointFit:
    exposure = exposure_effects(residualised, 0, False)
    rows = np.arange(residualised.study.n_samples)
    (lanes,) = in_lanes(residualised, [rows], columns[None], np.array([len(columns)]), 0)
    fits = classical_fits(residualised, exposure, 0, lanes, for_global_test=False)
    fit = jax.tree.map(itemgetter(0), fits)
    kept, found = fit.coefficients.fitted & lanes.used[0], fit.coefficients
    fitted = lanes.columns[0, kept], found.beta[kept], found.beta_se[kept]
    return JointFit(residualised, exposure, fit, *fitted)
