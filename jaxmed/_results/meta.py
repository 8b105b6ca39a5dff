"""One result from the saved results of several cohorts."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from jaxmed._numerics.intervals import critical_value, proportion_mediated
from jaxmed._numerics.meta_analysis import Pooled, combine, partial_conjunction, replication
from jaxmed._numerics.multiplicity import false_discovery, joint_significance
from jaxmed._numerics.tails import LEAST_P, as_p_value
from jaxmed._numerics.variances import product_variance
from jaxmed._results.exposures import TESTS, stack_exposures
from jaxmed._results.findings import versions
from jaxmed._results.result import Result
from jaxmed._results.summary import UNDETERMINED_NOTE
from jaxmed._runtime.wording import listing
from jaxmed.errors import InputError

Model = Literal["fixed", "random"]
Cohorts = Mapping[str, Result]
ENDS = ["estimate", "lower", "upper"]
KINDS = ({"mediate", "ps5"}, {"single", "hdmt", "dact"})
POOLED_ROWS = r"(risk_|rate_|conditional_)?(indirect|direct|total)(_exposed|_unexposed)?"
CODING = ("reference", "compared", "contrast")
MOST_IN_FOREST = 1000
HETEROGENEITY_LEVEL = 0.05


def _comparable(result: Result) -> dict[str, Any]:
    """What must be the same for estimates to have one meaning."""
    design = result.study.get("design")
    facts = {
        "family": result.study.get("family", "gaussian"),
        "number of exposures": len(result.exposures),
    }
    if len(result.exposures) > 1:
        facts["exposures"] = sorted(result.exposures)
    if design is not None:
        facts |= {key: list(design.get(key, {}).values()) for key in CODING}
        facts |= {key: design.get(key) for key in ("transform", "group_components")}
    return facts


def _require_comparable(cohorts: Cohorts) -> None:
    if len(cohorts) < 2:
        raise InputError("meta takes the results of two or more cohorts.")
    methods = {result.method for result in cohorts.values()}
    if not any(methods <= kind for kind in KINDS):
        raise InputError(
            f"The results are of {listing(sorted(methods))}. meta takes those of mediate and ps5,"
            " or else those of single, hdmt and dact, whose betas mean something else."
        )
    seen: dict[bytes, str] = {}
    facts: dict[str, tuple[str, Any]] = {}
    for name, result in cohorts.items():
        if "alpha" not in result.mediators or "group_loadings" in result.tables:
            raise InputError(
                f"The result {name!r} is of p-values or of group_components, which give no"
                " estimates that cohorts share."
            )
        if (twin := seen.setdefault(result.mediators["alpha"].to_numpy().tobytes(), name)) != name:
            raise InputError(
                f"{twin!r} and {name!r} are of the same samples. Give each cohort once."
            )
        for key, value in _comparable(result).items():
            if (first := facts.setdefault(key, (name, value)))[1] != value:
                raise InputError(
                    f"The {key} is {first[1]} in {first[0]!r} and {value} in {name!r}, so their"
                    " effects are not on one scale. Analyse all cohorts in the same way."
                )


def _ends(pooled: Pooled, confidence: float) -> dict[str, np.ndarray]:
    margin = critical_value(confidence, pooled.df) * pooled.se
    return dict(zip(ENDS, pooled.estimate + np.outer([0, -1, 1], margin), strict=True))


def _effect_tables(cohorts: Cohorts, confidence: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each cohort's effects, and both models' combinations of those that all have."""
    each = pd.concat({name: one.effects for name, one in cohorts.items()}, names=["cohort"])
    names = each.index.get_level_values("effect")
    rows = [n for n in names.unique() if np.sum(names == n) == len(cohorts)]
    rows = pd.Index(rows, name="effect")[pd.Index(rows).str.fullmatch(POOLED_ROWS)]
    each = each.loc[pd.MultiIndex.from_product([list(cohorts), rows], names=each.index.names)]
    levels = np.repeat([one.settings["confidence"] for one in cohorts.values()], len(rows))
    each["se"] = (each["upper"] - each["lower"]) / (2 * special.ndtri((1 + levels) / 2))
    found = combine(
        *(each[name].to_numpy().reshape(len(cohorts), -1) for name in ("estimate", "se"))
    )
    tables = {
        model: pd.DataFrame(
            _ends(pooled, confidence)
            | {"p_value": as_p_value(pooled.log_p)}
            | found.heterogeneity(),
            rows,
        )
        for model, pooled in (("fixed", found.fixed), ("random", found.random))
    }
    return each, pd.concat(tables, names=["model"])


def _with_proportion(effects: pd.DataFrame) -> pd.DataFrame:
    three = effects.loc[["indirect", "direct", "total"]]
    (indirect, _, total), (a, b, c) = three["estimate"], three["upper"] - three["estimate"]
    correlation = np.clip((a**2 + c**2 - b**2) / (2 * a * c), -1, 1)
    effects.loc["proportion_mediated"] = proportion_mediated(indirect, total, a, c, correlation)
    return effects


def _errors(table: pd.DataFrame, path: str) -> pd.Series:
    """Those with which a normal test gives the cohort's own p-value, if that is the larger."""
    errors = table.get(f"{path}_se", pd.Series(np.nan, table.index))
    if f"p_{path}" not in table:
        return errors
    p_values = table[f"p_{path}"].where(table[f"p_{path}"].between(LEAST_P, 0.5, "neither"))
    return np.fmax(errors, table[path].abs() / -special.ndtri(p_values / 2))


def _mediator_table(cohorts: Cohorts, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Alphas and betas are pooled apart, since a product's own error depends on its size."""
    names = pd.concat(one.mediators["excluded"] for one in cohorts.values())
    is_analysed = names.eq("").groupby(level=0, sort=False).any()
    tables = [one.mediators.reindex(is_analysed.index) for one in cohorts.values()]
    combined = [
        combine(np.array([t[path] for t in tables]), np.array([_errors(t, path) for t in tables]))
        for path in ("alpha", "beta")
    ]
    alpha, beta = (getattr(one, settings["model"]) for one in combined)
    log_p = np.stack([alpha.log_p, beta.log_p])
    known = np.where(np.isnan(log_p).any(axis=0), np.nan, 1)
    log_fwer, log_q = joint_significance(np.nan_to_num(log_p * known)) * known
    product = Pooled(
        alpha.estimate * beta.estimate,
        np.sqrt(product_variance(*alpha[:2], *beta[:2])),
        np.minimum(alpha.df, beta.df),
    )
    own_log_p, signs = (
        np.array([t[name] for t in tables]) for name in ("log10_p_value", "contribution")
    )
    again = replication(own_log_p * np.log(10), np.sign(signs), settings["replicated_in"])
    table = {
        **_ends(product, settings["confidence"]),
        **{
            "alpha": alpha.estimate,
            "beta": beta.estimate,
            "alpha_se": alpha.se,
            "beta_se": beta.se,
        },
        **{"p_alpha": as_p_value(log_p[0]), "p_beta": as_p_value(log_p[1])},
        "p_value": as_p_value(log_p.max(axis=0)),
        "p_value_is_bound": log_p.max(axis=0) < np.log(LEAST_P),
        "log10_p_value": log_p.max(axis=0) / np.log(10),
        "p_fwer": as_p_value(log_fwer),
        "q_value": as_p_value(log_q),
        "selected": log_q <= np.log(settings["fdr"]),
        "n_cohorts": combined[1].n_cohorts,
        **{
            f"{name}_{path}": one.heterogeneity()[name]
            for path, one in zip(("alpha", "beta"), combined, strict=True)
            for name in ("i2", "p_heterogeneity")
        },
        "p_replication": as_p_value(again[0]),
        "q_replication": as_p_value(again[1]),
        "replicated": again[1] <= np.log(settings["fdr"]),
        "excluded": names.groupby(level=0, sort=False).first().mask(is_analysed, ""),
    }
    return pd.DataFrame(table, is_analysed.index).rename(columns={"estimate": "contribution"})


def _notes(cohorts: Cohorts, models: pd.DataFrame, settings: Mapping[str, Any]) -> list[str]:
    notes = [
        f"Combined {len(cohorts)} cohorts ({listing(cohorts, 20)}) by {settings['model']} effects."
        " They are taken to share no samples, and to measure each variable in the same units."
    ]
    for role in ("exposure", "outcome"):
        if len(names := dict.fromkeys(str(one.study[role]) for one in cohorts.values())) > 1:
            notes.append(f"The {role} has the names {listing(names)}, which are taken to be one.")
    if (
        len({frozenset(one.mediators.query("excluded == ''").index) for one in cohorts.values()})
        > 1
    ):
        notes.append(
            "The cohorts measured different mediators. Each mediator is combined over the cohorts"
            " that have it, and each cohort's indirect effect is that through its own."
        )
    p_value = models.at[("fixed", "indirect"), "p_heterogeneity"]
    if p_value <= HETEROGENEITY_LEVEL and settings["model"] == "fixed":
        notes.append(
            f"The indirect effects differ between cohorts (p = {p_value:.2g}). The fixed effect is"
            " their weighted mean; the random effects allow for cohorts that were not studied."
        )
    return notes


def _shared_design(result: Result) -> dict[str, Any]:
    """What was checked to be the same in every cohort."""
    if (design := result.study.get("design")) is None:
        return {}
    return {"design": {key: design[key] for key in (*CODING, "transform") if key in design}}


def _of_one_exposure(cohorts: Cohorts, settings: Mapping[str, Any]) -> Result:
    first, results = next(iter(cohorts.values())), list(cohorts.values())
    each, models = _effect_tables(cohorts, settings["confidence"])
    chosen, mediators = models.loc[settings["model"]], _mediator_table(cohorts, settings)
    effects = _with_proportion(chosen[ENDS].copy())
    tests = np.log([mediators["q_value"].min(), chosen.at["indirect", "p_value"]])
    tests = tests[~np.isnan(tests)]
    if not len(tests):
        raise InputError("The cohorts share no mediator or effect that can be combined.")
    log_p = false_discovery(tests, len(tests), any_dependence=False).min()
    own_p = np.array([one.p_value for one in results], float)
    again = as_p_value(partial_conjunction(np.log(own_p), settings["replicated_in"]))
    strongest = mediators["log10_p_value"].nsmallest(MOST_IN_FOREST).index
    parts = ["contribution", "lower", "upper"]
    of_mediators = {
        name: one.mediators[parts].reindex(strongest).dropna() for name, one in cohorts.items()
    }
    sizes: dict[str, Any] = {
        "n_samples": [one.study["n_samples"] for one in results],
        "n_mediators": [one.study["n_mediators"] for one in results],
        "p_value": own_p,
    }
    is_undetermined = effects["estimate"][["indirect", "proportion_mediated"]].isna().tolist() == [
        False,
        True,
    ]
    return Result(
        method="meta",
        effects=effects,
        p_value=float(as_p_value(log_p)),
        p_value_is_bound=bool(log_p <= np.log(len(tests) * LEAST_P)),
        mediators=mediators,
        diagnostics=pd.DataFrame(sizes, pd.Index(list(cohorts), name="cohort")),
        warnings=tuple(
            f"In {name}: {text}" for name, one in cohorts.items() for text in one.warnings
        ),
        notes=(*_notes(cohorts, models, settings), *[UNDETERMINED_NOTE] * is_undetermined),
        study={
            **first.study,
            **_shared_design(first),
            "covariates": list(
                dict.fromkeys(c for one in results for c in one.study["covariates"])
            ),
            "n_samples": sum(sizes["n_samples"]),
            "n_mediators": int(mediators["excluded"].eq("").sum()),
        },
        settings={**settings, "methods": sorted({one.method for one in results})},
        versions=dict(versions()),
        tables={
            "cohorts": each,
            "models": models,
            "cohort_mediators": pd.concat(of_mediators, names=["cohort"]),
            "tests": pd.DataFrame(
                {"p_value": [float(again)]}, pd.Index(["replication"], name="test")
            ),
        },
    )


def combine_cohorts(cohorts: Cohorts, settings: Mapping[str, Any]) -> Result:
    _require_comparable(cohorts)
    if settings["replicated_in"] > len(cohorts):
        raise InputError(f"replicated_in can be at most the number of cohorts, {len(cohorts)}.")
    first = next(iter(cohorts.values()))
    if len(first.exposures) == 1:
        return _of_one_exposure(cohorts, settings)
    each = [
        _of_one_exposure({name: one.for_exposure(level) for name, one in cohorts.items()}, settings)
        for level in first.exposures
    ]
    return stack_exposures(each, list(first.tables[TESTS]["variable"]))
