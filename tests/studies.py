"""Small studies, as tables and as arrays, for the tests of the way in."""

import numpy as np
import pandas as pd

import jaxmed

ROLES = {"exposure": "x", "outcome": "y", "covariates": ["age", "site"]}


def tables(n=40, p=6, seed=0):
    """The samples and the mediators, both indexed by ids with leading zeros."""
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"{number:03d}" for number in range(1, n + 1)], name="id")
    x = rng.normal(size=n)
    values = rng.normal(size=(n, p))
    values[:, 0] += x
    samples = pd.DataFrame(
        {
            "x": x.round(4),
            "age": rng.uniform(20, 80, n).round(1),
            "site": np.resize(["Köln", "Lund", "São Paulo"], n),
            "y": (values[:, 0] + rng.normal(size=n)).round(4),
        },
        index=ids,
    )
    return samples, pd.DataFrame(values.round(4), ids, [f"m{j}" for j in range(1, p + 1)])


def from_tables(samples, mediators, **options):
    return jaxmed.prepare(data=samples, mediators=mediators, **(ROLES | options))


def arrays(n=60, p=8, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "exposure": rng.normal(size=n),
        "mediators": rng.normal(size=(n, p)),
        "outcome": rng.normal(size=n),
        "covariates": rng.normal(size=(n, 2)),
    }


def assert_same_study(study, expected):
    assert study.exclusions.to_dict() == expected.exclusions.to_dict()
    for name in ("exposure", "outcome", "covariates"):
        np.testing.assert_array_equal(getattr(study, name), getattr(expected, name))
    columns = study.mediator_names.get_indexer(expected.mediator_names)
    np.testing.assert_allclose(study.mediators[:, columns], expected.mediators, 1e-11, 1e-11)
    np.testing.assert_allclose(study.alpha_se_inflation[:, columns], expected.alpha_se_inflation)


def noted(study, *words):
    return any(all(word in note for word in words) for note in study.notes)
