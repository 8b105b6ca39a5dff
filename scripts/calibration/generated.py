"""Random designs: whole families of them, and a search for the worst."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from jaxmed import simulate

# The estimator's rules were chosen on modules and sequences, and on the named designs.
HELD_OUT = ("trees", "factors", "real")
STRUCTURES = ("modules", "sequences", *HELD_OUT)
REAL_SETS = ("aomic_brain", "mouse_liver", "qmdiab", "tcga_lusc")
# A few sizes, so that little is compiled.
SIZES, P, MOST_REAL_COLUMNS = (100, 200, 400, 1000, 5000), 500, 1000
N_SEARCHED = 60


@cache
def real_mediators(data: Path, name: str) -> np.ndarray:
    table = pd.read_csv(data / name / "mediators.csv.gz", index_col=0)
    return table.dropna(axis="columns").to_numpy()


def _design(rng, structure: str, data: Path | None, sizes=SIZES, **fixed) -> simulate.RandomDesign:
    if structure != "real":
        return simulate.random_design(
            rng, structure=structure, n=int(rng.choice(sizes)), p=P, **fixed
        )
    values = real_mediators(data, str(rng.choice(REAL_SETS)))
    columns = rng.permutation(values.shape[1])[:MOST_REAL_COLUMNS]
    return simulate.random_design(rng, mediators=values[:, columns], **fixed)


def from_family(rng, structure: str, null: bool, data: Path | None) -> simulate.Simulated:
    """A new design for every data set."""
    return _design(rng, structure, data, null=null)(rng)


def searched_designs(data: Path | None) -> list[simulate.RandomDesign]:
    """Two in three are of the hardest kind: few samples, and effects of one sign side by side."""
    structures, designs = STRUCTURES if data else STRUCTURES[:-1], []
    for index in range(N_SEARCHED):
        hard = {"sizes": SIZES[:2], "one_sign": True, "interleaved": True} if index % 3 else {}
        rng = np.random.default_rng([2027, index])
        designs.append(_design(rng, structures[index % len(structures)], data, **hard))
    return designs


def describe(design: simulate.RandomDesign) -> str:
    structure = {
        "modules": f"modules of {design.size} at {design.rho}",
        "sequences": f"a sequence at {design.rho}",
        "trees": f"trees of {design.size} at {design.rho}",
        "factors": f"{design.size} factors with {design.rho:.0%} of the variance",
        "real": f"{design.p:,} real mediators",
    }[design.structure]
    return (
        f"n = {design.n:,}; {structure}; {design.shape.replace('_', '-')}; {design.exposure}"
        f" exposure; {design.n_alphas} alphas at z = {design.alpha_z} and {design.n_betas} betas"
        f" at z = {design.beta_z}"
    )


def squared_error(result, truth) -> dict:
    """Of the indirect effect, in half-widths. In few data sets it shows more than coverage does."""
    estimate, _, upper = result.effects.loc["indirect"]
    return {"squared_error": ((estimate - truth.effects["indirect"]) / (upper - estimate)) ** 2}
