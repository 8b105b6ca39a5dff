"""One result for several exposures, and the result of each within it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxmed._results.result import Result
from jaxmed._runtime.wording import listing, suggestion
from jaxmed.errors import InputError

TESTS = "exposures"


def _joint(tests: pd.DataFrame) -> tuple[float | None, bool]:
    """Bonferroni's test that no row has mediation. It holds however the rows are related."""
    if tests["p_value"].isna().any():
        return None, False
    best = tests.iloc[int(np.argmin(tests["p_value"]))]
    return min(len(tests) * float(best["p_value"]), 1.0), bool(best["p_value_is_bound"])


def _labelled(messages: Sequence[tuple[str, ...]], names: Sequence[str]) -> tuple[str, ...]:
    """Those that all exposures share, and then each one's own."""
    shared = [text for text in messages[0] if all(text in others for others in messages)]
    own = (
        f"For {name}: {text}"
        for name, texts in zip(names, messages, strict=True)
        for text in texts
        if text not in shared
    )
    return (*shared, *own)


def stack_exposures(results: Sequence[Result], variables: Sequence[str]) -> Result:
    """`variables` names the column behind each result; levels of one column share a joint test."""
    first, names = results[0], [result.exposures[0] for result in results]
    if len(results) == 1:
        return first

    def stack(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables, keys=names, names=["exposure"])

    tests = pd.DataFrame(
        {
            "variable": variables,
            "p_value": np.array([result.p_value for result in results], float),
            "p_value_is_bound": [result.p_value_is_bound for result in results],
        },
        pd.Index(names, name="exposure"),
    )
    joint = [_joint(tests[tests["variable"] == name])[0] for name in variables]
    tests["p_joint"] = np.array(joint, float)
    p_value, is_bound = _joint(tests)
    return replace(
        first,
        p_value=p_value,
        p_value_is_bound=is_bound,
        effects=stack(result.effects for result in results),
        mediators=stack(result.mediators for result in results),
        diagnostics=stack(result.diagnostics for result in results),
        tables={TESTS: tests}
        | {name: stack(result.tables[name] for result in results) for name in first.tables},
        warnings=_labelled([result.warnings for result in results], names),
        notes=_labelled([result.notes for result in results], names),
        study={**first.study, "exposure": names},
    )


def require_one_exposure(result: Result) -> None:
    if len(result.exposures) > 1:
        raise InputError("Choose the exposure first: result.for_exposure(name).")


def for_exposure(result: Result, name: str) -> Result:
    if name not in result.exposures:
        raise InputError(
            f"There is no exposure {name!r}.{suggestion(str(name), result.exposures)} "
            f"This result has {listing(result.exposures, 10)}."
        )
    if len(result.exposures) == 1:
        return result
    labels = tuple(f"For {other}: " for other in result.exposures if other != name)

    def own(messages: tuple[str, ...]) -> tuple[str, ...]:
        kept = (text for text in messages if not text.startswith(labels))
        return tuple(text.removeprefix(f"For {name}: ") for text in kept)

    def rows(table: pd.DataFrame) -> pd.DataFrame:
        # Unlike `xs`, this also serves an exposure that has no rows.
        return table[table.index.get_level_values(0) == name].droplevel(0)

    test = result.tables[TESTS].loc[name]
    return replace(
        result,
        p_value=None if result.p_value is None else float(test["p_value"]),
        p_value_is_bound=bool(test["p_value_is_bound"]),
        effects=rows(result.effects),
        mediators=rows(result.mediators),
        diagnostics=rows(result.diagnostics),
        tables={key: rows(table) for key, table in result.tables.items() if key != TESTS},
        warnings=own(result.warnings),
        notes=own(result.notes),
        study={**result.study, "exposure": name},
    )
