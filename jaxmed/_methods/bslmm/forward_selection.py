"""A first estimate of which betas are large. It sets the block size and the first candidates.

It needs no rotation, so the sampler's kernels can be compiled while the rotation is computed. The
posterior does not depend on it.
"""

import numpy as np
from scipy import special

from jaxmed._models.chains.standardised import AdjustedMediators
from jaxmed._study.design import project_out

# The mediators with the largest scores that are examined after each pass over the matrix.
CANDIDATE_COUNT = 128
MAX_PASSES = 8
# The search ends after a pass that finds less than this fraction of the selected mediators.
MIN_GROWTH = 0.1
# A candidate with less than this fraction of its variance left depends on the selected ones.
MIN_VARIANCE_FRACTION = 1e-6


def estimate_inclusion(
    mediators: AdjustedMediators, exposure: np.ndarray, outcome: np.ndarray, max_selected: int
) -> np.ndarray:
    """Return (p,): 1 for a mediator that forward selection picks, and at most 0.5 for another.

    A mediator is selected if its squared z statistic exceeds 2 log p. `exposure` and `outcome` (n,)
    are orthogonal to `mediators.basis`.
    """
    n, p = mediators.raw.shape
    dof, threshold = n - mediators.basis.shape[1] - 1, 2 * np.log(p + 1)
    basis = exposure[:, None] / np.linalg.norm(exposure)
    residual, selected = project_out(basis, outcome), list[int]()
    squared_z = np.zeros(p)

    def estimate_variance() -> float:
        return residual @ residual / max(1, dof - len(selected)) + np.finfo(np.float32).eps

    for _ in range(MAX_PASSES):
        scores = mediators.compute_cross_products(residual[None])[0]
        squared_z = scores**2 / (n * estimate_variance())
        candidates = np.argsort(-squared_z)[:CANDIDATE_COUNT]
        columns = project_out(basis, mediators.block(columns=candidates))
        gram, scores = columns.T @ columns, residual @ columns
        variance, added = estimate_variance(), list[int]()
        while len(selected) + len(added) < min(max_selected, dof // 2):
            squares = np.diag(gram)
            gains = scores**2 / np.where(squares > MIN_VARIANCE_FRACTION * n, squares, np.inf)
            best = int(np.argmax(gains))
            if not gains[best] > threshold * variance:
                break
            added.append(best)
            loadings = gram[best] / squares[best]
            gram, scores = gram - np.outer(loadings, gram[best]), scores - loadings * scores[best]
        if not added:
            break
        directions = np.linalg.qr(columns[:, added])[0]
        basis, residual = np.hstack([basis, directions]), project_out(directions, residual)
        selected += candidates[added].tolist()
        if len(added) < MIN_GROWTH * len(selected):
            break
    probabilities = special.expit(np.minimum(squared_z - threshold, 0) / 2)
    probabilities[selected] = 1
    return probabilities
