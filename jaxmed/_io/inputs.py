"""From the study arguments that every method shares to a validated study."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, get_args

import numpy as np
import pandas as pd

from jaxmed._io.annotation import Wanted, read_annotation
from jaxmed._io.reading_options import (
    READING,
    Cells,
    MissingValues,
    as_level,
    comparisons,
    reading_options,
)
from jaxmed._io.sources import Layout, Orientation, Sources
from jaxmed._runtime.wording import listing, suggestion
from jaxmed._study.alignment import MAX_UNMATCHED, MatchBy, Matching
from jaxmed._study.build import MAX_MISSING, Choices, Missing, Variables, build_study
from jaxmed._study.mediators import Mediators
from jaxmed._study.outcomes import Family
from jaxmed._study.study import Annotation, Study
from jaxmed._study.transforms import Transform
from jaxmed._study.variables import Variable
from jaxmed.errors import InputError

MAIN_ARGUMENTS = ("exposure", "mediators", "outcome", "covariates", "data")


class StudyArguments(TypedDict, total=False):
    """What `prepare` and every method take, besides the five `MAIN_ARGUMENTS`."""

    mediator_covariates: Any
    family: Family
    event_level: str | float | None
    prevalence: float | None
    reference: Any
    contrast: Any
    weights: Any
    clusters: Any
    strata: Any
    offset: Any
    person_time: Any
    moderator: Any
    moderator_values: str | Sequence[float] | None
    transform: Transform | None
    n_factors: int | Literal["auto"]
    annotation: Any
    groups: Any
    group_pattern: str | None
    group_components: int | None
    positions: str | Sequence[str] | None
    coordinates: str | Sequence[str] | None
    id_column: str | None
    match_by: MatchBy
    max_unmatched: float
    mediators_in: Orientation | None
    long: str | Sequence[str] | None
    exclude: Any
    missing: Missing
    max_missing: float | None
    missing_values: MissingValues
    real_values: Cells | None
    decimal: Literal[".", ","] | None
    encoding: str | None


# The others are None by default.
_DEFAULTS: dict[str, Any] = {
    "family": "gaussian",
    "n_factors": 0,
    "missing": "impute",
    "match_by": "id",
    "max_unmatched": MAX_UNMATCHED,
}


def _require_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if value not in choices:
        named = [choice for choice in choices if choice]
        raise InputError(
            f"{name}={value!r} is not supported: use {listing(named)}."
            f"{suggestion(str(value), named)}"
        )


def _missing_limit(missing: Missing, max_missing: float | None) -> float:
    if max_missing is None:
        return MAX_MISSING
    if missing != "impute":
        raise InputError(f"max_missing does not apply with missing={missing!r}. Leave it out.")
    if not isinstance(max_missing, Real) or not 0 <= max_missing < 1:
        raise InputError(f"max_missing is a share from 0 to below 1, not {max_missing!r}.")
    return float(max_missing)


def _require_known(function: str, arguments: Mapping[str, Any], options: Sequence[str]) -> None:
    known = [*MAIN_ARGUMENTS, *StudyArguments.__annotations__]
    for name in set(arguments).difference(known):
        own = f" Besides the study, {function} takes {', '.join(options)}." * bool(options)
        raise InputError(
            f"{name!r} is not an option of {function}.{suggestion(name, [*options, *known])}{own}"
        )


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _moderator_values(given: Any) -> list[float] | None:
    if given is None:
        return None
    try:
        values = np.array(given.split(",") if isinstance(given, str) else given, float).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if len(np.unique(values)) < 2 or not np.isfinite(values).all():
        raise InputError(f"moderator_values must be two or more numbers, not {given!r}.")
    return values.tolist()


def _check_combinations(given: Mapping[str, Any]) -> None:
    family, has = given["family"], {name for name, value in given.items() if value is not None}
    for is_wrong, problem in (
        (
            "strata" in has and family not in ("cox", "binomial"),
            "strata needs family='cox', or 'binomial' for matched sets. Give them as a covariate.",
        ),
        (
            {"strata", "prevalence"} <= has,
            "Matched sets are analysed for a rare outcome, and take no prevalence. Leave it out.",
        ),
        (
            has & {"offset", "person_time"} and family != "poisson",
            "offset and person_time are for counts, with family='poisson'.",
        ),
        ({"offset", "person_time"} <= has, "Give person_time, or its log as offset, but not both."),
        (
            "moderator_values" in has and "moderator" not in has,
            "moderator_values needs a moderator.",
        ),
    ):
        if is_wrong:
            raise InputError(problem)


def _check(given: Mapping[str, Any]) -> None:
    for name, kind in (("family", Family), ("missing", Missing), ("match_by", MatchBy)):
        _require_choice(name, given[name], get_args(kind))
    _require_choice("mediators_in", given["mediators_in"], [None, *get_args(Orientation)])
    _require_choice("decimal", given["decimal"], [None, ".", ","])
    _require_choice("transform", given["transform"], [None, *get_args(Transform)])
    _check_combinations(given)
    if given["event_level"] is not None and given["family"] in ("gaussian", "poisson"):
        raise InputError("event_level needs family='binomial' or 'cox' (--family).")
    if (share := given["prevalence"]) is not None and given["family"] != "binomial":
        raise InputError("prevalence is for case-control samples, with family='binomial'.")
    if share is not None and not (isinstance(share, Real) and 0 < float(share) < 1):
        raise InputError(f"prevalence is a share between 0 and 1, not {share!r}.")
    if not (isinstance(share := given["max_unmatched"], Real) and 0 <= float(share) <= 1):
        raise InputError(f"max_unmatched is a share from 0 to 1, not {share!r}.")
    if (count := given["n_factors"]) != "auto" and not _is_count(count, 0):
        raise InputError(f"n_factors must be 'auto' or a whole number from 0, not {count!r}.")
    if (count := given["group_components"]) is not None and not _is_count(count, 1):
        raise InputError(f"group_components must be a whole number from 1, not {count!r}.")
    if count and given["groups"] is None and given["group_pattern"] is None:
        raise InputError("group_components needs groups or group_pattern.")


def _single_variables(sources: Sources, given: Mapping[str, Any]) -> dict[str, Variable]:
    """Those that are one column each, but for the outcome."""
    found = {}
    for argument, role, as_categories in (
        ("weights", "weight", False),
        ("clusters", "cluster", True),
        ("strata", "stratum", True),
        ("offset", "offset", False),
        ("person_time", "person_time", False),
        ("moderator", "moderator", False),
    ):
        if given[argument] is not None:
            column = sources.column(argument, given[argument])
            found[argument] = column.read(role, as_categories=as_categories)
    return found


def _outcome_variables(sources: Sources, family: Family, outcome: Any) -> dict[str, Variable]:
    if family != "cox":
        column = sources.column("outcome", outcome)
        return {"outcome": column.read("outcome", as_categories=family == "binomial")}
    return {
        role: column.read("time" if role == "outcome" else role, as_categories=role == "event")
        for role, column in sources.survival_columns(outcome).items()
    }


class Inputs(NamedTuple):
    """The arguments of `build_study`: everything read and matched, but not yet coded."""

    variables: Variables
    mediators: Mediators
    notes: list[str]
    choices: Choices
    annotation: Annotation


def read_inputs(method: str, arguments: Mapping[str, Any], *, for_scan: bool = False) -> Inputs:
    """In a scan, patterns may name many columns, and the outcomes have the roles 'outcome 0' on."""
    _require_known(method, arguments, [])
    given: dict[str, Any] = defaultdict(lambda: None, _DEFAULTS | dict(arguments))
    for role in ("exposure", "outcome"):
        if given[role] is None:
            raise InputError(f"No {role} was given. Pass {role}= (--{role}).")
    _check(given)

    options = reading_options(**{name: given[name] for name in (*READING, "real_values")})
    layout = Layout._make(given[name] for name in Layout._fields)
    sources, family = Sources(given["data"], given["mediators"], options, layout), given["family"]
    exposures = sources.columns("exposure", given["exposure"], patterns=for_scan)
    compared = comparisons([one.name for one in exposures], given["reference"], given["contrast"])
    read = [
        column.read(
            "exposure",
            as_categories=compared[column.name].reference is not None,
            is_computed_with=compared[column.name].contrast is not None,
        )
        for column in exposures
    ]
    if for_scan and family != "cox":
        outcomes = {
            f"outcome {index}": column.read("outcome", as_categories=family == "binomial")
            for index, column in enumerate(
                sources.columns("outcome", given["outcome"], patterns=True)
            )
        }
    else:
        outcomes = _outcome_variables(sources, family, given["outcome"])
    separate = given["mediator_covariates"]
    variables = Variables(
        pd.RangeIndex(0),
        read,
        outcomes | _single_variables(sources, given),
        sources.covariates("covariates", given["covariates"]),
        None if separate is None else sources.covariates("mediator_covariates", separate),
    )
    given |= {
        "event_level": as_level(given["event_level"]),
        "prevalence": given["prevalence"] and float(given["prevalence"]),
        "comparisons": compared,
        "max_missing": _missing_limit(given["missing"], given["max_missing"]),
        "moderator_values": _moderator_values(given["moderator_values"]),
    }
    choices = Choices._make(given[name] for name in Choices._fields)
    matching = Matching(given["match_by"], given["max_unmatched"])
    aligned, values, notes = sources.line_up(variables, matching)
    wanted = Wanted._make(given[name] for name in Wanted._fields)
    known, more_notes = read_annotation(wanted, values.names, options)
    return Inputs(aligned, values, notes + more_notes, choices, known)


def prepare(
    *,
    exposure: Any = None,
    mediators: Any = None,
    outcome: Any = None,
    covariates: Any = None,
    data: Any = None,
    **arguments: Unpack[StudyArguments],
) -> Study:
    """Read, match and check a study, for inspection or for use with several methods.

    Parameters
    ----------
    exposure
        A column's name, or a value for each sample: numbers or categories. Or several of these.
    mediators
        A file, table or matrix; or columns of the samples' table, as names, a pattern such as
        'cg*' or a range such as 'm1:m400'.
    outcome
        A column's name, or a value for each sample. For family 'cox', a pair: time and event; or
        entry, time and event.
    covariates
        Column names, a formula such as 'age + I(age**2) + C(site)', or their values.
    mediator_covariates
        The covariates of the mediator model, if they differ from the outcome model's.
    data
        The table or file whose columns the other arguments name.
    family
        The kind of outcome: continuous, binary, counts or survival.
    event_level
        The value that marks a case or an event, if it is not 1, true or yes.
    prevalence
        The share of cases in the population, if cases and controls were sampled by design.
    reference
        The level of the exposure that the others are compared with. By default the first. For
        several exposures, a mapping from their names.
    contrast
        Two values of a numeric exposure: effects are for the change from the first to the second.
        For several exposures, a mapping from their names.
    weights
        Sampling weights: a column's name, or a number for each sample.
    clusters
        Families, sites or subjects: a column's name, or a label for each sample.
    strata
        For family 'cox', the groups that have their own baseline hazard. For 'binomial', matched
        sets of a case and its controls. A column's name, or a label for each sample.
    offset
        For counts, what is added to the log of their mean: a column's name, or the numbers.
    person_time
        For counts, in place of offset, each sample's time at risk. Its log is the offset.
    moderator
        A variable that the exposure does not affect. Effects are also estimated within its levels,
        or at its values. A column's name, or a value for each sample.
    moderator_values
        For a numeric moderator. By default its mean, and one standard deviation to either side.
    transform
        Of the mediators. By default none, or log ratios if each sample's are shares of a whole.
    n_factors
        How many hidden factors, such as batches, to estimate from the mediators and adjust for.
    annotation
        A file or table with a row for each mediator and a column of their names.
    groups
        The column of the annotation that has each mediator's group; or those labels themselves.
    group_pattern
        In place of groups, a regular expression whose first parentheses take it from each name.
    group_components
        Replace the members of each group by so many principal components.
    positions
        For plots, the annotation's columns of chromosome and position, or of position alone.
    coordinates
        For plots, its three columns of x, y and z.
    id_column
        The column of sample ids, where it is not recognised.
    match_by
        'order' pairs the rows of the tables as they stand, and ignores their ids.
    max_unmatched
        The largest share of the smaller table's ids that may have no match. By default 0.2.
    mediators_in
        Whether each mediator is a column or a row. By default the sample ids decide.
    long
        Of a table with a row for each sample and mediator, the columns of names and of values.
    exclude
        Columns that are no mediators: names, a pattern or a range.
    missing
        What to do about missing mediator values. A sample that lacks the exposure, the outcome
        or a covariate is dropped, unless this is 'refuse'.
    max_missing
        A mediator missing in a larger share of samples is excluded, not imputed. By default 0.2.
    missing_values
        Further cell contents that mean missing, such as '<LOD' or -999. 'mediators=0' or 'age=-9'
        confines a code to the mediators or to one column, and so does a mapping from those names.
    real_values
        Numbers such as -9 or 999 that were measured, though they look like codes for missing.
    decimal
        The decimal mark of numbers stored as text, where a file leaves it unclear.
    encoding
        The encoding of text files, if it is not UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    Study
        Aligned, finite arrays. Printing it shows what was dropped, imputed or coded.

    Raises
    ------
    InputError
        If the study cannot be analysed.

    Examples
    --------
    >>> truth = jaxmed.simulate.small_study()
    >>> study = jaxmed.prepare(**truth.arguments)
    >>> study.mediators.shape
    (120, 600)
    """
    main = dict(zip(MAIN_ARGUMENTS, (exposure, mediators, outcome, covariates, data), strict=True))
    return build_study(*read_inputs("prepare", main | dict(arguments)))


def resolve_study(
    method: str, study: Study | None, arguments: Mapping[str, Any], options: Sequence[str]
) -> Study:
    """The study that a method was called on. Its own `options` are offered for a misspelt name."""
    _require_known(method, arguments, options)
    if study is None:
        return prepare(**arguments)
    if not isinstance(study, Study):
        raise InputError(
            f"The only positional argument of {method} is a study from jaxmed.prepare. Pass the "
            "rest by keyword: data=, exposure=, mediators=, outcome=."
        )
    if arguments:
        raise InputError(
            f"{listing(arguments)} cannot change a prepared study. Pass it to jaxmed.prepare."
        )
    return study
