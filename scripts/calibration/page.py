"""The tables and figures of docs/calibration.md. Each table sits between two markers."""

import re
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from calibration.cells import ALPHAS, CORRELATIONS, PIP_EDGES
from jaxmed._results.comparison import GLOBAL_ONLY

PAGE = Path(__file__).parents[2] / "docs" / "calibration.md"
PAPER_TABLE_2 = (0, 0, 4.50, 5.45, 3.10, 3.75, 4.85, 5.65)
PAPER_BSLMM = {100: ("power_fdr10", 0.725), 2000: ("power_fpr1", 0.470)}
PAPER_RIVALS = {
    "H&P": (0, 0, 5.15, 4.47, 0, 0, 75.05, 100),
    "HIMA": (1.9, 1.8, 99.8, 99.65, 4.75, 4.35, 29.65, 18.85),
    "HILMA": (36, 40, 100, 100, 3, 5, 10, 6),
}
PAPER_BASELINES = {
    100: {"bslmm": 72.5, "single": 52.7, "multivariate": 67.6, "hdmm": 16.7},
    2000: {"bslmm": 47.0, "single": 35.7, "hdmm": 24.8},
}
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREY = "#666666"
SKY = "#56B4E9"
PURPLE = "#CC79A7"
BLACK = "#000000"


def percent(row, name: str, digits: int = 1) -> str:
    if name not in row.measures.index:
        return ""
    estimate, se = 100 * row.measures.loc[name, ["estimate", "se"]]
    return f"{estimate:.{digits}f} ({se:.{digits}f})"


def mean(row, name: str) -> float:
    return row.measures.at[name, "estimate"]


def markdown(rows: list[dict]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def rates(cells: pd.DataFrame, columns: dict[str, str]) -> list[dict]:
    return [
        {"design": row.design} | {title: percent(row, name) for title, name in columns.items()}
        for row in cells.itertuples()
    ]


def table2(cells: pd.DataFrame) -> list[dict]:
    rows = rates(cells, {"jaxmed": "rejection"})
    return [row | {"paper": f"{value:.2f}"} for row, value in zip(rows, PAPER_TABLE_2, strict=True)]


def rejection(row) -> str:
    """A method without a global test rejects when it reports any mediator."""
    return "rejection" if "rejection" in row.measures.index else "any_selected"


def rivals(cells: pd.DataFrame) -> list[dict]:
    rows = []
    for index, (design, group) in enumerate(cells.groupby("design", sort=False)):
        rows.append({"design": design})
        for row in group.itertuples():
            rows[-1][row.rival] = percent(row, rejection(row))
            if row.rival in PAPER_RIVALS:
                rows[-1][f"{row.rival}, paper"] = PAPER_RIVALS[row.rival][index]
    return rows


def _by_method(cells: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> list[dict]:
    rows = []
    for method, group in cells.groupby("method", sort=False):
        by_design = {row.design: row for row in group.itertuples()}
        rows.append({"method": f"`{method}`"})
        for title, (design, name) in columns.items():
            is_blank = design not in by_design or (
                method in GLOBAL_ONLY and name in ("fdr", "fwer", "sensitivity")
            )
            rows[-1][title] = "" if is_blank else percent(by_design[design], name, 0)
    return rows


def default_nulls(cells: pd.DataFrame) -> list[dict]:
    names = {"size": "rejection", "FWER": "fwer", "FDR": "fdr", "coverage": "coverage_indirect"}
    designs = {"modules": "modules_null", "neighbours": "neighbours_null"}
    return _by_method(
        cells, {f"{d}: {t}": (designs[d], n) for d in designs for t, n in names.items()}
    )


def default_findings(cells: pd.DataFrame) -> list[dict]:
    names = {
        "power": "rejection",
        "found": "sensitivity",
        "FDR": "fdr",
        "coverage": "coverage_indirect",
    }
    return _by_method(
        cells[cells["design"] == "weak"],
        {f"weak: {title}": ("weak", n) for title, n in names.items()},
    )


def bslmm_rivals(cells: pd.DataFrame) -> list[dict]:
    return [
        {
            "p": f"{row.p:,}",
            "method": f"`{row.method}`",
            "power": percent(row, PAPER_BSLMM[row.p][0]),
            "paper": PAPER_BASELINES[row.p][row.method],
        }
        for row in cells[cells["scenario"] == "baseline"].itertuples()
    ]


def draw_bslmm_rivals(cells: pd.DataFrame) -> None:
    panels = {
        "p = 100, FDR 5%": (100, "power_fdr5"),
        "p = 100, FDR 10%": (100, "power_fdr10"),
        "p = 2,000, false positive rate 1%": (2000, "power_fpr1"),
    }
    styles = dict(
        zip(
            PAPER_BASELINES[100],
            zip((BLUE, ORANGE, GREY, PURPLE), "os^D", strict=True),
            strict=True,
        )
    )
    figure, axes = plt.subplots(3, figsize=(8, 7), sharey=True, layout="constrained")
    for axis, (title, (p, measure)) in zip(axes, panels.items(), strict=True):
        for index, (method, group) in enumerate(
            cells[cells["p"] == p].groupby("method", sort=False)
        ):
            values, errors = np.array([table.loc[measure][:2] for table in group["measures"]]).T
            places, (colour, marker) = np.arange(len(group)), styles[method]
            axis.errorbar(
                places + 0.12 * index - 0.18,
                values,
                errors,
                fmt=marker,
                color=colour,
                label=method,
                ms=4,
            )
        axis.set_xticks(places, group["scenario"].str.replace(" ", "\n"), fontsize=8)
        axis.set(title=title, ylabel="Power", ylim=(0, 1))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(PAGE.parent / "figures" / "bslmm_power.png", dpi=90)


ERRORS = {"FWER": "fwer", "FDR": "fdr", "coverage": "coverage_indirect"}
FINDINGS = {"power": "rejection", "found at FWER 5%": "fwer_sensitivity", "bias": "relative_bias"}


def _side_by_side(cells: pd.DataFrame, each: dict[str, str], shared: dict[str, str]) -> list[dict]:
    """A row for each design. The two methods have the same intervals."""
    rows = []
    for design, group in cells.groupby("design", sort=False):
        rows.append({"design": design})
        for row in group.itertuples():
            rows[-1] |= {
                f"`{row.method}`: {title}": percent(row, name) for title, name in each.items()
            }
        for title, name in shared.items():
            rows[-1][title] = f"{mean(row, name):.3f}" if name == "width" else percent(row, name)
    return rows


def nulls(cells: pd.DataFrame) -> list[dict]:
    each = {"size": "rejection", "FWER": "fwer", "FDR": "fdr"}
    return _side_by_side(cells, each, {"coverage": "coverage_indirect"})


def mediated(cells: pd.DataFrame) -> list[dict]:
    each = {"power": "rejection", "found": "sensitivity", "FDR": "fdr"}
    return _side_by_side(cells, each, {"coverage": "coverage_indirect", "width": "width"})


def published(cells: pd.DataFrame) -> list[dict]:
    return rates(cells, FINDINGS | ERRORS)


def generated_nulls(cells: pd.DataFrame) -> list[dict]:
    return nulls(cells[cells["null"]])


def generated_mediated(cells: pd.DataFrame) -> list[dict]:
    return [
        {k: v for k, v in row.items() if k != "width"} for row in mediated(cells[~cells["null"]])
    ]


def ablations(cells: pd.DataFrame) -> list[dict]:
    titles = {
        "coverage_indirect": "coverage",
        "sensitivity": "found",
        "fdr": "FDR",
        "rejection": "power",
    }
    rows = []
    for rule, group in cells.groupby("rule", sort=False):
        design, name = group.iloc[0][["design", "measure"]]
        on, off = (
            f"{mean(row, name):.3f}" if name == "width" else percent(row, name, 0)
            for row in group.itertuples()
        )
        rows.append(
            {
                "rule": rule,
                "design": design,
                "measure": titles.get(name, name),
                "with it": on,
                "without": off,
            }
        )
    return rows


def bslmm_default(cells: pd.DataFrame) -> list[dict]:
    columns = {f"coverage, {name}": f"coverage_{name}" for name in ("indirect", "direct", "total")}
    return rates(cells, {"found": "sensitivity", "FDR": "fdr"} | columns)


def versions(cells: pd.DataFrame) -> list[dict]:
    """The default against the published version, on the same data sets."""
    rows = []
    for (n_active, correlation, alpha), group in cells.groupby(
        ["n_active", "correlation", "alpha"]
    ):
        ours, theirs = (
            next(group[group["version"] == name].itertuples()) for name in ("default", "published")
        )
        gains = 100 * (ours.replicates["rejection"] - theirs.replicates["rejection"])
        rows.append(
            {
                "active": n_active,
                "correlation": correlation,
                "alpha": alpha,
                "default": percent(ours, "rejection", 0),
                "published": percent(theirs, "rejection", 0),
                "gain, points": f"{gains.mean():+.0f} ({gains.sem():.0f})",
            }
        )
    return rows


def groups(cells: pd.DataFrame) -> list[dict]:
    columns = {
        "FWER": "group_fwer",
        "found by the group test": "group_sensitivity",
        "coverage": "group_coverage",
    }
    return rates(cells, columns | {"found by single tests": "member_sensitivity"})


def gamma(cells: pd.DataFrame) -> list[dict]:
    return [
        {"active": n_active, "alpha": alpha}
        | {f"gamma = {row.gamma:g}": percent(row, "rejection", 0) for row in group.itertuples()}
        for (n_active, alpha), group in cells.groupby(["n_active", "alpha"])
    ]


def designs(cells: pd.DataFrame) -> list[dict]:
    rows = []
    for (design, handled, method), group in cells.groupby(
        ["design", "handled", "method"], sort=False
    ):
        null, active = group.itertuples()
        rows.append(
            {
                "design": design if handled and method == "mediate" else "",
                "analysis": f"`{method}`" if handled else "feature ignored",
                "size": percent(null, "rejection"),
                "FWER": percent(null, "fwer"),
                "power": percent(active, "rejection"),
                "coverage": percent(active, "coverage_indirect"),
                "on the absolute scale": percent(active, "coverage_risk_indirect")
                or percent(active, "coverage_rmst_indirect"),
            }
        )
    return rows


# Where a feature adds intervals, the measures of their coverage.
COVERED = {
    "interaction": (
        "indirect_exposed",
        "indirect_unexposed",
        "direct_exposed",
        "direct_unexposed",
        "controlled_direct",
    ),
    "moderator": ("level_0", "level_1", "difference"),
    "entry and strata": ("conditional_indirect",),
}


def _worst_coverage(row) -> str:
    names = [f"coverage_{name}" for name in ("indirect", *COVERED.get(row.design, ()))]
    known = row.measures["estimate"].filter(names)
    return percent(row, known.idxmin()) if len(known) else ""


def extensions(cells: pd.DataFrame) -> list[dict]:
    rows = []
    for design, of_design in cells.groupby("design", sort=False):
        for run in ("mediate", "ignored"):
            found = {row.base: row for row in of_design[of_design["run"] == run].itertuples()}
            suffix = ""
            if design == "scan" and run == "ignored":
                found, suffix = {row.base: row for row in of_design.itertuples()}, "_unadjusted"
            if not found:
                continue
            null, active = found["null"], found.get("mediated")
            rows.append(
                {
                    "feature": design if run == "mediate" else "",
                    "analysis": "feature ignored" if run == "ignored" else f"`{run}`",
                    "null: size": percent(null, f"rejection{suffix}"),
                    "FDR": percent(null, f"fdr{suffix}"),
                    "coverage": _worst_coverage(null),
                    "mediated: power": percent(active, "rejection")
                    if active and not suffix
                    else "",
                    "FDR ": percent(active, f"fdr{suffix}") if active else "",
                    "coverage ": _worst_coverage(active) if active else "",
                }
            )
    return rows


def interaction_found(cells: pd.DataFrame) -> list[dict]:
    columns = {
        "interaction modelled": "modelled",
        "coverage, exposed": "coverage_indirect_exposed",
        "coverage, unexposed": "coverage_indirect_unexposed",
        "FDR": "fdr",
    }
    return rates(cells[:1].assign(design="three mediators act among the exposed"), columns)


def interaction_absent(cells: pd.DataFrame) -> list[dict]:
    columns = {
        "size of the interaction test": "interaction",
        "interaction modelled": "modelled",
        "power of the default": "rejection",
        "with `interaction=False`": "rejection_without",
    }
    return rates(cells[1:], columns)


def screens(cells: pd.DataFrame) -> list[dict]:
    return _by_method(cells, {f"{kind}: FDR": (kind, "fdr") for kind in ("binary", "Cox")})


def sensitivity(cells: pd.DataFrame) -> list[dict]:
    columns = {
        "coverage as estimated": "coverage_indirect",
        "allowing rho from 0 to 0.3": "coverage_bounded",
    }
    return rates(cells, columns | {"rho_to_erase, times 100": "rho_to_erase"})


def bslmm(cells: pd.DataFrame) -> list[dict]:
    return [
        {
            "p": f"{row.p:,}",
            "power": percent(row, PAPER_BSLMM[row.p][0]),
            "paper": f"{100 * PAPER_BSLMM[row.p][1]:.1f}",
            "FDR at a Bayesian 10%": percent(row, "fdr"),
            "found there": percent(row, "sensitivity"),
            "bias": percent(row, "relative_bias"),
            "coverage": percent(row, "coverage_indirect"),
        }
        for row in cells.itertuples()
    ]


def pips(cells: pd.DataFrame) -> list[dict]:
    rows = []
    for index, (low, high) in enumerate(pairwise(PIP_EDGES)):
        rows.append({"PIP": f"{low:g} to {min(high, 1):g}"})
        for row in cells.itertuples():
            count = mean(row, f"count_{index}")
            shares = (f"{mean(row, f'{name}_{index}') / count:.3f}" for name in ("pip", "active"))
            rows[-1][f"p = {row.p:,}: mean PIP, share active"] = ", ".join(shares)
    return rows


def probit(cells: pd.DataFrame) -> list[dict]:
    cells = cells.assign(design=np.where(cells["null"], "no mediation", "five active"))
    columns = {"found": "sensitivity", "FDR": "fdr", "coverage": "coverage_indirect"}
    return rates(cells, columns | {"converged": "converged"})


def draw_curves(cells: pd.DataFrame) -> None:
    panels = {
        "power": ("rejection", "Power"),
        "bias": ("relative_error", "Relative error"),
        "sensitivity": ("top_sensitivity", "Sensitivity"),
    }
    for name, (measure, label) in panels.items():
        figure, axes = plt.subplots(3, 3, figsize=(8, 6), sharey=True, layout="constrained")
        for (n_active, correlation), group in cells.groupby(["n_active", "correlation"]):
            axis = axes[list(ALPHAS).index(n_active), CORRELATIONS.index(correlation)]
            lines = [("default", measure, BLUE, "o-"), ("published", measure, ORANGE, "s--")]
            if name == "power":
                lines.append(("published", "one_split_rejection", GREY, "^:"))
            lines.append(("HIMA", "any_selected" if name == "power" else measure, SKY, "D-."))
            if name != "sensitivity":
                lines += [("HILMA", measure, PURPLE, "v--"), ("H&P", measure, BLACK, "x:")]
            for version, shown, colour, style in lines:
                rows = list(group[group["version"] == version].itertuples())
                values, errors = np.array([row.measures.loc[shown][:2] for row in rows]).T
                title = version if version.isupper() else f"PS5, {version}"
                title += ", one split" * (shown == "one_split_rejection")
                alphas = [row.alpha for row in rows]
                axis.errorbar(alphas, values, errors, fmt=style, color=colour, label=title, ms=4)
            axis.set_title(f"{n_active} active, {correlation}", fontsize=10)
        axes[0, 0].set_ylim(bottom=0)
        figure.supxlabel("alpha")
        figure.supylabel(label)
        figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
        figure.savefig(PAGE.parent / "figures" / f"{name}.png", dpi=90)


TABLES = {
    "table2": [table2],
    "rivals": [rivals],
    "groups": [groups],
    "defaults": [default_nulls, default_findings],
    "bslmm_rivals": [bslmm_rivals],
    "nulls": [nulls],
    "mediated": [mediated],
    "published": [published],
    "generated": [generated_nulls, generated_mediated],
    "worst": [nulls],
    "ablations": [ablations],
    "bslmm_default": [bslmm_default],
    "versions": [versions],
    "curves": [],
    "search": [],
    "gamma": [gamma],
    "designs": [designs],
    "extensions": [extensions],
    "interaction": [interaction_found, interaction_absent],
    "screens": [screens],
    "sensitivity": [sensitivity],
    "bslmm": [bslmm, pips],
    "probit": [probit],
}


def _with_other_rows(table: str, old: str) -> str:
    """Keep the `old` table's rows for the designs that were not run."""
    rows = [line for line in (old + table).splitlines() if line]
    return "\n".join({row.split("|")[1]: row for row in rows}.values())


def rewrite_page(finished: list) -> None:
    """From (cell, performance) pairs. What was not run keeps its tables or rows."""
    text = PAGE.read_text(encoding="utf-8")
    for part in dict.fromkeys(cell.part for cell, _ in finished):
        cells = pd.DataFrame(
            cell.labels | {"measures": performance.measures, "replicates": performance.replicates}
            for cell, performance in finished
            if cell.part == part
        )
        tables = "\n\n".join(markdown(table(cells)) for table in TABLES[part])
        markers = rf"(?<=<!-- {part} -->\n).*?(?=<!-- end -->)"
        if part in ("nulls", "mediated"):
            tables = _with_other_rows(tables, re.search(markers, text, re.DOTALL)[0])
        text = re.sub(markers, f"\n{tables}\n\n", text, count=1, flags=re.DOTALL)
        if part == "curves":
            draw_curves(cells)
        if part == "bslmm_rivals":
            draw_bslmm_rivals(cells)
    PAGE.write_text(text, encoding="utf-8")
