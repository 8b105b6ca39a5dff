import re
import subprocess
import sys
import warnings
from collections.abc import Mapping
from typing import Literal, Unpack

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import jaxmed
from jaxmed._cli import Commands, app
from jaxmed._cli.options import flag, keywords
from jaxmed._cli.run import run_command
from jaxmed._cli.study import STUDY_OPTIONS
from jaxmed._compare import METHODS
from jaxmed._io.inputs import StudyArguments
from jaxmed._results.findings import Findings, as_result
from tests.studies import tables
from tests.support import REAL_DATA, needs_real_data


def first(
    study: jaxmed.Study | None = None,
    /,
    *,
    n_splits: int = 50,
    gamma: float | Literal["auto"] = 2.0,
    penalty: Literal["mcp", "lasso"] | None = "mcp",
    as_published: bool = False,
    progress: bool = True,
    priors: Mapping[str, float] | None = None,
    start: np.ndarray | None = None,
    **arguments: Unpack[StudyArguments],
) -> jaxmed.Result:
    """Report the settings.

    Parameters
    ----------
    n_splits : int
        How many [random]
        splits.
    gamma, penalty
        Shared words.

    Returns
    -------
    progress
        Not a parameter.
    """
    names = ("n_splits", "gamma", "penalty", "as_published", "progress", "priors")
    settings = dict(
        zip(names, (n_splits, gamma, penalty, as_published, progress, priors), strict=True)
    )
    p = study.n_mediators
    found = Findings(
        effects=dict.fromkeys(
            ("indirect", "direct", "total", "proportion_mediated"), (1.0, 0.0, 2.0)
        ),
        mediators={"contribution": np.ones(p), "selected": np.ones(p, bool)},
        diagnostics=pd.DataFrame(),
        settings=settings,
        warnings=["Take care."],
    )
    return as_result("first", study, found)


def interrupted(study: jaxmed.Study, /, *, chains: int = 4) -> jaxmed.Result:
    raise KeyboardInterrupt


example_app = typer.Typer(cls=Commands, callback=lambda: None)
example_run = run_command({"first": first, "interrupted": interrupted})
example_app.command("run", cls=example_run.command_class)(example_run)
STUDY = ["samples.csv", "--mediators", "mediators.csv", "--exposure", "x", "--outcome", "y"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frame in zip(("samples.csv", "mediators.csv"), tables(n=80), strict=True):
        frame.to_csv(name)


def run(*arguments, method="first"):
    return CliRunner().invoke(example_app, ["run", *STUDY, "--method", method, *arguments])


def test_options_come_from_the_methods_keywords():
    options = "--n-splits 3 --gamma auto --penalty none --as-published --no-progress"
    with warnings.catch_warnings(record=True) as issued:
        ran = run(*options.split(), "--priors", "a=1, b=2.5", "--out", "out")
    assert ran.exit_code == 0, ran.output
    assert jaxmed.load("out").settings == {
        "n_splits": 3,
        "gamma": "auto",
        "penalty": None,
        "as_published": True,
        "progress": False,
        "priors": {"a": 1, "b": 2.5},
    }
    assert ran.output.startswith("WARNING: Take care.")
    assert not [warning for warning in issued if warning.category is jaxmed.JaxmedWarning]


def help_of(program, *arguments, width=80):
    ran = CliRunner().invoke(program, ["run", *arguments], env={"COLUMNS": str(width)})
    assert ran.exit_code == 0, ran.output
    return ran.output


def flags(text):
    return set(re.findall(r"--[a-z-]+", text.replace("[no-]", "")))


@pytest.mark.parametrize("asked", ["--help all", "--help first", "--method=first --help"])
def test_help_comes_from_the_docstring(asked):
    shown = " ".join(help_of(example_app, *asked.split(), width=200).replace("│", "").split())
    assert "How many [random] splits. Default: 50." in shown
    assert shown.count("Shared words.") == 2
    assert "--start" not in shown and "Not a parameter" not in shown
    assert ("--chains" in shown) == ("all" in asked)


def test_help_fits_a_screen_and_its_topics_have_every_option():
    shown = help_of(app, "--help")
    assert len(shown.splitlines()) <= 24 and max(map(len, shown.splitlines())) <= 80
    pages = {topic: flags(help_of(app, "--help", topic)) for topic in ("study", "machine", "hima")}
    assert pages["study"] >= {flag(option.name) for option in STUDY_OPTIONS}
    assert "--device" in pages["machine"]
    assert pages["hima"] == {"--method", *map(flag, keywords(METHODS["hima"]))}
    assert flags(shown) <= flags(help_of(app, "--help", "all", width=300))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--chains 2", "--chains does not apply to first"),
        ("--n-splits 2.5", "--n-splits takes a whole number"),
        ("--penalty scad", "mcp|lasso"),
        ("--priors a", "NAME=VALUE"),
        ("--method firts", "Did you mean 'first'"),
        ("--covariates age --covariates sit", "Did you mean 'site'"),
        ("--family cox", "a time and an event"),
        ("--mediators mediator.csv", "Did you mean 'mediators.csv'"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(arguments, message, tmp_path):
    ran = run(*arguments.split(), "--out", "out")
    assert ran.exit_code == 2
    assert message in ran.output and len(ran.output.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_the_folder_is_checked_before_the_analysis():
    assert run("--out", "out").exit_code == 0
    for arguments, message in [
        ("--out out", "already holds a result"),
        ("--out . --overwrite", "mediators.csv, which jaxmed did not write"),
        ("--out samples.csv/new", "is a file"),
    ]:
        ran = run(*arguments.split(), method="interrupted")
        assert ran.exit_code == 2 and message in ran.output
    assert run("--out", "out", "--overwrite", "--n-splits", "7").exit_code == 0
    assert jaxmed.load("out").settings["n_splits"] == 7


def test_ctrl_c_ends_cleanly(tmp_path):
    ran = run("--out", "out", method="interrupted")
    assert (ran.exit_code, ran.output) == (130, "Interrupted.\n")
    assert not (tmp_path / "out").exists()


def test_check_shows_the_study():
    command = [sys.executable, "-m", "jaxmed", "check", *STUDY, "--covariates", "age + C(site)"]
    shown = subprocess.check_output([*command, "--missing-values", "-999"], encoding="utf-8")
    assert "Samples:    80" in shown and "6 of 6" in shown and "C(site)[T.Lund]" in shown


@needs_real_data
@pytest.mark.slow
def test_nnt_ranks_first_in_mouse_liver():
    folder = REAL_DATA / "mouse_liver"
    files = [str(folder / "phenotypes.csv.gz"), "--mediators", str(folder / "mediators.csv.gz")]
    options = "--exposure b6_dosage --outcome tmem68 --covariates sex,diet --n-splits 8 --seed 1"
    ran = CliRunner().invoke(app, ["run", *files, *options.split(), "--out", "out"])
    assert ran.exit_code == 0, ran.output
    result = jaxmed.load("out")
    assert result.ranked().index[0] == "Nnt"
    assert result.effects.loc["indirect", "estimate"] == pytest.approx(-1.4, abs=0.2)
    assert len(result.mediators) == 8049 and "Imputed" in ran.output
