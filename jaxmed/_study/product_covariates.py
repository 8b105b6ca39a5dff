"""Finding a covariate that is the product of an exposure and a mediator."""

from collections.abc import Sequence

import numpy as np

from jaxmed._runtime.blocks import TILE_CELLS, steps
from jaxmed._runtime.mapped import Pages
from jaxmed._study.design import orthonormal_basis, project_out
from jaxmed._study.exposures import Exposure
from jaxmed._study.mediators import Mediators
from jaxmed.errors import InputError

# A product holds exactly, so a few rows from either end of the exposure rule out all others.
ROWS_AT_EACH_END = 12
# Of a covariate's variance. It allows for a product that was rounded.
MOST_UNEXPLAINED = 1e-3


def _unexplained(x: np.ndarray, block: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """(2, b, l) shares of the covariates, given x and a mediator, then also their product."""
    basis, _ = orthonormal_basis([x], len(x))
    block = np.nan_to_num(block - block[0], nan=0, posinf=0, neginf=0)

    def units(columns: np.ndarray) -> np.ndarray:
        return columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-12)

    own, targets = units(project_out(basis, block)), units(project_out(basis, covariates))
    product = project_out(basis, block * (x - x.mean())[:, None])
    product = units(product - own * np.sum(own * product, axis=0))
    without = 1 - (own.T @ targets) ** 2
    return np.stack([without, without - (product.T @ targets) ** 2])


def refuse_products(
    mediators: Mediators,
    exposures: Sequence[Exposure],
    covariates: np.ndarray,
    names: Sequence[str],
) -> None:
    """Such a covariate takes part of the mediator into the model of every other mediator."""
    values, rows = mediators.values, mediators.rows
    pages = Pages(values)
    for exposure in exposures if len(names) else ():
        x, order = exposure.values, np.argsort(exposure.values)
        few = np.union1d(order[:ROWS_AT_EACH_END], order[-ROWS_AT_EACH_END:])
        for part in steps(values.shape[1], 4 * TILE_CELLS // len(few)):
            with np.errstate(all="ignore"):
                block = values[rows[few], part].astype(float)
                left = _unexplained(x[few], block, covariates[few])[1].min(axis=1)
            pages.used(block.shape[1] * len(values))
            suspects = part.start + np.flatnonzero(left < 10 * MOST_UNEXPLAINED)
            for column in suspects:
                whole = values[rows, column][:, None].astype(float)
                without, given = _unexplained(x, whole, covariates)[:, 0]
                for name in np.array(names)[(given < MOST_UNEXPLAINED) & (without > 0.01)]:
                    raise InputError(
                        f"The covariate {str(name)!r} is the product of the exposure"
                        f" {exposure.name!r} and the mediator {mediators.names[column]!r}. The"
                        " exposure affects it, so adjusting for it creates mediation where there"
                        " is none. Leave it out: mediate and ps5 test for interactions, and"
                        " model them with interaction=True (--interaction)."
                    )
    pages.release()
