"""A sparse X gives the same answer as its dense form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxreg
from tests.references import Reference, simulate, worst_gap
from tests.solver_support import DEVICE_EXECUTOR, configure_solver


def holed(rng, n, p, family="gaussian"):
    """Mostly zeros, with an empty row, an empty column, and a full one that is far from 0."""
    X, y = simulate(rng, n, p, family)
    X[rng.random(X.shape) < 0.7], X[7] = 0, 0
    X[:, 4], X[:, 5] = 0, 1e6 + rng.normal(size=n)
    return X, y


@pytest.mark.parametrize(("n", "p"), [(100, 12), (40, 300)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0},
        {"l1_ratio": 0.5, "standardize": False, "family": "binomial"},
        {"l1_ratio": 0, "family": "binomial"},
        {"penalty_factor": {"x0": 0, "x2": np.inf}},
    ],
    ids=str,
)
def test_cv(rng, n, p, options):
    X, y = holed(rng, n, p, options.get("family", "gaussian"))
    # With 28 active columns on 29 rows, predictions are 5,000 times less accurate than `tol`.
    options = options | {"weights": rng.integers(0, 4, n), "lambda_min_ratio": 1e-2, "tol": 1e-11}
    ours, dense = (jaxreg.cv(each, y, 12, 3, **options) for each in (sparse.csr_array(X), X))
    assert_allclose(ours.lambdas, dense.lambdas)
    assert_allclose(ours.fold_scores, dense.fold_scores, rtol=1e-6)
    assert_allclose(ours.path.predict(sparse.coo_array(X)), dense.path.predict(X), atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("l1_ratio", [1, 0])
def test_the_promise_without_any_matrix(rng, family, l1_ratio):
    X = sparse.random_array((300, 5000), density=0.01, rng=rng, format="csc")
    y = X @ (rng.random(5000) < 0.1) + rng.normal(size=300) / 4
    y = y if family == "gaussian" else 1.0 * (y > np.median(y))
    with configure_solver(max_exact_size=16, max_sparse_hessian_size=16) as methods:
        result = jaxreg.cv(X, y, 20, 2, family=family, l1_ratio=l1_ratio)
    assert "matrix-free" in methods
    assert "exact" not in methods
    assert result.converged
    assert worst_gap(Reference(X.toarray(), y, family, l1_ratio), result.path) < 1e-6


def test_least_squares_and_leave_one_out(rng):
    X, y = holed(rng, 100, 12)
    X[:, 6] = X[:, 0]
    for fit_intercept in (True, False):
        ours, dense = (
            jaxreg.fit(each, y, 0, fit_intercept=fit_intercept) for each in (sparse.csr_array(X), X)
        )
        assert_allclose(ours.coef, dense.coef, atol=1e-9)
    options = {"folds": "loo", "l1_ratio": 0, "standardize": False}
    assert_allclose(
        jaxreg.cv(sparse.csr_array(X), y, **options).mean, jaxreg.cv(X, y, **options).mean
    )


def test_every_format_and_untidy_entries(rng):
    X, y = rng.poisson(0.4, (100, 12)), rng.normal(size=100)
    expected, entries = jaxreg.fit(X, y, 0.01).coef, sparse.coo_array(X)
    twice = np.tile(entries.row, 2), np.tile(entries.col, 2)
    repeated = sparse.coo_array((np.r_[entries.data - 3, np.full(entries.nnz, 3)], twice), X.shape)
    tidy = sparse.csr_array(X[:, ::-1])
    unsorted = sparse.csr_array((tidy.data, 11 - tidy.indices, tidy.indptr), X.shape)
    before = unsorted.indices.copy()
    forms = [entries.asformat(name) for name in ("csr", "csc", "lil", "dok", "bsr")]
    forms += [repeated, unsorted, sparse.csr_matrix(X, dtype=np.uint8)]
    for form in (*forms, pd.DataFrame.sparse.from_spmatrix(entries)):
        assert_allclose(jaxreg.fit(form, y, 0.01).coef, expected, atol=1e-9)
    assert np.array_equal(unsorted.indices, before)
    assert jaxreg.fit(sparse.csr_array(X.shape), y, 0.01).intercept == pytest.approx(y.mean())


def test_holes_and_limits(rng):
    X, y = holed(rng, 100, 12)
    X[9, 3] = np.nan
    with pytest.raises(ValueError, match=r"Column 3 .*NaN\) in row 9"):
        jaxreg.fit(sparse.csc_array(X), y, 0.1)
    ours, dense = (jaxreg.fit(each, y, 0.1, missing="drop") for each in (sparse.csc_array(X), X))
    assert_allclose(ours.coef, dense.coef, atol=1e-9)
    wide = sparse.random_array((300, 60_000), density=0.001, rng=rng)
    with pytest.raises(ValueError, match="limit for sparse"):
        jaxreg.fit(wide, rng.normal(size=300), 0)
    for function in (jaxreg.ols, jaxreg.tune, jaxreg.lambda_max):
        with pytest.raises(ValueError, match="dense"):
            function(wide, rng.normal(size=300))


def test_the_products_that_an_accelerator_uses(rng):
    X, y = holed(rng, 40, 300, "binomial")
    with configure_solver(**DEVICE_EXECUTOR) as methods:
        path = jaxreg.path(sparse.csr_array(X), y, 12, family="binomial")
    assert "device executor" in methods
    assert worst_gap(Reference(X, y, "binomial"), path) < 1e-6
