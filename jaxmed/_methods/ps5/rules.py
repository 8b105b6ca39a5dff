"""PS5's settings, and the rules of its two forms."""

from typing import Literal, NamedTuple

from jaxmed._models.sizes import FEWEST_EVENTS, count_fixed_terms, informative_rows
from jaxmed._numerics.paths.penalized_path import Penalty
from jaxmed._study.study import Study
from jaxmed.errors import InputError

Aggregation = Literal["quantile", "adaptive"]
FdrMethod = Literal["bh", "by"]

LEAST_RESIDUAL_DF = 4


class Settings(NamedTuple):
    """`jaxmed.ps5` documents each of these."""

    n_splits: int
    n_draws: int
    gamma: float
    penalty: Penalty
    aggregation: Aggregation
    fdr: float
    confidence: float
    seed: int


class Rules(NamedTuple):
    """Every departure of the default from the paper. docs/calibration.md shows what each buys.

    Attributes
    ----------
    usual_splits
        The paper's R (section 3.3).
    fits_few_at_once
        With few mediators, one fit on all samples is exact and has twice the data.
    plain_bic
        Lambda in equation 3 has the least BIC on the whole path. With more mediators than samples
        that is the path's end, which leaves the second half no power. The default guards against
        it, as `guarded_bic_rule` does.
    orthogonal
        The betas of equation 1 are also adjusted for each mediator's neighbours and the factors, or
        a selected mediator would be credited with the effects of correlated ones that were left
        out. The overall effects come from all samples, since selection misses weak mediators.
    robust
        Errors are robust, with t tails, for unequal variances, rare exposures and small halves.
    twin_correlation
        Two mediators that are each other's closest, beyond this correlation, are fitted together
        and count as one T_j. A penalised path hides one of a pair, and fitting both splits one
        signal in two. Beyond 0.7, either explains about half of the other's variance.
    product_test
        A mediator's p-value is the tail of its product. The default takes the larger of the
        p-values of alpha and beta, which has more power.
    agreeing_share, least_splits_for_quantile
        The global p-value is this quantile over the splits. The default's was chosen by simulation.
        Among fewer splits it would come close to picking the luckiest, so the median is taken.
    adjusts_within_splits
        Bonferroni's and the FDR adjustment count only each split's selected mediators, which the
        other half chose. The paper adjusts for all mediators, after the median.
    fdr_method
        Benjamini and Hochberg's rule, or Benjamini and Yekutieli's more cautious one.
    """

    usual_splits: int = 50
    fits_few_at_once: bool = True
    plain_bic: bool = False
    orthogonal: bool = True
    robust: bool = True
    twin_correlation: float | None = 0.7
    product_test: bool = False
    agreeing_share: float = 0.35
    least_splits_for_quantile: int = 10
    adjusts_within_splits: bool = True
    fdr_method: FdrMethod = "bh"


DEFAULT = Rules()
PUBLISHED = Rules(
    fits_few_at_once=False,
    plain_bic=True,
    orthogonal=False,
    robust=False,
    twin_correlation=None,
    product_test=True,
    agreeing_share=0.5,
    adjusts_within_splits=False,
    fdr_method="by",
)


def require_enough_rows(study: Study, n_splits: int) -> None:
    fixed = count_fixed_terms(study)
    if n_splits:
        needed = 2 * (fixed + 2 * LEAST_RESIDUAL_DF)
        purpose, remedy = "split the samples in half", "Use fewer covariates"
    else:
        needed = fixed + study.n_mediators + LEAST_RESIDUAL_DF
        purpose = f"fit all {study.n_mediators:,} mediators at once (n_splits=0)"
        remedy = "Leave n_splits at its default to select among the mediators"
    if study.n_samples < needed:
        raise InputError(
            f"Too few rows: with {study.covariates.shape[1]} covariates, PS5 needs {needed:,}"
            f" samples to {purpose}, and the study has {study.n_samples:,}. {remedy}, or add"
            " samples."
        )
    needed = FEWEST_EVENTS if n_splits else max(FEWEST_EVENTS // 2, 2 * study.n_mediators)
    if study.events is not None and informative_rows(study) < needed:
        kind = {"cox": "events", "poisson": "counts above zero"}.get(
            study.family, "cases and as many controls"
        )
        raise InputError(
            f"Too few events: PS5 needs {needed:,} {kind} to {purpose}, and the study has only"
            f" {informative_rows(study):,}."
        )
