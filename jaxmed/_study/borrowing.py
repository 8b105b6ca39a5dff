"""Moving filled cells by what correlated mediators show in the same sample.

This is regression calibration. A cell left on its mediator's regression line lacks the part that
correlated mediators share with it, so in the outcome model they would take over its effect. Its
expectation given their observed values leaves an error that they cannot explain.
"""

from collections.abc import Callable

import numpy as np

from jaxmed._runtime.blocks import TILE_CELLS, steps
from jaxmed._runtime.memory import require_memory
from jaxmed._study.imputation import FillingModel, Imputed
from jaxmed._study.neighbours import Residuals, find_neighbours

# With this ridge, predictions of hidden cells in real proteomics data are calibrated.
RIDGE = 3.0
LEAST_RIDGE = 1e-6


def _residuals(
    values: np.ndarray, columns: np.ndarray, missing: np.ndarray, model: FillingModel
) -> Residuals:
    basis = model.basis
    unit = np.empty(missing.shape, values.dtype)
    length, alpha = np.empty((2, len(columns)))
    for step in steps(len(columns), 8 * TILE_CELLS // len(values)):
        block = values[:, columns[step]].T.astype(np.float64)
        block -= block.mean(axis=1, keepdims=True)
        block *= model.root_weights
        coefficients = block @ basis
        block = np.where(missing[step], 0, block - coefficients @ basis.T)
        length[step] = np.linalg.norm(block, axis=1)
        unit[step] = block / length[step, None]
        alpha[step] = np.abs(coefficients @ model.exposures).max(axis=1) / length[step]
    return Residuals(unit, missing, length, alpha)


def _precision(scores: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """(b, q, q): the inverse of each group's pairwise-complete correlations, with a ridge."""
    size = scores.shape[1]
    squares = scores**2 @ (~missing).astype(np.float64).mT
    correlations = scores @ scores.mT / np.sqrt(np.maximum(squares * squares.mT, 1e-12))
    # The noise in the weights grows with their number and with what they leave unexplained.
    unexplained = 1 - np.square(correlations[:, 0, 1:]).max(axis=1)
    noise = RIDGE * unexplained * (size - 1) / (~missing[:, 0]).sum(axis=1)
    # Correlations from different rows can contradict each other, which shows as an eigenvalue < 0.
    min_eigenvalues = np.linalg.eigvalsh(correlations)[:, 0]
    contradiction = np.maximum(-min_eigenvalues, 0)
    ridge = LEAST_RIDGE + noise + 2 * contradiction
    return np.linalg.inv(correlations + ridge[:, None, None] * np.eye(size))


def _expected_scores(residuals: Residuals, groups: np.ndarray) -> np.ndarray:
    """(b, n): where the first of each of the (b, q) `groups` is missing, what the others predict.

    A score is a residual of mean square 1. Each cell uses the neighbours that its own row has.
    """
    missing = residuals.missing[groups]
    scores = residuals.unit[groups] * np.sqrt((~missing).sum(axis=2, keepdims=True))
    precision = _precision(scores, missing)
    group, row = np.nonzero(missing[:, 0])
    unknown, weighted = missing[group, :, row], (precision @ scores)[group, :, row]
    n_unknown = unknown.sum(axis=1)
    expected = np.zeros(missing[:, 0].shape)
    # With the precision P, the unknown scores u have mean -inv(P[u, u]) P[u, known] scores[known].
    for size in np.unique(n_unknown):
        cells = np.flatnonzero(n_unknown == size)
        members = np.nonzero(unknown[cells])[1].reshape(-1, size)
        among = precision[group[cells, None, None], members[:, :, None], members[:, None, :]]
        solution = np.linalg.solve(among, weighted[cells[:, None], members][..., None])
        expected[group[cells], row[cells]] = -solution[:, 0, 0]
    return expected


def _apparent_variance(
    expected: np.ndarray, missing: np.ndarray, model: FillingModel
) -> np.ndarray:
    """(b, e): alpha's variance as a method finds it from the filled scores, over its plain one.

    It is the smaller of the classical and the robust one, so that one inflation serves both. The
    robust one is smaller when the missing cells are at extreme exposures.
    """
    basis, (n, k) = model.basis, model.basis.shape
    squares = np.where(missing, expected**2, 1)
    classical = squares.sum(axis=1) - np.square(expected @ basis).sum(axis=1)
    robust = n * squares @ (basis @ model.exposures) ** 2
    return np.minimum(classical[:, None], robust) / (n - k)


def borrow_from_neighbours(
    values: np.ndarray, usable: np.ndarray, imputed: Imputed, model: FillingModel
) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
    """Move the `imputed` cells in place, using only the columns where `usable` is true.

    Returns the (e, p) factors that restore the alphas' complete-case standard errors. That
    errs on the safe side: the neighbours make alpha somewhat more precise. Also returns a
    function that gives an imputed column's neighbours.
    """
    n, columns = len(values), np.flatnonzero(usable)
    require_memory(n * len(columns) * (values.itemsize + 1), "Imputing the missing cells")
    is_usable = usable[imputed.columns]
    imputed = Imputed(*(field[is_usable] for field in imputed))
    targets = np.searchsorted(columns, imputed.columns)
    missing = np.zeros((len(columns), n), bool)
    missing[targets] = imputed.missing
    residuals = _residuals(values, columns, missing, model)
    neighbours, counts = find_neighbours(residuals, targets, imputed.freedom)

    inflation = np.ones((model.exposures.shape[1], values.shape[1]))
    for n_neighbours in np.unique(counts):
        alike = np.flatnonzero(counts == n_neighbours)
        for step in steps(len(alike), 4 * TILE_CELLS // (n * (n_neighbours + 1))):
            batch = alike[step]
            own, filled = targets[batch], imputed.columns[batch]
            n_observed = n - missing[own].sum(axis=1)
            expected = np.zeros((len(batch), n))
            if n_neighbours:
                groups = np.column_stack([own, neighbours[batch, :n_neighbours]])
                expected = _expected_scores(residuals, groups)
                unweighted = (expected / model.root_weights).T
                values[:, filled] += unweighted * residuals.length[own] / np.sqrt(n_observed)
            variance = imputed.alpha_variance[batch].T * n_observed / imputed.freedom[batch]
            apparent = _apparent_variance(expected, missing[own], model)
            inflation[:, filled] = np.sqrt(variance / apparent.T)

    def neighbours_of(column: int) -> np.ndarray:
        place = np.searchsorted(imputed.columns, column)
        return columns[neighbours[place, : counts[place]]]

    return inflation, neighbours_of
