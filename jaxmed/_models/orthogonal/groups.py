"""A contribution and a test for each group of mediators."""

from functools import partial

import jax
import numpy as np
import pandas as pd

from jaxmed._models.columns import Columns, evidence_columns
from jaxmed._models.marginal import slope_variance
from jaxmed._models.orthogonal.effects import Product, product_interval, weighted_variance
from jaxmed._models.orthogonal.estimator import Mediation
from jaxmed._models.orthogonal.layer import Orthogonal
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.sizes import spare_rows
from jaxmed._numerics.variances import summed_df
from jaxmed._runtime.batching import run_overlapped
from jaxmed._runtime.blocks import pad, steps
from jaxmed._study.strata import within_strata
from jaxmed._study.study import Groups

MOST_REFITTED = 256
RIDGE = 1e-8


def _outside_neighbours(layer: Orthogonal, members: np.ndarray) -> np.ndarray:
    """Those of the members that are not in the group, the closest first."""
    if layer.neighbours is None or layer.fit.instruments is None:
        return members[:0]
    places = np.asarray(layer.fit.instruments.places)[members]
    found, correlations = (
        np.asarray(field)[places[places >= 0]].ravel() for field in layer.neighbours
    )
    found = found[np.argsort(-np.abs(correlations))[: np.count_nonzero(correlations)]]
    return pd.unique(found[~np.isin(found, members)])


def _refitted(
    layer: Orthogonal, weights: np.ndarray, rows: np.ndarray, alpha: np.ndarray
) -> np.ndarray:
    """The shortest weights that treat the model's terms as these do, and give `rows` their `alpha`.

    Each member's own weights adjust for other neighbours. Among close members, whose errors should
    cancel in the sum, those differences would be most of its variance.
    """
    model = layer.predictors.model
    basis, rows = np.asarray(model.rows.basis), rows.astype(float)
    if model.rows.scales is not None:
        scales, strata = jax.device_get((model.rows.scales, model.rows.strata))
        rows = within_strata(rows.T, strata, scales**2 + 1e-30).T * scales
    overlap, coordinates = rows @ basis.T, basis @ weights
    new = rows - overlap @ basis
    gram = new @ new.T + RIDGE * layer.residualised.study.n_samples * np.eye(len(new))
    wanted = (alpha - overlap @ coordinates) * (
        np.diag(gram) > 100 * RIDGE * layer.residualised.study.n_samples
    )
    return coordinates @ basis + np.linalg.solve(gram, wanted) @ new


def group_product(found: Mediation, members: np.ndarray) -> Product:
    """The sum of some mediators' contributions."""
    layer, exposure, residualised = found.layer, found.exposure, found.layer.residualised
    beta = np.asarray(found.estimates.plain[members] + found.estimates.correction[members])
    alpha, outside = exposure.alpha[members], _outside_neighbours(layer, members)
    room = min(spare_rows(residualised.study) // ESTIMATOR.rows_per_refitted, MOST_REFITTED)
    is_refitted = (
        not layer.fits_all
        and 1 < len(members) + len(outside) <= room
        and found.has_own_beta[members].all()
    )
    columns = np.append(members, outside) if is_refitted else members
    carried = pad(beta * residualised.study.alpha_se_inflation[found.index, members], len(columns))
    estimate, alpha = alpha @ beta, pad(alpha, len(columns))
    weights, mediated = np.zeros((2, len(found.weights)))
    for part in steps(len(columns), MOST_REFITTED):
        rows, own = layer.rows_and_weights(columns[part])
        weights, mediated = weights + alpha[part] @ own, mediated + carried[part] @ rows
    if is_refitted:
        summed, weights = weights, _refitted(layer, weights, rows, alpha)
        estimate += (weights - summed) @ np.asarray(layer.predictors.model.rows.residuals)
    parts = (
        float(weighted_variance(layer, found.betas, weights)),
        float(slope_variance(residualised, found.index, mediated, exposure.typical_ratio)),
    )
    return Product(float(estimate), *parts, float(summed_df(parts, [found.betas.df, exposure.df])))


def known_groups(
    groups: Groups, has_own_beta: np.ndarray, columns: Columns, log_p: np.ndarray, fdr: float
) -> pd.DataFrame:
    """A group that holds only part of a linearly dependent set has no contribution of its own."""
    n_lacking = np.bincount(groups.owners, ~has_own_beta[groups.columns])
    is_known = (n_lacking == 0) | (n_lacking == np.sum(~has_own_beta))
    table, known = columns | evidence_columns(log_p * is_known, fdr), np.where(is_known, 1, np.nan)
    table = {name: own if own.dtype == bool else own * known for name, own in table.items()}
    return pd.DataFrame({"n_mediators": groups.sizes, **table}, groups.names)


def group_table(found: Mediation, groups: Groups, confidence: float, fdr: float) -> pd.DataFrame:
    products, residualised = (
        run_overlapped(partial(group_product, found), groups.members),
        found.layer.residualised,
    )
    intervals = np.transpose([product_interval(residualised, one, confidence) for one in products])
    columns = dict(zip(("contribution", "lower", "upper"), intervals, strict=True))
    log_p = np.array([one.log_p for one in products])
    return known_groups(groups, found.has_own_beta, columns, log_p, fdr)
