"""`jaxmed demo`: a simulated imaging study, analysed and shown beside its truth."""

from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from jaxmed._cli.machine import MACHINE_OPTIONS, set_up
from jaxmed._cli.options import add_options
from jaxmed._cli.output import OutFolder, Overwrite, analyse_and_report
from jaxmed._methods.ps5.method import ps5
from jaxmed._results.result import Result
from jaxmed.simulate.model import Simulated, ar1, linear_model
from jaxmed.simulate.workloads import COMPONENTS_PER_PATCH, scattered_effects

N_SAMPLES, N_PATCHES = 1000, 100


def imaging_study(seed: int) -> Simulated:
    """Smoking harms lung function through 6 of 1,000 image features; others are decoys."""
    rng = np.random.default_rng(seed)
    noise = ar1(rng, (N_SAMPLES, N_PATCHES, COMPONENTS_PER_PATCH), 0.6).reshape(N_SAMPLES, -1)
    effects = scattered_effects(
        rng, noise.shape[1], n_active=6, n_outcome_only=10, n_exposure_only=50, alpha=0.3, beta=-0.3
    )
    return linear_model(rng, noise, *effects, direct=-0.3)


def _analyse(truth: Simulated, seed: int) -> Result:
    names = [
        f"M{patch + 1}-{component + 1}"
        for patch, component in np.ndindex(N_PATCHES, COMPONENTS_PER_PATCH)
    ]
    samples = pd.DataFrame(truth.covariates, columns=["sex", "age", "height"])
    return ps5(
        data=samples.assign(smoking=truth.exposure, fev1=truth.outcome),
        exposure="smoking",
        outcome="fev1",
        covariates=list(samples.columns),
        mediators=pd.DataFrame(truth.mediators, columns=names),
        seed=seed,
    )


def _beside_truth(result: Result, truth: Simulated) -> str:
    effects = result.effects.loc[list(truth.effects)].assign(truth=list(truth.effects.values()))
    mediators = result.mediators.assign(truth=truth.contributions + 0.0)
    selected = mediators["selected"].to_numpy()
    shown = mediators.loc[truth.active | selected]
    tables = (
        effects[["truth", "estimate", "lower", "upper"]],
        shown[["truth", "contribution", "lower", "upper", "selected"]],
    )
    return "\n\n".join(
        [
            "\nThe findings beside the truth",
            *(table.rename_axis(None).to_string(float_format="{:.3f}".format) for table in tables),
            f"Found {np.sum(selected & truth.active)} of {truth.active.sum()} true mediators,"
            f" and {np.sum(selected & ~truth.active)} false.",
        ]
    )


def demo(
    out: OutFolder = None,
    overwrite: Overwrite = False,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the data and the analysis.")] = 0,
    **values: Any,
) -> None:
    set_up(values)
    typer.echo(
        f"Simulated data: {N_SAMPLES:,} people, and {COMPONENTS_PER_PATCH} image features for each"
        f" of {N_PATCHES} lung patches.\n"
    )
    truth = imaging_study(seed)
    result = analyse_and_report(lambda: _analyse(truth, seed), out, overwrite)
    typer.echo(_beside_truth(result, truth))


add_options(demo, MACHINE_OPTIONS)
