from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from typer.testing import CliRunner

import jaxmed
from jaxmed._cli import app


@cache
def samples():
    """rs1 acts through m1, rs2 moves only m2, and rs3 has only a direct effect."""
    rng = np.random.default_rng(0)
    genotypes = pd.DataFrame(rng.binomial(2, 0.4, (120, 12)), dtype=float).add_prefix("rs")
    mediators = pd.DataFrame(rng.normal(size=(120, 20))).add_prefix("m")
    mediators[["m1", "m2"]] += 1.5 * genotypes[["rs1", "rs2"]].to_numpy()
    outcomes = pd.DataFrame(rng.normal(size=(120, 3))).add_prefix("y")
    outcomes["y0"] += mediators["m1"] + genotypes["rs3"]
    outcomes["y1"] += mediators["m2"]
    genotypes.loc[:9, "rs1"], outcomes.loc[110:, "y1"], genotypes["rs11"] = np.nan, np.nan, 0.0
    return pd.concat([genotypes, outcomes, mediators], axis="columns")


def scanned(**arguments):
    roles = {"data": samples(), "mediators": "m*", "exposure": "rs*", "outcome": "y0"}
    return jaxmed.scan(**roles | arguments)


@pytest.mark.parametrize("method", ["mediate", "ps5"])
def test_a_finding_is_that_of_its_own_call_adjusted_for_the_scan(method):
    scan = scanned(method=method)
    alone = getattr(jaxmed, method)(data=samples(), mediators="m*", exposure="rs1", outcome="y0")
    pd.testing.assert_frame_equal(scan.results["rs1", "y0"].mediators, alone.mediators)
    row = scan.table.loc["rs1", "y0"]
    assert row["n_samples"] == 110 and row["p_fwer"] == approx(11 * alone.p_value)
    assert scan.table.query("selected").index.tolist() == [("rs1", "y0")]
    assert scan.mediators.query("selected").index.tolist() == [("rs1", "y0", "m1")]
    assert scan.mediators["q_value"].iloc[0] >= 10.99 * alone.mediators.at["m1", "q_value"]
    assert "constant" in scan.table.at[("rs11", "y0"), "refused"]


def test_the_screen_saves_fits_and_changes_no_finding():
    quick, whole = (scanned(exposure="rs0:rs4", outcome="y*", screen=on) for on in (True, False))
    assert len(quick.results) <= 4 and len(whole.results) == 15
    assert quick.table["indirect"].count() == len(quick.results)
    for scan in (quick, whole):
        found = scan.mediators.query("selected").index.tolist()
        assert found == [("rs1", "y0", "m1"), ("rs2", "y1", "m2")]
    assert quick.table.at[("rs2", "y1"), "n_samples"] == 110


def test_the_command_takes_exposures_from_their_own_file_and_saves_everything(tmp_path):
    table = samples().rename("s{}".format).rename_axis("id")
    table.filter(regex="^rs")[::-1].to_csv(tmp_path / "genotypes.csv")
    table.filter(regex="^[my]").to_csv(tmp_path / "samples.csv")
    arguments = ["--mediators", "m*", "--outcome", "y0", "--out", str(tmp_path / "scan")]
    files = [str(tmp_path / "samples.csv"), "--exposure", str(tmp_path / "genotypes.csv")]
    ran = CliRunner().invoke(app, ["scan", *files, *arguments])
    assert ran.exit_code == 0, ran.output
    saved = jaxmed.load_scan(tmp_path / "scan")
    assert saved.summary() in ran.output and ("rs1", "y0") in saved.results
    columns = ["indirect", "q_value", "selected"]
    pd.testing.assert_frame_equal(saved.table[columns], scanned().table[columns], rtol=1e-3)
    assert "rs1" in (tmp_path / "scan" / "report.html").read_text()
    with pytest.raises(jaxmed.InputError, match="load_scan"):
        jaxmed.load(tmp_path / "scan")
