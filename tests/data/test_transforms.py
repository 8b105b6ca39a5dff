import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from typer.testing import CliRunner

import jaxmed
from jaxmed._cli import app
from tests.studies import arrays, noted
from tests.support import REAL_DATA, needs_real_data


def prepared(mediators, **options):
    return jaxmed.prepare(**arrays() | {"mediators": mediators} | options)


def test_each_transform_and_its_zeros():
    shares = special.expit(arrays()["mediators"])
    shares[0, 0], shares[1, 1] = 0, 1
    before, moved = shares.copy(), shares.copy()
    moved[0, 0] = shares[1:, 0].min() / 2
    assert_allclose(prepared(shares, transform="log").mediators, np.log(moved))
    rest = 1 - shares
    rest[1, 1] = np.sort(rest[:, 1])[1] / 2
    assert_allclose(prepared(shares, transform="logit").mediators, np.log(moved / rest))
    scores = stats.norm.ppf((stats.rankdata(shares, axis=0) - 0.375) / 60.25)
    assert_allclose(prepared(shares, transform="rank_normal").mediators, scores)
    counts = np.round(20 * shares)
    assert_allclose(prepared(counts, transform="log").mediators, np.log(counts + 0.5))
    assert (shares == before).all()


@pytest.mark.parametrize(
    ("transform", "change", "message"),
    [
        ("log", np.log, "0 or more"),
        ("logit", lambda shares: 100 * shares, "percentages"),
        ("log_ratio", lambda shares: np.where(np.eye(60, 8), np.nan, shares), "every part"),
        ("rank_normal", lambda shares: np.where(np.eye(60, 8), -999, shares), "looks like a code"),
        ("clr", np.abs, "log_ratio"),
    ],
)
def test_values_outside_a_transform_are_refused(transform, change, message):
    with pytest.raises(jaxmed.InputError, match=message):
        prepared(change(special.expit(arrays()["mediators"])), transform=transform)


def test_a_constant_sum_never_passes_without_a_word():
    shares = special.softmax(arrays()["mediators"], axis=1)
    for whole in (shares, (100 * shares).round(1), (5000 * shares).round()):
        assert prepared(whole).design["transform"] == "log_ratio"
    for study in (prepared(shares, transform="none"), prepared(37 * shares)):
        assert "transform" not in study.design and noted(study, "free variables")
    assert not prepared(np.eye(8)[np.arange(60) % 8]).design.get("transform")
    assert not noted(prepared(np.exp(arrays()["mediators"])), "sum to")


@pytest.mark.parametrize("method", [jaxmed.mediate, jaxmed.ps5])
def test_a_part_that_only_gives_way_is_not_selected(method):
    """The exposure raises the first part. The outcome follows the ratio of the next two."""
    rng = np.random.default_rng(0)
    x, logs = rng.normal(size=400), rng.normal(0, 0.5, (400, 6))
    logs[:, 0] += 1 + x
    shares = special.softmax(logs, axis=1)
    y = logs[:, 1] - logs[:, 2] + rng.normal(0, 0.5, 400)
    roles = {"exposure": x, "outcome": y, "interaction": False}
    assert method(mediators=shares[:, 1:], **roles).mediators["selected"].any()
    result = method(mediators=shares, **roles)
    assert not result.mediators["selected"].any() and result.p_value > 0.05
    ratios = np.log(shares[:, :-1] / shares[:, -1:])
    fit = sm.OLS(y, np.column_stack([ratios, x, np.ones(400)])).fit()
    betas = [*fit.params[:5], -fit.params[:5].sum()]
    assert result.mediators["beta"].tolist() == approx(betas, abs=1e-5)
    assert result.mediators["beta_se"].iloc[:5].tolist() == approx(fit.bse[:5], rel=0.15)
    assert result.effects.at["direct", "estimate"] == approx(fit.params[5])


@needs_real_data
@pytest.mark.extended
def test_cecal_runs_from_its_counts_with_one_command(tmp_path):
    options = "--mediators otu* --exposure treatment --outcome pfat --transform log_ratio --out"
    file = REAL_DATA / "cecal" / "samples.csv.gz"
    ran = CliRunner().invoke(app, ["run", str(file), *options.split(), str(tmp_path)])
    assert ran.exit_code == 0, ran.output
    result = jaxmed.load(tmp_path)
    assert result.effects.at["total", "estimate"] == approx(2.719, abs=1e-3)
    assert len(result.mediators) == 100 and result.mediators["beta"].notna().all()


@pytest.mark.parametrize("centre", [0, 1])
def test_a_product_of_the_exposure_and_a_mediator_is_no_covariate(centre):
    given = arrays()
    product = (given["exposure"] - centre) * (given["mediators"][:, 3] + 2 * centre)
    covariates = pd.DataFrame({"age": given["covariates"][:, 0], "both": product.round(2)})
    with pytest.raises(jaxmed.InputError, match=r"'both' is the product .* 'm4'"):
        jaxmed.prepare(**given | {"covariates": covariates})
    harmless = covariates.assign(both=given["exposure"] * covariates["age"])
    assert jaxmed.prepare(**given | {"covariates": harmless}).covariate_names == ("age", "both")
