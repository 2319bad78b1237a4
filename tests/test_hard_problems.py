"""Ill-conditioned, badly scaled and nearly degenerate problems with known answers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import jaxreg
from tests.references import Reference, worst_gap

INACTIVE_BOUND = {"lower": {"x7": -100}}


@pytest.fixture
def year_powers(rng):
    """X with four raw powers of a year, X with a well-conditioned basis of their span, and y."""
    year = rng.integers(2000, 2021, 60).astype(float)
    others = rng.normal(size=(60, 4))
    decade = (year - 2010) / 10
    raw, scaled = (np.hstack([np.vander(x, 5, True)[:, 1:], others]) for x in (year, decade))
    return raw, scaled, 6 * decade**4 - 5 * decade**2 + rng.normal(size=60) / 2


@pytest.mark.parametrize("bounds", [{}, INACTIVE_BOUND])
def test_least_squares_on_raw_powers(year_powers, bounds):
    raw, scaled, y = year_powers
    reference = Reference(scaled, y)
    expected = reference.eta(*reference.solve(0))
    assert_allclose(jaxreg.fit(raw, y, 0, **bounds).predict(raw), expected, atol=1e-3)


@pytest.mark.parametrize("bounds", [{}, INACTIVE_BOUND])
def test_cv_with_unpenalized_raw_powers(year_powers, bounds):
    raw, scaled, y = year_powers
    penalty_factor, labels = np.repeat([0, 1], 4), np.arange(60) % 3
    result = jaxreg.cv(raw, y, [0.1, 0.01], labels, penalty_factor=penalty_factor, **bounds)
    splits = [(labels != label, labels == label) for label in range(3)]
    reference = Reference(scaled, y, penalty_factor=penalty_factor)
    assert result.converged
    assert_allclose(result.fold_scores, reference.fold_deviances(splits, [0.1, 0.01]), rtol=1e-2)


def test_unpenalized_multinomial_on_raw_powers(year_powers):
    raw, scaled, y = year_powers
    labels = np.argsort(np.argsort(y)) // 20
    reference = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(scaled, labels)
    actual = jaxreg.fit(raw, labels, 0, family="multinomial").predict(raw)
    assert_allclose(actual, reference.predict_proba(scaled), atol=1e-3)


def test_float32_multinomial_with_traced_penalty_factors():
    X = np.stack([np.random.default_rng(seed).normal(size=(60, 8)) for seed in range(480, 544)])
    labels = np.argsort(np.argsort(X[..., 0])) // 20
    options = {"family": "multinomial", "l1_ratio": 0.5}

    def solve_one(X, y, factor):
        return jaxreg.solve(X, y, 0.05, n_classes=3, penalty_factor=factor, **options)

    fits = jax.jit(jax.vmap(solve_one, (0, 0, None)))(X.astype("f"), labels, np.ones(8, "f"))
    assert fits.converged.all()
    assert_allclose(fits.coef[32], jaxreg.fit(X[32], labels[32], 0.05, **options).coef, atol=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_poisson_with_large_counts_and_no_intercept(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 8))
    y = rng.poisson(np.exp(12 + X[:, 0] / 2))
    path = jaxreg.path(X, y, 20, family="poisson", fit_intercept=False)
    assert path.converged.all()
    gradient = (np.exp(path.coef @ X.T) - y) @ X / (len(y) * X.std(axis=0) * path.lambdas[:, None])
    assert np.abs(gradient).max() < 1.001
    assert_allclose(-gradient[path.coef != 0], np.sign(path.coef[path.coef != 0]), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_wide_logistic_with_rare_columns_at_a_tight_tolerance(seed):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((300, 900), density=0.02, rng=rng).toarray()
    y = X[:, :30].sum(axis=1) + rng.logistic(size=300) / 5 > 0.3
    result = jaxreg.cv(X, y, 10, 3, family="binomial", l1_ratio=0.5, tol=1e-9)
    assert result.converged
    assert worst_gap(Reference(X, y, "binomial", 0.5), result.path) < 1e-8


def test_float32_solve_on_a_float64_column_with_a_large_mean(xy):
    X, y = xy
    expected = Reference(X, y).solve(0.01)[0]
    assert_allclose(jaxreg.solve(X + np.array([1e7, 0, 0]), y, 0.01).coef, expected, atol=1e-3)
