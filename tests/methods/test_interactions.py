"""Interactions and subgroups among more mediators than can be fitted at once."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

import jaxmed
from jaxmed._models.varying import products
from tests.support import mark_extended

ARMS = ["indirect_exposed", "indirect_unexposed"]


@cache
def opposed(seed=0, n=400):
    """m1's effect is 1 among the exposed and -1 among the others. m2's is 0.5 in both."""
    rng = np.random.default_rng(seed)
    x, mediators = np.arange(n) % 2.0, rng.normal(size=(n, 60))
    mediators[:, :3] += x[:, None]
    y = (2 * x - 1) * mediators[:, 0] + 0.5 * mediators[:, 1] + rng.normal(size=n)
    return {"exposure": x, "mediators": mediators, "outcome": y}


def assert_covers(table, truth):
    estimate, _, upper = table.to_numpy(float).T
    assert (np.abs(estimate - truth) < 1.6 * (upper - estimate)).all()


@pytest.mark.parametrize(
    "method", mark_extended([jaxmed.mediate, jaxmed.ps5], except_for=[jaxmed.mediate])
)
def test_the_default_finds_opposite_effects_and_gives_both_arms_first(method, tmp_path):
    result = method(**opposed(), groups=np.arange(60) // 2)
    assert result.effects.index[:2].tolist() == ARMS
    assert_covers(result.effects.loc[[*ARMS, "indirect", "total"]], [1.5, -0.5, 0.5, 1.5])
    assert result.p_value < 1e-3 and result.tables["tests"].at["interaction", "p_value"] < 1e-9
    assert result.mediators.query("selected").index.tolist() == ["m1", "m2"]
    assert result.tables["interactions"].query("selected").index.tolist() == ["m1"]
    parts = result.tables["four_way"]["estimate"]
    assert parts.iloc[:4].sum() == approx(parts["total"])
    group = result.groups.query("selected").squeeze()
    assert [group["contribution_exposed"], group["contribution_unexposed"]] == approx(
        [1.5, -0.5], abs=0.4
    )
    result.save(tmp_path)
    assert jaxmed.load(tmp_path).summary() == result.summary()
    assert result.sensitivity().index[1:3].tolist() == result.ranked().index[:2].tolist()


def test_leaving_it_out_is_noted_and_without_one_the_default_is_the_plain_analysis():
    assert "leaves out of the model" in jaxmed.mediate(**opposed(), interaction=False).notes[-1]
    study = jaxmed.simulate.example()
    default, plain = jaxmed.mediate(study), jaxmed.mediate(study, interaction=False)
    pd.testing.assert_frame_equal(default.mediators, plain.mediators)
    assert "four_way" not in default.tables


def test_of_very_many_mediators_the_promising_get_products(monkeypatch):
    monkeypatch.setattr(products, "MOST_PRODUCTS", 8)
    result = jaxmed.mediate(**opposed(), interaction=True, controlled_at={"m50": 1})
    assert {"m1", "m2", "m3", "m50"} < set(result.tables["interactions"].index)
    assert any("No interaction was estimated for 52" in note for note in result.notes)
    assert_covers(result.effects.loc[ARMS], [1.5, -0.5])


@pytest.mark.slow
def test_units_and_the_coding_of_the_exposure_change_nothing():
    given, scales = opposed(), np.geomspace(0.01, 100, 60)
    first = jaxmed.mediate(**given).effects["estimate"]
    changed = {"exposure": 7 - 2 * given["exposure"], "mediators": given["mediators"] * scales + 5}
    second = jaxmed.mediate(**given | changed).effects["estimate"]
    assert (-2 * second[[*ARMS[::-1], "total"]]).tolist() == approx(
        first[[*ARMS, "total"]].tolist(), rel=1e-3
    )


@pytest.mark.slow
def test_each_level_has_its_own_arms():
    rng, level = np.random.default_rng(0), np.arange(3000) % 3
    mediator = rng.normal(size=3000) + np.array([0, 1, 2])[level]
    y = np.array([0.5, 1.5, -1])[level] * mediator + rng.normal(size=3000)
    result = jaxmed.mediate(exposure=np.array(list("abc"))[level], mediators=mediator, outcome=y)
    means = pd.Series(y).groupby(level).mean()
    for name, number, arms in (("exposure[b]", 1, [1.5, 0.5]), ("exposure[c]", 2, [-2, 1])):
        effects = result.for_exposure(name).effects
        assert_covers(effects.loc[ARMS], arms)
        assert effects.at["total", "estimate"] == approx(means[number] - means[0])


@pytest.mark.slow
@pytest.mark.parametrize("family", mark_extended(["binomial", "poisson"], except_for=["binomial"]))
def test_each_arm_s_risks_and_rates_are_those_of_the_counterfactuals(family):
    rng, n = np.random.default_rng(0), 12_000
    x, noise = np.arange(n) % 2.0, rng.normal(size=n)
    inverse_link, prefix = (special.expit, "risk_") if family == "binomial" else (np.exp, "rate_")

    def mean(u, v):
        return inverse_link(-0.5 + 0.3 * u + (0.8 * u - 0.3) * (noise + 0.7 * v))

    y = rng.random(n) < mean(x, x) if family == "binomial" else rng.poisson(mean(x, x))
    result = jaxmed.mediate(exposure=x, mediators=noise + 0.7 * x, outcome=y, family=family)
    (y00, y01), (y10, y11) = [[mean(u, v).mean() for v in (0, 1)] for u in (0, 1)]
    rows = [prefix + name for name in (*ARMS, "direct_exposed", "direct_unexposed")]
    assert_covers(result.effects.loc[rows], [y11 - y10, y01 - y00, y11 - y01, y10 - y00])
    assert_covers(result.effects.loc[["controlled_direct"]], 0.3 + 0.8 * 0.35)
    assert result.ratios.loc[ARMS].to_numpy() == approx(np.exp(result.effects.loc[ARMS]).to_numpy())


@pytest.mark.slow
def test_subgroups_with_opposite_effects():
    given, rng = opposed(), np.random.default_rng(1)
    second = np.arange(400) // 2 % 2
    y = (2 * second - 1) * given["mediators"][:, 0] + rng.normal(size=400)
    result = jaxmed.mediate(**given | {"outcome": y}, moderator=np.array(["men", "women"])[second])
    table = result.tables["moderation"].drop(columns="p_value")
    assert_covers(table.xs("indirect", level="effect"), [-1, 1])
    assert result.tables["tests"].at["moderation", "p_value"] < 1e-3
    assert "Contributions that differ by moderator: 'm1'." in result.summary()


@pytest.mark.slow
def test_imputations_pool_each_arm_or_only_what_they_share():
    each = [jaxmed.mediate(**opposed(seed)) for seed in (0, 1)]
    pooled = jaxmed.pool(each)
    for get in (
        lambda r: r.effects["estimate"][ARMS],
        lambda r: r.mediators["contribution_exposed"],
    ):
        assert get(pooled).tolist() == approx(((get(each[0]) + get(each[1])) / 2).tolist())
    without = jaxmed.mediate(**opposed() | {"outcome": np.random.default_rng(5).normal(size=400)})
    mixed = jaxmed.pool([each[0], without])
    assert ARMS[0] not in mixed.effects.index and "contribution_exposed" not in mixed.mediators
    assert "Only some data sets" in mixed.summary()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"interaction": "yes"}, "'auto', True, False"),
        ({"controlled_at": 0}, "needs interaction=True"),
        ({"interaction": True, "controlled_at": {"m0": 1}}, "not among the analysed"),
        ({"moderator": np.arange(400) % 2}, "explained by"),
        ({"moderator": np.repeat(["a", "b"], [395, 5])}, "fewer than 10"),
        ({"moderator": np.arange(400.0), "moderator_values": [0, 500]}, "within the values"),
        ({"strata": np.arange(400) // 2}, "strata needs"),
        ({"family": "poisson"}, "whole numbers"),
        ({"offset": np.ones(400)}, "are for counts"),
        (
            {"family": "cox", "outcome": (np.arange(400), np.arange(400), np.ones(400))},
            "not before",
        ),
        (
            {
                "family": "binomial",
                "outcome": np.arange(400) % 4 > 1,
                "strata": np.arange(400) // 4,
            },
            "has one case",
        ),
        (
            {"family": "poisson", "outcome": np.arange(400) % 9, "offset": np.arange(400) % 9 + 1},
            "time at risk",
        ),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(jaxmed.InputError, match=message):
        jaxmed.mediate(**opposed() | arguments)
