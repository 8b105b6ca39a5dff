"""The hyperparameters of BSLMM's priors (section 4.1): the paper's values, and the user's.

Each variance is inverse-gamma, and the logarithm of each pi is uniform from log(1 / p) to 0.

The paper's sigma_m0 and sigma_m1 are `beta_small` and `beta_large` here, sigma_ma0 and sigma_ma1
are `alpha_small` and `alpha_large`, and sigma_a, sigma_e and sigma_g are `direct`, `outcome` and
`mediator`. Its pi_m and pi_a are `pi_beta` and `pi_alpha`.
"""

import math
from collections.abc import Mapping

from jaxmed._calls.options import with_given
from jaxmed._numerics.mcmc.normal_mixture import InverseGamma, MixturePrior
from jaxmed.errors import InputError

# Section 4.1 of Song et al. (2020). Every shape is 2.
_SCALES = {
    "var_beta_small": 1e-4,
    "var_beta_large": 1.0,
    "var_alpha_small": 1e-4,
    "var_alpha_large": 1.0,
    "var_direct": 1.0,
    "var_outcome": 1.0,
    "var_mediator": 1.0,
}
_PATHS = ("beta", "alpha")


def _defaults(n_mediators: int) -> dict[str, float]:
    # For one mediator the paper's range is the point 1, which would make its PIP 1 on any data.
    lowest, highest = (1 / n_mediators, 1.0) if n_mediators > 1 else (0.5, 0.5)
    priors: dict[str, float] = {}
    for name, scale in _SCALES.items():
        priors |= {f"{name}_shape": 2.0, f"{name}_scale": scale}
    for path in _PATHS:
        priors |= {f"pi_{path}_min": lowest, f"pi_{path}_max": highest}
    return priors


def resolve_priors(given: Mapping[str, float] | None, n_mediators: int) -> dict[str, float]:
    """Every hyperparameter by name, with the `given` ones checked."""
    priors = with_given("priors", _defaults(n_mediators), given)
    for path in _PATHS:
        lowest, highest = priors[f"pi_{path}_min"], priors[f"pi_{path}_max"]
        if not (lowest <= highest <= 1 and lowest < 1):
            raise InputError(
                f"priors needs pi_{path}_min <= pi_{path}_max <= 1 and pi_{path}_min < 1, but they "
                f"are {lowest:g} and {highest:g}. Set both."
            )
    return priors


def variance_prior(priors: Mapping[str, float], name: str) -> InverseGamma:
    return InverseGamma(priors[f"var_{name}_shape"], priors[f"var_{name}_scale"])


def mixture_prior(priors: Mapping[str, float], path: str) -> MixturePrior:
    """Of the `path` "alpha" or "beta"."""
    return MixturePrior(
        small=variance_prior(priors, f"{path}_small"),
        large=variance_prior(priors, f"{path}_large"),
        log_pi_min=math.log(priors[f"pi_{path}_min"]),
        log_pi_max=math.log(priors[f"pi_{path}_max"]),
    )
