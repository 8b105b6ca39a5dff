"""Every other method beside its R peer, on a small study and on `lung`.

Guo's method has no package: name the authors' file of functions in the variable GUO_FUNCTIONS.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import has_r_package, load, run_r, time_method, workload, write_study
from jaxmed import simulate

INPUT = Path(__file__).parents[2] / "tests" / "reference" / "input"
PEER_LIMIT = 600
MARGINAL = """
p <- t(sapply(seq_len(ncol(mediators)), function(j) c(
  summary(lm(mediators[, j] ~ exposure + covariates))$coefficients[2, 4],
  summary(lm(outcome ~ mediators[, j] + exposure + covariates))$coefficients[2, 4])))
"""
# These peers take no covariates.
HDMED = "(exposure, mediators, outcome{})"


class Case(NamedTuple):
    method: str
    package: str | None
    call: str = ""  # a sampler's has a place for its iterations
    options: dict = {}  # noqa: RUF012
    few: bool = False  # the small study has only its first 40 mediators
    takes_one: bool = False  # the peer takes one mediator, and is scaled up


CASES = {
    "hima": Case("hima", "HIMA", "hima_classic(exposure, mediators, outcome, covariates)"),
    "hima, binary": Case(
        "hima",
        "HIMA",
        "hima_classic(exposure, mediators, case, covariates, Y.type = 'binary')",
        {"family": "binomial"},
    ),
    "hima, survival": Case(
        "hima",
        "HIMA",
        "hima_survival(exposure, mediators, time, event, covariates)",
        {"family": "cox"},
    ),
    "hima2": Case("hima2", "HIMA", "hima_dblasso(exposure, mediators, outcome, covariates)"),
    "hilma": Case(
        "hilma",
        "freebird",
        "hilma(outcome, mediators, matrix(exposure), tuning_method = 'aic')",
        {"tau": "aic"},
    ),
    "guo": Case(
        "guo",
        "glmnet",
        "source(Sys.getenv('GUO_FUNCTIONS')); hdMediation(matrix(exposure), outcome,"
        " scale(mediators), seq(0.02, 0.3, length = 30), covariates)",
        {"lambdas": np.linspace(0.02, 0.3, 30).tolist()},
    ),
    "pathway_lasso": Case(
        "pathway_lasso",
        "hdmed",
        "mediate_plasso" + HDMED.format(", c(0.03, 0.1, 0.3, 1), TRUE, 2"),
        {"lambdas": [0.03, 0.1, 0.3, 1], "n_splits": 2},
        few=True,
    ),
    "huang_pan": Case(
        "huang_pan",
        "PS5Med",
        "library(Matrix); library(mvtnorm);"
        " source(system.file('simulation/HP2016.R', package = 'PS5Med'));"
        " HP2016(mediators, exposure, outcome, covariates)",
        {"variance": "min_marginal"},
    ),
    "spcma": Case(
        "spcma", "hdmed", "mediate_spcma" + HDMED.format(", n_pc = 2"), {"n_components": 2}
    ),
    "hdmm": Case("hdmm", "hdmed", "mediate_hdmm" + HDMED.format(""), few=True),
    "hdmt": Case(
        "hdmt",
        "HDMT",
        MARGINAL
        + "with(null_estimation(p), fdr_est(alpha00, alpha01, alpha10, alpha1, alpha2, p))",
    ),
    "dact": Case("dact", "DACT", MARGINAL + "p <- pmax(p, 1e-15); DACT(p[, 1], p[, 2], 'JC')"),
    "single": Case("single", "stats", MARGINAL),
    "single, bootstrap": Case(
        "single",
        "mediation",
        "d <- data.frame(m = mediators[, 1], exposure, outcome, covariates);"
        " mediate(lm(m ~ . - outcome, d), lm(outcome ~ ., d),"
        " treat = 'exposure', mediator = 'm', boot = TRUE)",
        {"test": "bootstrap"},
        takes_one=True,
    ),
    "multivariate": Case(
        "multivariate",
        "stats",
        "summary(lm(outcome ~ mediators + exposure + covariates));"
        " fit <- lm(mediators ~ exposure + covariates); summary(fit); crossprod(resid(fit))",
        few=True,
    ),
    "ptg": Case(
        "ptg",
        "bama",
        "bama(c(scale(outcome)), c(scale(exposure)), scale(mediators), cbind(1, covariates),"
        " cbind(1, covariates), method = 'PTG', burnin = {0}, ndraws = {0} + 1)",
    ),
    "horseshoe": Case(
        "horseshoe",
        "horseshoe",
        "horseshoe(outcome, cbind(exposure, mediators), 'halfCauchy',"
        " method.sigma = 'Jeffreys', burn = 1, nmc = {0})",
    ),
    "gmm": Case("gmm", None),
    "spike_slab": Case("spike_slab", None),
}
SAMPLERS = ("ptg", "horseshoe", "gmm", "spike_slab")
# Samplers are timed for a fixed number of iterations: two chains, with their warm-up.
CHAINS, ITERATIONS = {"n_chains": 2, "max_draws": 300}, 1000
# As `with_family` does.
OTHER_OUTCOMES = """
case <- as.numeric(outcome > median(outcome)); event <- rep_len(c(1, 1, 0), length(outcome))
time <- rank(-outcome - 2 * sd(outcome) * sin(seq_along(outcome)))
"""


@contextmanager
def small_study(n_mediators: int) -> Iterator[Path]:
    samples = pd.read_csv(INPUT / "samples.csv")
    mediators = pd.read_csv(INPUT / "mediators.csv.gz", index_col=0).to_numpy()[:, :n_mediators]
    columns = (samples[names].to_numpy(float) for names in ("x", "y", ["age", "sex"]))
    study = replace(
        simulate.weak(),
        mediators=mediators,
        **dict(zip(("exposure", "outcome", "covariates"), columns, strict=True)),
    )
    with tempfile.TemporaryDirectory() as folder:
        write_study(study, Path(folder))
        yield Path(folder)


def _time_peer(package: str, call: str, folder: Path) -> float:
    code = f"""suppressMessages(library({package})); {OTHER_OUTCOMES}
        cat("\\n", system.time({{ {call} }})[["elapsed"]], "\\n")"""
    try:
        return run_r(code, folder, threads=os.cpu_count(), timeout=PEER_LIMIT + 3)
    except subprocess.TimeoutExpired:
        return np.inf
    except subprocess.CalledProcessError as error:
        print(f"{package} failed: {error.stderr[-300:]}", flush=True)
        return np.nan


def peer_seconds(case: Case, folder: Path, iterations: int) -> float:
    """Infinite if the peer does not finish, and NaN if it is absent or fails.

    A sampler's time is on the line through runs of so many `iterations` and of twice as many.
    """
    if not case.package or not has_r_package(case.package):
        return np.nan
    if case.method not in SAMPLERS:
        seconds = _time_peer(case.package, case.call, folder)
        return seconds * (load(folder)["mediators"].shape[1] if case.takes_one else 1)
    short = _time_peer(case.package, case.call.format(iterations), folder)
    if not np.isfinite(short):
        return short
    long = _time_peer(case.package, case.call.format(2 * iterations), folder)
    return short + (long - short) * (ITERATIONS / iterations - 1)


def measure(name: str, folder: Path, *, is_small: bool) -> dict:
    """The published version does the peer's work."""
    case = CASES[name]
    options = case.options | (CHAINS if case.method in SAMPLERS else {})
    warm_calls = 5 if is_small else 1
    ours = time_method(case.method, folder, warm_calls=warm_calls, as_published=True, **options)
    peer = peer_seconds(case, folder, ITERATIONS // 10 if is_small else 5)
    return {
        "case": name,
        "study": "small" if is_small else "lung",
        **ours,
        "peer (s)": peer,
        "cold ratio": peer / ours["cold (s)"],
        "warm ratio": peer / ours["warm (s)"],
    }


def run(quick: bool) -> Iterator[dict]:
    for name, case in CASES.items():
        with small_study(40 if case.few else 400) as folder:
            yield measure(name, folder, is_small=True)
    if not quick:
        with workload("lung") as folder:
            yield from (measure(name, folder, is_small=False) for name in CASES)
