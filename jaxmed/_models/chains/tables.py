"""From a posterior on the standardised scale to a result's tables, in the user's units."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmed._models.chains.driver import EFFECTS, Posterior
from jaxmed._models.chains.mediation_draws import GROUPS
from jaxmed._numerics.intervals import UNDETERMINED, Interval
from jaxmed._numerics.mcmc.convergence import STOPPING
from jaxmed._numerics.multiplicity import bayesian_q_values
from jaxmed._results.findings import Findings


class Rules(NamedTuple):
    """Of the five Bayesian methods. A result also records every hyperparameter.

    Attributes
    ----------
    orthogonal
        A prior shrinks each product, and its selection states no error rate in repeated studies.
        So the effects are the orthogonal ones, and a selected mediator must also pass their test.
    scales_by_error
        All mediators share one error variance, which is true if each is scaled by its own error.
        BSLMM always scales by the standard deviation.
    adapts_prior
        For GMM and PTG, the hyperparameters follow the study's size and noise. The published ones
        let a mediator with one real path look active.
    selection_pip
        Without an `fdr`, a mediator is selected if it is more likely active than not.
    """

    orthogonal: bool = True
    scales_by_error: bool = True
    adapts_prior: bool = True
    selection_pip: float = 0.5


DEFAULT = Rules()
PUBLISHED = Rules(orthogonal=False, scales_by_error=False, adapts_prior=False)


class Units(NamedTuple):
    """The standard deviations that the data were divided by. `mediators` is (p,)."""

    exposure: float
    outcome: float
    mediators: np.ndarray

    def of(self, quantity: str) -> float:
        """What a scalar is multiplied by. Hyperparameters stay on the scale of their priors."""
        power = 2 if quantity == "tau" else int(quantity in EFFECTS)
        return (self.outcome / self.exposure) ** power


def draw_table(posterior: Posterior, units: Units) -> pd.DataFrame:
    """A row a draw, with its `chain`, its number `draw`, and every scalar."""
    chain, draw = np.indices(posterior.draws["direct"].shape).reshape(2, -1)
    scalars = {name: values.ravel() * units.of(name) for name, values in posterior.draws.items()}
    # PVE_IE of the BSLMM paper's section 5: var(indirect * exposure) / var(outcome).
    explained = posterior.draws["indirect"].ravel() ** 2
    return pd.DataFrame({"chain": chain, "draw": draw, **scalars, "variance_explained": explained})


def effect_rows(draws: pd.DataFrame, levels: tuple[float, float]) -> dict[str, Interval]:
    """Posterior means and equal-tailed intervals, from a `draw_table`."""

    def summarise(name: str) -> Interval:
        lower, upper = np.quantile(draws[name], levels)
        return draws[name].mean(), lower, upper

    rows = {name: summarise(name) for name in ("indirect", "direct", "total")}
    _, lower, upper = rows["total"]
    # A ratio has no posterior mean, so its estimate is the median.
    ratio = tuple(np.quantile(draws["indirect"] / draws["total"], [0.5, *levels]))
    rows["proportion_mediated"] = UNDETERMINED if lower <= 0 <= upper else ratio
    others = ("tau", "variance_explained", *(f"share_{name}" for name in GROUPS))
    return rows | {name: summarise(name) for name in others if name in draws}


def _selection(pip: np.ndarray, rules: Rules, fdr: float | None) -> dict[str, np.ndarray]:
    q_value = bayesian_q_values(pip)
    selected = pip > rules.selection_pip if fdr is None else q_value <= fdr
    return {"pip": pip, "q_value": q_value, "selected": selected}


def group_tables(
    posterior: Posterior, units: Units, rules: Rules, fdr: float | None
) -> dict[str, pd.DataFrame]:
    """The table of groups by its name, or nothing."""
    if (found := posterior.groups) is None:
        return {}
    contribution, lower, upper = np.vstack([found.means, found.intervals.T]) * units.of("indirect")
    table = {
        "n_mediators": found.groups.sizes,
        "contribution": contribution,
        "lower": lower,
        "upper": upper,
    }
    return {"groups": pd.DataFrame(table | _selection(found.pip, rules, fdr), found.groups.names)}


def mediator_columns(
    posterior: Posterior, units: Units, rules: Rules, fdr: float | None
) -> dict[str, np.ndarray]:
    """Select at a Bayesian false discovery rate of `fdr`, or without one where PIP > 0.5."""
    per_exposure, per_mediator = units.mediators / units.exposure, units.outcome / units.mediators
    factors = np.stack([per_exposure, per_mediator, per_exposure * per_mediator])
    alpha, beta, contribution = posterior.means * factors
    lower, upper = np.moveaxis(posterior.intervals, 2, 0) * factors
    pip = posterior.group_probabilities[0]
    return {
        "contribution": contribution,
        "lower": lower[2],
        "upper": upper[2],
        **_selection(pip, rules, fdr),
        "alpha": alpha,
        "alpha_lower": lower[0],
        "alpha_upper": upper[0],
        "beta": beta,
        "beta_lower": lower[1],
        "beta_upper": upper[1],
        **{f"prob_{name}": posterior.group_probabilities[k] for k, name in enumerate(GROUPS)},
        "pip_mcse": posterior.pip_error,
    }


def diagnostic_table(posterior: Posterior, units: Units) -> pd.DataFrame:
    table = posterior.diagnostics.copy()
    located = ["mean", "sd", "lower", "upper"]
    table[located] = table[located].mul([units.of(name) for name in table.index], axis="index")
    return table


def _convergence_note(posterior: Posterior) -> str:
    verdict = "Stopped" if posterior.shortfalls else "Converged"
    return (
        f"{verdict} after {posterior.n_draws:,} draws from each of {len(posterior.draws['direct'])}"
        f" chains, following {posterior.n_warmup:,} of warm-up."
    )


def convergence_warnings(posterior: Posterior, subject: str) -> list[str]:
    """Nothing if the fit that `subject` names converged."""
    if not posterior.shortfalls:
        return []
    return [
        f"{subject} did not converge in {posterior.n_draws:,} draws a chain: "
        f"{'; '.join(posterior.shortfalls)}. Do not report its numbers. Raise max_draws."
    ]


def posterior_findings(
    posterior: Posterior, draws: pd.DataFrame, units: Units, rules: Rules, fdr: float | None
) -> Findings:
    """`draws` is its `draw_table`."""
    return Findings(
        effect_rows(draws, posterior.levels),
        mediator_columns(posterior, units, rules, fdr),
        diagnostic_table(posterior, units),
        tables={"draws": draws, **group_tables(posterior, units, rules, fdr)},
        notes=[_convergence_note(posterior), *posterior.notes],
        warnings=convergence_warnings(posterior, "The sampler"),
        rules=STOPPING._asdict(),
    )
