"""The facts of a study's design that its result keeps, for a methods paragraph and E-values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxmed._study.exposures import Comparison, reference_level
from jaxmed._study.outcomes import Outcome
from jaxmed._study.variables import Variable

NAMED_ROLES = ("weights", "clusters", "strata", "entry", "offset", "person_time", "moderator")


def design_record(
    exposures: list[Variable],
    comparisons: Mapping[str, Comparison],
    single: Mapping[str, Variable],
    outcome: Outcome,
    **others: Any,
) -> dict[str, Any]:
    """As JSON can hold it. What does not apply is left out."""
    record = {
        "reference": {
            one.name: reference_level(one, comparisons[one.name])
            for one in exposures
            if isinstance(one.values, pd.Categorical)
        },
        "compared": {
            one.name: level
            for one in exposures
            if isinstance(one.values, pd.Categorical) and len(one.values.categories) == 2
            for level in one.values.categories.drop(reference_level(one, comparisons[one.name]))
        },
        "contrast": {name: list(one.contrast) for name, one in comparisons.items() if one.contrast},
        **{role: single[role].name for role in NAMED_ROLES if role in single},
        **{
            f"n_{role}": len(pd.unique(single[role].values))
            for role in ("clusters", "strata")
            if role in single
        },
        **others,
    }
    if "person_time" in record:
        record["offset"] = f"log({record.pop('person_time')})"
    if outcome.level is None:
        record["outcome_sd"] = float(np.std(outcome.values, ddof=1))
    else:
        events = outcome.values if outcome.event is None else outcome.event
        record |= {"event": outcome.level, "n_events": int(events.sum())}
    return {name: value for name, value in record.items() if value}
