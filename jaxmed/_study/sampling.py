"""How the samples were drawn: weights, clusters, strata, and cases chosen by design."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import count
from jaxmed._study.variables import Variable
from jaxmed.errors import InputError

FEWEST_CLUSTERS = 10


class Sampling(NamedTuple):
    """Each is None where it does not apply. Weights have mean 1."""

    weights: np.ndarray | None = None  # (n,) as the user gave them
    population_weights: np.ndarray | None = None  # (n,) those, and the case-control ratio undone
    clusters: np.ndarray | None = None  # (n,) numbered from 0, in the order of their labels
    prevalence: float | None = None
    strata: np.ndarray | None = None  # (n,) numbered from 0; for a binary outcome, matched sets


def kish_size(weights: np.ndarray) -> float:
    """The number of equal weights that carry as much information."""
    return float(weights.sum() ** 2 / np.sum(weights**2))


def _weights(variable: Variable) -> tuple[np.ndarray, str]:
    weights = np.asarray(variable.values)
    if weights.min() < 0:
        raise InputError(
            f"The weights {variable.name!r} have negative values, down to {weights.min():g}. "
            "A weight is the inverse of the chance of being sampled."
        )
    note = (
        f"Both models use the sampling weights {variable.name!r}, with an effective sample size of "
        f"{kish_size(weights):,.0f}."
    )
    return weights / weights.mean(), note


def _clusters(variable: Variable, mediator_rows: np.ndarray) -> tuple[np.ndarray, str]:
    values = pd.Categorical(variable.values)
    codes, sizes = values.codes.astype(np.int32), values.value_counts()
    if len(sizes) < FEWEST_CLUSTERS:
        raise InputError(
            f"{variable.name!r} has {count(len(sizes), 'cluster')}, and robust standard errors "
            f"need at least {FEWEST_CLUSTERS}. Give so few groups as a covariate instead."
        )
    if len(np.unique(mediator_rows)) < len(np.unique([mediator_rows, codes], axis=1).T):
        raise InputError(
            f"Samples with the same id are in different clusters of {variable.name!r}, so the id "
            "does not say whose mediators are whose. Give each sample its own id."
        )
    note = (
        f"Standard errors allow for {len(sizes):,} clusters of {variable.name!r}, with "
        f"{sizes.min():,} to {sizes.max():,} samples each."
    )
    return codes, note


def _with_strata(sampling: Sampling, variable: Variable, are_sets: bool) -> tuple[Sampling, str]:
    codes = pd.Categorical(variable.values).codes.astype(np.int32)
    named = f"{codes.max() + 1:,} {'matched sets' if are_sets else 'strata'} of {variable.name!r}"
    if are_sets:
        clusters = codes if sampling.clusters is None else sampling.clusters
        if np.unique([codes, clusters], axis=1).shape[1] > codes.max() + 1:
            raise InputError(f"Each of the {named} must lie within one cluster.")
        if clusters.max() + 1 < FEWEST_CLUSTERS:
            raise InputError(f"There are {named}, and at least {FEWEST_CLUSTERS} are needed.")
        sampling = sampling._replace(clusters=clusters)
    return sampling._replace(strata=codes), f"Both models compare samples within the {named}."


def describe_sampling(
    single: Mapping[str, Variable],
    prevalence: float | None,
    cases: np.ndarray | None,
    mediator_rows: np.ndarray,
) -> tuple[Sampling, list[str]]:
    """`cases` are those of a binary outcome. Samples may share one of `mediator_rows`."""
    sampling, notes = Sampling(prevalence=prevalence), []
    weights, clusters = single.get("weights"), single.get("clusters")
    if weights is not None:
        values, note = _weights(weights)
        sampling = sampling._replace(weights=values, population_weights=values)
        notes.append(note)
    if clusters is not None:
        codes, note = _clusters(clusters, mediator_rows)
        sampling = sampling._replace(clusters=codes)
        notes.append(note)
    if "strata" in single:
        sampling, note = _with_strata(sampling, single["strata"], cases is not None)
        notes.append(note)
    if prevalence is not None and cases is not None:
        share = np.average(cases, weights=sampling.weights)
        ratios = np.where(cases == 1, prevalence / share, (1 - prevalence) / (1 - share))
        given = 1 if sampling.weights is None else sampling.weights
        sampling = sampling._replace(population_weights=ratios * given)
        notes.append(
            f"Cases are {share:.1%} of the sample. The mediator model and the risks are weighted "
            f"to a population with {100 * prevalence:g}%."
        )
    return sampling, notes
