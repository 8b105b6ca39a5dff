"""What a method finds for one exposure, and the result that is made of it."""

import platform
import warnings as python_warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxmed._numerics.intervals import Interval
from jaxmed._numerics.tails import LEAST_P, as_p_value
from jaxmed._results.result import Result
from jaxmed._results.summary import UNDETERMINED_NOTE
from jaxmed._runtime.wording import printable
from jaxmed._study.study import Pairs, Study
from jaxmed.errors import JaxmedWarning


@dataclass(frozen=True)
class Findings:
    """In the user's units.

    Attributes
    ----------
    mediators : for each column, a value for each analysed mediator.
    log_p : of the global test, if the method has one.
    hypothesis : what is tested, if that is not whether a mediator has both effects.
    settings, rules : those that the method settled for this study.
    """

    effects: Mapping[str, Interval]
    mediators: Mapping[str, ArrayLike]
    diagnostics: pd.DataFrame
    log_p: float | None = None
    p_value_is_bound: bool = False
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    hypothesis: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    rules: Mapping[str, Any] = field(default_factory=dict)


@cache
def versions() -> dict[str, str]:
    packages = ("jaxmed", "jax", "jaxlib", "numpy", "scipy", "pandas")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def _mediator_table(study: Study | Pairs, columns: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """Give excluded mediators their rows back: no estimates, not selected, and the reason."""
    table, names = pd.DataFrame(columns, index=study.mediator_names), study.exclusions.index
    if len(table) < len(names):
        fill = {name: False if kind == np.bool_ else np.nan for name, kind in table.dtypes.items()}
        table = pd.DataFrame(
            {key: table[key].reindex(names, fill_value=fill[key]) for key in table}
        )
    return table.assign(excluded=study.exclusions).rename_axis("mediator")


def as_result(method: str, study: Study | Pairs, found: Findings, exposure: int = 0) -> Result:
    """Also issues the warnings."""
    for message in found.warnings:
        python_warnings.warn(printable(message), JaxmedWarning, stacklevel=4)
    effects = pd.DataFrame.from_dict(
        dict(found.effects), orient="index", columns=["estimate", "lower", "upper"], dtype=float
    )
    has_indirect, has_share = effects.loc[["indirect", "proportion_mediated"], "estimate"].notna()
    log_p, annotation = found.log_p, study.annotation.tables() if isinstance(study, Study) else {}
    is_tiny = log_p is not None and log_p < np.log(LEAST_P)
    return Result(
        method=method,
        effects=effects.rename_axis("effect"),
        p_value=None if log_p is None else float(as_p_value(log_p)),
        p_value_is_bound=bool(found.p_value_is_bound or is_tiny),
        mediators=_mediator_table(study, found.mediators),
        diagnostics=found.diagnostics,
        tables={**found.tables, **annotation},
        warnings=tuple(found.warnings),
        notes=(*study.notes, *found.notes, *[UNDETERMINED_NOTE] * (has_indirect and not has_share)),
        study=study.describe(exposure)
        | ({"hypothesis": found.hypothesis} if found.hypothesis else {}),
        settings=dict(found.settings),
        rules=dict(found.rules),
        versions=dict(versions()),
    )
