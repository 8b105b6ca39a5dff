"""A study in which the products of mediators with `G` modifiers are further columns."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from jaxmed._models.orthogonal.layer import Orthogonal
from jaxmed._models.orthogonal.neighbours import Neighbours
from jaxmed._models.sizes import has_few_mediators
from jaxmed._models.varying.detection import centred
from jaxmed._runtime.blocks import tiles
from jaxmed._runtime.mapped import allocate
from jaxmed._study.design import EXPLAINED, orthonormal_basis, project_out
from jaxmed._study.exposures import Exposure
from jaxmed._study.strata import within_strata
from jaxmed._study.study import Annotation, Study

MOST_PRODUCTS = 2048
# It only gives the other columns of a mediator their place among its neighbours.
OWN_CORRELATION = 0.6


class Products(NamedTuple):
    study: Study  # whose first p columns are the mediators
    modifiers: np.ndarray  # (G, n) centred
    columns: np.ndarray  # (1 + G, p) of each mediator and of its products; -1 for none
    means: np.ndarray  # (p,) at which the mediators are centred in their products
    neighbours: Neighbours | None  # of the columns, if the mediators' were sought


def most_promising(log_p: list[np.ndarray], first: np.ndarray) -> np.ndarray:
    """All mediators or, of very many, the `first` and those that lead by any of these p-values."""
    ranks = np.min([np.argsort(np.argsort(own)) for own in log_p], axis=0)
    ranks[first] = -1
    return np.sort(np.argsort(ranks, kind="stable")[: max(MOST_PRODUCTS, len(first))])


def _can_be_told_apart(block: np.ndarray, modifier: np.ndarray) -> np.ndarray:
    """Whether each product adds to its mediator, as it does not if that is constant in an arm."""
    basis, _ = orthonormal_basis([modifier], len(modifier))
    own, products = project_out(basis, block), project_out(basis, block * modifier[:, None])
    squares = np.vecdot(own, own, axis=0)
    left = np.vecdot(products, products, axis=0) - np.vecdot(own, products, axis=0) ** 2 / squares
    return left > EXPLAINED * squares * modifier.var()


def _curvature(study: Study, modifiers: np.ndarray) -> np.ndarray:
    """(n, c) squares and products of the modifiers and exposures, given the fixed terms.

    The products of many mediators share these. Without them, a curved direct effect would be
    taken for many interactions.
    """
    sampling, n = study.sampling, study.n_samples
    exposures = np.array([one.values for one in study.exposures])
    terms = [a * b for a, b in product(modifiers, [*centred(study, exposures), *modifiers])]
    columns = np.column_stack([study.covariates, *exposures, *terms])
    columns = within_strata(columns, sampling.strata, sampling.population_weights)
    k = columns.shape[1] - len(terms)
    new = columns[:, [at for at in orthonormal_basis(list(columns.T), n)[1] if at >= k]]
    fixed = np.column_stack([np.ones(n), centred(study, columns[:, :k].T).T])
    fixed /= np.linalg.norm(fixed, axis=0)
    roots = np.sqrt(
        np.ones(n) if sampling.population_weights is None else sampling.population_weights
    )
    design, response = fixed * roots[:, None], new * roots[:, None]
    coefficients = np.linalg.lstsq(design, response)[0]
    return new - fixed @ coefficients


def _denominators(study: Study, columns: np.ndarray) -> np.ndarray | None:
    if study.denominators is None or (columns < 0).any():
        return None
    denominators = np.full((len(columns), columns.size), np.nan)
    np.put_along_axis(denominators, columns, study.denominators, axis=1)
    return denominators


def _neighbours(found: Neighbours, modifiers: np.ndarray, columns: np.ndarray) -> Neighbours:
    """Two products correlate as their mediators do, times their modifiers.

    A mediator's own columns correlate if its variance differs between the arms, so they are always
    each other's neighbours.
    """
    members, correlations = np.asarray(found.members), np.asarray(found.correlations)
    of_kinds = linalg.block_diag(1, np.corrcoef(modifiers))
    # (kind, mediator, its neighbour's kind, its neighbour)
    sizes = of_kinds[:, None, :, None] * correlations[:, None]
    places = np.broadcast_to(columns[:, members].swapaxes(0, 1), sizes.shape)
    sizes[..., 0] = np.where(np.eye(len(columns)), 2, OWN_CORRELATION)[:, None]
    exists, shape = columns[:, members[:, 0]].ravel() >= 0, (-1, places[0, 0].size)
    places, sizes = places.reshape(shape)[exists], (sizes * (places >= 0)).reshape(shape)[exists]
    closest = np.argsort(-np.abs(sizes), axis=1, kind="stable")[:, : members.shape[1]]
    places, sizes = (np.take_along_axis(own, closest, axis=1) for own in (places, sizes))
    return Neighbours(places.clip(0).astype(np.int32), sizes.clip(max=1).astype(np.float32))  # type: ignore[arg-type]


def with_products(
    layer: Orthogonal, modifiers: dict[str, np.ndarray], chosen: np.ndarray, further: list[Exposure]
) -> Products:
    """Of the `chosen` mediators. The `further` exposures are products too, and come last."""
    study = layer.residualised.study
    (n, p), given = study.mediators.shape, centred(study, np.array(list(modifiers.values())))
    block, means = study.mediators[:, chosen].astype(float), np.zeros(p)
    means[chosen] = np.average(block, 0, study.sampling.population_weights)
    block -= means[chosen]
    kept = [_can_be_told_apart(block, modifier) for modifier in given]
    parent_blocks = [np.arange(p), *(chosen[own] for own in kept)]
    parents = np.concatenate(parent_blocks)
    values, columns = (
        allocate((n, len(parents)), study.mediators.dtype),
        np.full((1 + len(given), p), -1),
    )
    for tile in tiles(study.mediators):
        values[tile] = study.mediators[tile]
    columns[0], names = np.arange(p), list(study.mediator_names)
    for places, label, modifier, own in zip(columns[1:], modifiers, given, kept, strict=True):
        places[chosen[own]] = len(names) + np.arange(own.sum())
        values[:, len(names) : len(names) + own.sum()] = block[:, own] * modifier[:, None]
        names += [f"{names[column]} x {label}" for column in chosen[own]]
    inflation = study.alpha_se_inflation[:, parents]
    wider = replace(
        study,
        exposures=(*study.exposures, *further),
        mediators=values,
        alpha_se_inflation=np.vstack([inflation, *[inflation.max(axis=0)] * len(further)]),
        exclusions=pd.Series("", names, dtype=str),
        annotation=Annotation(),
        denominators=_denominators(study, columns),
        parents=parents,
    )
    if not has_few_mediators(wider):
        covariates = np.hstack([study.covariates, _curvature(wider, given)])
        wider = replace(wider, covariates=covariates, mediator_covariates=covariates)
    neighbours = layer.neighbours and _neighbours(layer.neighbours, given, columns)
    return Products(wider, given, columns, means, neighbours)
