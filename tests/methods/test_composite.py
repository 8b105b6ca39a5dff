import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxmed
from jaxmed._numerics import mixture_null
from tests import reference_study as reference
from tests.support import REFERENCE

FOLDER = REFERENCE / "composite-null"
FILES = {"pairs": FOLDER / "pairs.csv", "common": FOLDER / "common_pairs.csv"}


def run(method, tag, **options):
    return method(data=FILES[tag], p_alpha="p_alpha", p_beta="p_beta", as_published=True, **options)


def outputs(tag):
    return pd.read_csv(FOLDER / f"outputs_{tag}.csv.gz")


@pytest.mark.parametrize("tag", FILES)
@pytest.mark.parametrize("kind", ["approx", "exact"])
def test_hdmt_matches_its_package(tag, kind):
    expected = reference.stored(f"composite-null/hdmt_{tag}.json")
    result = run(jaxmed.hdmt, tag, exact=kind == "exact")
    shares = [expected["null_proportions"][f"alpha{name}"] for name in ("00", "10", "01")]
    assert_allclose(result.diagnostics["value"][:3], shares, 1e-9)
    found, q_values = result.mediators["q_value"].to_numpy(), outputs(tag)[f"hdmt_fdr_{kind}"]
    # The package lets an estimated power exceed 1, which touches only large q-values.
    compared = q_values < (0.5 if kind == "exact" else 1)
    assert_allclose(found[compared], q_values[compared], 1e-9)
    assert_allclose(found, q_values.clip(upper=1), atol=0.005)
    # The package stops at an absolute change of 1e-6.
    cutoff = pytest.approx(expected[f"fwer_cutoff_{kind}"], 1e-9, 1e-6 * (kind == "exact"))
    assert reference.number(result, "fwer_cutoff") == cutoff


@pytest.mark.parametrize("tag", FILES)
def test_hdmt_steps_match_its_package(tag):
    expected = reference.stored(f"composite-null/hdmt_{tag}.json")
    p_values = pd.read_csv(FILES[tag])[["p_alpha", "p_beta"]].to_numpy().T
    assert_allclose(mixture_null.quantile_slopes(p_values), expected["by_lambda"]["qq_slope"], 1e-9)
    assert_allclose(list(map(mixture_null.storey_share, p_values)), expected["storey_pi0"], 1e-3)
    older = [
        expected["hima_variant_null_proportions"][f"alpha{name}"] for name in ("00", "10", "01")
    ]
    assert_allclose(mixture_null.null_shares(p_values, 0.5, shortcuts=False), older, 1e-9)


@pytest.mark.parametrize("tag", FILES)
@pytest.mark.parametrize(
    ("correction", "column", "tolerance"),
    [("none", "raw", 1e-9), ("jin_cai", "jc", 1e-9), ("efron", "efron", 1e-3)],
)
def test_dact_matches_its_package(tag, correction, column, tolerance):
    found = run(jaxmed.dact, tag, correction=correction).mediators["p_value"]
    # The package takes one minus a probability, which has no digits below 1e-16.
    assert_allclose(found, outputs(tag)[f"dact_{column}"], tolerance, 1e-13)


@pytest.mark.parametrize("method", [jaxmed.hdmt, jaxmed.dact])
def test_a_study_gives_what_its_p_values_give(method):
    from_study = method(reference.study(), as_published=True).mediators
    from_pairs = run(method, "common").mediators
    assert from_pairs.index.equals(from_study.index)
    assert_allclose(from_pairs["q_value"], from_study["q_value"], 1e-7)


@pytest.mark.parametrize("method", [jaxmed.hdmt, jaxmed.dact])
def test_a_few_strong_one_path_pairs_give_no_discoveries(method):
    rng, errors = np.random.default_rng(0), []
    for _ in range(150):
        p_alpha, p_beta = rng.uniform(size=(2, 1000))
        p_alpha[:20] = p_beta[20:40] = 1e-12
        errors.append(method(p_alpha=p_alpha, p_beta=p_beta).mediators["selected"].any())
    assert np.mean(errors) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 150)


@pytest.mark.parametrize("method", [jaxmed.hdmt, jaxmed.dact])
def test_zeros_ones_and_gaps_keep_their_rows(method):
    p_alpha = pd.Series([0, 1, np.nan, *np.linspace(0.01, 0.99, 50)]).rename("g{}".format)
    table = method(p_alpha=p_alpha, p_beta=p_alpha[::-1]).mediators
    assert table.index.equals(p_alpha.index)
    assert table["selected"].tolist()[:3] == [True, False, False]
    assert table.at["g2", "excluded"] == "a p-value is missing"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"p_alpha": [0.1, 3], "p_beta": [0.1, 0.2]}, "row 2.*3 is not a p-value"),
        ({"p_alpha": [0.1], "p_beta": [0.1, 0.2]}, "of one length"),
        ({"p_alpha": [0.1, 0.2]}, "of one length"),
        ({"p_alpha": [0.1], "p_beta": [0.1], "exposure": "x"}, "'exposure' cannot be used"),
    ],
)
def test_bad_pairs_are_refused(arguments, message):
    with pytest.raises(jaxmed.InputError, match=message):
        jaxmed.hdmt(**arguments)


def test_a_file_of_pairs_takes_the_reading_options(tmp_path):
    (tmp_path / "p.csv").write_text("gene;a;b\nA;0,001;0,002\nB;failed;0,5\nC;0,25;0,75\n")
    options = {"missing_values": "failed", "decimal": ","}
    table = jaxmed.hdmt(data=tmp_path / "p.csv", p_alpha="a", p_beta="b", **options).mediators
    assert_allclose(table["p_alpha"], [0.001, np.nan, 0.25])
