"""The power of a planned study, and the sample size that it needs, by simulation."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from jaxmed._calls.options import number_between, one_of, whole_number
from jaxmed._io.formats import as_table
from jaxmed._io.layout import ReadOptions
from jaxmed._io.reshaping import widened
from jaxmed._study.labels import row_labels
from jaxmed._study.mediators import measurement_columns
from jaxmed.errors import InputError
from jaxmed.simulate.model import ExposureKind, Simulated, ar1, linear_model
from jaxmed.simulate.runner import run
from jaxmed.simulate.workloads import scattered_effects, standardise_pilot

Aim = Literal["global", "mediators"]
MEASURES = {"global": "rejection", "mediators": "sensitivity"}
# The sizes that are tried: eight to a doubling, rounded to tens.
SIZES = np.unique(np.round(50 * 2 ** (np.arange(97) / 8), -1).astype(int))
FIRST_TRIED = 24


@dataclass(frozen=True, eq=False, kw_only=True)
class PlannedStudy:
    """What a study is expected to look like. Every error has standard deviation 1.

    Parameters
    ----------
    alpha
        The exposure's effect on an active mediator, in SDs of the mediator's error.
    beta
        An active mediator's effect on the outcome, in SDs of the outcome's error.
    n_active
        Mediators with both effects.
    n_mediators
        All mediators. By default 1,000, or as many as the pilot has.
    n_outcome_only
        Mediators with a beta but no alpha.
    n_exposure_only
        Mediators with an alpha but no beta.
    rho
        The AR(1) correlation of the mediators' errors, where there is no pilot.
    exposure
        Standard normal; 0, 1 and 2 in equal numbers; or 0 and 1 in equal numbers.
    pilot
        A file, table or matrix of mediators, a row for each sample, whose correlation is used.
    """

    alpha: float
    beta: float
    n_active: int = 5
    n_mediators: int | None = None
    n_outcome_only: int = 0
    n_exposure_only: int = 0
    rho: float = 0.0
    exposure: ExposureKind = "continuous"
    pilot: str | PathLike[str] | pd.DataFrame | np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in ("alpha", "beta"):
            if number_between(name, getattr(self, name), -np.inf) == 0:
                raise InputError(f"With {name} = 0 nothing is mediated. Give the effect expected.")
        whole_number("n_active", self.n_active, least=1)
        number_between("rho", self.rho, -1, 1)
        if self.n_mediators is not None:
            whole_number("n_mediators", self.n_mediators, least=1)
        if self.pilot is not None and (self.n_mediators is not None or self.rho):
            raise InputError(
                "A pilot sets the mediators and their correlation. Leave out n_mediators and rho."
            )

    @cached_property
    def pilot_values(self) -> np.ndarray:
        """The pilot's standardised mediators."""
        return standardise_pilot(read_pilot(self.pilot))

    @cached_property
    def _pilot_correlation(self) -> tuple[np.ndarray, float]:
        """A root of the sample correlation, and the weight that the identity gets beside it.

        A small pilot overstates correlations. The weight removes their expected sum of squares.
        """
        values = self.pilot_values
        m, p = values.shape
        _, singular, directions = np.linalg.svd(values / np.sqrt(m), full_matrices=False)
        observed = np.sum(singular**4) - p
        by_chance = p * (p - 1) / (m - 1)
        kept = np.sqrt(1 - by_chance / observed) if observed > by_chance else 0.0
        return singular[:, None] * directions, 1 - kept

    def draw(self, rng: np.random.Generator, n: int) -> Simulated:
        """One data set of `n` samples. The mediators with effects are chosen anew each time."""
        if self.pilot is None:
            noise = ar1(rng, (n, self.n_mediators or 1000), self.rho)
        else:
            root, shrinkage = self._pilot_correlation
            noise = np.sqrt(1 - shrinkage) * rng.normal(size=(n, len(root))) @ root
            noise += np.sqrt(shrinkage) * rng.normal(size=noise.shape)
        effects = scattered_effects(
            rng,
            noise.shape[1],
            n_active=self.n_active,
            n_outcome_only=self.n_outcome_only,
            n_exposure_only=self.n_exposure_only,
            alpha=self.alpha,
            beta=self.beta,
        )
        return linear_model(rng, noise, *effects, exposure=self.exposure)


class Power(NamedTuple):
    n: int
    power: float
    se: float


class SampleSize(NamedTuple):
    """The least size tried that reached the target, and every size tried."""

    n: int
    power: float
    se: float
    tried: pd.DataFrame


def power(
    plan: PlannedStudy, n: int, *, aim: Aim = "global", n_replicates: int = 100, **options: Any
) -> Power:
    """The chance that the global test rejects, or the share of active "mediators" selected.

    `options` go to `run`: the method, its options, `level`, `seed` and `checkpoint`.
    """
    name, n = MEASURES[one_of("aim", aim, get_args(Aim))], whole_number("n", n, least=10)
    n_replicates = whole_number("n_replicates", n_replicates, least=2)
    measures = run(lambda rng: plan.draw(rng, n), n_replicates=n_replicates, **options).measures
    if name not in measures.index:
        raise InputError("This method has no global test. Set aim to 'mediators'.")
    return Power(n, float(measures.at[name, "estimate"]), float(measures.at[name, "se"]))


def sample_size(
    plan: PlannedStudy, target: float = 0.8, *, max_n: int = 20_000, **options: Any
) -> SampleSize:
    """The size, from 50 up, at which `power` reaches `target`, to within a tenth.

    The search doubles or halves the size and then bisects. `options` go to `power`.
    """
    number_between("target", target, 0, 1)
    sizes = [*SIZES[whole_number("max_n", max_n, least=int(SIZES[0])) > SIZES], max_n]
    tried: dict[int, Power] = {}
    too_small, enough, index = -1, len(sizes), min(FIRST_TRIED, len(sizes) - 1)
    while enough - too_small > 1:
        tried[index] = power(plan, int(sizes[index]), **options)
        if tried[index].power >= target:
            enough = index
        else:
            too_small = index
        if enough == len(sizes):
            index = min(too_small + 8, enough - 1)
        else:
            index = max(enough - 8, 0) if too_small < 0 else (too_small + enough) // 2
    if enough == len(sizes):
        raise InputError(
            f"Even {max_n:,} samples give a power of only {tried[too_small].power:.0%}."
            " Raise max_n, lower the target, or plan for larger effects."
        )
    table = pd.DataFrame(sorted(tried.values())).set_index("n")
    return SampleSize(*tried[enough], tried=table)


def read_pilot(source: Any) -> np.ndarray:
    """The numbers of a file, table or matrix, less its ids and its columns of words."""
    table = widened(as_table(source, "pilot", ReadOptions()), None, None)
    ids = [labels.position for labels in row_labels(table, None) if labels.kind != "guess"]
    return table.numbers(measurement_columns(table, ids)[0])
