"""Interactions, moderators, counts, risk sets and compositions, each added to a linear design.

None gives a beta to a mediator that has none, so a design without mediation stays without.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from jaxmed._study.sentinels import SENTINELS
from jaxmed.simulate.model import Simulated
from jaxmed.simulate.outcomes import linear_predictor

N_SITES, SET_SIZE = 4, 3


def _with_arguments(study: Simulated, **arguments: object) -> Simulated:
    return replace(study, other_arguments={**study.other_arguments, **arguments})


def _moved(study: Simulated, exposure: np.ndarray, shifts: np.ndarray | float = 0) -> Simulated:
    """With another exposure, and with `shifts` added to the mediators."""
    change = exposure - study.exposure
    shifts = shifts + np.outer(change, study.alpha)
    outcome = study.outcome + shifts @ study.beta + study.direct * change
    return replace(study, exposure=exposure, mediators=study.mediators + shifts, outcome=outcome)


def _responsive_sum(study: Simulated) -> np.ndarray:
    """(n,) of variance 1: the errors of three mediators that have an alpha and no beta."""
    columns = np.flatnonzero((study.alpha != 0) & (study.beta == 0))[:3]
    alphas = study.alpha[columns]
    residuals = study.mediators[:, columns] - np.outer(study.exposure, alphas)
    summed = np.sum(residuals, 1)
    return summed / summed.std()


def with_interaction(
    study: Simulated, rng: np.random.Generator, *, exposed: float = 0.5, unexposed_share: float = 0
) -> Simulated:
    """A share of the samples is `exposed`. The others have only a share of each beta."""
    x = 1.0 * (rng.random(len(study.exposure)) < exposed)
    study = _moved(study, x)
    delta = (1 - unexposed_share) * study.beta
    in_exposed, in_unexposed = study.contributions.sum() * np.array([1, unexposed_share])
    effects = {
        "indirect_exposed": in_exposed,
        "indirect_unexposed": in_unexposed,
        "direct_exposed": study.direct + in_exposed - in_unexposed,
        "direct_unexposed": study.direct,
        "controlled_direct": study.direct + delta @ study.mediators.mean(axis=0),
    }
    return replace(
        study,
        outcome=study.outcome + (x - 1) * (study.mediators @ delta),
        beta=study.beta - delta / 2,
        direct=study.direct + (in_exposed - in_unexposed) / 2,
        other_effects=effects,
    )


def with_moderator(study: Simulated, rng: np.random.Generator) -> Simulated:
    """Two subgroups of one size. The second has half of each alpha and half of each beta."""
    second = rng.permutation(len(study.exposure)) % 2
    mediators = study.mediators - np.outer(second * study.exposure / 2, study.alpha)
    outcome = study.outcome + (mediators * (1 - second / 2)[:, None] - study.mediators) @ study.beta
    whole = study.contributions.sum()
    # The overall effects are mixtures of the subgroups'.
    effects = dict.fromkeys(study.effects, np.nan) | {
        "indirect[0]": whole,
        "indirect[1]": whole / 4,
    }
    changed = replace(study, mediators=mediators, outcome=outcome, other_effects=effects)
    return _with_arguments(changed, moderator=second)


def with_count_outcome(study: Simulated, rng: np.random.Generator) -> Simulated:
    """Effects become log rate ratios. Counts are overdispersed, and follow-up tracks mediators."""
    time = np.exp(0.5 * _responsive_sum(study))
    rates = np.exp(linear_predictor(study)) * rng.gamma(2, 0.5, len(time))
    counted = replace(study, outcome=1.0 * rng.poisson(rates * time))
    return _with_arguments(counted, family="poisson", person_time=time, real_values=list(SENTINELS))


def _in_groups(study: Simulated, effects: np.ndarray) -> Simulated:
    """Each sample's group raises its exposure, and the mediators that have a beta."""
    return _moved(study, study.exposure + effects, np.outer(effects / 2, np.sign(study.beta)))


def with_entry_and_strata(study: Simulated, rng: np.random.Generator) -> Simulated:
    """Log hazard ratios. Sites differ in exposure and hazard, and entry tracks some mediators."""
    sites, entry = rng.integers(N_SITES, size=len(study.exposure)), np.exp(_responsive_sum(study))
    predictor = linear_predictor(study) + sites / 2
    study = _in_groups(study, sites / 2)
    waits, ends = (
        rng.exponential(size=len(entry)) * np.exp(-predictor),
        rng.uniform(0, 4, len(entry)),
    )
    indirect = study.contributions.sum()
    # The plain model's scale has no closed form here, but for an indirect effect of zero.
    unknown = dict.fromkeys(("direct", "total", "proportion_mediated"), np.nan)
    effects = unknown | {"indirect": np.nan if indirect else 0.0, "conditional_indirect": indirect}
    outcome = (entry, entry + np.minimum(waits, ends), waits <= ends)
    return _with_arguments(
        replace(study, other_effects=effects), family="cox", outcome=outcome, strata=sites
    )


def with_matched_sets(
    study: Simulated, rng: np.random.Generator, *, module_size: int, rho: float
) -> Simulated:
    """Log odds ratios of a rare outcome, for a case and two controls that share a hidden cause.

    The design has a standard normal exposure, and modules of this size that correlate at `rho`.
    """
    order, modules = np.arange(len(study.exposure)), np.arange(len(study.beta)) // module_size
    sets, cases = np.minimum(order // SET_SIZE, len(order) // SET_SIZE - 1), order % SET_SIZE == 1
    # Among the cases, a normal variable is shifted by its covariance with the log odds.
    covariance = (1 - rho) * study.beta + rho * np.bincount(modules, study.beta)[modules]
    exposure = study.exposure + cases * study.effects["total"]
    study = _in_groups(
        _moved(study, exposure, np.outer(cases, covariance)), rng.normal(size=len(order))[sets]
    )
    return _with_arguments(replace(study, outcome=1.0 * cases), family="binomial", strata=sets)


def as_composition(study: Simulated, rng: np.random.Generator) -> Simulated:
    """The mediators are log abundances, of which only the shares are seen. Betas sum to zero."""
    sizes, acting = np.abs(study.beta), np.flatnonzero(study.beta)
    falling = acting[len(acting) // 2 :]
    sizes[falling] *= 1 - sizes.sum() / sizes[falling].sum()
    shares = special.softmax(study.mediators + rng.normal(0, 2, len(sizes)), axis=1)
    outcome = study.outcome + study.mediators @ (sizes - study.beta)
    return replace(study, mediators=shares, outcome=outcome, beta=sizes)
