"""Results for the tests of plots, reports and overlaps."""

from functools import cache

import numpy as np
import pandas as pd

import jaxmed

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    '<img src="/hacked.png" onerror="window.hacked=1">',
    r"$\frac{$ {{ 7*7 }} &amp; 名前",
]


@cache
def arguments():
    """The shape is that of `reference_study`, so that its compiled kernels are reused."""
    rng, n, p = np.random.default_rng(0), 300, 400
    samples = pd.DataFrame(rng.normal(size=(n, 2)), columns=["smoking", "score"])
    names = [f"M{j // 3}-{j % 3 + 1}" for j in range(p)]
    names[0], names[3], names[6] = HOSTILE
    mediators = pd.DataFrame(rng.normal(size=(n, p)), columns=names)
    mediators.iloc[:, [0, 3, 6]] += 0.7 * samples[["smoking"]].to_numpy()
    mediators.iloc[:, [0, 3, 9, 12]] += 0.7 * samples[["score"]].to_numpy()
    samples["<b>fev1"] = mediators.iloc[:, [0, 3, 6, 9, 15]].sum(axis=1) + rng.normal(size=n)
    patch = np.arange(p) // 3
    annotation = pd.DataFrame(
        {
            "name": names,
            "patch": [f"M{k}" for k in patch],
            "chr": np.arange(p) % 23 + 1,
            "at": rng.uniform(0, 1e8, p),
        }
    )
    annotation[["x", "y", "z"]] = rng.integers(0, 200, (patch.max() + 1, 3))[patch]
    places = {"positions": "chr,at", "coordinates": "x,y,z"}
    return {
        "data": samples,
        "mediators": mediators,
        "outcome": "<b>fev1",
        "annotation": annotation,
        "groups": "patch",
        **places,
    }


@cache
def two_exposures():
    return jaxmed.ps5(**arguments(), exposure=["smoking", "score"], n_splits=10, n_draws=1000)


@cache
def sampled():
    return jaxmed.bslmm(
        **arguments(), exposure="smoking", covariates="score", permutation_check=True
    )


@cache
def compared():
    return jaxmed.compare(
        **arguments(), exposure="smoking", covariates="score", methods="hima,hilma,hdmt,hdmm"
    )
