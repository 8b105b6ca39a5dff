"""Facts about a run that a result records only in passing."""

from jaxmed._results.result import Result
from jaxmed._results.scales import design_of


def diagnostic(result: Result, name: str) -> list[float]:
    """Its value for each exposure and imputation that has it."""
    table = result.diagnostics
    if "value" not in table:
        return []
    return table["value"][table.index.get_level_values(-1) == name].tolist()


def counted(result: Result, name: str) -> str:
    """A diagnostic that is a count, or its range over the exposures."""
    values = diagnostic(result, name)
    return " to ".join(f"{value:,.0f}" for value in sorted({min(values), max(values)}))


def is_sampled(result: Result) -> bool:
    return "draws" in result.tables


def is_split(result: Result) -> bool:
    return result.method == "ps5" and result.settings["n_splits"] > 0


def is_pooled(result: Result) -> bool:
    return "n_imputations" in result.settings


def is_meta(result: Result) -> bool:
    return result.method == "meta"


def family_of(result: Result) -> str | None:
    """None if only p-values were given."""
    return result.study.get("family", "gaussian")


def is_matched(result: Result) -> bool:
    return family_of(result) == "binomial" and "strata" in design_of(result)


def is_noted(result: Result, words: str) -> bool:
    return any(words in note for note in result.notes)


def has_interaction(result: Result) -> bool:
    """Whether the model lets the exposure change the mediators' effects."""
    return "indirect_exposed" in result.effects.index.get_level_values(-1)
