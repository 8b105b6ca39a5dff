"""Each rule of the defaults switched off, on a design that it exists for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import jaxmed
from calibration.designs import (
    bystanders,
    dense_betas,
    skewed_modules,
    two_factors,
    ungrouped,
    wide_ewas,
)
from jaxmed import simulate
from jaxmed._methods.ps5.rules import Rules
from jaxmed._models.orthogonal import estimator as mediation
from jaxmed._models.orthogonal import neighbourhoods
from jaxmed._models.rules import ESTIMATOR
from jaxmed._models.selection.rules import guarded_bic_rule, plain_bic_rule
from jaxmed._numerics import variances


def _patch(name: str, value: object):
    """A constant of the estimator, or anything else by its path within jaxmed."""
    if name in vars(ESTIMATOR):
        return patch.dict(vars(ESTIMATOR), {name: value})
    return patch(f"jaxmed.{name}", value)


class Ablation(NamedTuple):
    method: str
    design: str
    measure: str
    replacements: dict[str, object]

    def without(self, rule: str) -> Callable:
        def analyse(**arguments):
            patches = [_patch(*replacement) for replacement in self.replacements.items()]
            try:
                for one in patches:
                    one.start()
                return getattr(jaxmed, self.method)(**arguments)
            finally:
                patch.stopall()

        analyse.__qualname__ = f"{self.method} without {rule}"
        return analyse


def _plain_bic(study):
    rule, largest = guarded_bic_rule(study), plain_bic_rule(study).max_size
    return rule._replace(
        free_size=0, plain_size=largest, search_size=largest, max_size=largest, lambda_ratio=0.05
    )


def _no_neighbours(*arguments):
    found = neighbourhoods.find_neighbours(*arguments)
    return found._replace(correlations=found.correlations * (np.arange(neighbourhoods.SLOTS) == 0))


def _fitted_only(*arguments, product=mediation.indirect_product):
    return product(*arguments[:-1], 0.0)


def _robust_only(classical, robust, df, typical):
    return variances.cautious_variance(0 * np.asarray(classical), robust, df, typical)


DESIGNS = {
    "weak": simulate.weak,
    "ewas": simulate.ewas,
    "neighbours_null": simulate.neighbours_null,
    "rare_exposure_null": simulate.rare_exposure_null,
    "bystanders": bystanders,
    "regions, none active": partial(ungrouped, n_active=0),
    "dense_betas": dense_betas,
    "skewed_modules": skewed_modules,
    "two_factors": two_factors,
    "ewas, wide": wide_ewas,
    "paper, pairs": partial(simulate.ps5_power, n_active=10, correlation="pairs", alpha=0.08),
}
ABLATIONS = {
    "neighbours": Ablation(
        "mediate",
        "neighbours_null",
        "coverage_indirect",
        {"_models.orthogonal.layer.find_neighbours": _no_neighbours},
    ),
    "factors": Ablation("mediate", "two_factors", "coverage_indirect", {"edge_multiple": np.inf}),
    "taking part of a small correction": Ablation(
        "mediate", "weak", "sensitivity", {"least_correction_share": 1.0}
    ),
    "the full correction among dense betas": Ablation(
        "mediate", "bystanders", "fdr", {"dense_level": -1}
    ),
    "the full correction among close neighbours": Ablation(
        "mediate",
        "regions, none active",
        "fdr",
        {"_models.orthogonal.estimator.share_against_stand_ins": lambda _: 0},
    ),
    "the allowance for later predictors": Ablation(
        "mediate",
        "skewed_modules",
        "fdr",
        {"_models.orthogonal.estimator.selection_optimism": lambda *_: 1},
    ),
    "the limit on doubtful alphas": Ablation(
        "mediate", "ewas", "width", {"doubtful_variance": np.inf}
    ),
    "the lower limit among very many": Ablation(
        "mediate", "ewas, wide", "width", {"full_allowance_up_to": np.inf}
    ),
    "the variance of unfitted betas": Ablation(
        "mediate",
        "dense_betas",
        "coverage_indirect",
        {"_models.orthogonal.estimator.indirect_product": _fitted_only},
    ),
    "the classical floor under robust errors": Ablation(
        "mediate", "rare_exposure_null", "fdr", {"_models.marginal.cautious_variance": _robust_only}
    ),
    "PS5: fitting both twins": Ablation(
        "ps5",
        "paper, pairs",
        "rejection",
        {"_methods.ps5.method.with_twins": lambda columns, sizes, *_: (columns, sizes)},
    ),
    "PS5: counting twins as one term": Ablation(
        "ps5",
        "paper, pairs",
        "rejection",
        {"_methods.ps5.split_tests.twin_slots": lambda columns, *_: np.indices(columns.shape)[1]},
    ),
    "PS5: the 0.35 quantile": Ablation(
        "ps5", "weak", "rejection", {"_methods.ps5.method.DEFAULT": Rules(agreeing_share=0.5)}
    ),
    "PS5: the altered BIC": Ablation(
        "ps5", "weak", "rejection", {"_methods.ps5.method.guarded_bic_rule": _plain_bic}
    ),
}
