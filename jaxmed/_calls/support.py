"""Which method takes which kind of study, as docs/study-designs.md shows."""

from collections.abc import Callable

from jaxmed._study.study import Study
from jaxmed.errors import InputError

FEATURES: dict[str, Callable[[Study], bool]] = {
    "family='binomial'": lambda study: study.family == "binomial",
    "family='cox'": lambda study: study.family == "cox",
    "family='poisson'": lambda study: study.family == "poisson",
    "delayed entry": lambda study: study.entry is not None,
    "strata": lambda study: study.sampling.strata is not None,
    "moderator": lambda study: study.moderator is not None,
    "prevalence": lambda study: study.sampling.prevalence is not None,
    "several exposures or levels": lambda study: len(study.exposures) > 1,
    "weights": lambda study: study.sampling.weights is not None,
    "clusters": lambda study: study.sampling.clusters is not None,
    "mediator_covariates": lambda study: study.mediator_covariates is not study.covariates,
}
OUTCOMES = {"family='binomial'", "family='poisson'", "family='cox'", "delayed entry"}
SCREENS = ("single", "hdmt", "dact")
SUPPORTED = {
    "mediate": set(FEATURES) - {"mediator_covariates"},
    "ps5": set(FEATURES) - {"mediator_covariates"},
    "ps5 with as_published": {"family='binomial'", "several exposures or levels"},
    "bslmm": {"family='binomial'", "mediator_covariates"},
    "hima": {"family='binomial'", "family='cox'", "several exposures or levels"},
    **dict.fromkeys(SCREENS, OUTCOMES | {"several exposures or levels"}),
    **{f"{name} with as_published": {"several exposures or levels"} for name in SCREENS},
    "others": {"several exposures or levels"},
}


def _lacking(method: str, study: Study) -> list[str]:
    able = SUPPORTED.get(method, SUPPORTED["others"])
    return [name for name, applies in FEATURES.items() if applies(study) and name not in able]


def supports(method: str, study: Study) -> bool:
    return not _lacking(method, study)


def require_support(method: str, study: Study) -> None:
    for feature in _lacking(method, study):
        able = next(name for name, features in SUPPORTED.items() if feature in features)
        raise InputError(
            f"{method} does not support {feature}. Use {able} with its defaults, or change the"
            " study."
        )
