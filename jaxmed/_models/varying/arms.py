"""Natural effects under each arm, and VanderWeele's (2014) four parts of the total effect.

With exposures u and mediators as under v, both centred, the mean outcome is t'u + b(u)'alpha v.
All effects are per unit of the exposure.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmed._models.orthogonal.effects import ABSOLUTE_PREFIXES
from jaxmed._models.orthogonal.layer import Orthogonal
from jaxmed._models.orthogonal.plain import has_absolute_scale, on_absolute_scale, total_influence
from jaxmed._models.varying.estimate import Estimate, interval, share_rows
from jaxmed._models.varying.products import Products
from jaxmed._models.varying.surface import Surface
from jaxmed._numerics.intervals import UNDETERMINED, Interval
from jaxmed._runtime.wording import suggestion
from jaxmed._study.study import Study
from jaxmed.errors import InputError

ControlledAt = float | Mapping[str, float] | None


class Arms(NamedTuple):
    values: tuple[float, float]  # of the exposure: unexposed, then exposed
    points: np.ndarray  # (2, 1 + E) of those

    @property
    def length(self) -> float:
        return self.values[1] - self.values[0]


def arms_of(study: Study, index: int) -> Arms:
    """A slope's arms are one SD to either side of the mean. Other levels stay at the reference."""
    own, weights = study.exposures[index], study.sampling.population_weights
    means = np.array([np.average(one.values, weights=weights) for one in study.exposures])
    spread = np.sqrt(np.average((own.values - means[index]) ** 2, weights=weights))
    values = own.span or (means[index] - spread, means[index] + spread)
    is_level = np.array([one.variable == own.variable for one in study.exposures])
    points = np.tile(np.append(1, -means * is_level), (2, 1))
    points[:, 1 + index] += values
    return Arms(values, points)


def controlled_values(study: Study, given: Any) -> np.ndarray:
    """(p,) where the controlled direct effect holds the mediators; NaN stands for the mean."""
    names = study.mediator_names
    by_name = (
        given
        if isinstance(given, Mapping)
        else dict.fromkeys(names if given is not None else (), given)
    )
    values = np.full(len(names), np.nan)
    for name, value in by_name.items():
        if name not in names:
            raise InputError(
                f"controlled_at names {name!r}, which is not among the analysed mediators."
                f"{suggestion(str(name), names)}"
            )
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise InputError(f"controlled_at is a number, or a number by name, not {value!r}.")
        values[names.get_loc(name)] = value
    return values


def direct_sums(
    products: Products, offsets: np.ndarray, layer: Orthogonal, counted: np.ndarray
) -> np.ndarray:
    """For each exposure, the slopes of all columns on it; then its products' `offsets`.

    A product's slope follows from its mediator's alphas, but for noise. That noise is kept only for
    the predictors, where it matters.
    """
    residualised, places, modifiers = layer.residualised, products.columns, products.modifiers
    fits, n = residualised.mediator_fits, products.study.n_samples
    weights = np.asarray(residualised.slopes.weights)[:, :n] * residualised.root_weights
    slopes, of_offsets = np.zeros((2, len(counted), len(fits.scale)))
    slopes[:, places[0]] = counted
    for index, (own, modifier) in enumerate(zip(places[1:], modifiers, strict=True)):
        slopes[:, own[own >= 0]] = ((weights * modifier) @ modifiers.T @ counted)[:, own >= 0]
        of_offsets[index, own[own >= 0]] = offsets[own >= 0]
    fitted = layer.predictors.columns
    slopes[:, fitted] = (fits.slope * fits.scale)[:, fitted]
    return np.vstack([slopes, of_offsets])


def _own_slope(surface: Surface, index: int) -> Estimate:
    """t: the exposure's coefficient in the outcome model, with the mediators at their means."""
    residualised, (_, model, mediated) = surface.layer.residualised, surface.layer.predictors
    weights = np.asarray(residualised.slopes.weights)[index]
    if (plain := surface.each[index].plain) is None:
        slope = surface.unit * Estimate(surface.each[index].exposure.total, weights)
    else:
        loadings = np.pad(plain.to_totals[index], (0, len(model.fitted) - plain.to_totals.shape[1]))
        on_errors = loadings @ np.asarray(model.root).T @ np.asarray(model.rows.basis)
        if model.rows.influence is not None:
            on_errors = loadings @ np.asarray(model.rows.influence)
        # In matched sets the slopes are not those that were taken out of the columns.
        slope = Estimate(loadings @ np.asarray(model.coefficients) + weights @ mediated, on_errors)
    return slope - surface.further(index)


class Decomposition(NamedTuple):
    unexposed: Estimate  # the pure natural indirect effect
    exposed: Estimate  # the total natural indirect effect
    total: Estimate
    controlled: Estimate


def decompose(surface: Surface, index: int, arms: Arms) -> Decomposition:
    change, own = np.eye(len(surface.each))[index], _own_slope(surface, index)
    unexposed, exposed = (surface.indirect(change, point) for point in arms.points)
    total = surface.plain_slope(index)
    if surface.each[index].plain is None:
        total = own + surface.shift(arms.points[0, 1:], np.append(0, change), 1.0) + exposed
    return Decomposition(unexposed, exposed, total, own + surface.further(len(change) + index))


def _rows(
    surface: Surface, index: int, parts: tuple[Estimate, ...], confidence: float
) -> dict[str, Interval]:
    found, (unexposed, exposed, total) = surface.each[index], parts
    arms = {
        "indirect_exposed": exposed,
        "indirect_unexposed": unexposed,
        "direct_exposed": total - unexposed,
        "direct_unexposed": total - exposed,
    }
    rows = {name: interval(found, one, confidence) for name, one in arms.items()}
    return rows | share_rows(found, 0.5 * (unexposed + exposed), total, confidence)


def _on_absolute_scale(surface: Surface, index: int, parts: Decomposition) -> tuple[Estimate, ...]:
    found, residualised = surface.each[index], surface.layer.residualised
    plain = found.plain
    assert plain is not None
    _, inflation = total_influence(residualised, plain, index)

    def converted(last_step: Estimate) -> list[Estimate]:
        """The change by the `last_step` of the total effect, by the rest, and by both."""
        each = on_absolute_scale(residualised, plain, index, found.horizon, last_step.value)
        return [
            replace(slope * last_step + Estimate(0.0, influence=inflation * others), value=value)
            for value, slope, others in zip(*each, strict=True)
        ]

    exposed, _, total = converted(parts.exposed)
    return converted(parts.total - parts.unexposed)[1], exposed, total


def effect_rows(
    surface: Surface, index: int, arms: Arms, parts: Decomposition, confidence: float
) -> dict[str, Interval]:
    found, study = surface.each[index], surface.products.study
    rows = _rows(surface, index, parts[:3], confidence)
    rows["controlled_direct"] = interval(found, parts.controlled, confidence)
    if found.plain is not None:
        if has_absolute_scale(study):
            absolute = _rows(surface, index, _on_absolute_scale(surface, index, parts), confidence)
            has_arms = study.exposures[index].span is not None
            rows |= {
                ABSOLUTE_PREFIXES[study.family] + name: row
                for name, row in absolute.items()
                if has_arms or not name.endswith("exposed")
            }
        summed = surface.shift(np.eye(len(surface.each))[index], arms.points.mean(axis=0))
        rows["conditional_indirect"] = interval(found, summed, confidence)
    if surface.layer.hides_exposure[index]:
        return {name: rows[name] if "total" in name else UNDETERMINED for name in rows}
    return rows


def four_way_table(
    surface: Surface, index: int, parts: Decomposition, confidence: float
) -> pd.DataFrame:
    found, (unexposed, exposed, total, controlled) = surface.each[index], parts
    four = {
        "controlled_direct": controlled,
        "reference_interaction": total - exposed - controlled,
        "mediated_interaction": exposed - unexposed,
        "pure_indirect": unexposed,
        "total": total,
    }
    shares = {
        "proportion_interaction": total - unexposed - controlled,
        "proportion_eliminated": total - controlled,
    }
    of_total = partial(share_rows, found, total=total, confidence=confidence)
    rows = {name: interval(found, one, confidence) for name, one in four.items()}
    rows |= {name: of_total(one)["proportion_mediated"] for name, one in shares.items()}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["estimate", "lower", "upper"])
    if surface.layer.hides_exposure[index]:
        table.loc[table.index != "total"] = np.nan
    return table.rename_axis("effect")
