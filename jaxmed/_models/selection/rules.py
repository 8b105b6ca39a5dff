"""The three ways in which lambda is chosen. `PathRule` says what each number does."""

import numpy as np

from jaxmed._models.selection.lambda_choice import PathRule
from jaxmed._models.sizes import count_fixed_terms, informative_rows
from jaxmed._models.subsets import spare_in_half
from jaxmed._study.sampling import kish_size
from jaxmed._study.study import Study

# With fewer events for each mediator, a likelihood's estimates run away.
LEAST_EVENTS_PER_MEDIATOR = 5
# With more mediators a row, a fit that is mostly noise never recovers, and following it is slow.
HOPELESS_EXCESS = 32


def plain_bic_rule(study: Study) -> PathRule:
    """For a half: ncvreg's grid and tolerance, on the whole path that the other half can fit."""
    n_rows = study.n_samples // 2
    largest = n_rows - count_fixed_terms(study) - 2
    return PathRule(
        lambda_ratio=0.001 if n_rows > study.n_mediators else 0.05,
        tolerance=1e-4,
        relative_tolerance=0.0,
        refresh_every=1,
        efficiency=1.0,
        capacity=informative_rows(study) // 2,
        free_size=0,
        plain_size=largest,
        search_size=largest,
        max_size=largest,
        patience=np.inf,
    )


def guarded_bic_rule(study: Study) -> PathRule:
    """For a half: a few mediators are free, and a large fit must also win by the extended BIC."""
    n_rows, n_informative = study.n_samples // 2, informative_rows(study) // 2
    weights = study.sampling.weights
    plain, search, largest = n_informative // 6, n_informative // 4, 2 * spare_in_half(study) // 5
    if study.n_mediators > HOPELESS_EXCESS * n_rows:
        search = plain
    if study.events is not None:
        plain = search = largest = n_informative // LEAST_EVENTS_PER_MEDIATOR
    return PathRule(
        lambda_ratio=0.001,
        tolerance=1e-6,
        relative_tolerance=0.01,
        refresh_every=16,
        efficiency=1.0 if weights is None else kish_size(weights) / len(weights),
        capacity=n_informative,
        free_size=min(n_rows // 25, n_informative // 8, 10),
        plain_size=plain,
        search_size=search,
        max_size=largest,
        patience=15.0,
    )


def extended_bic_rule(study: Study) -> PathRule:
    """For a fit that is tested on the same rows: the extended BIC, which admits few by luck."""
    rows, largest = informative_rows(study), (study.n_samples - count_fixed_terms(study)) * 2 // 5
    if study.events is not None:
        largest = min(largest, rows // LEAST_EVENTS_PER_MEDIATOR)
    return guarded_bic_rule(study)._replace(
        capacity=rows, free_size=0, plain_size=0, search_size=rows // 4, max_size=largest
    )
