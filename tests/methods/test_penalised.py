"""Guo's method, HILMA and Pathway Lasso, and the lasso that they share."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmed
from jaxmed._methods.guo import scad_weights
from jaxmed._methods.hilma.directions import Directions
from jaxmed._methods.hilma.method import scaled_lasso_level
from jaxmed._methods.pathway_lasso.method import agreement, compute_sample_weights, follow_pathways
from jaxmed._methods.pathway_lasso.pathway import pair
from jaxmed._methods.pathway_lasso.warm_starts import compute_warm_starts
from jaxmed._models.residualised import residualise_study
from jaxmed._models.unadjusted import with_exposure
from jaxmed._numerics.paths.lasso import Lasso, all_rows, lambda_grid
from jaxmed._numerics.paths.plain_paths import Limits
from jaxmed._runtime.blocks import pad
from tests import reference_study as reference

pytestmark = pytest.mark.slow


def test_the_lasso_is_optimal_for_every_column_as_its_working_set_grows(precision):
    residualised = residualise_study(reference.study(), np.float64)
    matrix, outcome = np.asarray(residualised.matrix), np.asarray(residualised.outcome)
    lasso = Lasso(residualised.matrix, all_rows(300, 320), Limits(1e-9, 290))
    lambdas = lambda_grid(0.5, 0.02, 30)
    path = np.vstack(
        [fits.coefficients[0] for fits in lasso.follow(lasso.targets(outcome), lambdas)]
    )
    assert np.count_nonzero(path[-1]) > 128
    gradients = (outcome - path @ matrix) @ matrix.T / 300 / lambdas[:, None]
    assert np.abs(gradients).max() < 1 + 2e-4
    assert_allclose(gradients[path != 0], np.sign(path[path != 0]), atol=1e-5)


def test_guo_matches_the_authors_code():
    stored = reference.stored("guo/absolute_value_fix.json")
    result = jaxmed.guo(reference.study(), lambdas=stored["lambda_grid"], as_published=True)
    assert reference.found(result) == stored["selected"]
    assert reference.number(result, "lambda") == pytest.approx(stored["lambda"])
    per_sd = (result.mediators["beta"] * reference.deviations()[1])[stored["selected"]]
    assert_allclose(per_sd, stored["refit_beta"], 1e-8)
    for name in ("indirect", "direct"):
        assert_allclose(result.effects.at[name, "estimate"], stored[name], 1e-8)
        # Their code does not count the intercept.
        se = reference.standard_error(result, name) * np.sqrt(288 / 289)
        assert_allclose(se, stored[f"se_{name}"], 1e-6 if name == "direct" else 1e-4)
    assert_allclose(
        reference.number(result, "direct_statistic") * 289 / 288, stored["f_type"], 1e-6
    )


def test_guo_s_test_with_a_second_selection():
    grid = reference.stored("guo/absolute_value_fix.json")["lambda_grid"]
    result = jaxmed.guo(reference.study(), lambdas=grid, reselect=True, as_published=True)
    expected = reference.stored("guo/reselected_null.json")["f_type"]
    assert_allclose(reference.number(result, "direct_statistic") * 297 / 296, expected, 1e-5)


def test_guo_s_penalised_fit_with_their_solver_s_rescaling(precision):
    stored = reference.stored("guo/absolute_value_fix.json")
    residualised = residualise_study(reference.study())
    spreads = (residualised.mediator_fits.scale / reference.deviations()[1]).to_numpy()
    lasso, weights = Lasso(residualised.matrix, all_rows(300, 320), Limits(1e-6, 290)), np.ones(400)
    targets = lasso.targets(np.asarray(residualised.outcome) * residualised.outcome_fit.scale)
    for _ in range(2):
        penalties = stored["lambda"] * weights * 403 / weights.sum() * np.sqrt(299 / 300) / spreads
        beta = lasso.solve(targets, pad(penalties, 512)[None]).coefficients[0, 0, :400] / spreads
        weights = scad_weights(beta, stored["lambda"])
    assert_allclose(beta, stored["penalized_coef"][:400], atol=1e-3)


@cache
def adjusted_beforehand():
    study = reference.study()
    design = np.column_stack([np.ones(300), study.covariates])
    values = np.column_stack([study.exposure, study.outcome, study.mediators])
    values = values - design @ np.linalg.lstsq(design, values)[0]
    return jaxmed.prepare(exposure=values[:, 0], outcome=values[:, 1], mediators=values[:, 2:])


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("aic", {"tau": "aic"}, 2e-4),
        ("fixed_tau", {"tau": 0.12}, 5e-4),
        ("default", {"tau": 1.0}, 2e-4),
        ("complete_fixed_tau", {"complete": True}, 5e-3),
    ],
)
def test_hilma_matches_freebird(name, options, tolerance):
    stored = reference.stored(f"hilma/{name}.json")
    result = jaxmed.hilma(adjusted_beforehand(), as_published=True, standardise=False, **options)
    assert reference.number(result, "sigma") == pytest.approx(stored["sigma1"], abs=2e-4)
    if name != "default":
        assert reference.number(result, "tau") == pytest.approx(stored["tau_solved"])
    for effect in ("indirect", "direct"):
        if stored[f"se_{effect}"]:
            found = result.effects.at[effect, "estimate"], reference.standard_error(result, effect)
            assert_allclose(found, [stored[effect], stored[f"se_{effect}"]], atol=tolerance)


def test_hilma_s_directions_solve_the_linear_program(precision):
    assert scaled_lasso_level(300, 401) == pytest.approx(0.14361, abs=1e-5)
    given = with_exposure(residualise_study(adjusted_beforehand(), np.float64))
    real = np.isin(np.arange(520), [*range(400), 519])
    solver, target = Directions(given.matrix, 300, 150), given.correlations * (np.arange(520) < 400)
    for stored in reference.stored("hilma/exact_lp.json"):
        bound = stored["tau"] / (given.scales[-1] * np.sqrt(299 / 300))
        found = solver.of_least_sum(
            solver.of_least_variance(target, bound, np.ones(520)), target, real
        )
        omega = found.weights * given.scales[-1] / given.scales
        assert_allclose(omega[real], stored["omega"][0], atol=1e-6)


def test_hilma_says_when_tau_is_out_of_reach():
    with pytest.warns(jaxmed.JaxmedWarning, match="No sparse direction reaches tau = 0.01"):
        result = jaxmed.hilma(
            **reference.arguments(data=reference.samples()[:60]), tau=0.01, as_published=True
        )
    assert reference.number(result, "tau") > 0.05


ADMM = reference.stored("pathway-lasso/hdmed_admm_standardised.json")


def test_the_two_variable_problem(precision):
    case = {name: np.array(values) for name, values in ADMM["pair_problem"].items()}
    found = pair(*(case[name] for name in ("k", "k", "mu1", "mu2", "lambda", "omega")))
    assert_allclose(found, [case["a"], case["b"]], atol=1e-12)


def test_pathway_lasso_reaches_hdmed_s_minimisers(precision):
    given = with_exposure(residualise_study(reference.first_forty(), np.float64))
    stored = [fit for fit in ADMM["fits"] if fit["lambda"]]
    penalties = np.array([[fit["lambda"], fit["omega"], fit["phi"]] for fit in stored])
    for fit, expected in zip(
        follow_pathways(given, 300, [], penalties, 1e-11), stored, strict=True
    ):
        found = [*fit.alpha[0, :40], *fit.beta[0, :40], fit.beta[0, -1]]
        assert_allclose(found, [*expected["a"], *expected["b"], expected["c"]], atol=1e-7)


def test_coordinate_descent_reaches_the_proximal_solver_s_minimisers(precision):
    data = with_exposure(residualise_study(reference.first_forty(), np.float64))
    halves, penalties = [np.arange(0, 300, 2)], np.array([[0.1, 0.1, 2], [0.03, 0, 0.5]])
    weights = compute_sample_weights(300, halves)
    starts = compute_warm_starts(data, weights, penalties, 1e-9, progress=False)
    expected = follow_pathways(data, 300, halves, penalties, 1e-9)
    assert_allclose(starts, [fit.beta for fit in expected], atol=1e-7)
    # An unreachable tolerance gives no starting point, and the proximal solver continues alone.
    assert compute_warm_starts(data, weights, penalties, -1.0, progress=False) == []
    first, second = follow_pathways(data, 300, halves, penalties, 1e-9, starts[:1])
    assert first.iterations == 1 < second.iterations
    assert_allclose(second.beta, starts[1], atol=1e-7)


def test_pathway_lasso_matches_hdmed_s_stability_and_units(precision):
    stored = reference.stored("pathway-lasso/hdmed_path_and_stability.json")
    study = reference.first_forty()
    given = with_exposure(residualise_study(study, np.float64))
    ids = reference.samples().index
    halves = [
        study.sample_ids.get_indexer(ids[np.array(rows) - 1]) for rows in stored["first_half_rows"]
    ]
    penalties = np.array([[lambda_, lambda_, 2] for lambda_ in stored["lambda"]])
    fits = follow_pathways(given, 300, halves, penalties, 1e-8)
    kept = [np.abs(fit.alpha * fit.beta)[1:, :40] > 1e-3 for fit in fits]
    assert_allclose([agreement(k[:2], k[2:]).mean() for k in kept], stored["mean_kappa"], 1e-10)

    result = jaxmed.pathway_lasso(study, lambdas=stored["lambda"], as_published=True)
    assert reference.number(result, "lambda") == stored["chosen_lambda"]
    for name in ("alpha", "beta"):
        assert_allclose(result.mediators[name], stored["fits"][1][name], atol=5e-5)
    for name in ("indirect", "direct"):
        assert_allclose(
            result.tables["path"][name][::-1], [fit[name] for fit in stored["fits"]], atol=5e-5
        )
