from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxmed
from jaxmed import simulate
from tests import reference_study as reference

pytestmark = pytest.mark.slow
NAMES = reference.mediators().columns
ANNOTATION = pd.DataFrame({"probe": NAMES, "region": [f"R{j // 4}" for j in range(400)]})
QUICK = {"n_splits": 2, "n_draws": 500}


def few(**changes):
    return reference.arguments(mediators=reference.mediators().iloc[:, :12], **changes)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_group_s_contribution_is_the_sum_of_its_members(family):
    labels = np.repeat(["a", "b", "c"], 4)
    result = jaxmed.ps5(
        **few(family=family, outcome=reference.OUTCOMES[family]), groups=labels, n_splits=0
    )
    summed = result.mediators["contribution"].groupby(labels).sum()
    assert_allclose(result.groups["contribution"], summed, 1e-5 if family == "gaussian" else 0.1)
    assert result.groups["n_mediators"].tolist() == [4, 4, 4]


def test_a_group_is_fitted_beside_the_outcome_s_predictors_and_its_neighbours():
    result = jaxmed.hima(**reference.arguments(), annotation=ANNOTATION, groups="region")
    fitted, members = NAMES[result.mediators["fitted"]], NAMES[:4]
    design = reference.samples()[["x", "age", "sex"]].join(
        reference.mediators()[fitted.union(NAMES[:10])]
    )
    fit = sm.OLS(reference.samples()["y"], sm.add_constant(design)).fit()
    expected = result.mediators["alpha"][members] @ fit.params[members]
    estimate, _, upper = result.groups.loc["R0", ["contribution", "lower", "upper"]]
    # Its neighbours by chance move it by a fraction of its error.
    assert estimate == pytest.approx(expected, abs=(upper - estimate) / 3)
    assert set(result.groups.query("selected").index) <= {"R0", "R1", "R2", "R3", "R4"}


@pytest.mark.extended
def test_the_group_test_finds_spread_signal_that_single_tests_miss():
    measures = simulate.run(simulate.regions, n_replicates=12, **QUICK).replicates
    assert measures["group_sensitivity"].mean() > max(
        0.7, 2 * measures["member_sensitivity"].mean()
    )
    null = simulate.run(partial(simulate.regions, n_active=0), n_replicates=12, **QUICK).replicates
    assert null["group_fwer"].sum() <= 3


def test_a_large_group_keeps_its_contribution():
    labels = np.where(np.arange(400) < 200, "large", "other")
    table = jaxmed.hima(**reference.arguments(), groups=labels).groups
    assert table.at["large", "lower"] < 0.66 < table.at["large", "upper"]
    assert table["selected"].tolist() == [True, False]


def test_a_group_s_pip_is_that_of_any_member():
    result = jaxmed.bslmm(
        **few(), groups={"m1": ["a", "b"], "m2": "a", "m3": "c"}, as_published=True
    )
    table, single = result.groups, result.mediators
    assert_allclose(table.at["a", "contribution"], single["contribution"][:2].sum(), 1e-4)
    assert_allclose(table["pip"], [1, 1, single.at["m3", "pip"]], atol=0.03)
    assert_allclose(
        table.loc["b", ["lower", "upper"]].astype(float),
        single.loc["m1", ["lower", "upper"]].astype(float),
        0.01,
    )
    assert any("No group was given for 9 mediators" in note for note in result.notes)


def test_every_way_of_giving_groups_agrees(tmp_path):
    table = ANNOTATION[:12].assign(region=lambda t: t["probe"].str[:2])
    table[::-1].to_csv(tmp_path / "a.csv", sep=";", index=False)
    ways = [
        {"annotation": tmp_path / "a.csv", "groups": "Region"},
        {"annotation": table.set_index("probe"), "groups": "region"},
        {"groups": table.set_index("probe")["region"]},
        {"groups": table["region"].tolist()},
        {"group_pattern": r"(m\d)"},
    ]
    for way in ways:
        found = jaxmed.prepare(**few(), **way).annotation.groups
        assert found.to_dict() == dict(zip(table["probe"], table["region"], strict=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": "region"}, "Give both"),
        ({"annotation": ANNOTATION, "groups": "regoin"}, "Did you mean 'region'"),
        (
            {"annotation": ANNOTATION.assign(probe="other"), "groups": "region"},
            "holds the mediators' names",
        ),
        ({"groups": ["a", "b"]}, "each of the 12 mediators"),
        ({"group_pattern": "("}, "not a regular expression"),
        ({"group_pattern": "^z"}, "No mediator is given a group"),
        ({"group_components": 2}, "needs groups"),
        ({"annotation": ANNOTATION, "coordinates": "region"}, "'x,y,z'"),
    ],
)
def test_bad_groups_are_refused(arguments, message):
    with pytest.raises(jaxmed.InputError, match=message):
        jaxmed.prepare(**few(), **arguments)


def test_components_replace_each_group():
    annotation = ANNOTATION[:8].assign(region=["M90"] * 6 + ["M7"] * 2, x=range(8), y=0, z=1)
    options = {"annotation": annotation, "groups": "region", "coordinates": "x,y,z"}
    study = jaxmed.prepare(**few(), **options, group_components=3)
    assert study.mediator_names.tolist() == [
        "M90-1",
        "M90-2",
        "M90-3",
        "M7-1",
        "M7-2",
        *NAMES[8:12],
    ]
    members = reference.mediators().iloc[:, :6]
    left, values, _ = np.linalg.svd((members - members.mean()) / members.std(), full_matrices=False)
    assert_allclose(np.abs(study.mediators[:, :3]), np.abs(left * values)[:, :3], atol=1e-9)
    assert study.annotation.places.at["M90-2", "x"] == 2.5
    assert study.groups.sizes.tolist() == [3, 2]


def test_groups_are_saved_and_pooled(tmp_path):
    results = [jaxmed.ps5(**few(), group_pattern=r"m\d", seed=seed) for seed in (0, 1)]
    results[0].save(tmp_path)
    loaded = jaxmed.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.groups, results[0].groups)
    assert "Groups selected: " in loaded.summary()
    assert_allclose(jaxmed.pool(results).groups["contribution"], loaded.groups["contribution"])


def test_groups_that_may_be_one_misspelled_are_named():
    study = jaxmed.prepare(**few(), groups=["Lipid"] * 11 + ["lipid."])
    assert any("almost alike: 'Lipid', 'lipid.'" in note for note in study.notes)
