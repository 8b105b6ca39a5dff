"""The validated study, its mediators' groups and places, and the p-values that may stand for it."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._runtime.wording import listing, printable
from jaxmed._study.exposures import Exposure
from jaxmed._study.moderator import Moderator
from jaxmed._study.outcomes import Family
from jaxmed._study.sampling import Sampling
from jaxmed.errors import InputError


class Annotation(NamedTuple):
    """Both are indexed by the names of mediators."""

    groups: pd.Series | None = None  # a row for each group that a mediator is in
    places: pd.DataFrame | None = None  # some of chromosome, position, x, y and z
    loadings: pd.DataFrame | None = None  # of the components that replaced the groups' members

    def tables(self) -> dict[str, pd.DataFrame]:
        members = None if self.groups is None else self.groups.to_frame("group")
        named = {"members": members, "places": self.places, "group_loadings": self.loadings}
        return {name: table for name, table in named.items() if table is not None}


class Groups(NamedTuple):
    """`G` groups of analysed mediators, which may overlap. Memberships are sorted by group."""

    names: pd.Index  # (G,)
    columns: np.ndarray  # (m,) each membership's mediator
    owners: np.ndarray  # (m,) and its group

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.owners)

    @property
    def members(self) -> list[np.ndarray]:
        return np.split(self.columns, self.sizes.cumsum()[:-1])


def groups_among(groups: pd.Series, analysed: pd.Index) -> Groups:
    columns = analysed.get_indexer(groups.index)
    owners, names = pd.factorize(groups[columns >= 0])
    if not len(names):
        raise InputError("Every mediator that has a group was excluded. Leave groups out.")
    order = np.argsort(owners, kind="stable")
    return Groups(pd.Index(names, name="group"), columns[columns >= 0][order], owners[order])


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Aligned, finite arrays in the user's units: `n` samples, `p` analysed mediators.

    Attributes
    ----------
    exposures : one, or `e` that are adjusted for each other.
    outcome : (n,) float64
        Measurements; 1 for a case and 0 otherwise; counts; or times, where `event` is 1 unless
        censored.
    mediators : (n, p) float32 or float64, in any memory order
        May be the user's own array, so it is never written to. No column is constant, a copy of
        another, or explained by the exposure and covariates.
    covariates : (n, l) float64
        Of the outcome model. Without an intercept; of full rank with one and the exposures.
        The last `n_factors` were estimated from the mediators.
    mediator_covariates : (n, l') float64
        Of the mediator model: the same object as `covariates` unless given separately.
    alpha_se_inflation : (e, p) float64
        What a standard error of alpha, computed as if no cell were imputed, is multiplied by.
    exclusions : Series
        A row for every input mediator, in input order, indexed by name: why it is not analysed,
        or "" if it is.
    notes : what was dropped, imputed or encoded, and why.
    sample_ids : (n,) Index
        Samples with ids are sorted by id. Others keep their order and are numbered from 1.
    annotation : the mediators' groups and places, if any were given.
    entry, offset : (n,) float64
        When each sample comes under risk; and what is added to the log of its mean count.
    moderator : its columns are also among the covariates.
    denominators : (d, p) float64
        For each set of log ratios, the weights of the logarithms that were subtracted from its
        members; NaN outside the set.
    parents : (p,) where some columns are products with a mediator, each column's mediator.
    design : the facts that a result records.
    """

    exposures: tuple[Exposure, ...]
    outcome: np.ndarray
    event: np.ndarray | None
    family: Family
    sampling: Sampling
    mediators: np.ndarray
    covariates: np.ndarray
    mediator_covariates: np.ndarray
    alpha_se_inflation: np.ndarray
    exclusions: pd.Series
    n_factors: int
    outcome_name: str
    covariate_names: tuple[str, ...]
    notes: tuple[str, ...]
    sample_ids: pd.Index | None = None
    annotation: Annotation = field(default_factory=Annotation)
    entry: np.ndarray | None = None
    offset: np.ndarray | None = None
    moderator: Moderator | None = None
    denominators: np.ndarray | None = None
    parents: np.ndarray | None = None
    design: Mapping[str, Any] = field(default_factory=dict)

    @property
    def exposure(self) -> np.ndarray:
        """(n,) of the first exposure."""
        return self.exposures[0].values

    @property
    def events(self) -> np.ndarray | None:
        """(n,) 1 for each case, event or count above zero; None for a continuous outcome."""
        if self.family == "poisson":
            return np.sign(self.outcome)
        return self.outcome if self.family == "binomial" else self.event

    @property
    def is_matched(self) -> bool:
        return self.family == "binomial" and self.sampling.strata is not None

    @property
    def n_samples(self) -> int:
        return self.mediators.shape[0]

    @property
    def n_mediators(self) -> int:
        return self.mediators.shape[1]

    @property
    def mediator_names(self) -> pd.Index:
        """The names of the analysed mediators."""
        return self.exclusions.index[self.exclusions == ""]

    @property
    def groups(self) -> Groups | None:
        given = self.annotation.groups
        return None if given is None else groups_among(given, self.mediator_names)

    def describe(self, exposure: int) -> dict[str, Any]:
        """What a result records of the study, for one exposure."""
        return {
            "exposure": self.exposures[exposure].name,
            "family": self.family,
            "outcome": self.outcome_name,
            "covariates": list(self.covariate_names),
            "n_samples": self.n_samples,
            "n_mediators": self.n_mediators,
            "design": dict(self.design),
        }

    def with_one_exposure(self, index: int) -> "Study":
        """The same models, with the other exposures among the covariates."""
        others = [one.values for one in (*self.exposures[:index], *self.exposures[index + 1 :])]
        covariates = np.column_stack([*others, self.covariates])
        return replace(
            self,
            exposures=(self.exposures[index],),
            covariates=covariates,
            mediator_covariates=covariates,
            alpha_se_inflation=self.alpha_se_inflation[index : index + 1],
        )

    def summary(self) -> str:
        """What would be analysed, as text."""

        def spread(name: str, values: np.ndarray) -> str:
            return (
                f"{name} (mean {values.mean():.4g}, SD {values.std(ddof=1):.4g}, "
                f"from {values.min():.4g} to {values.max():.4g})"
            )

        names, groups = listing(self.mediator_names), self.groups
        lines = [
            ("Samples:    ", f"{self.n_samples:,}"),
            *(("Exposure:   ", spread(one.name, one.values)) for one in self.exposures),
            ("Outcome:    ", spread(self.outcome_name, self.outcome)),
            ("Covariates: ", ", ".join(self.covariate_names) or "none"),
            ("Mediators:  ", f"{self.n_mediators:,} of {len(self.exclusions):,}: {names}"),
            *(
                [("Groups:     ", f"{len(groups.names):,}: {listing(groups.names)}")]
                if groups
                else []
            ),
            *(("- ", note) for note in self.notes),
        ]
        return "\n".join(
            textwrap.fill(
                printable(text), 100, initial_indent=lead, subsequent_indent=" " * len(lead)
            )
            for lead, text in lines
        )

    def __repr__(self) -> str:
        return self.summary()


@dataclass(frozen=True, eq=False)
class Pairs:
    """`exclusions` and `notes` are as in a `Study`."""

    p_values: np.ndarray  # (2, p) of alpha and of beta
    exclusions: pd.Series
    notes: tuple[str, ...]

    @property
    def mediator_names(self) -> pd.Index:
        return self.exclusions.index[self.exclusions == ""]

    def describe(self, exposure: int) -> dict[str, Any]:
        names = {"exposure": "exposure", "family": None, "outcome": "outcome"}
        return {**names, "covariates": [], "n_samples": None, "n_mediators": self.p_values.shape[1]}
