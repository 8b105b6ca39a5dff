"""The result of an analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def ranked(table: pd.DataFrame) -> pd.DataFrame:
    """Mediators or groups, strongest evidence first; the larger contribution breaks a tie."""
    keys = [-table["contribution"].abs()]
    if "pip" in table:
        keys.append(-table["pip"])
    elif "p_value" in table:
        keys.append(table.get("log10_p_value", table["p_value"]))
    if "selection_frequency" in table:
        # A p-value that a share of the splits vouch for is worth itself over that share.
        with np.errstate(divide="ignore"):
            keys.append(keys[-1] - np.log10(table["selection_frequency"]))
    if "selected" in table:
        keys.append(~table["selected"])
    return table.iloc[np.lexsort(keys)]


def without_placeholders(table: pd.DataFrame) -> pd.DataFrame:
    """For display. As published, a mediator that was never fitted has a beta of 0 and p = 1."""
    if not {"beta", "p_value"} <= set(table):
        return table
    is_unfitted = (table["beta"] == 0) & (table["p_value"] == 1)
    shown = table.filter(["contribution", "beta", "p_value", "log10_p_value", "q_value"])
    return table.assign(**shown.mask(is_unfitted))


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What every method returns. Effects are in the user's units, per unit of exposure.

    Attributes
    ----------
    method : the method's name.
    effects : rows `indirect`, `direct`, `total`, `proportion_mediated` and a method's own;
        columns `estimate`, `lower`, `upper`.
    p_value : the global test of mediation, or None where the method has none.
    p_value_is_bound : whether `p_value` is an upper bound on a value too small to resolve.
    mediators : a row for every input mediator, in input order, indexed by name.
    diagnostics : a row a split, or a row a monitored quantity.
    tables : a method's further tables, by name.
    warnings : reasons not to trust the result. They are shown before anything else.
    notes : what was dropped, imputed or encoded, and why.
    study : the names and sizes of what was analysed.
    settings : every option of the call, the seed included.
    rules : the statistical choices and constants of the form of the method that ran.
    versions : of jaxmed and the libraries that computed the result.

    With several exposures or levels, every table has the exposure as the first level of its index,
    `p_value` is their joint test, and `for_exposure` gives the result of one.
    """

    method: str
    effects: pd.DataFrame
    p_value: float | None
    p_value_is_bound: bool
    mediators: pd.DataFrame
    diagnostics: pd.DataFrame
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    study: Mapping[str, Any]
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    rules: Mapping[str, Any] = field(default_factory=dict)

    @property
    def exposures(self) -> tuple[str, ...]:
        """The names of the exposures, or of the levels that are compared with a reference."""
        names = self.study["exposure"]
        return (names,) if isinstance(names, str) else tuple(names)

    @property
    def groups(self) -> pd.DataFrame | None:
        """A row for each group of mediators, if groups were given."""
        return self.tables.get("groups")

    @property
    def ratios(self) -> pd.DataFrame | None:
        """The effects as odds, rate or hazard ratios; None for a continuous outcome."""
        from jaxmed._results.ratios import ratios

        return ratios(self)

    def for_exposure(self, name: str) -> "Result":
        """The result of one of `exposures`."""
        from jaxmed._results.exposures import for_exposure

        return for_exposure(self, name)

    def sensitivity(self) -> pd.DataFrame:
        """How strong a hidden cause of mediators and outcome must be to erase each effect."""
        from jaxmed._results.sensitivity import erasing_strengths

        return erasing_strengths(self)

    def sensitivity_benchmarks(self) -> pd.DataFrame:
        """How many times as strong as each covariate a hidden cause must be to erase the effect."""
        from jaxmed._results.sensitivity import benchmarks

        return benchmarks(self)

    def sensitivity_curve(
        self, mediator: str | None = None, rho: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The indirect effect, or a `mediator`'s contribution, at each correlation `rho`."""
        from jaxmed._results.sensitivity import curve

        return curve(self, mediator, rho)

    def ranked(self) -> pd.DataFrame:
        """The mediators, strongest evidence first; the larger contribution breaks a tie."""
        return ranked(self.mediators)

    def summary(self, top: int = 10) -> str:
        """The findings as text, with the `top` mediators."""
        from jaxmed._results.summary import summarise

        return summarise(self, top)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write CSV and JSON files that `jaxmed.load` reads back."""
        from jaxmed._io.store import save

        save(self, folder, overwrite=overwrite)

    def plot(self, kind: str = "contributions", **options: Any) -> Any:
        """A Matplotlib figure: the function of `jaxmed.plots` with this name."""
        from jaxmed.plots import plot

        return plot(self, kind, **options)

    def report(self, path: str | PathLike[str] = "report.html", *, overwrite: bool = False) -> Path:
        """Write the findings as one self-contained HTML file."""
        from jaxmed._report import write_report

        return write_report(self, path, overwrite=overwrite)

    def to_nifti(self, atlas: Any, labels: Any, statistic: str = "contribution") -> Any:
        """A NIfTI map of each mediator's or group's `statistic`, by its label in the `atlas`."""
        from jaxmed._io.nifti import statistic_map

        return statistic_map(self, atlas, labels, statistic)

    def to_arviz(self) -> Any:
        """A sampler's draws of every scalar, as the `xarray.DataTree` that ArviZ reads."""
        from jaxmed._results.draws import to_arviz

        return to_arviz(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from jaxmed._report import notebook_view

        return notebook_view(self)
