"""Effects within the levels of a moderator, or at its values, and tests of their difference."""

from itertools import combinations

import numpy as np
import pandas as pd

from jaxmed._models.columns import evidence_columns
from jaxmed._models.residualised import for_estimation
from jaxmed._models.sizes import require_spare_rows
from jaxmed._models.varying.arms import arms_of
from jaxmed._models.varying.detection import centred, product_log_p
from jaxmed._models.varying.estimate import combination, interval, share_rows, with_variance
from jaxmed._models.varying.interaction import Detection
from jaxmed._models.varying.products import with_products
from jaxmed._models.varying.surface import Surface, fit_surface
from jaxmed._numerics.intervals import critical_value
from jaxmed._numerics.multiplicity import bonferroni
from jaxmed._numerics.tails import as_p_value, t_log_p
from jaxmed._numerics.variances import product_variance
from jaxmed._study.design import orthonormal_basis
from jaxmed._study.exposures import Exposure
from jaxmed._study.strata import within_strata
from jaxmed._study.study import Study
from jaxmed.errors import InputError

ENDS = ("estimate", "lower", "upper")


def _slope_products(study: Study, columns: dict[str, np.ndarray]) -> list[Exposure]:
    """Each exposure times each of the moderator's columns."""
    further = [
        Exposure(f"{one.name} x {name}", "", centred(study, one.values) * centred(study, own), None)
        for one in study.exposures
        for name, own in columns.items()
    ]
    terms = np.column_stack(
        [study.covariates, *(one.values for one in (*study.exposures, *further))]
    )
    _, kept = orthonormal_basis(list(within_strata(terms, study.sampling.strata).T), len(terms))
    for at, one in enumerate(further, terms.shape[1] - len(further)):
        if at not in kept:
            raise InputError(
                f"The term {one.name!r} is explained by the exposure and covariates. The exposure"
                " must vary within every level of the moderator, and their product must not be"
                " a covariate."
            )
    return further


def fit_moderation(detection: Detection) -> Surface:
    """Both the alphas and the betas vary with the moderator, and the betas with any interaction."""
    study, first = detection.study, detection.each[0]
    assert study.moderator is not None
    modifiers = dict(study.moderator.columns)
    scores = [product_log_p(first, own)[0] for own in modifiers.values()]
    further = _slope_products(study, modifiers)
    if detection.is_modelled:
        modifiers |= {one.name: one.values for one in study.exposures}
    products = with_products(
        first.layer, modifiers, detection.promising(scores, np.empty(0, int)), further
    )
    require_spare_rows(products.study, "an analysis with a moderator", least_events=0)
    return fit_surface(products, for_estimation(products.study))


class Subgroups:
    """Of one exposure."""

    def __init__(self, study: Study, surface: Surface, index: int) -> None:
        moderator = study.moderator
        assert moderator is not None
        self.surface, self.found, self.names = surface, surface.each[index], study.mediator_names
        given, e = np.array(list(moderator.columns.values())), len(study.exposures)
        values = np.array(list(moderator.points.values())) - (given - centred(study, given))[:, 0]
        self.labels = pd.Index(list(moderator.points), name="moderator")
        # The factors of each slope, and of each kind of beta, in each subgroup.
        self.changes = np.zeros((len(values), len(surface.each)))
        self.changes[:, index] = 1
        self.changes[:, e + index * len(given) :][:, : len(given)] = values
        of_arms = arms_of(study, index).points.mean(axis=0)[1:]
        points = np.column_stack([np.ones(len(values)), values, np.tile(of_arms, (len(values), 1))])
        self.points = points[:, : len(surface.products.columns)]
        self.pairs = list(combinations(range(len(values)), 2))
        if moderator.name in moderator.columns:
            # All differences between the values of one number say much the same.
            self.pairs = [(int(values.argmin()), int(values.argmax()))]

    def effects(self, confidence: float) -> tuple[pd.DataFrame, float]:
        """Also the log p-value of the test that the indirect effect is the same in all."""
        surface, found = self.surface, self.found
        rows: dict = {}
        each = list(map(surface.indirect, self.changes, self.points))
        slopes = [surface.plain_slope(index) for index in range(len(surface.each))]
        for label, change, indirect in zip(self.labels, self.changes, each, strict=True):
            own = share_rows(found, indirect, combination(change, slopes), confidence)
            tested = {"indirect": indirect}
            if indirect is not each[0]:
                tested["indirect_difference"] = difference = indirect - each[0]
                own["indirect_difference"] = interval(found, difference, confidence)
            log_p = {name: with_variance(found, one).log_p for name, one in tested.items()}
            rows |= {
                (label, name): (*row, float(as_p_value(log_p.get(name, np.nan))))
                for name, row in own.items()
            }
        index = pd.MultiIndex.from_tuples(rows, names=["moderator", "effect"])
        table = pd.DataFrame(list(rows.values()), index, [*ENDS, "p_value"], dtype=float)
        least = min(with_variance(found, each[a] - each[b]).log_p for a, b in self.pairs)
        if surface.layer.hides_exposure.any():
            table.loc[index.get_level_values("effect") != "total"], least = np.nan, np.nan
        return table, float(bonferroni(np.array(least), len(self.pairs)))

    def _alpha_variance(self, factors: np.ndarray) -> np.ndarray:
        """(p,) of the alphas, summed with (F,) or (p, F) `factors`."""
        weights = np.asarray(self.surface.layer.residualised.slopes.weights)
        weights = weights / np.linalg.norm(weights, axis=1, keepdims=True)
        terms = factors * self.surface.alphas[1].T
        return np.vecdot(terms @ (weights @ weights.T), terms)

    def mediators(self, confidence: float, fdr: float) -> pd.DataFrame:
        """Of those that have products: each subgroup's contribution, and the test of equality."""
        surface, df = self.surface, min(self.found.betas.df, self.found.exposure.df)
        alphas, betas = self.changes @ surface.alphas[0], list(map(surface.betas, self.points))
        contributions, table = alphas * [one.estimate for one in betas], {}
        kept = surface.is_known & (surface.products.columns[1:] >= 0).all(axis=0)
        for at, label in enumerate(self.labels):
            alpha_se = np.sqrt(self._alpha_variance(self.changes[at]))
            variance = product_variance(alphas[at], alpha_se, *betas[at][:2])
            margin = critical_value(confidence, df) * np.sqrt(variance)
            for name, sign in (("contribution", 0), ("lower", -1), ("upper", 1)):
                table[f"{name}[{label}]"] = contributions[at, kept] + sign * margin[kept]

        def log_p(a: int, b: int) -> np.ndarray:
            """Wald's, by the delta method."""
            of_betas = np.outer(alphas[a], self.points[a])
            of_betas -= np.outer(alphas[b], self.points[b])
            of_alphas = np.outer(betas[a].estimate, self.changes[a])
            of_alphas -= np.outer(betas[b].estimate, self.changes[b])
            variance = surface.betas(of_betas).se ** 2 + self._alpha_variance(of_alphas)
            return t_log_p((contributions[a] - contributions[b]) / np.sqrt(variance), df)[kept]

        least = np.min([log_p(*pair) for pair in self.pairs], axis=0)
        tests = evidence_columns(bonferroni(least, len(self.pairs)), fdr)
        table |= {name: tests[name] for name in ("p_value", "q_value", "selected")}
        return pd.DataFrame(table, self.names[kept].rename("mediator"))
