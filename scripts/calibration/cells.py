"""Every simulation behind docs/calibration.md."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibration import ablations, extensions, generated
from calibration.designs import (
    DESIGNS,
    as_binary,
    bounded_coverage,
    confounded,
    probit,
    through,
    twin_null,
    ungrouped,
    with_outcome,
)
from jaxmed import simulate
from jaxmed.simulate.measures import ranked_truth

# The rules of the defaults were chosen on other seeds.
SEED = 2027
NULLS = ("complete", "dense", "sparse", "disjunctive")
CORRELATIONS = ("independent", "ar1", "pairs")
ALPHAS = {5: (0.06, 0.12, 0.2), 10: (0.04, 0.08, 0.2), 30: (0.025, 0.05, 0.2)}
REAL_SETS = ("aomic_brain", "mouse_liver")
# For the parts that need thousands of runs, and for the slowest designs.
LIGHT = {"n_splits": 20, "n_draws": 2000}
LIGHTEST = {"n_splits": 10, "n_draws": 1000}
PUBLISHED = {"as_published": True}
PIP_EDGES = (0, 0.1, 0.5, 0.9, 1.01)
SHORT_CHAINS = {"n_chains": 2, "max_draws": 300}
SHORTEST_CHAINS = {"n_chains": 2, "max_draws": 100}
# The PS5 paper's other methods, as the code behind its tables runs them.
RIVALS = {
    "H&P": {"method": "huang_pan", "variance": "min_marginal"},
    "HIMA": {"method": "hima"},
    "HILMA": {"method": "hilma", "tau": 1e6, "standardise": False},
}
# One at a time, these replace the BSLMM paper's baseline.
SCENARIOS = {
    100: {
        "pve_exposure": (0.3, 0.8),
        "pve_indirect": (0.2, 0.6),
        "pi_alpha": (0.2, 0.5),
        "pi_beta": (0.1, 0.4),
    },
    2000: {
        "pve_exposure": (0.3, 0.8),
        "pve_indirect": (0.2, 0.6),
        "pi_alpha": (0.1, 0.25),
        "pi_beta": (0.05, 0.1),
    },
}
BSLMM_RIVALS = {"bslmm": SHORT_CHAINS, "single": {}, "multivariate": {}, "hdmm": {"n_draws": 100}}
# Each default's number of data sets, and what keeps the slow ones affordable.
DEFAULTS = {
    **dict.fromkeys(("bslmm", "gmm", "ptg", "spike_slab", "horseshoe"), (40, SHORTEST_CHAINS)),
    **dict.fromkeys(("hima", "hima2", "hilma", "guo"), (100, {})),
    "pathway_lasso": (100, {"lambdas": [0.1, 0.03], "n_splits": 2}),
    "huang_pan": (100, {"variance": "joint"}),
    "spcma": (100, {"n_components": 3, "max_steps": 50}),
    **dict.fromkeys(("hdmm", "dact", "hdmt", "single"), (100, {})),
}
ON_WEAK = ("hima", "hima2", "guo", "pathway_lasso", "huang_pan", "spcma", "hdmm", "hdmt", "single")
CORRELATED_NULLS = ("modules_null", "mild_null", "neighbours_null", "rare_exposure_null")


class Cell(NamedTuple):
    part: str
    labels: dict
    design: object
    n_replicates: int
    options: dict


def per_split(result, truth) -> dict:
    return {"one_split_rejection": np.mean(result.diagnostics["p_value"] <= 0.05)}


def ranking(result, truth) -> dict:
    """The BSLMM paper's power: the ranking is cut where the true error rate is reached."""
    active = ranked_truth(result, truth)
    true, false = np.cumsum(active), np.cumsum(~active)
    within = {
        "fdr5": false <= 0.05 * (true + false),
        "fdr10": false <= 0.1 * (true + false),
        "fpr1": false <= 0.01 * false[-1],
    }
    return {f"power_{name}": true[ok].max(initial=0) / true[-1] for name, ok in within.items()}


def ranking_and_pips(result, truth) -> dict:
    measures = ranking(result, truth)
    pips = result.mediators["pip"].to_numpy()
    bins = np.digitize(pips, PIP_EDGES) - 1
    for index in range(len(PIP_EDGES) - 1):
        measures[f"count_{index}"] = np.sum(bins == index)
        measures[f"pip_{index}"] = pips[bins == index].sum()
        measures[f"active_{index}"] = truth.active[bins == index].sum()
    return measures | {"converged": not result.warnings}


def _paper_nulls() -> dict:
    return {
        f"{null}, rho {rho:g}": partial(simulate.ps5_null, null=null, rho=rho)
        for null, rho in product(NULLS, (0.0, 0.5))
    }


def _both(part: str, labels: dict, design, n_replicates: int, ps5_options: dict) -> Iterator[Cell]:
    yield Cell(part, labels | {"method": "mediate"}, design, n_replicates, {"method": "mediate"})
    yield Cell(part, labels | {"method": "ps5"}, design, n_replicates, ps5_options)


def _null_cells(data: Path | None) -> Iterator[Cell]:
    nulls = {name: getattr(simulate, name) for name in CORRELATED_NULLS}
    outcomes = {"binary": simulate.with_binary_outcome, "Cox": simulate.with_survival_outcome}
    for name, kind in product(("modules_null", "neighbours_null"), outcomes):
        nulls[f"{name}, {kind}"] = partial(
            with_outcome, design=nulls[name], add_outcome=outcomes[kind]
        )
    nulls |= _paper_nulls() | {"factor_null": simulate.factor_null, "twin_null": twin_null}
    nulls["regions, none active"] = partial(ungrouped, n_active=0)
    for errors in ("heavy_tailed", "unequal"):
        disjunctive = partial(simulate.ps5_null, null="disjunctive", rho=0.5, errors=errors)
        nulls[f"disjunctive, {errors} errors"] = disjunctive
    for name in REAL_SETS if data else ():
        nulls[name] = partial(
            simulate.on_real_mediators, mediators=generated.real_mediators(data, name)
        )
    for name, design in nulls.items():
        yield from _both(
            "nulls", {"design": name}, design, 400, LIGHT if name in CORRELATED_NULLS else LIGHTEST
        )


def _mediated_cells() -> Iterator[Cell]:
    designs = {
        name: getattr(simulate, name) for name in ("weak", "ewas", "small_study", "many_weak")
    }
    for name, design in (designs | {"paper": simulate.ps5_power}).items():
        yield from _both(
            "mediated", {"design": name}, design, 400, {} if name == "weak" else LIGHTEST
        )


def _generated_cells(data: Path | None) -> Iterator[Cell]:
    for structure, null in product(generated.HELD_OUT, (True, False)):
        if data or structure != "real":
            design = partial(generated.from_family, structure=structure, null=null, data=data)
            labels = {"design": structure, "null": null}
            yield from _both("generated", labels, design, 400 if null else 100, LIGHTEST)


def search_cells(data: Path | None) -> Iterator[Cell]:
    options = {"method": "mediate", "extra_measures": generated.squared_error, "seed": SEED + 1}
    for design in generated.searched_designs(data):
        yield Cell("search", {"design": generated.describe(design)}, design, 30, options)


def worst_cells(data: Path | None, checkpoint: Path) -> Iterator[Cell]:
    """The designs that did worst in the search, on new data sets."""
    searched = list(search_cells(data))
    found = pd.DataFrame([run_cell(cell, checkpoint).replicates.mean() for cell in searched])
    for index in dict.fromkeys(found[name].idxmax() for name in ("squared_error", "fdr")):
        yield from _both("worst", searched[index].labels, searched[index].design, 400, LIGHTEST)


def _ablation_cells() -> Iterator[Cell]:
    for rule, ablation in ablations.ABLATIONS.items():
        labels = {"rule": rule, "design": ablation.design, "measure": ablation.measure}
        options = LIGHT if ablation.method == "ps5" else {}
        for method in (ablation.method, ablation.without(rule)):
            n_replicates = 200 if ablation.measure == "fdr" else 60
            yield Cell(
                "ablations",
                labels,
                ablations.DESIGNS[ablation.design],
                n_replicates,
                options | {"method": method},
            )


def _design_cells() -> Iterator[Cell]:
    for name, (design, handled, ignored) in DESIGNS.items():
        for null in (True, False):
            labels, drawn = (
                {"design": name, "null": null, "handled": True},
                partial(design, null=null),
            )
            for method, own in (("mediate", {}), ("ps5", LIGHTEST)):
                options = own | through(handled, method)
                yield Cell("designs", labels | {"method": method}, drawn, 100, options)
            labels |= {"handled": False, "method": "mediate"}
            yield Cell("designs", labels, drawn, 50, through(ignored, "mediate"))
    options = {"method": "mediate", "extra_measures": bounded_coverage}
    yield Cell("sensitivity", {"design": "confounded"}, confounded, 200, options)
    for null in (True, False):
        options = {"method": "bslmm", "extra_measures": ranking_and_pips}
        yield Cell("probit", {"null": null}, partial(probit, null=null), 25, PUBLISHED | options)


def _extension_cells() -> Iterator[Cell]:
    for name, (feature, handled, ignored, measures) in extensions.FEATURES.items():
        for base in extensions.BASES:
            design = partial(extensions.added, base=base, feature=feature)
            runs = {"mediate": (400, handled), "ignored": (50, ignored)}
            for run, (n_replicates, options) in runs.items():
                if options is not None:
                    options = {"method": "mediate", "extra_measures": measures} | options
                    labels = {"design": name, "base": base, "run": run}
                    yield Cell("extensions", labels, design, n_replicates, options)
    for design, measures, n_replicates in (
        (extensions.three_among_the_exposed, extensions.of_both_arms, 400),
        (simulate.ewas, extensions.power_without_the_test, 200),
        (simulate.small_study, extensions.power_without_the_test, 400),
    ):
        options = {"method": "mediate", "extra_measures": measures}
        yield Cell("interaction", {"design": design.__name__}, design, n_replicates, options)
    outcomes = {"binary": simulate.with_binary_outcome, "Cox": simulate.with_survival_outcome}
    for method, kind in product(("single", "hdmt", "dact"), outcomes):
        design = partial(extensions.modules_apart, add_outcome=outcomes[kind])
        yield Cell("screens", {"method": method, "design": kind}, design, 400, {"method": method})


def _default_cells() -> Iterator[Cell]:
    for name in ("modules_null", "neighbours_null", "weak"):
        for method, (n_replicates, options) in DEFAULTS.items():
            if name == "weak" and method not in ON_WEAK:
                continue
            labels, design = {"method": method, "design": name}, getattr(simulate, name)
            yield Cell("defaults", labels, design, n_replicates, options | {"method": method})
    for p in (100, 2000):
        options = SHORTEST_CHAINS | {"method": "bslmm", "fdr": 0.1}
        yield Cell(
            "bslmm_default",
            {"design": f"p = {p:,}"},
            partial(simulate.bslmm_design, p=p),
            40,
            options,
        )


def _bslmm_rival_cells() -> Iterator[Cell]:
    for p, changes in SCENARIOS.items():
        for change in [{}, *({name: value} for name in changes for value in changes[name])]:
            scenario = "".join(f"{name} {value}" for name, value in change.items()) or "baseline"
            for method, own in BSLMM_RIVALS.items():
                if method != "multivariate" or p == 100:
                    options = PUBLISHED | own | {"method": method, "extra_measures": ranking}
                    labels = {"p": p, "scenario": scenario, "method": method}
                    design = partial(simulate.bslmm_design, p=p, **change)
                    yield Cell("bslmm_rivals", labels, design, 30, options)


def _group_cells() -> Iterator[Cell]:
    in_tens, in_hundreds = (np.arange(1000) // size for size in (10, 100))
    designs = {
        "regions": (simulate.regions, {}),
        "regions, none active": (partial(simulate.regions, n_active=0), {}),
        "regions, binary": (as_binary, {}),
        "dense null, groups of 10": (
            partial(simulate.ps5_null, null="dense", rho=0.5),
            {"groups": in_tens},
        ),
        "factor_null, groups of 10": (simulate.factor_null, {"groups": in_tens}),
        "factor_null, groups of 100": (simulate.factor_null, {"groups": in_hundreds}),
    }
    for name, (design, options) in designs.items():
        yield Cell("groups", {"design": name}, design, 100, options | {"method": "mediate"})


def cells(data: Path | None) -> Iterator[Cell]:
    for name, design in _paper_nulls().items():
        yield Cell("table2", {"design": name}, design, 2000, PUBLISHED | {"n_splits": 1})
        for rival, options in RIVALS.items():
            yield Cell("rivals", {"design": name, "rival": rival}, design, 200, PUBLISHED | options)
        labels = {"design": name, "rival": "HILMA, de-biased"}
        yield Cell("rivals", labels, design, 20, PUBLISHED | {"method": "hilma"})

    yield from _null_cells(data)
    yield from _mediated_cells()
    yield from _generated_cells(data)
    yield from _ablation_cells()
    for name, design in {
        "weak": simulate.weak,
        "paper, alpha 0.08": partial(simulate.ps5_power, alpha=0.08),
    }.items():
        yield Cell("published", {"design": name}, design, 100, PUBLISHED)

    for n_active, alphas in ALPHAS.items():
        for correlation, alpha in product(CORRELATIONS, alphas):
            labels = {"n_active": n_active, "correlation": correlation, "alpha": alpha}
            design = partial(simulate.ps5_power, **labels)
            for version, options in (("default", {}), ("published", PUBLISHED)):
                options = LIGHT | options | {"extra_measures": per_split}
                yield Cell("curves", labels | {"version": version}, design, 100, options)
                # The versions differ most where the power is near one half.
                if alpha == alphas[1]:
                    yield Cell("versions", labels | {"version": version}, design, 100, options)
            for rival, options in RIVALS.items():
                yield Cell("curves", labels | {"version": rival}, design, 100, PUBLISHED | options)
            for gamma in (1.0, 2.0) if correlation == "ar1" else ():
                options = PUBLISHED | {"n_splits": 1, "gamma": gamma}
                yield Cell("gamma", labels | {"gamma": gamma}, design, 100, options)

    yield from _design_cells()
    yield from _extension_cells()
    yield from _default_cells()
    yield from _group_cells()
    yield from _bslmm_rival_cells()

    for p in (100, 2000):
        options = {"method": "bslmm", "fdr": 0.1, "extra_measures": ranking_and_pips}
        yield Cell("bslmm", {"p": p}, partial(simulate.bslmm_design, p=p), 100, PUBLISHED | options)


def run_cell(cell: Cell, checkpoint: Path) -> simulate.Performance:
    return simulate.run(
        cell.design,
        n_replicates=cell.n_replicates,
        checkpoint=checkpoint,
        **{"seed": SEED} | cell.options,
    )
