import tracemalloc

import numpy as np
import pandas as pd
import pytest

import jaxmed
from jaxmed._study import screening
from tests.studies import arrays, noted


def degenerate(arguments):
    x, y, covariates = (arguments[name] for name in ("exposure", "outcome", "covariates"))
    a, b, noise = arguments["mediators"][:, :3].T
    return pd.DataFrame(
        {
            "zeta": 32 - 1.8 * a,
            "beta": a,
            "close": a + 0.01 * noise,
            "other": b,
            "flat": 0.1,
            "dose": 3 * x + 1,
            "mixture": x - 2 * covariates[:, 1],
            "score": y.round(2),
        }
    )


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [(1, 0, "f8"), (1e-12, 0, "f8"), (1e12, 0, "f8"), (1, 1e8, "f8"), (1, 20, "f4")],
)
@pytest.mark.parametrize("step", [1, -1])
def test_exclusions_depend_on_no_unit_offset_or_order(scale, offset, dtype, step):
    arguments = arrays()
    mediators = (degenerate(arguments) * scale + offset).astype(dtype).iloc[:, ::step]
    study = jaxmed.prepare(**arguments | {"mediators": mediators})
    reasons = study.exclusions
    assert list(reasons.index) == list(mediators)
    assert set(study.mediator_names) == {"beta", "close", "other"}
    assert "duplicate" in reasons["zeta"] and "'beta'" in reasons["zeta"]
    assert reasons["flat"] == "constant"
    assert "exposure" in reasons["dose"] and "covariates" in reasons["mixture"]
    assert "outcome" in reasons["score"]
    assert noted(study, "outcome", "'score'")
    assert study.mediators.dtype == dtype
    np.testing.assert_array_equal(study.mediators, mediators[study.mediator_names])


def test_duplicates_are_found_among_many_columns():
    arguments = arrays(n=30, p=6000)
    arguments["mediators"][:, 3000:3500] = -2 * arguments["mediators"][:, :500]
    arguments["mediators"][:, 3000:3500] += 5e-5 * arrays(n=30, p=500, seed=1)["mediators"]
    arguments["mediators"][:, 5000:] = arguments["mediators"][:, [700]]
    excluded = np.flatnonzero(jaxmed.prepare(**arguments).exclusions != "")
    assert excluded.tolist() == [*range(3000, 3500), *range(5000, 6000)]


def test_unrelated_columns_are_not_compared_in_full(monkeypatch):
    monkeypatch.setattr(screening, "_duplicates", lambda *_: pytest.fail("compared in full"))
    assert jaxmed.prepare(**arrays(n=30, p=100_000)).n_mediators == 100_000


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_clean_matrix_is_not_copied(order):
    arguments = arrays(n=1200, p=2000)
    matrix = arguments["mediators"] = np.asarray(arguments["mediators"], order=order)
    tracemalloc.start()
    study = jaxmed.prepare(**arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.shares_memory(study.mediators, matrix)
    assert peak < matrix.nbytes / 4


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_users_matrix_is_never_written_to(order):
    arguments = arrays(n=1100, p=1100)
    matrix = arguments["mediators"] = np.asarray(arguments["mediators"], order=order)
    matrix[:, 1], matrix[1050, 1070] = 0, np.nan
    before = matrix.copy()
    study = jaxmed.prepare(**arguments)
    np.testing.assert_array_equal(matrix, before)
    expected = np.delete(before, 1, axis=1)
    np.testing.assert_array_equal(np.where(np.isnan(expected), np.nan, study.mediators), expected)
    assert np.isfinite(study.mediators).all()


def test_no_usable_mediator_is_refused():
    with pytest.raises(jaxmed.InputError, match=r"No mediator is left.*constant"):
        jaxmed.prepare(**arrays() | {"mediators": np.ones((60, 2))})


def test_threads_give_the_same_column_moments(monkeypatch):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(50, 2500)) + 1000
    values[3, 2000] = values[:, 7] = np.nan
    arguments = (values, np.full((50, 1), 50**-0.5), [np.eye(50)[0]])
    expected = screening.column_moments(*arguments)
    monkeypatch.setattr(screening, "MIN_THREADED_ELEMENTS", 0)
    actual = screening.column_moments(*arguments)
    for name, field in actual._asdict().items():
        np.testing.assert_allclose(field, getattr(expected, name), rtol=1e-12, err_msg=name)
    np.testing.assert_array_equal(actual.extremes[0], np.fmin.reduce(values))
