import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxmed
from jaxmed._cli import app
from tests import reference_study as reference
from tests import shown
from tests.support import REAL_DATA, REFERENCE, needs_real_data

pytestmark = pytest.mark.slow
SAMPLES, MEDIATORS = REFERENCE / "input" / "samples.csv", REFERENCE / "input" / "mediators.csv.gz"
ROLES = ["--exposure", "x", "--outcome", "y", "--covariates", "age,sex"]
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX uses a GPU")


def invoke(*arguments, status=0):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == status, done.output
    return done.output


def test_convert_then_compare(tmp_path):
    assert "300 rows and 400 columns" in invoke("convert", MEDIATORS, tmp_path / "m.jaxmed")
    options = ["--mediators", tmp_path / "m.jaxmed", *ROLES, "--out", tmp_path / "c"]
    assert "Findings of both" in invoke("compare", SAMPLES, *options, "--methods", "HIMA,hdmt")
    assert jaxmed.load_comparison(tmp_path / "c").mediators.at["m1", "n_methods"] == 2
    assert (tmp_path / "c" / "report.html").is_file()
    assert "report.html" in invoke(
        "report", tmp_path / "c" / "hima", "--out", tmp_path / "report.html"
    )


def test_options_of_the_other_methods(tmp_path):
    options = ["--method", "guo", "--lambdas", "0.2,0.3", "--as-published", "--out", tmp_path]
    invoke("run", SAMPLES, "--mediators", MEDIATORS, *ROLES, *options)
    assert jaxmed.load(tmp_path).settings["lambdas"] == [0.2, 0.3]
    # The report is the result's own, so it is replaced with it.
    invoke("run", SAMPLES, "--mediators", MEDIATORS, *ROLES, *options, "--overwrite")


def test_p_values_alone(tmp_path):
    pairs = REFERENCE / "composite-null" / "common_pairs.csv"
    assert "m17" in invoke(
        "composite", pairs, "--method", "dact", "--correction", "efron", "--out", tmp_path
    )
    assert "from their p-values" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_overlap_of_a_saved_result(tmp_path):
    shown.two_exposures().save(tmp_path)
    assert "Fisher's exact p" in invoke("overlap", tmp_path, "--by", "group")


@on_cpu
def test_doctor_explains_a_gpu_that_jax_cannot_use(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "No GPU was found" in invoke("doctor")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Mock card\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "A GPU is present (Mock card), but JAX cannot use it" in invoke("doctor")
    assert "Mock card" in invoke("demo", "--device", "gpu", status=2)


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_imports_nothing_heavy(option):
    command = [sys.executable, "-X", "importtime", "-m", "jaxmed", option]
    imports = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    packages = {line.split("|")[-1].strip().split(".")[0] for line in imports.splitlines()}
    assert "typer" in packages and not packages & {"jax", "numpy", "pandas", "polars", "scipy"}


def test_a_report_by_groups_from_an_annotation_file(tmp_path):
    indices = np.arange(400)
    annotation = {"name": reference.mediators().columns, "chr": indices // 40 + 1, "pos": indices}
    pd.DataFrame(annotation).to_csv(tmp_path / "annotation.csv", index=False)
    files = ["--mediators", MEDIATORS, "--annotation", tmp_path / "annotation.csv"]
    options = ["--groups", "chr", "--positions", "chr,pos", "--n-splits", 8]
    invoke("run", SAMPLES, *files, *ROLES, *options, "--out", tmp_path / "result")
    assert "1 is a finding: 1" in (tmp_path / "result" / "report.html").read_text(encoding="utf-8")


@needs_real_data
@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "qmdiab",
            "--exposure bmi --outcome t2d --family binomial --groups sub_pathway",
            "Of 76 groups",
        ),
        (
            "aomic_brain",
            "--exposure sex --outcome neo_n --group-pattern (.*)_[a-z]+$",
            "Of 189 groups",
        ),
        (
            "mouse_liver",
            "--exposure b6_dosage --outcome tmem68 --groups chr --positions chr,pos_mb",
            "1 is a finding: 13",
        ),
    ],
)
def test_a_report_by_groups_from_one_command(name, options, expected, tmp_path):
    folder = REAL_DATA / name
    files = [
        folder / "phenotypes.csv.gz",
        "--mediators",
        folder / "mediators.csv.gz",
        "--out",
        tmp_path,
    ]
    annotation = ["--annotation", folder / "annotation.csv.gz"] * ("--groups" in options)
    invoke("run", *files, *annotation, *options.split(), "--n-splits", 8)
    assert expected in (tmp_path / "report.html").read_text(encoding="utf-8")
