"""Bounds, and the relaxed lasso."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear, minimize, nnls

import jaxreg
from tests.references import TEN_FOLDS, Reference, simulate


@pytest.mark.parametrize(("n", "p"), [(100, 6), (40, 300)])
def test_the_promise_for_a_nonnegative_lasso(rng, n, p):
    X, y = simulate(rng, n, p)
    path, centred, y = (
        jaxreg.path(X, y, lower=0),
        (X - X.mean(axis=0)) / X.std(axis=0),
        y - y.mean(),
    )
    assert path.coef.min() == 0 == path.n_nonzero[0] < path.n_nonzero[1]
    for coef, lam in zip(path.coef * X.std(axis=0), path.lambdas, strict=True):
        residual = y - centred @ coef
        point = residual * min(1, lam * n / (residual @ centred).max())
        gap = residual @ residual / 2 + n * lam * coef.sum() - point @ (y - point / 2)
        assert gap < 1e-6 * y @ y / 2


@pytest.mark.parametrize("correlation", [0.3, 0.9999])
def test_bounded_least_squares_and_ridge(rng, correlation):
    X, y = simulate(rng, 100, 12, correlation=correlation)
    X[:, 3] *= 1e5
    centred, lower, upper = X - X.mean(axis=0), -rng.random(12) / 9, rng.random(12) / 9
    assert_allclose(jaxreg.fit(X, y, 0, lower=0).coef, nnls(centred, y - y.mean())[0], atol=1e-9)
    for lam in (0, 0.3):
        rows = np.vstack([centred, np.diag(np.sqrt(100 * lam) * X.std(axis=0))])
        expected = lsq_linear(rows, np.pad(y - y.mean(), (0, 12)), (lower, upper), "bvls", 1e-14).x
        coef = jaxreg.fit(X, y, lam, l1_ratio=0, lower=lower, upper=upper).coef
        assert_allclose(coef, expected, atol=1e-7)
        assert np.all((lower <= coef) & (coef <= upper))
        assert np.any(coef == lower) or np.any(coef == upper)


def test_a_bound_ends_separation(xy):
    X, y = xy[0], 1.0 * (xy[0][:, 0] > 0)
    model, reference = (
        jaxreg.fit(X, y, 0, family="binomial", lower=-9, upper=9),
        Reference(X, y, "binomial"),
    )
    bounds = [(-9, 9)] * 3 + [(None, None)]
    best = minimize(
        lambda b: reference.objective(b[:3], b[3], 0), np.zeros(4), bounds=bounds, tol=1e-15
    )
    assert model.coef[0] == 9
    assert_allclose(model.coef, best.x[:3], atol=1e-5)
    assert jaxreg.fit(X, y, 0, family="binomial", upper=0).coef[0] == 0
    with pytest.raises(jaxreg.SeparationError, match="'x0'"):
        jaxreg.fit(X[:, :1], y, 0, family="binomial", lower=0)


def test_bounds_by_name_on_free_columns_and_many_targets(table):
    options = {"upper": {"x": 0.25, "colour": 0}, "penalty_factor": {"x": 0}}
    both = jaxreg.path("y + I(-y) ~ x + colour", table, 5, **options)
    assert both.coef[0, :, 0].tolist() == [0.25] * 5
    assert both.coef[:, :, 1:].max() == 0
    assert both.n_nonzero[:, 0].tolist() == [1, 1]
    alone = jaxreg.path("I(-y) ~ x + colour", table, 5, **options)
    assert_allclose(both.predict(table)[..., 1], alone.predict(table), atol=1e-5)


def test_leave_one_out_ridge_keeps_its_bounds(xy):
    X, y, options = xy[0][:20], xy[1][:20], {"l1_ratio": 0, "standardize": False, "upper": 0.5}
    found = jaxreg.cv(X, y, [0.1], "loo", **options).fold_scores[0, 0]
    assert_allclose(
        found, (jaxreg.fit(X[1:], y[1:], 0.1, **options).predict(X[:1]) - y[0]) ** 2, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": 1}, "must admit 0.* lower is 1 for 'x0'"),
        ({"upper": [1, np.nan, 1]}, "upper is nan for 'x1'"),
        ({"upper": [1, 1]}, "each of the 3 columns"),
        ({"lower": {"nope": 0}}, "names 'nope'"),
        ({"relax": True, "l1_ratio": 0}, "relax needs"),
    ],
)
def test_bad_settings(xy, options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.cv(*xy, **options)


def test_relaxed_fits_are_made_inside_each_fold(rng, tmp_path):
    X, y = simulate(rng, 100, 12)
    result = jaxreg.cv(X, y, lambdas := [1, 0.3, 0.1], TEN_FOLDS, relax=True, keep=True)
    assert result.gamma < 1
    for k, index in np.ndindex(10, 3):
        train, test = k != TEN_FOLDS, k == TEN_FOLDS
        coef, intercept = Reference(X[train], y[train]).solve(lambdas[index])
        refit = Reference(X[train], y[train], penalty_factor=np.where(coef, 0, np.inf)).solve(0)
        eta = result.gamma * (X @ coef + intercept) + (1 - result.gamma) * (X @ refit[0] + refit[1])
        assert_allclose(result.fold_scores[k, index], np.mean((eta - y)[test] ** 2), rtol=1e-5)
    assert_allclose(jaxreg.evaluate(result).metrics["mse"], result.mean.min(), rtol=1e-5)
    result.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    assert (loaded.best.gamma, repr(loaded)) == (result.gamma, repr(result))
    assert loaded.to_frame().equals(result.to_frame())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
def test_blends_end_where_a_refit_has_no_optimum(rng, family):
    X, y = simulate(rng, 40, 300)
    y = y if family == "gaussian" else np.digitize(y, [0] if family == "binomial" else [-1, 1])
    result = jaxreg.cv(X, y, 30, 2, family=family, relax=True, lambda_min_ratio=1e-2)
    lengths = result.to_frame().groupby("gamma").size()
    assert 1 <= lengths[0] == lengths[0.5] < lengths[1] == 30
    assert result.converged
    assert np.isfinite(result.to_frame()["mean"]).all()
