"""Replacing the members of each group by their leading principal components."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmed._numerics.linalg.axes import standardised_axes
from jaxmed._runtime.memory import require_memory
from jaxmed._runtime.wording import count
from jaxmed._study.cleaning import CleanMediators
from jaxmed._study.study import Annotation, groups_among
from jaxmed.errors import InputError


class Components(NamedTuple):
    values: np.ndarray  # (n, k)
    names: list[str]
    alpha_se_inflation: np.ndarray  # (e, k)
    annotation: Annotation
    note: str


def _group_places(annotation: Annotation) -> pd.DataFrame | None:
    """A group lies at the mean of its members, on the chromosome of the first."""
    if annotation.places is None or annotation.groups is None:
        return None
    places = annotation.places.reindex(annotation.groups.index).groupby(
        annotation.groups.to_numpy()
    )
    return places.agg(
        {name: "first" if name == "chromosome" else "mean" for name in annotation.places}
    )


def group_components(clean: CleanMediators, annotation: Annotation, most: int) -> Components:
    """Members are standardised first. A mediator without a group stays as it is."""
    assert annotation.groups is not None
    analysed = clean.exclusions.index[clean.exclusions == ""]
    groups, n = groups_among(annotation.groups, analysed), len(clean.values)
    alone = np.setdiff1d(np.arange(len(analysed)), groups.columns)
    require_memory(16 * n * (np.minimum(groups.sizes, most).sum() + len(alone)), "The components")
    scores, inflation, loadings, owners, shares = [], [], [], [], []
    for name, members in zip(groups.names, groups.members, strict=True):
        axes, found, share = standardised_axes(clean.values[:, members], most)
        labels = [f"{name}-{k + 1}" for k in range(axes.shape[1])]
        scores.append(found)
        variance_inflation = clean.alpha_se_inflation[:, members] ** 2 @ axes**2
        inflation.append(np.sqrt(variance_inflation))
        of_each = np.repeat(labels, len(members)), np.tile(analysed[members], len(labels))
        loadings.append((*of_each, axes.T.ravel()))
        owners.append(pd.Series(name, labels))
        shares.append(share)
    owner = pd.concat(owners).rename_axis("mediator")
    if len(clashing := owner.index.intersection(analysed[alone])):
        raise InputError(f"{clashing[0]!r} would name both a component and a mediator. Rename one.")
    components, features, weights = map(np.concatenate, zip(*loadings, strict=True))
    table = pd.DataFrame(
        {"feature": features, "loading": weights}, pd.Index(components, name="mediator")
    )
    places = _group_places(annotation)
    if places is not None and annotation.places is not None:
        unchanged = annotation.places[annotation.places.index.isin(analysed[alone])]
        places = pd.concat([places.loc[owner].set_axis(owner.index), unchanged])
    return Components(
        np.hstack([*scores, clean.values[:, alone]]),
        [*owner.index, *analysed[alone]],
        np.hstack([*inflation, clean.alpha_se_inflation[:, alone]]),
        Annotation(owner, places, table),
        f"Replaced the standardised members of {count(len(shares), 'group')} by up to {most}"
        f" principal components each, which keep {np.mean(shares):.0%} of the variance on average.",
    )
