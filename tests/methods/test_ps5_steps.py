"""Single steps of PS5 against ncvreg, PS5Med and their definitions."""

import numpy as np
import pytest

from jaxmed._methods.ps5.partial_sums import Normals
from jaxmed._methods.ps5.rules import PUBLISHED, Settings
from jaxmed._methods.ps5.second_half import Analysis
from jaxmed._methods.ps5.split_tests import fit_splits
from jaxmed._models.marginal import exposure_effects
from jaxmed._models.residualised import residualise_study
from jaxmed._models.selection import rounds
from jaxmed._models.selection.rounds import Plan
from jaxmed._models.selection.rules import guarded_bic_rule, plain_bic_rule
from jaxmed._models.selection.search import select
from jaxmed._models.subsets import Split, draw_split
from jaxmed._runtime.records import take_rows
from tests import reference_study as reference

DRAWS = 200_000
pytestmark = [pytest.mark.usefixtures("precision"), pytest.mark.slow]


BOTH_SOLVERS = pytest.mark.parametrize("vectorised", [False, True])


def as_dense(selections):
    coefficients = np.zeros((len(selections.sizes), 400))
    splits = np.arange(len(coefficients))[:, None]
    np.add.at(coefficients, (splits, selections.columns), selections.coefficients)
    return coefficients


@BOTH_SOLVERS
def test_working_sets_find_ncvregs_least_bic(vectorised):
    stored = reference.stored("penalized-path/gaussian_mcp.json")
    is_first = reference.samples()["half"].to_numpy() == 1
    split = Split(np.flatnonzero(is_first), np.flatnonzero(~is_first))
    sizes = np.array([len(entry) for entry in stored["coefficients"]])
    end = np.argmax(sizes > 16)
    best = np.argmin(stored["bic"][:end])

    rule = plain_bic_rule(reference.study())._replace(max_size=16, tolerance=1e-10)
    study = residualise_study(reference.study(), np.float64)
    plan = Plan(32, 8, 8, "mcp", vectorised)
    chosen = select(study, [split.selection_rows], rule, plan, lanes=1)

    _, _, scales, outcome_scale = reference.scaled_half(split.selection_rows)
    assert chosen.lambdas[0] * outcome_scale == pytest.approx(stored["lambda"][best], rel=1e-8)
    expected = reference.dense(stored["coefficients"][best])
    np.testing.assert_allclose(as_dense(chosen)[0] * outcome_scale / scales, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("as_published", "plan"), [(True, Plan(64, 8, 8, "mcp")), (False, Plan(32, 48, 2, "mcp"))]
)
@BOTH_SOLVERS
def test_choice_is_optimal_for_all_columns_when_the_working_set_overflows(
    vectorised, as_published, plan, monkeypatch
):
    plan = plan._replace(vectorised=vectorised)
    widths, advance = set(), rounds.advance_search

    def note_width(*args, plan):
        widths.add(plan.width)
        return advance(*args, plan=plan)

    monkeypatch.setattr(rounds, "advance_search", note_width)
    splits = [draw_split(reference.study(), 0, index) for index in range(6)]
    rule = (plain_bic_rule if as_published else guarded_bic_rule)(reference.study())
    halves = [split.selection_rows for split in splits]
    chosen = select(residualise_study(reference.study()), halves, rule, plan, lanes=8)

    assert max(widths) > plan.width
    assert chosen.converged.all()
    for split, coefficients, lambda_ in zip(splits, as_dense(chosen), chosen.lambdas, strict=True):
        matrix, outcome, _, _ = reference.scaled_half(split.selection_rows)
        gradient = matrix.T @ (outcome - matrix @ coefficients) / 150
        active = coefficients != 0
        slope = np.sign(coefficients) * np.maximum(lambda_ - np.abs(coefficients) / 3, 0)
        slack = 2 * max(rule.tolerance, rule.relative_tolerance * lambda_)
        assert active.any()
        assert np.abs(gradient[~active]).max() <= lambda_ + slack
        np.testing.assert_allclose(gradient[active], slope[active], atol=slack)


@pytest.mark.parametrize("name", ["m18_m60", "m1_m60", "all"])
def test_second_half_matches_ps5med(name):
    stored = reference.stored(f"ps5/one_split_{name}.json")
    expected = {key: [row[key] for row in stored["mediators"]] for key in stored["mediators"][0]}
    columns = reference.mediators().columns.get_indexer(expected["name"])
    held_out = np.flatnonzero(~reference.samples().index.isin(stored["selection_half"]))
    study = residualise_study(reference.study())
    settings = Settings(1, DRAWS, 2.0, "mcp", "quantile", 0.05, 0.95, 0)
    analysis = Analysis(study, 0, exposure_effects(study, 0, robust=False), settings, PUBLISHED)
    sizes = np.array([len(columns)])
    (fits,) = fit_splits([analysis], Normals(settings), [held_out], columns[None], sizes)
    fit = take_rows(fits, 0)

    scales, outcome = study.mediator_fits.scale[columns], study.outcome_fit
    close = {"atol": 1e-10, "rtol": 0}
    np.testing.assert_allclose(
        analysis.exposure.alpha[columns] * scales, expected["alpha"], **close
    )
    np.testing.assert_allclose(
        fit.beta[fit.tested] * outcome.scale / scales, expected["beta"], **close
    )
    effects = fit.published.effects
    np.testing.assert_allclose(effects.indirect * outcome.scale, stored["indirect"], **close)
    share = effects.indirect / (outcome.slope[0] + effects.total)
    np.testing.assert_allclose(share, stored["percent_mediated"] / 100, **close)

    p = np.exp(np.append(fit.mediator_log_p[fit.tested], fit.log_p))
    # PS5Med centres its draws at their own mean. That error counts most for a large p-value, whose
    # threshold lies on the peak of a product's density.
    error = (5 * np.sqrt(p * (1 - p)) + 4 * p) / np.sqrt(DRAWS) + 2 / DRAWS
    assert np.all(np.abs(p - [*expected["p"], stored["global_p"]]) <= error)
    assert p.min() > 0


def test_the_plan_for_large_studies_selects_as_the_exact_one_does():
    study = reference.study()
    residualised, rule = residualise_study(study), guarded_bic_rule(study)
    halves = [draw_split(study, 0, index).selection_rows for index in range(8)]
    plans = Plan(128, 8, 8, "mcp"), Plan(128, 48, 1, "mcp", has_half_scales=False)
    expected, actual = (
        as_dense(select(residualised, halves, rule, plan, lanes=8)) != 0 for plan in plans
    )
    assert np.sum(actual & expected) >= 0.9 * np.sum(actual | expected) > 0
