"""The findings of a study whose exposure changes its mediators' effects."""

from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._models.columns import Columns, evidence_columns, joint_columns, path_p_values
from jaxmed._models.orthogonal.confounding import covariate_strengths, fragility
from jaxmed._models.orthogonal.estimator import Mediation
from jaxmed._models.orthogonal.groups import known_groups
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.safeguards import cohort_notes
from jaxmed._models.varying import arms as effects
from jaxmed._models.varying.detection import interaction_log_p, product_log_p
from jaxmed._models.varying.estimate import interval, with_variance
from jaxmed._models.varying.products import Products, most_promising, with_products
from jaxmed._models.varying.surface import FurtherSums, Surface
from jaxmed._numerics.intervals import critical_value
from jaxmed._numerics.multiplicity import bonferroni, false_discovery
from jaxmed._numerics.variances import product_variance
from jaxmed._results.findings import Findings
from jaxmed._results.sensitivity import MOST_SENSITIVITY_ROWS
from jaxmed._runtime.wording import count
from jaxmed._study.study import Study
from jaxmed.errors import InputError

Interaction = Literal["auto"] | bool
ARMS = ("unexposed", "exposed")


class Options(NamedTuple):
    """`jaxmed.mediate` documents each of these."""

    interaction: Interaction
    controlled_at: effects.ControlledAt
    fdr: float
    confidence: float


class Detection(NamedTuple):
    """From the model without interactions."""

    each: list[Mediation]
    log_p: np.ndarray  # (E,) of no interaction with each exposure
    of_products: list[np.ndarray]  # (p,) for each
    is_modelled: bool

    @property
    def study(self) -> Study:
        return self.each[0].layer.residualised.study

    def promising(self, log_p: list[np.ndarray], first: np.ndarray) -> np.ndarray:
        """The mediators that get products."""
        log_p = [*log_p, *self.of_products, *(one.exposure.log_p for one in self.each)]
        return most_promising(log_p, np.union1d(self.each[0].layer.predictors.columns, first))


def detect(each: list[Mediation], options: Options) -> Detection:
    study, interaction = each[0].layer.residualised.study, options.interaction
    exposures = study.exposures
    if options.controlled_at is not None and interaction is not True:
        raise InputError("controlled_at needs interaction=True (--interaction).")
    scores = [product_log_p(one, exposures[one.index].values) for one in each]
    log_p = np.array([interaction_log_p(one, *own) for one, own in zip(each, scores, strict=True)])
    is_clear = bonferroni(log_p, len(each)).min() <= np.log(ESTIMATOR.interaction_level)
    is_modelled = bool(is_clear) if interaction == "auto" else interaction is True
    return Detection(each, log_p, [own for own, _ in scores], is_modelled)


def exposure_products(
    detection: Detection, options: Options
) -> tuple[Products, np.ndarray, FurtherSums]:
    """Also each mediator's controlled value less its mean, and the sums for direct effects."""
    study, controlled = (
        detection.study,
        effects.controlled_values(detection.study, options.controlled_at),
    )
    named = np.flatnonzero(~np.isnan(controlled) & isinstance(options.controlled_at, Mapping))
    modifiers = {one.name: one.values for one in study.exposures}
    products = with_products(detection.each[0].layer, modifiers, detection.promising([], named), [])
    offsets = np.nan_to_num(controlled - products.means)
    return products, offsets, partial(effects.direct_sums, products, offsets)


def _product_columns(
    first: np.ndarray, second: np.ndarray, critical: float, names: tuple[str, str, str]
) -> Columns:
    """Of two independent estimates. Each is (2, p), with its standard errors."""
    estimate = first[0] * second[0] + 0.0
    margin = critical * np.sqrt(product_variance(*first, *second))
    return dict(zip(names, (estimate, estimate - margin, estimate + margin), strict=True))


def _named(name: str) -> tuple[str, str, str]:
    return name, f"{name}_lower", f"{name}_upper"


class _OfExposure(NamedTuple):
    surface: Surface
    index: int  # type: ignore[assignment]
    arms: effects.Arms
    options: Options

    @property
    def critical(self) -> float:
        found = self.surface.each[self.index]
        return float(
            critical_value(self.options.confidence, min(found.betas.df, found.exposure.df))
        )

    def at(self, point: np.ndarray) -> np.ndarray:
        """(2, p) the betas and their standard errors; NaN for a mediator without its own."""
        betas = self.surface.betas(point)
        return np.where(np.isfinite(betas.se), [betas.estimate, betas.se], np.nan)

    @property
    def log_p(self) -> np.ndarray:
        """(2, p) of each alpha, and of its beta in either arm."""
        surface = self.surface
        of_arms = np.min([surface.betas(point).log_p for point in self.arms.points], axis=0)
        of_alphas = surface.each[self.index].exposure.log_p[: len(of_arms)]
        return np.stack([of_alphas, bonferroni(of_arms, len(ARMS))]) * surface.is_known

    def mediator_columns(self) -> Columns:
        alpha, beta = self.surface.alphas[:, self.index], self.at(self.arms.points.mean(axis=0))
        known, log_p = np.where(self.surface.is_known, 1, np.nan), self.log_p
        columns = _product_columns(alpha, beta, self.critical, ("contribution", "lower", "upper"))
        for arm, point in zip(ARMS[::-1], self.arms.points[::-1], strict=True):
            names = _named(f"contribution_{arm}")
            columns |= _product_columns(alpha, self.at(point), self.critical, names)
        tests = joint_columns(log_p, self.options.fdr)
        return {
            **columns,
            **dict(zip(("alpha", "alpha_se", "beta", "beta_se"), [*alpha, *beta], strict=True)),
            **path_p_values(
                self.surface.each[self.index].exposure.log_p[: len(known)], log_p[1] * known
            ),
            **{name: own if own.dtype == bool else own * known for name, own in tests.items()},
        }

    def interaction_table(self, offsets: np.ndarray, names: pd.Index) -> pd.DataFrame:
        surface, study = self.surface, self.surface.products.study
        point = np.eye(1 + len(surface.each))[1 + self.index]
        (alphas, errors), delta, start = surface.alphas, self.at(point), self.arms.points[0, 1:]
        of_mean = surface.scales[: len(names)] ** 2 / study.n_samples
        gap = np.stack([start @ alphas - offsets, np.sqrt(start**2 @ errors**2 + of_mean)])
        change = surface.alphas[:, self.index] * self.arms.length
        has_product = ~np.isnan(delta[0])
        tests = evidence_columns(surface.betas(point).log_p[has_product], self.options.fdr)
        table = {
            "interaction": delta[0],
            "interaction_se": delta[1],
            **_product_columns(gap, delta, self.critical, _named("reference_interaction")),
            **_product_columns(change, delta, self.critical, _named("mediated_interaction")),
        }
        rows = pd.DataFrame(table, names.rename("mediator"))[has_product]
        return rows.assign(**{name: tests[name] for name in ("p_value", "q_value", "selected")})

    def group_table(self, study: Study) -> pd.DataFrame:
        groups, found, rows, log_p = study.groups, self.surface.each[self.index], [], []
        assert groups is not None
        change = np.eye(len(self.surface.each))[self.index]
        for members in groups.members:
            unexposed, exposed = each = self.surface.through(members, change, self.arms.points)
            mean = interval(found, 0.5 * (unexposed + exposed), self.options.confidence)
            rows.append([*mean, exposed.value, unexposed.value])
            log_p.append(min(with_variance(found, one).log_p for one in each))
        names = ("contribution", "lower", "upper", "contribution_exposed", "contribution_unexposed")
        columns = dict(zip(names, np.transpose(rows), strict=True))
        either = bonferroni(np.array(log_p), len(ARMS))
        return known_groups(groups, self.surface.is_known, columns, either, self.options.fdr)


def _notes(study: Study, own: _OfExposure, is_by_test: bool) -> list[str]:
    exposure, places = study.exposures[own.index], own.surface.products.columns
    why = "A test found that the" if is_by_test else "The model allows that the"
    notes = [
        f"{why} exposure changes the mediators' effects, so each effect is given under both arms."
        " The rows indirect and direct, and each contribution, are the averages of the two."
    ]
    if exposure.span is None:
        notes.append(
            f"Unexposed and exposed mean that {exposure.name!r} is {own.arms.values[0]:.4g} and"
            f" {own.arms.values[1]:.4g}, one standard deviation to either side of its mean."
        )
    held = "their means" if own.options.controlled_at is None else "the values of controlled_at"
    notes.append(f"The controlled direct effect holds the mediators at {held}.")
    if n_without := int(np.sum(places[1 + own.index] < 0)):
        notes.append(
            f"No interaction was estimated for {count(n_without, 'mediator')}: those that do not"
            " vary in one arm, and of very many those with the least evidence of any effect."
        )
    return notes


def interaction_findings(
    detection: Detection, surface: Surface, offsets: np.ndarray, options: Options, index: int
) -> Findings:
    """The global test is Simes', of the strongest mediator and of each arm's indirect effect."""
    study, found, without = detection.study, surface.each[index], detection.each[index]
    own = _OfExposure(surface, index, effects.arms_of(study, index), options)
    parts, middle = effects.decompose(surface, index, own.arms), own.arms.points.mean(axis=0)
    columns, log_p = own.mediator_columns(), own.log_p
    tests = {"strongest": np.log(np.nanmin(columns["q_value"], initial=1))}
    if study.n_mediators > 1 and not surface.layer.hides_exposure[index]:
        change = np.eye(len(surface.each))[index]
        for arm, point in zip(ARMS, own.arms.points, strict=True):
            tests[f"indirect_{arm}"] = with_variance(found, surface.shift(change, point)).log_p
    top = np.argsort(log_p.max(axis=0))[:MOST_SENSITIVITY_ROWS]
    top, weights = top[surface.is_known[top]], (parts.unexposed + parts.exposed).on_errors / 2
    lengths = surface.squared_lengths(middle)[top]
    tables = {
        "four_way": effects.four_way_table(surface, index, parts, options.confidence),
        "interactions": own.interaction_table(offsets, study.mediator_names),
        "fragility": fragility(surface.layer, index, weights / surface.unit, 1.0, top, lengths),
        "covariates": covariate_strengths(without.layer, index, without.weights),
    }
    if study.groups is not None:
        tables["groups"] = own.group_table(study)
    return Findings(
        effects.effect_rows(surface, index, own.arms, parts, options.confidence),
        columns,
        found.diagnostics(tests),
        log_p=false_discovery(np.array([*tests.values()]), len(tests), any_dependence=False).min(),
        tables=tables,
        notes=[
            *_notes(study, own, options.interaction == "auto"),
            *without.layer.notes,
            *found.notes,
            *cohort_notes(study),
        ],
        warnings=found.warnings,
    )
