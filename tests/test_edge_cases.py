"""Inputs that have broken other libraries, each with its right answer."""

import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.references import TEN_FOLDS, Reference, excess, simulate, worst_gap


def assert_starts_at_the_null_model(path, X, y, penalized=slice(None), **options):
    assert not path.coef[0, penalized].any()
    assert jaxreg.fit(X, y, path.lambdas[0] * (1 - 1e-6), **options).coef[penalized].any()


def test_grid_comes_from_the_weighted_data(xy):
    X, y = xy
    weights = np.where(y >= np.sort(y)[-10], 50, 1)
    assert_starts_at_the_null_model(jaxreg.path(X, y, weights=weights), X, y, weights=weights)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_integer_weights_are_repeated_rows(xy, rng, l1_ratio):
    X, y = xy
    weights = rng.integers(0, 5, 100)
    repeated = jaxreg.cv(
        X.repeat(weights, 0), y.repeat(weights), folds=TEN_FOLDS.repeat(weights), l1_ratio=l1_ratio
    )
    for scale in (1, 1e-200, 3e200):
        weighted = jaxreg.cv(X, y, folds=TEN_FOLDS, weights=scale * weights, l1_ratio=l1_ratio)
        assert_allclose(weighted.lambdas, repeated.lambdas, rtol=1e-10)
        assert_allclose(weighted.mean, repeated.mean, rtol=1e-6)
        assert_allclose(weighted.path.coef, repeated.path.coef, atol=1e-6)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("lam", "l1_ratio"), [(0.01, 1), (0.01, 0), (0, 1)])
@pytest.mark.parametrize("values", [[0.1], [0.3, 0.1 + 0.2], [0.0], [1e18]])
def test_a_constant_column_gets_exactly_zero(xy, values, lam, l1_ratio, standardize):
    X, y = xy
    options = {"l1_ratio": l1_ratio, "standardize": standardize}
    model = jaxreg.fit(np.column_stack([np.resize(values, 100), X]), y, lam, **options)
    assert model.coef[0] == 0
    assert_allclose(model.coef[1:], Reference(X, y, **options).solve(lam)[0], atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_without_an_intercept_a_constant_column_is_free(xy, l1_ratio):
    X, y = xy
    with_ones = np.column_stack([X, np.full(100, 0.1)])
    model = jaxreg.fit(with_ones, y + 5, 0.1, l1_ratio=l1_ratio, fit_intercept=False)
    coef, intercept = Reference(X, y + 5, l1_ratio=l1_ratio).solve(0.1)
    assert_allclose(model.coef, [*coef, intercept / 0.1], atol=1e-8)
    assert model.intercept == 0


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("l1_ratio", [1, 0])
@pytest.mark.parametrize("cell", [None, 1e3, 1e9])
def test_each_fold_is_standardized_by_itself(xy, family, l1_ratio, cell):
    X, y = xy
    y = y if family == "gaussian" else 1.0 * (y > 0)
    if cell is None:
        X[:, 2] = np.arange(100) == 7  # a dummy that is constant in one training fold
    else:
        X[7, 0] = cell
    options = {"family": family, "l1_ratio": l1_ratio}
    result = jaxreg.cv(X, y, folds=TEN_FOLDS, **options)
    checked = [5, 30, 60]
    expected = Reference(X, y, **options).fold_deviances(TEN_FOLDS, result.lambdas[checked])
    assert_allclose(result.fold_scores[:, checked], expected, rtol=1e-4)
    assert np.isfinite(result.mean).all()


@pytest.mark.parametrize("l1_ratio", [0, 1e-300, 1e-12, 1e-4, [0, 0.5, 1]])
def test_any_l1_ratio_reaches_the_useful_range(xy, l1_ratio):
    X, y = xy
    result = jaxreg.cv(X, y, folds=TEN_FOLDS, l1_ratio=l1_ratio)
    ridge = Reference(X, y, l1_ratio=0).fold_deviances(TEN_FOLDS, np.geomspace(1, 1e-4, 30))
    assert np.isfinite(result.lambdas).all()
    assert result.mean.min() <= ridge.mean(axis=0).min() * 1.001
    path = jaxreg.path(X, y, l1_ratio=np.min(l1_ratio))
    assert np.abs(path.coef[0]).max() < 0.01
    assert_allclose(path.coef[-1], Reference(X, y).solve(0)[0], atol=0.01)


def test_elastic_net_reaches_the_useful_range_on_a_large_y(xy):
    X, y = xy
    assert jaxreg.cv(X, 1e9 * y, l1_ratio=0.5).mean.min() < 1.3e18


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize(
    "factor", [[0, 0, 0], [0, 1, 1], [np.inf, 1, 1], [np.inf] * 3, [3, 0.2, 1]]
)
def test_penalty_factors(xy, factor, l1_ratio):
    X, y = xy
    options = {"penalty_factor": factor, "l1_ratio": l1_ratio}
    path = jaxreg.cv(X, y, **options).path
    assert np.isfinite(path.lambdas).all()
    assert not path.coef[:, np.isinf(factor)].any()
    for model in list(path)[::20]:
        assert_allclose(model.coef, Reference(X, y, **options).solve(model.lam)[0], atol=1e-5)


def test_grid_starts_from_the_residual_of_the_free_columns(xy):
    X, y = xy
    options = {"penalty_factor": [0, 1, 1]}
    assert_starts_at_the_null_model(jaxreg.path(X, y, **options), X, y, slice(1, 3), **options)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(("lam", "l1_ratio"), [(0.02, 1), (0.02, 0), (0, 1)])
@pytest.mark.parametrize(("shift", "dtype"), [(1e4, np.float32), (1e9, np.float64)])
def test_a_large_shift_moves_only_the_intercept(xy, shift, dtype, lam, l1_ratio, family):
    X, y = xy
    y = y if family == "gaussian" else 1.0 * (y > 0)
    shifted = (X + shift).astype(dtype)
    model = jaxreg.fit(shifted, y, lam, l1_ratio=l1_ratio, family=family)
    coef, intercept = Reference(shifted.astype(float) - shift, y, family, l1_ratio).solve(lam)
    assert_allclose(model.coef, coef, atol=1e-7)
    assert model.intercept + shift * model.coef.sum() == pytest.approx(intercept, abs=1e-5)


def exact_leave_one_out(X, y, weights, lam):
    """Return each row's squared error under n ridge refits in 60 digits."""
    with mpmath.workdps(60):
        X, y, weights = (np.vectorize(mpmath.mpf)(part) for part in (X, y, weights))
        kernel, errors = X @ X.T, []
        for row in range(len(y)):
            rest = np.arange(len(y)) != row
            system = np.ones((len(y), len(y)), object)
            ridge = np.diag(lam * weights[rest].sum() / weights[rest])
            system[:-1, :-1], system[-1, -1] = kernel[np.ix_(rest, rest)] + ridge, 0
            dual = list(mpmath.lu_solve(mpmath.matrix(system.tolist()), [*y[rest], 0]))
            errors.append(float((y[row] - kernel[row, rest] @ dual[:-1] - dual[-1]) ** 2))
        return errors


@pytest.mark.parametrize("p", [3, 100])
@pytest.mark.parametrize("weighting", ["equal", "spread", "one heavy"])
def test_leave_one_out_ridge_equals_refits(rng, p, weighting):
    X, y, lambdas = rng.normal(size=(20, p)), rng.normal(size=20), [10, 1e-2, 1e-14]
    weights = {
        "equal": np.ones(20),
        "spread": np.geomspace(1, 1e11, 20),
        "one heavy": np.append(1e11, np.ones(19)),
    }[weighting]
    result = jaxreg.cv(X, y, lambdas, "loo", l1_ratio=0, standardize=False, weights=weights)
    expected = np.transpose([exact_leave_one_out(X, y, weights, lam) for lam in lambdas])
    assert_allclose(result.fold_scores, expected, rtol=1e-6)


@pytest.mark.parametrize("factor", [[1, 1, 1], [1, 2, 0]])
def test_leave_one_out_ridge_with_a_row_that_fits_itself(xy, factor):
    X, y = xy
    X[:, 2] = np.arange(100) == 7
    options = {"l1_ratio": 0, "standardize": False, "penalty_factor": factor}
    result = jaxreg.cv(X, y, [1, 1e-14, 0], "loo", **options)
    expected = Reference(X, y, **options).fold_deviances(np.arange(100), result.lambdas)
    assert_allclose(result.fold_scores, expected, rtol=1e-6)


@pytest.mark.parametrize("lam", [1, 1e-6, 1e-14, 0])
def test_ridge_splits_twin_columns_evenly(xy, lam):
    X, y = xy
    model = jaxreg.fit(np.column_stack([X, X[:, 0] + 2]), y, lam, l1_ratio=0)
    coef = Reference(X, y, l1_ratio=0, penalty_factor=[0.5, 1, 1]).solve(lam)[0]
    assert_allclose(model.coef, [coef[0] / 2, *coef[1:], coef[0] / 2], rtol=1e-7)


@pytest.mark.parametrize("jitter", [0, 1e-8, 1e-5, 1e-3])
def test_lasso_on_twin_columns_and_a_full_set_of_dummies(xy, rng, jitter):
    X, y = xy
    dummies = np.eye(4)[np.arange(100) % 4]
    X = np.column_stack([X, X + 2 + jitter * rng.normal(size=X.shape), dummies])
    y = y + dummies @ [1, 2, 3, 4]
    assert worst_gap(Reference(X, y), jaxreg.path(X, y)) < 1e-6
    model = jaxreg.fit(X, y, 0.01)
    assert Reference(X, y).duality_gap(model.coef, model.intercept, 0.01) < 1e-10 * y.var() / 2


@pytest.mark.parametrize("scale", [1e-90, 1e-6, 1e6, 1e90])
def test_lasso_scales_with_y(xy, scale):
    X, y = xy
    expected = Reference(X, y).solve(0.1)[0]
    assert_allclose(jaxreg.fit(X, scale * y, scale * 0.1).coef / scale, expected, atol=1e-9)
    assert_allclose(jaxreg.cv(X, scale * y).se / scale**2, jaxreg.cv(X, y).se, rtol=1e-4)


@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_columns_may_have_any_scale(xy, l1_ratio):
    X, y = xy
    scales = np.array([1e-200, 1e200, 1])
    expected = Reference(X, y, l1_ratio=l1_ratio).solve(0.1)[0]
    assert_allclose(
        jaxreg.fit(X * scales, y, 0.1, l1_ratio=l1_ratio).coef * scales, expected, atol=1e-9
    )


@pytest.mark.parametrize(("n", "p", "correlation"), [(100, 3, 0), (10, 9, 0), (100, 9, 0.999)])
def test_lam_zero_is_least_squares(rng, n, p, correlation):
    X, y = simulate(rng, n, p, correlation=correlation)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(n)]), y)[0]
    model = jaxreg.fit(X, y, 0)
    assert_allclose([*model.coef, model.intercept], expected, rtol=1e-9)


def test_lam_zero_interpolates_wide_data(rng):
    X, y = simulate(rng, 20, 100)
    assert_allclose(jaxreg.fit(X, y, 0).predict(X), y, atol=1e-10)


@pytest.mark.parametrize("l1_ratio", [1, 0])
@pytest.mark.parametrize("scale", [1e4, 1e10, 1e18])
def test_one_huge_column_without_standardizing(xy, scale, l1_ratio):
    X, y = xy
    # Scaling a column is the same as scaling its penalty.
    factor = [scale ** (l1_ratio - 2.0), 1, 1]
    free = Reference(X, y, l1_ratio=l1_ratio, standardize=False, penalty_factor=[0, 1, 1])
    expected = free.solve(0.1)[0]
    model = jaxreg.fit(X * [scale, 1, 1], y, 0.1, l1_ratio=l1_ratio, standardize=False)
    assert_allclose(model.coef * [scale, 1, 1], expected, atol=1e-9 + factor[0])


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_tol_zero_stops_at_the_rounding_floor(rng, family):
    X, y = simulate(rng, 20, 100, family)
    path = jaxreg.path(X, y, tol=0, family=family)
    assert path.converged.all()
    assert worst_gap(Reference(X, y, family), path) < 1e-12


@pytest.mark.parametrize("l1_ratio", [1, 0])
@pytest.mark.parametrize("complete", [True, False])
def test_separated_classes(xy, complete, l1_ratio):
    X, y = xy
    y = X[:, 0] > 0 if complete else y > 0
    if not complete:
        X[:, 0] = y & (np.arange(100) < 20)  # a dummy whose rows are all one class
    options = {"family": "binomial", "l1_ratio": l1_ratio}
    assert worst_gap(Reference(X, y, **options), jaxreg.cv(X, y, **options).path) < 1e-6
    assert excess(Reference(X, y, **options), jaxreg.fit(X, y, 1e-7, **options)) < 1e-10
    table = pd.DataFrame(X, columns=["culprit", "b", "c"])
    with pytest.raises(jaxreg.SeparationError, match=r"separated by .*\) 'culprit', so"):
        jaxreg.fit(table, y, 0, **options)
    with pytest.raises(jaxreg.SeparationError, match="'culprit'"):
        jaxreg.cv(table, y, penalty_factor=[0, 1, 1], **options)


@pytest.mark.parametrize("cell", [1e3, 1e9])
def test_an_outlier_is_not_separation(xy, cell):
    X, y = xy
    X[y.argmax(), 0], y = cell, y > 0
    rest = X[:, 0] < cell
    expected = Reference(X[rest], y[rest], "binomial").solve(0)[0]
    assert_allclose(jaxreg.fit(X, y, 0, family="binomial").coef, expected, rtol=1e-6)


def test_default_folds_are_stratified(xy):
    X, y = xy[0], np.arange(100) < 10
    result = jaxreg.cv(X, y, [1.0], family="binomial")
    assert_allclose(result.fold_scores, -2 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9)))
    with pytest.raises(ValueError, match="fold 0 hold only one class"):
        jaxreg.cv(X, y, folds=np.arange(100) // 10, family="binomial")


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_y_gives_the_intercept_only_model(xy, value, l1_ratio):
    result = jaxreg.cv(xy[0], np.full(100, value), l1_ratio=l1_ratio)
    assert not result.path.coef.any()
    assert_array_equal(result.path.intercept, value)
    assert_array_equal(result.mean, 0)
    assert result.lambda_min == result.lambdas[0] > 0


def read_only(X):
    X = X.astype(float)
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.astype(bool),
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(object),
        lambda X: np.asfortranarray(X, float),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "boolean", 2: "Float32"}),
        lambda X: jnp.asarray(X, jnp.bfloat16),
        jnp.asarray,
        read_only,
        np.ndarray.tolist,
    ],
)
def test_any_numeric_input_is_the_same_as_float(xy, convert):
    X, y, weights = (xy[0] > 0).astype(int), xy[1], np.full(100, 3.0)
    given, before = convert(X.copy()), y.copy()
    model = jaxreg.fit(given, y, 0.01, weights=weights, offset=weights)
    assert_allclose(model.coef, Reference(X, y).solve(0.01)[0], atol=1e-9)
    assert_allclose(model.predict(given, 0), X @ model.coef + model.intercept)
    assert_array_equal(np.asarray(given, float), X)
    assert_array_equal(y, before)
    assert_array_equal(weights, 3)


def test_x_near_1e4_and_its_square(xy):
    x, y = np.round(xy[0][:, 1] * 64) / 64, xy[1]
    square, linear, _ = np.polyfit(x, y, 2)
    X = np.column_stack([x + 1e4, (x + 1e4) ** 2])  # exact in float64
    assert_allclose(jaxreg.fit(X, y, 0).coef, [linear - 2e4 * square, square], rtol=1e-8)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
@pytest.mark.parametrize("dominant", [100, 1e5, 1e8])
def test_a_dominant_effect_does_not_hide_the_others(xy, dominant, l1_ratio):
    X, y = xy
    result = jaxreg.cv(X, y + (dominant - 1) * X[:, 0], folds=TEN_FOLDS, l1_ratio=l1_ratio)
    least_squares = Reference(X, y)
    assert result.best.coef[1] == pytest.approx(least_squares.solve(0)[0][1], abs=0.15)
    assert result.mean.min() < 1.02 * least_squares.fold_deviances(TEN_FOLDS, [0]).mean()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("by_scale", [True, False])
def test_a_cheap_column_does_not_hide_the_others(xy, by_scale, family):
    X, y = xy
    y = y if family == "gaussian" else y > 0
    options = {"standardize": False} if by_scale else {"penalty_factor": [1e-7, 1, 1]}
    result = jaxreg.cv(X * [1e7, 1, 1], y, folds=TEN_FOLDS, family=family, **options)
    assert result.mean.min() < 1.02 * Reference(X, y, family).fold_deviances(TEN_FOLDS, [0]).mean()


@pytest.mark.parametrize("seed", [12, 21, 45, 69])
def test_a_rare_class_on_nearly_equal_columns(seed):
    rng = np.random.default_rng(seed)
    X = 0.03 * rng.normal(size=(100, 8)) + rng.normal(size=(100, 1))
    y = X[:, 0] > np.quantile(X[:, 0], 0.97)
    result = jaxreg.cv(X, y, family="binomial")
    assert result.kkt <= 1e-6
    assert worst_gap(Reference(X, y, "binomial"), result.path) < 1e-6


@pytest.mark.parametrize("constant", [True, False])
def test_an_offset_that_saturates_the_logistic_loss(xy, constant):
    X, y = xy[0], xy[1] > 0
    offset = np.full(100, 35.0) if constant else 1000 * X[:, 2]
    options = {"family": "binomial", "offset": offset, "fit_intercept": not constant}
    model, reference = jaxreg.fit(X, y, 0.01, **options), Reference(X, y, **options)
    gap = reference.duality_gap(model.coef, model.intercept, 0.01)
    assert gap < 1e-10 * reference.loss(offset)


def test_separable_ridge_at_a_tiny_lambda(xy, rng):
    X, y = xy[0], xy[0][:, 0] > 0
    options = {"family": "binomial", "l1_ratio": 0, "weights": np.exp(3 * rng.normal(size=100))}
    model, reference = jaxreg.fit(X, y, 1e-15, **options), Reference(X, y, **options)
    assert model.kkt < 1e-6
    assert reference.objective(model.coef, model.intercept, 1e-15) < 1e-8 * reference.null()


@pytest.mark.parametrize("l1_ratio", [1, 0])
@pytest.mark.parametrize("n_free", [19, 30])
def test_free_columns_that_leave_nothing_to_explain(rng, n_free, l1_ratio):
    X, y = simulate(rng, 20, 100)
    path = jaxreg.path(X, y, l1_ratio=l1_ratio, penalty_factor=np.arange(100) >= n_free)
    assert not path.coef[:, n_free:].any()
    assert_allclose(path.predict(X), np.tile(y, (100, 1)).T, atol=1e-9)


def test_a_row_without_weight_may_hold_anything(xy):
    X, y = xy
    expected = Reference(X[1:], y[1:]).solve(0.1)[0]
    X[0] = y[0] = np.finfo(float).max
    assert_allclose(jaxreg.fit(X, y, 0.1, weights=np.arange(100) > 0).coef, expected, atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_full_sets_of_dummies_on_thousands_of_rows(rng, family):
    hours, months = np.arange(8645) % 24, np.arange(8645) * 12 // 8645
    X, y = np.c_[np.eye(24)[hours], np.eye(12)[months]], rng.poisson(50 + 5 * hours + months)
    model, reduced = (jaxreg.fit(own, y, 0, family=family) for own in (X, X[:, 1:-1]))
    assert_allclose(model.predict(X), reduced.predict(X[:, 1:-1]), rtol=1e-9)
    assert jaxreg.ols(X, y).aliased == ["x23", "x35"]
