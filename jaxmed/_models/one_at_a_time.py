"""Classical mediation analysis of each mediator on its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._models import marginal
from jaxmed._models.bootstrap import Bootstrap
from jaxmed._models.columns import (
    Columns,
    evidence_columns,
    path_columns,
    path_p_values,
    quantities,
)
from jaxmed._models.likelihood_links import likelihood_links
from jaxmed._models.orthogonal.estimator import estimate_mediation
from jaxmed._models.orthogonal.layer import RATIOS
from jaxmed._models.orthogonal.plain import plain_total
from jaxmed._models.residualised import Residualised, for_estimation, residualise_study
from jaxmed._models.safeguards import cohort_notes
from jaxmed._models.sizes import FEWEST_EVENTS, require_spare_rows
from jaxmed._numerics import intervals
from jaxmed._numerics.tails import normal_log_p
from jaxmed._results.findings import Findings
from jaxmed._results.sensitivity import MOST_SENSITIVITY_ROWS, WHOLE
from jaxmed._runtime.blocks import steps
from jaxmed._runtime.progress import progress_bar
from jaxmed._runtime.wording import listing
from jaxmed._study.study import Study
from jaxmed.errors import InputError

HYPOTHESIS = (
    "Each mediator is tested on its own. One that only correlates with a cause of the outcome"
    " counts as linked to it, and contributions overlap, so they do not sum to an indirect effect."
)
SCALE_NOTE = (
    "Betas and contributions are log {}, given that mediator alone. The p-values of the betas are"
    " those of score tests."
)
NO_MAXIMUM = "These predict the outcome perfectly in some samples, and have no finite beta: {}."
Test = Literal["joint", "sobel", "quasi_bayesian", "bootstrap", "bca"]
BLOCK = 2048


class OneAtATime(NamedTuple):
    """In residual units."""

    residualised: Residualised
    exposure: marginal.ExposureEffects
    links: marginal.Links
    robust: bool

    @property
    def product_variance(self) -> np.ndarray:
        alpha, beta = self.exposure.alpha, self.links.beta
        return (alpha * self.links.se) ** 2 + (self.exposure.se * beta) ** 2

    @property
    def direct_variance(self) -> np.ndarray:
        """The slope's variance with the noise that the mediator leaves, plus alpha^2 var(beta)."""
        df, squares = self.residualised.df, 1 - self.links.beta**2
        from_slope = (
            marginal.total_variance(self.residualised, self.robust) * squares * df / (df - 1)
        )
        return from_slope + (self.exposure.alpha * self.links.se) ** 2

    def _effects(self, confidence: float, df: float) -> dict[str, intervals.Interval]:
        """Only a lone mediator's contribution is an indirect effect."""
        residualised, unit = self.residualised, float(self.residualised.outcome_fit.scale)
        is_alone = residualised.study.n_mediators == 1
        if residualised.study.events is not None:
            if is_alone:
                return estimate_mediation(residualised)[0].effects(confidence)
            return intervals.without_intervals(
                np.nan, np.nan, plain_total(residualised, confidence)
            )
        total = marginal.total_effect(residualised, self.robust, confidence)
        if not is_alone:
            return intervals.without_intervals(np.nan, np.nan, total)
        of_total = marginal.total_variance(residualised, self.robust)
        variances = np.hstack([self.product_variance, self.direct_variance, of_total]) * unit**2
        indirect = self.exposure.alpha[0] * self.links.beta[0] * unit
        return intervals.decomposition(indirect, total[0], variances, confidence, df)

    def findings(self, confidence: float) -> Findings:
        """All but the tests of the products."""
        residualised, unit = self.residualised, float(self.residualised.outcome_fit.scale)
        df = self.exposure.df if self.robust else np.inf
        margin = intervals.critical_value(confidence, df) * np.sqrt(self.product_variance)
        columns = path_columns(residualised, self.links.beta, margin)
        scales = np.asarray(residualised.mediator_fits.scale)
        columns |= {"alpha_se": self.exposure.se * scales, "beta_se": self.links.se * unit / scales}
        effects, notes = self._effects(confidence, df), []
        if (study := residualised.study).events is not None:
            notes = [SCALE_NOTE.format(RATIOS[study.family]), *cohort_notes(study)]
            if (lacking := study.mediator_names[np.isnan(self.links.beta)]).size:
                notes.append(NO_MAXIMUM.format(listing(lacking)))
        columns |= path_p_values(self.exposure.log_p, self.links.log_p)
        diagnostics = quantities({"df_alpha": self.exposure.df, "df_beta": residualised.df - 1})
        hypothesis = HYPOTHESIS * (len(margin) > 1)
        return Findings(effects, columns, diagnostics, notes=notes, hypothesis=hypothesis)


def one_at_a_time(study: Study, *, robust: bool, keep_matrix: bool = False) -> OneAtATime:
    if study.events is not None:
        require_spare_rows(study, "a test of each mediator", least_events=FEWEST_EVENTS // 2)
        residualised = for_estimation(study)
        exposure = marginal.exposure_effects(residualised, 0, robust)
        return OneAtATime(residualised, exposure, likelihood_links(residualised), robust)
    residualised = residualise_study(study, np.float32 if keep_matrix else None, with_links=True)
    exposure = marginal.exposure_effects(residualised, 0, robust)
    return OneAtATime(residualised, exposure, marginal.outcome_links(residualised, robust), robust)


def _quasi_bayesian(fits: OneAtATime, part: slice, normals: np.ndarray) -> list[np.ndarray]:
    """Draws of the contributions and direct effects."""
    alpha, beta, beta_se = fits.exposure.alpha[part], fits.links.beta[part], fits.links.se[part]
    drawn = beta + beta_se * normals[1]
    slope_se = np.sqrt(fits.direct_variance[part] - (alpha * beta_se) ** 2)
    direct = fits.exposure.total - alpha * drawn + slope_se * normals[2]
    return [(alpha + fits.exposure.se[part] * normals[0]) * drawn, direct]


def _resampled(fits: OneAtATime, part: slice, bootstrap: Bootstrap) -> list[np.ndarray]:
    block = fits.residualised.matrix[part.start : part.start + BLOCK]
    products, total = bootstrap.of(block, fits.exposure.alpha[part])
    return [products, total - products]


def _simulated(
    fits: OneAtATime, test: Test, n_draws: int, confidence: float, seed: int
) -> Iterator[np.ndarray]:
    """For each block: log p, and the ends of the contribution and the direct effect."""
    residualised, products = fits.residualised, fits.exposure.alpha * fits.links.beta
    normals = np.random.default_rng(seed).standard_normal((3, n_draws, 1))
    bootstrap = None if test == "quasi_bayesian" else Bootstrap(residualised, n_draws, seed)
    jackknife = (
        Bootstrap(residualised, residualised.study.n_samples, None) if test == "bca" else None
    )
    for part in steps(len(products), BLOCK):
        draws = (
            _resampled(fits, part, bootstrap) if bootstrap else _quasi_bayesian(fits, part, normals)
        )
        if jackknife:
            estimates = (products[part], fits.exposure.total - products[part])
            each = zip(draws, estimates, _resampled(fits, part, jackknife), strict=True)
            ends = [intervals.bca_interval(*values, confidence) for values in each]
        else:
            ends = [intervals.percentile_interval(values, confidence) for values in draws]
        yield np.vstack([intervals.sign_log_p(draws[0]), *ends])


def _fragility(fits: OneAtATime, columns: Columns, confidence: float) -> pd.DataFrame:
    """Imai, Keele and Yamamoto's (2010) terms, for the strongest mediators."""
    residualised, unit = fits.residualised, float(fits.residualised.outcome_fit.scale)
    top = np.argsort(columns["log10_p_value"])[:MOST_SENSITIVITY_ROWS]
    alpha, beta, n = fits.exposure.alpha[top], fits.links.beta[top], residualised.study.n_samples
    alpha_variance, beta_variance = fits.exposure.se[top] ** 2, fits.links.se[top] ** 2
    if not fits.robust:
        alpha_variance = np.full(len(top), n / (n - 1) / residualised.exposure_squares)
        beta_variance = (1 - beta**2) / (n - 1)
    variance = alpha**2 * beta_variance + beta**2 * alpha_variance
    # The outcome's error, in units of the mediator's. A likelihood has it in its information.
    noise = 1 - beta**2 if residualised.study.events is None else beta_variance * residualised.df
    table = {
        "reach": np.abs(alpha) * np.sqrt(noise) * unit,
        "alpha_noise": alpha_variance / alpha**2,
        "estimate": alpha * beta * unit,
        "margin": intervals.critical_value(confidence, np.inf) * np.sqrt(variance) * unit,
    }
    # Only a lone mediator's contribution is an indirect effect.
    whole = 1 if residualised.study.n_mediators == 1 else np.nan
    names = pd.Index([WHOLE, *residualised.study.mediator_names[top]], name="mediator")
    return pd.DataFrame({k: np.append(v[0] * whole, v) for k, v in table.items()}, names)


def _of_likelihood(study: Study, test: Test, fdr: float, confidence: float) -> Findings:
    if test not in ("joint", "sobel"):
        raise InputError(f"test={test!r} needs a continuous outcome. Use 'joint' or 'sobel'.")
    fits = one_at_a_time(study, robust=True)
    found, log_p = fits.findings(confidence), np.maximum(fits.exposure.log_p, fits.links.log_p)
    if test == "sobel":
        log_p = np.nan_to_num(
            normal_log_p(fits.exposure.alpha * fits.links.beta, fits.product_variance)
        )
    mediators = {**found.mediators, **(tests := evidence_columns(log_p, fdr))}
    return replace(
        found,
        mediators=mediators,
        log_p=log_p[0] if study.n_mediators == 1 else None,
        tables={"fragility": _fragility(fits, tests, confidence)},
    )


def analyse_each(
    study: Study,
    test: Test,
    robust: bool,
    n_draws: int,
    fdr: float,
    confidence: float,
    seed: int,
    progress: bool = False,
) -> Findings:
    if study.events is not None:
        return _of_likelihood(study, test, fdr, confidence)
    fits = one_at_a_time(study, robust=robust, keep_matrix=test in ("bootstrap", "bca"))
    found, unit = fits.findings(confidence), float(fits.residualised.outcome_fit.scale)
    columns, effects, notes = dict(found.mediators), dict(found.effects), []
    direct = effects["total"][0] - np.asarray(columns["contribution"])
    margin = (
        intervals.critical_value(confidence, fits.residualised.df - 1)
        * np.sqrt(fits.direct_variance)
        * unit
    )
    columns |= {"direct": direct, "direct_lower": direct - margin, "direct_upper": direct + margin}
    log_p, is_bound = np.maximum(fits.exposure.log_p, fits.links.log_p), False
    if test == "sobel":
        log_p = normal_log_p(fits.exposure.alpha * fits.links.beta, fits.product_variance)
    elif test != "joint":
        blocks = []
        with progress_bar("Mediators", study.n_mediators, enabled=progress) as report:
            for block in _simulated(fits, test, n_draws, confidence, seed):
                blocks.append(block)
                report(len(blocks) * BLOCK)
        log_p, *ends = np.hstack(blocks)
        ends = [end * unit for end in ends]
        columns |= dict(zip(("lower", "upper", "direct_lower", "direct_upper"), ends, strict=True))
        is_bound = log_p < np.log(3 / n_draws)
        if study.n_mediators == 1:
            effects["indirect"] = (effects["indirect"][0], ends[0][0], ends[1][0])
            effects["direct"] = (direct[0], ends[2][0], ends[3][0])
        elif 2 * study.n_mediators > fdr * n_draws:
            notes.append(
                f"{n_draws:,} draws give no p-value below {2 / (n_draws + 1):.2g}, so a lone"
                " mediator cannot pass the adjustment. Raise n_draws, or use the joint test."
            )
    tests = evidence_columns(log_p, fdr)
    tests["p_value_is_bound"] |= is_bound
    is_alone = study.n_mediators == 1
    return replace(
        found,
        effects=effects,
        mediators=columns | tests,
        log_p=log_p[0] if is_alone else None,
        p_value_is_bound=bool(is_alone and np.any(is_bound)),
        tables={"fragility": _fragility(fits, tests, confidence)},
        notes=notes,
    )
