"""The orthogonal estimates of a study with products: b(u) = beta + u delta, for modifiers u.

There are `F` exposures, and `1 + G` kinds of column: the mediators, and their products with each
modifier. A point is (1 + G,): a one, and the centred modifiers' values. Units are the user's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxmed._models.marginal import within_clusters
from jaxmed._models.orthogonal.betas import Betas
from jaxmed._models.orthogonal.effects import Alphas, count_alphas
from jaxmed._models.orthogonal.estimator import BetaSums, Mediation, mediations, optimism, sum_betas
from jaxmed._models.orthogonal.factors import Factors
from jaxmed._models.orthogonal.layer import Orthogonal, orthogonalise
from jaxmed._models.orthogonal.plain import attenuation, total_influence
from jaxmed._models.residualised import Residualised
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.varying.estimate import Estimate, combination
from jaxmed._models.varying.products import Products
from jaxmed._numerics.linalg.matrix import row_products, row_sums
from jaxmed._numerics.variances import cautious_variance
from jaxmed._runtime.blocks import pad, steps

TOGETHER = 128
# From the layer and each exposure's (F, p) counted alphas to (R, all columns) factors of the betas.
FurtherSums = Callable[[Orthogonal, np.ndarray], np.ndarray]


class _Terms(NamedTuple):
    """Of `B` mediators; zero for a product that one lacks."""

    coefficients: np.ndarray  # (1 + G, B)
    weights: np.ndarray  # (1 + G, B, N)
    rows: np.ndarray  # (B, N) the mediators' residuals


def _fitted_sums(layer: Orthogonal, products: Products) -> np.ndarray:
    """(1 + G, N) the mediators' residuals, summed with the fitted coefficients of each kind."""
    residualised, (columns, model, _), fit = layer.residualised, layer.predictors, layer.fit
    coefficients, probes = np.asarray(model.coefficients), np.asarray(fit.factors.probes)
    of_factors = coefficients[len(coefficients) - len(probes) :] @ probes
    implied = np.array(row_products(fit.matrix, of_factors[None]), float)[0]
    implied *= np.sqrt(residualised.study.n_samples)
    slot_indices = np.asarray(fit.slots)[columns]
    implied[columns] += coefficients[slot_indices]
    scales, places = np.asarray(residualised.mediator_fits.scale), products.columns
    of_mediators = (places >= 0) * implied[places] / scales[places] * scales[places[0]]
    sums = row_sums(fit.matrix, pad(of_mediators, len(places), len(implied)))
    return np.asarray(sums) * residualised.outcome_fit.scale


@dataclass(frozen=True, eq=False)
class Surface:
    products: Products
    each: list[Mediation]  # of the study with products
    counted: list[Alphas]  # for each kind, and in it each exposure; then the further sums
    sums: BetaSums

    @property
    def layer(self) -> Orthogonal:
        return self.each[0].layer

    @property
    def unit(self) -> float:
        return float(self.layer.residualised.outcome_fit.scale)

    @property
    def scales(self) -> np.ndarray:
        return np.asarray(self.layer.residualised.mediator_fits.scale)

    @cached_property
    def alphas(self) -> np.ndarray:
        """(2, F, p) the estimates and their standard errors."""
        both = np.array([one.exposure[:2] for one in self.each]).swapaxes(0, 1) * self.scales
        return both[..., self.products.columns[0]]

    @cached_property
    def is_known(self) -> np.ndarray:
        """(p,) whether a mediator has coefficients of its own."""
        places = self.products.columns
        return (self.each[0].has_own_beta[places] | (places < 0)).all(axis=0)

    @cached_property
    def _scores(self) -> np.ndarray:
        """(1 + G, N + 1 + G) as `Estimate` wants them."""
        residualised, places = self.layer.residualised, self.products.columns
        counts = np.max([one.noise for one in self.counted[: len(self.each)]], axis=0)[places[0]]
        missed = np.sum((places >= 0) * counts * self.sums.estimates.left_out[places], axis=1)
        missed = np.clip(missed, 0, float(self.layer.predictors.model.noise) * residualised.df)
        spreads = np.append(1, self.products.modifiers.std(axis=1))
        unfitted = np.diag(np.sqrt(missed) * self.unit / spreads)
        return np.hstack([_fitted_sums(self.layer, self.products), unfitted])

    def on_slopes(self, factors: np.ndarray, summed: np.ndarray) -> np.ndarray:
        """`Estimate.scores`, for (F + 1,) factors of the slopes and mean of one `summed` score."""
        return np.outer(factors, pad(summed, self._scores.shape[1]))

    def _sum(self, row: int) -> Estimate:
        return self.unit * Estimate(self.sums.values[row], self.sums.weights[row])

    def further(self, row: int) -> Estimate:
        return self._sum(len(self.each) * len(self.products.columns) + row)

    def shift(self, change: np.ndarray, point: np.ndarray, of_mean: float = 0.0) -> Estimate:
        """b(point)' (alpha times the (F,) `change`, plus `of_mean` times the means' error)."""
        factors = np.outer(point, change).ravel()
        inflation = self.layer.residualised.study.alpha_se_inflation[
            :, self.layer.predictors.columns
        ]
        slopes = np.append(change * inflation.max(axis=1, initial=1), of_mean)
        scores = Estimate(0.0, scores=self.on_slopes(slopes, point @ self._scores))
        return combination(factors, map(self._sum, range(len(factors)))) + scores

    def indirect(self, change: np.ndarray, point: np.ndarray) -> Estimate:
        """That shift, on the scale of the model without mediators."""
        shift, plain, layer = self.shift(change, point), self.each[0].plain, self.layer
        if plain is None:
            return shift
        distances = self.products.modifiers - point[1:, None]
        distances = pad(distances, len(distances), len(self.each[0].weights))
        factor, influence = attenuation(
            layer.residualised, plain, layer.predictors.model, distances
        )
        return shift.times(Estimate(factor, influence=influence))

    def plain_slope(self, index: int) -> Estimate:
        """Of one exposure, in the model without mediators."""
        found, residualised = self.each[index], self.layer.residualised
        if (plain := found.plain) is not None:
            influence, inflation = total_influence(residualised, plain, index)
            value = plain.to_totals[index] @ np.asarray(plain.fit.coefficients)
            return Estimate(value, influence=inflation * influence)
        scores = self.on_slopes(np.eye(len(self.each) + 1)[index], self.layer.predictors.mediated)
        weights = np.asarray(residualised.slopes.weights)[index]
        return self.unit * Estimate(found.exposure.total, weights, scores)

    def _terms(self, mediators: np.ndarray) -> _Terms:
        places, estimates = self.products.columns[:, mediators], self.sums.estimates
        rows, weights = self.layer.rows_and_weights(np.maximum(places, 0).ravel())
        units = (places >= 0) * self.unit / self.scales[places]
        spread = units * np.sqrt(self._optimism[places])
        return _Terms(
            np.asarray(estimates.plain + estimates.correction)[places] * units,
            weights.reshape(*places.shape, -1) * spread[..., None],
            rows[: len(mediators)] * self.scales[mediators, None],
        )

    @cached_property
    def _optimism(self) -> np.ndarray:
        return optimism(self.layer, self.sums.estimates)

    @cached_property
    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """(1 + G, p), and their (2, p, 1 + G, 1 + G) classical and robust covariances."""
        places, betas, model = (
            self.products.columns,
            self.each[0].betas,
            self.layer.predictors.model,
        )
        (kinds, p), units = places.shape, self.unit / self.scales[places[0]]
        values, covariances = np.zeros((kinds, p)), np.zeros((2, p, kinds, kinds))
        values[0], se = betas.estimate[:p] * units, np.nan_to_num(betas.se[:p], posinf=0) * units
        covariances[0, :, 0, 0] = se**2 / max(betas.typical_ratio, 1)
        varying = np.flatnonzero((places[1:] >= 0).any(axis=0))
        for part in (varying[own] for own in steps(len(varying), TOGETHER)):
            values[:, part], weights, _ = self._terms(part)
            weights = weights.swapaxes(0, 1)
            terms = weights * np.asarray(model.rows.robust_residuals)
            terms = within_clusters(self.layer.residualised, terms)
            covariances[:, part] = float(model.noise) * weights @ weights.mT, terms @ terms.mT
        return values, covariances

    def squared_lengths(self, point: np.ndarray) -> np.ndarray:
        """(p,) of the weights of the betas at a point, in residual units."""
        units = self.unit / self.scales[self.products.columns[0]]
        noise = float(self.layer.predictors.model.noise)
        return self._coefficients[1][0] @ point @ point / noise / units**2

    def betas(self, point: np.ndarray) -> Betas:
        """Each mediator's b(point). The `point` may also be (p, 1 + G), with any factors."""
        (values, covariances), of_columns = self._coefficients, self.each[0].betas
        classical, robust = np.vecdot(np.matvec(covariances, point), point)
        df = self.layer.residualised.study.n_samples / ESTIMATOR.rows_per_robust_df
        variance = cautious_variance(classical, robust, df, of_columns.typical_ratio)
        se = np.where(self.is_known & (variance > 0), np.sqrt(np.maximum(variance, 0)), np.inf)
        return of_columns._replace(estimate=np.vecdot(values.T, point), se=se)

    def through(
        self, members: np.ndarray, change: np.ndarray, points: np.ndarray
    ) -> list[Estimate]:
        """The summed contributions of some mediators, at each of the `points`."""
        each = [Estimate(0.0)] * len(points)
        for part in (members[own] for own in steps(len(members), TOGETHER)):
            (coefficients, weights, rows), alpha = (
                self._terms(part),
                change @ self.alphas[0][:, part],
            )
            for index, point in enumerate(points):
                scores = self.on_slopes(np.append(change, 0), point @ coefficients @ rows)
                each[index] += Estimate(
                    point @ coefficients @ alpha, point @ (alpha @ weights), scores
                )
        return each


def fit_surface(
    products: Products,
    residualised: Residualised,
    *,
    further: FurtherSums | None = None,
    fit_all: bool = False,
    factors: Factors | None = None,
    horizon: float | None = None,
) -> Surface:
    """`residualised` is of the study with products. `orthogonalise` describes the options."""
    layer = orthogonalise(residualised, fit_all=fit_all, factors=factors, known=products.neighbours)
    study, places, scales = products.study, products.columns, residualised.mediator_fits.scale
    assert study.parents is not None
    parents, fitted = study.parents, study.parents[layer.predictors.columns]
    alphas = [count_alphas(one.of(places[0]), fitted, study.n_samples) for one in layer.exposures]
    counted = np.array([one.counted for one in alphas]) * scales[places[0]]

    def on_kind(kind: int, index: int) -> Alphas:
        is_of_kind = np.isin(np.arange(len(parents)), places[kind])
        return Alphas(
            alphas[index].is_clear[parents],
            counted[index, parents] / scales * is_of_kind,
            alphas[index].noise[parents] * (is_of_kind & (kind == 0)),
        )

    rows = [on_kind(kind, index) for kind in range(len(places)) for index in range(len(alphas))]
    for factors_of_betas in further(layer, counted) if further else ():
        rows.append(Alphas(rows[0].is_clear, factors_of_betas / scales, 0 * rows[0].noise))
    sums = sum_betas(layer, rows, [index % len(alphas) for index in range(len(rows))])
    return Surface(products, mediations(layer, rows[: len(alphas)], sums, horizon), rows, sums)
