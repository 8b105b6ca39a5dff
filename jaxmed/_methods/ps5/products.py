"""PS5 on a study with products, whose terms are alpha_j beta_j and alpha_j delta_j.

All of them are zero just if no mediator carries the effect under either arm.
"""

from dataclasses import replace

import numpy as np

from jaxmed._methods.ps5.aggregation import global_test, mediator_columns, with_splits
from jaxmed._methods.ps5.second_half import Analysis
from jaxmed._methods.ps5.split_tests import SplitFits
from jaxmed._models.columns import tested_columns
from jaxmed._models.varying.arms import arms_of
from jaxmed._models.varying.surface import Surface
from jaxmed._numerics.multiplicity import bonferroni
from jaxmed._results.findings import Findings


def with_split_tests(
    found: Findings, surface: Surface, analysis: Analysis, fits: SplitFits
) -> Findings:
    """The estimates stay those of all samples. A mediator has the best test of its columns."""
    places, columns = surface.products.columns, mediator_columns(fits, analysis)

    def best(values: np.ndarray) -> np.ndarray:
        term_values = values[places]
        return np.where(places >= 0, term_values, np.inf).min(axis=0)

    log_p = bonferroni(best(columns["log10_p_value"]) * np.log(10), len(places))
    log_fwer, log_q = (
        np.maximum(best(np.log(columns[name])), log_p) for name in ("p_fwer", "q_value")
    )
    tests = tested_columns(log_p, log_fwer, log_q, analysis.settings.fdr)
    tests["selection_frequency"] = -best(-columns["selection_frequency"])

    # A split's indirect effect is the average over both arms.
    point = arms_of(surface.products.study, analysis.index).points.mean(axis=0)
    factors = np.zeros(len(surface.scales))
    for factor, own in zip(point, places, strict=True):
        factors[own[own >= 0]] = factor * surface.alphas[0, analysis.index, own >= 0]
    averaged = analysis._replace(
        exposure=analysis.exposure._replace(alpha=factors / surface.scales)
    )
    effects, splits = with_splits(dict(found.effects), fits, averaged)
    log_p_value, is_bound = global_test(fits, analysis)
    return replace(
        found,
        effects=effects,
        mediators={**found.mediators, **tests},
        diagnostics=splits,
        log_p=log_p_value,
        p_value_is_bound=is_bound,
    )
