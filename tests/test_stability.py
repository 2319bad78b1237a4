"""`stability`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.data.folds import make_halves
from jaxreg.models.job import Job
from tests.references import Reference, simulate


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_frequencies_are_those_of_a_loop_over_halves(rng, family):
    X, y = simulate(rng, 100, 8, family)
    lambdas, weights = [0.05, 0.3, 0.02], rng.uniform(0.5, 2, 100)
    result = jaxreg.stability(
        X, y, lambdas, 11, seed=3, family=family, weights=weights, l1_ratio=0.8
    )
    halves = make_halves(Job(X, y, 0, family=family, weights=weights).data, 11, None, 3)
    whole = Reference(X, y, family, 0.8, weights)
    parts = [whole.rows(half.count_training_rows(100) > 0) for half in halves]
    assert {len(part.y) for part in parts} == {50}
    expected = np.mean([[part.solve(lam)[0] != 0 for lam in lambdas] for part in parts], axis=0)
    assert_allclose(result.frequency, expected)
    assert_array_equal(result.lambdas, lambdas)


def test_the_default_grid_stays_sparse_and_finds_the_signal(rng):
    table = pd.DataFrame(rng.normal(size=(200, 500))).add_prefix("g")
    y = table[["g3", "g70", "g400"]] @ [1, -1, 1] + rng.normal(size=200)
    result = jaxreg.stability(table, y)
    assert result.selected() == ["g3", "g70", "g400"]
    assert result.frequency.shape == result.to_frame().shape == (20, 500)
    assert result.frequency[0].sum() < 0.5
    assert_allclose(result.frequency[-1].sum(), np.sqrt(0.8 * 500), rtol=0.2)
    assert len(result.selected(0.2)) > 3
    assert "3 of 500 columns" in str(result)
    assert_array_equal(jaxreg.stability(table, y).frequency, result.frequency)
    assert not np.array_equal(jaxreg.stability(table, y, seed=1).frequency, result.frequency)


def test_halves_keep_groups_whole_and_classes_balanced(xy):
    data, groups = (
        Job(xy[0], np.arange(100) < 10, 0, family="binomial").data,
        np.arange(100) // 5,
    )
    assert {data.y[half.test].sum() for half in make_halves(data, 20, None, 0)} == {5}
    halves = make_halves(data, 20, groups, 0)
    assert all(set(np.bincount(groups[half.test])) == {0, 5} for half in halves)
    assert len({half.test.tobytes() for half in halves}) == 20


def test_a_lone_column_of_noise_is_seldom_selected(rng):
    draws = rng.normal(size=(10, 2, 100))
    assert sum(len(jaxreg.stability(x[:, None], y).selected()) for x, y in draws) <= 1


def test_nothing_to_select(xy):
    result = jaxreg.stability(xy[0], np.ones(100))
    assert result.selected(0.01) == []
    assert np.all(result.lambdas > 0)


def test_the_warning_names_the_resamples(rng):
    with pytest.warns(jaxreg.ConvergenceWarning, match="in resample 0, resample 1"):
        result = jaxreg.stability(
            *simulate(rng, 100, 8, correlation=0.99), [0.1, 0.001], max_iter=1
        )
    assert not result.converged


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"l1_ratio": 0}, "Ridge selects every column"),
        ({"resamples": 0}, "resamples must be an integer"),
        ({"y": np.ones((100, 2))}, "one target"),
        ({"y": np.arange(100) < 1, "family": "binomial"}, "resample . hold only one class"),
    ],
)
def test_bad_input(xy, changes, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.stability(**{"X": xy[0], "y": xy[1]} | changes)
