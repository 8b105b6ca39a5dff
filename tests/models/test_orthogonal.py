"""The shared layer's steps against their definitions in docs/mathematics.md."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmed
from jaxmed import simulate
from jaxmed._models.orthogonal import neighbourhoods, neighbours
from jaxmed._models.orthogonal.estimator import estimate_mediation
from jaxmed._models.orthogonal.groups import group_product
from jaxmed._models.orthogonal.neighbourhoods import count_of
from jaxmed._models.residualised import residualise_study
from jaxmed._numerics.linalg import matrix
from jaxmed.simulate.model import modules

pytestmark = pytest.mark.usefixtures("precision")
N, P = 400, 240


@cache
def fitted():
    """Two factors and blocks of four. The first three mediators predict the outcome."""
    rng = np.random.default_rng(0)
    noise = modules(rng, N, P, 4, 0.5) + rng.normal(size=(N, 2)) @ rng.normal(0, 0.7, (2, P))
    truth = simulate.linear_model(rng, noise, 0.5 * (np.arange(P) < 20), 0.8 * (np.arange(P) < 3))
    (found,) = estimate_mediation(residualise_study(jaxmed.prepare(**truth.arguments), np.float64))
    layer = found.layer
    return (
        found,
        layer,
        np.asarray(layer.residualised.matrix)[:P],
        np.asarray(layer.residualised.outcome),
    )


def left_after(rows, vector):
    return vector - np.linalg.lstsq(np.transpose(rows), vector)[0] @ rows


def factors_without(column):
    _, layer, mediators, _ = fitted()
    scores, probes = (np.asarray(part)[: count_of(layer.fit.factors)] for part in layer.fit.factors)
    return scores - np.outer(probes @ mediators[column], mediators[column])


@pytest.mark.slow
def test_factors_are_the_leading_components_and_sums_of_the_mediators():
    _, layer, mediators, _ = fitted()
    assert 2 <= count_of(layer.fit.factors) < 8
    scores, probes = (np.asarray(part)[:2] for part in layer.fit.factors)
    assert_allclose(probes @ mediators.T @ mediators, scores, atol=1e-10)
    leading = np.linalg.svd(mediators, full_matrices=False)[2][:2]
    scores = np.asarray(layer.fit.factors.scores)
    assert_allclose(np.linalg.norm(scores @ leading.T, axis=0), 1, atol=1e-4)


def test_selection_finds_the_predictors_and_the_search_finds_the_blocks():
    _, layer, _, _ = fitted()
    assert set(layer.predictors.columns[:3]) == {0, 1, 2}
    members, correlations = layer.neighbours
    in_block = (members // 4 == layer.targets[:, None] // 4) & (correlations != 0)
    assert (members[:, 0] == layer.targets).all()
    assert np.mean(in_block.sum(axis=1) == 4) > 0.95


@pytest.mark.parametrize("column", [1, 3, 100])
def test_a_beta_is_least_squares_beside_predictors_factors_and_neighbours(column):
    found, layer, mediators, outcome = fitted()
    own, place = mediators[column], np.flatnonzero(layer.targets == column)[0]
    members, correlations = (field[place, 1:] for field in layer.neighbours)
    rest = correlations[15:] @ mediators[members[15:]]
    local = np.vstack(
        [mediators[members[:15][correlations[:15] != 0]], rest, factors_without(column)]
    )
    predicted = own - left_after(local, own)
    others = np.vstack(
        [mediators[np.setdiff1d(layer.predictors.columns, column)], factors_without(column)]
    )
    plain, whole = (left_after(rows, own) for rows in (others, np.vstack([others, predicted])))

    estimates = found.estimates
    assert estimates.plain[column] == pytest.approx(plain @ outcome / (plain @ plain), abs=1e-8)
    weights = layer.rows_and_weights(np.array([column]))[1][0]
    assert_allclose(weights, whole / (whole @ whole), atol=1e-6)
    assert estimates.plain[column] + estimates.correction[column] == pytest.approx(
        weights @ outcome
    )


def test_the_indirect_effect_is_one_weighted_sum_of_the_outcomes():
    found, layer, mediators, outcome = fitted()
    assert found.weights @ outcome == pytest.approx(found.product.estimate)
    predictors = layer.predictors.columns
    assert_allclose(
        mediators[predictors] @ found.weights, found.exposure.alpha[predictors], atol=1e-8
    )
    # Mediator by mediator, the same sum is less precise.
    summed = group_product(found, np.arange(P))
    assert summed.from_beta > found.product.from_beta
    assert abs(summed.estimate - found.product.estimate) < np.sqrt(summed.from_beta)


def test_a_preliminary_search_does_not_change_the_neighbours(precision, monkeypatch):
    rng = np.random.default_rng(0)
    loadings = rng.uniform(0, 1.2, 512)
    mediators = rng.normal(size=(120, 256)).repeat(2, axis=1) + rng.normal(size=(120, 512))
    mediators += rng.normal(size=(120, 1)) * loadings * 2
    exposure, outcome = rng.normal(size=(2, 120))
    study = jaxmed.prepare(exposure=exposure, mediators=mediators, outcome=outcome)
    residualised, targets = residualise_study(study), np.arange(0, 512, 4)
    factors = neighbourhoods.leading_factors(residualised)
    monkeypatch.setattr(neighbours, "MOST_UNBLOCKED", 0)
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 128 * 128)
    monkeypatch.setattr(neighbourhoods, "SEARCHED_TOGETHER", 128)
    expected = neighbourhoods.find_neighbours(residualised, factors, targets)
    monkeypatch.setattr(neighbourhoods, "MIN_COLUMNS_OF_LONG_PASS", 0)
    actual = neighbourhoods.find_neighbours(residualised, factors, targets)
    assert np.mean(actual.members[:, 1] == targets + 1) > 0.9
    np.testing.assert_allclose(actual.correlations, expected.correlations, atol=1e-6)
