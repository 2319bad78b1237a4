"""Many targets: a y of shape (n, T) is T separate problems."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.references import Reference, simulate, worst_gap


def targets(rng, n, p, count=3):
    X, y = simulate(rng, n, p)
    others = X[:, 2 : 1 + count] + rng.normal(size=(n, count - 1))
    return X, np.c_[y, others * np.geomspace(1e-4, 1e4, count - 1) + 1e5]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((100, 8), {}),
        ((100, 8), {"l1_ratio": 0}),
        ((100, 8), {"l1_ratio": 0, "fit_intercept": False, "standardize": False}),
        ((100, 8), {"l1_ratio": 0, "penalty_factor": [0, 0, 1, 2, np.inf, 1, 1, 1]}),
        ((100, 8), {"l1_ratio": 0.5, "penalty_factor": [0, 0, 1, 2, np.inf, 1, 1, 1]}),
        ((30, 100), {}),
        ((30, 100), {"l1_ratio": 0}),
    ],
)
def test_each_target_is_its_own_problem(rng, shape, options):
    X, Y = targets(rng, *shape)
    folds = np.arange(len(X)) % 3
    options = options | {"weights": rng.integers(0, 4, len(X)), "offset": rng.normal(size=len(X))}
    result = jaxreg.cv(X, Y, 20, folds, tol=1e-9, lambda_min_ratio=0.01, **options)
    for t, y in enumerate(Y.T):
        reference, lambdas = Reference(X, y, **options), result.lambdas[t, ::6]
        assert_allclose(
            result.fold_scores[t, :, ::6], reference.fold_deviances(folds, lambdas), 1e-6
        )
        coef, intercept = reference.solve(result.lambda_min[t])
        assert_allclose(result.best.coef[t], coef, atol=1e-6 * np.std(y))
        assert_allclose(result.best.intercept[t], intercept, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": [0, 1], "metric": "r2"},
        {"l1_ratio": 0, "metric": "mae"},
        {"l1_ratio": 0, "folds": "loo", "standardize": False},
    ],
)
def test_a_target_has_the_grid_and_the_choice_of_a_call_of_its_own(rng, options):
    X, Y = targets(rng, 100, 8)
    Y[:, 1] = Y[:, 0] + 1e5 * X[:, 5]  # its grid is extended
    result = jaxreg.cv(X, Y, **options)
    assert len(result.target(0).lambdas) < len(result.target(1).lambdas) == result.mean.shape[1]
    for t, y in enumerate(Y.T):
        alone, own = jaxreg.cv(X, y, **options), result.target(t)
        assert_allclose(own.lambdas, alone.lambdas, rtol=1e-9)
        assert_allclose(own.mean, alone.mean, rtol=1e-3)
        assert_allclose(own.mean[own.index_min], alone.mean[alone.index_min], rtol=1e-4)
        assert_array_equal(result.mean[t, len(own.mean) - 1 :], own.mean[-1])
        assert result.lambda_1se[t] == own.lambda_1se
        assert_allclose(result.predict(X)[:, t], own.predict(X), rtol=1e-9)


def test_ridge_scores_with_tied_eigenvalues_and_a_dominant_effect(rng):
    X = np.tile(np.eye(10), (12, 1))  # balanced in every fold
    folds, lambdas = np.arange(120) // 40, np.geomspace(1e4, 1e-9, 14)
    for size in (1, 1e6):
        Y = size * X @ rng.normal(size=(10, 2)) + rng.normal(size=(120, 2))
        grids = np.array([lambdas, 3 * lambdas])
        result = jaxreg.cv(X, Y, grids, folds, l1_ratio=0)
        for y, grid, scores in zip(Y.T, grids, result.fold_scores, strict=True):
            assert_allclose(
                scores, Reference(X, y, l1_ratio=0).fold_deviances(folds, grid), rtol=1e-7
            )


def test_ill_conditioned_ridge_keeps_its_digits(rng):
    X = np.vander(np.linspace(1, 3, 100), 8)[:, :-1]
    Y = X @ rng.normal(size=(7, 2)) + rng.normal(size=(100, 2))
    model = jaxreg.fit(X, Y, [1e-16, 0], l1_ratio=0)
    for t, lam in enumerate(model.lam):
        assert_allclose(model.coef[t], Reference(X, Y[:, t], l1_ratio=0).solve(lam)[0], rtol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_more_targets_than_a_batch_holds(rng, l1_ratio):
    X = rng.normal(size=(100, 8))
    Y = X @ rng.normal(size=(8, 131)) + rng.normal(size=(100, 131))
    Y[:, 7] = 5.0
    paths = jaxreg.path(X, Y, l1_ratio=l1_ratio)
    assert not paths.coef[7].any()
    for t in (0, 43, 44, 66, 130):
        assert worst_gap(Reference(X, Y[:, t], l1_ratio=l1_ratio), paths.target(t)) < 1e-6


def test_shapes_names_and_summaries(rng):
    X, Y = targets(rng, 100, 8)
    table = pd.DataFrame(np.c_[X, Y], columns=[*"abcdefgh", "u", "v", "w"])
    result = jaxreg.cv(table, ["u", "v", "w"], 20, 3, lambda_min_ratio=0.01)
    assert (result.feature_names, result.target_names) == ([*"abcdefgh"], ["u", "v", "w"])
    assert result.fold_scores.shape == (3, 3, 20)
    assert result.path.coef.shape == (3, 20, 8)
    assert result.path.n_nonzero.shape == result.se.shape == (3, 20)
    assert result.path.predict(table).shape == (100, 20, 3)
    assert_allclose(result.path[5].predict(table), result.path.predict(table)[:, 5])
    assert_array_equal(result.path[5].target("v").coef, result.target(-2).path[5].coef)
    refit = jaxreg.fit(X, table[["u", "v", "w"]], result.lambda_min)
    assert_allclose(refit.predict(X), result.predict(table), rtol=1e-4)
    assert result.to_frame().groupby("target").size().to_dict() == {"u": 20, "v": 20, "w": 20}
    assert result.best.to_frame().loc[("w", "c"), "coef"] == result.best.coef[2, 2]
    assert result.path.to_frame().shape == (60, 9)
    assert all("3 target(s)" in str(each) for each in (result, result.path, result.best))
    assert jaxreg.fit(X, Y[:, :1], 0.1).coef.shape == (1, 8)
    with pytest.raises(ValueError, match="no target 3"):
        result.target(3)
    with pytest.raises(ValueError, match="one dimension"):
        result.target(0).target(0)


def test_the_warning_names_the_targets(rng):
    X, y = simulate(rng, 100, 8, correlation=0.99)
    with pytest.warns(jaxreg.ConvergenceWarning, match="for 'y1'"):
        jaxreg.path(X, np.c_[0 * y, y], max_iter=1)
