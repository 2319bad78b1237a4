"""Each route through the solver, on a problem shaped to take it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import jaxreg
from jaxreg.runtime.compilation import clear_programs
from tests.references import Reference, simulate, worst_gap
from tests.solver_support import configure_solver


@pytest.mark.parametrize(
    ("n", "p", "family", "l1_ratio", "expected_methods"),
    [
        (400, 260, "gaussian", 1, ["Gram matrix", "schur"]),
        (40, 1500, "gaussian", 0.02, ["matrix-free"]),
        (40, 1500, "gaussian", 0, ["Gram spectrum"]),
        (40, 1500, "binomial", 0, ["rotated ridge"]),
        (40, 400, "binomial", 1, ["rows", "schur"]),
        (4000, 100, "binomial", 0.5, ["pooled Hessian"]),
    ],
    ids=str,
)
def test_routes(rng, n, p, family, l1_ratio, expected_methods):
    X, y = simulate(rng, n, p, family)
    options = {"family": family, "l1_ratio": l1_ratio, "weights": rng.uniform(0.5, 2, n)}
    folds, reference = np.arange(n) % 3, Reference(X, y, **options)
    with configure_solver() as methods:
        result = jaxreg.cv(X, y, 40, folds, **options)
    assert set(expected_methods) <= set(methods)
    assert worst_gap(reference, result.path) < 1e-6
    checked = [8, 20]
    expected = reference.fold_deviances([(folds != 2, folds == 2)], result.lambdas[checked])
    assert_allclose(result.fold_scores[2:, checked], expected, rtol=1e-4)


def test_tall_data_too_wide_for_gram_matrices(rng):
    X, y = simulate(rng, 200, 100)
    for l1_ratio in (1, 0):
        with configure_solver(max_gram_bytes=0) as methods:
            path = jaxreg.path(X, y, l1_ratio=l1_ratio)
        assert "Gram matrix" not in methods
        assert worst_gap(Reference(X, y, l1_ratio=l1_ratio), path) < 1e-6


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_wide_ridge_with_free_columns(rng, family):
    X, y = simulate(rng, 20, 100, family)
    options = {"family": family, "l1_ratio": 0, "penalty_factor": np.arange(100) < 99}
    expected = Reference(X, y, **options).solve(0.5)[0]
    assert_allclose(jaxreg.fit(X, y, 0.5, **options).coef, expected, atol=1e-7)


def test_a_cold_fit_far_down_a_wide_path(rng):
    X, y = simulate(rng, 40, 400)
    model, reference = jaxreg.fit(X, y, 1e-5), Reference(X, y)
    assert reference.duality_gap(model.coef, model.intercept, 1e-5) < 1e-10 * reference.null()
    assert model.n_nonzero < 40


def test_a_tight_tolerance_gives_seven_digits(rng):
    X, y = simulate(rng, 100, 8, correlation=0.99)
    for model in list(jaxreg.path(X, y, tol=1e-10))[1::14]:
        assert_allclose(model.coef, Reference(X, y).solve(model.lam)[0], rtol=1e-7, atol=1e-10)


def test_running_out_of_steps_gives_one_warning(rng):
    X, y = simulate(rng, 100, 8, correlation=0.99)
    with pytest.warns(
        jaxreg.ConvergenceWarning, match=r"of 2200 fits .* fold 0.* max_iter"
    ) as caught:
        result = jaxreg.cv(X, y, l1_ratio=[1, 0.9], max_iter=1, lambda_min_ratio=1e-3)
    assert [warning.filename for warning in caught] == [__file__]
    assert not result.converged
    assert "NOT converged" in str(result)
    assert_array_equal(result.path.converged, result.path.kkt <= 1e-6)


def test_a_warning_advises_a_larger_max_iter_only_if_that_was_reached(rng):
    X, y = simulate(rng, 100, 8, correlation=0.99)
    without_fallback = {
        "max_proximal_steps": 1,
        "max_newton_steps": 1,
        "max_failure_count": 1,
        "max_exact_size": 0,
    }
    with configure_solver(**without_fallback), pytest.warns(jaxreg.ConvergenceWarning) as caught:
        jaxreg.path(X, y)
    assert "stopped making progress" in str(caught[0].message)
    assert "raise it" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("overrides", "expected_method"),
    [
        ({}, "border"),
        ({"tiny_size": 0}, "schur"),
        ({"max_hessian_size": 0}, "matrix-free"),
        ({"float64_failure_count": 0}, "float64 factor"),
        ({"max_newton_steps": 0, "max_failure_count": 1}, "exact"),
    ],
    ids=str,
)
@pytest.mark.parametrize(("lower", "upper"), [(0.0, np.inf), (-0.1, 0.2)])
def test_each_method_takes_an_offset_and_bounds(rng, overrides, expected_method, lower, upper):
    X, y = simulate(rng, 100, 8, "binomial")
    options = {
        "family": "binomial",
        "l1_ratio": 0.5,
        "offset": rng.normal(size=100),
        "standardize": False,
    }
    with configure_solver(**overrides) as methods:
        model = jaxreg.fit(X, y, 0.02, lower=lower, upper=upper, **options)
    assert expected_method in methods
    reference = Reference(X, y, **options)

    def compute_objective(parts):  # smooth in the positive and negative parts
        coef = parts[:8] - parts[8:16]
        smooth = reference.loss(reference.eta(coef, parts[16])) + 0.005 * coef @ coef
        return smooth + 0.01 * parts[:16].sum()

    bounds = [(0, upper)] * 8 + [(0, -lower)] * 8 + [(None, None)]
    best = minimize(compute_objective, np.zeros(17), bounds=bounds, tol=1e-15).x
    assert_allclose(model.coef, best[:8] - best[8:16], atol=1e-5)
    assert lower in model.coef


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_eliminating_columns_that_then_change_sign(rng, family):
    X, y = simulate(rng, 40, 400, family, correlation=0.9)
    with configure_solver(fixed_margin=-1.0) as methods:  # every nonzero column is eliminated
        path = jaxreg.path(X, y, family=family, lambda_min_ratio=1e-4)
    assert "schur" in methods
    assert worst_gap(Reference(X, y, family), path) < 1e-6


def test_equal_input_gives_equal_bits_whatever_ran_before(rng):
    X, y = simulate(rng, 60, 200, "binomial")
    first = jaxreg.cv(X, y, 30, family="binomial")
    jaxreg.cv(*simulate(rng, 100, 40))
    clear_programs()
    second = jaxreg.cv(X, y, 30, family="binomial")
    assert_array_equal(first.path.coef, second.path.coef)
    assert_array_equal(first.fold_scores, second.fold_scores)


def test_a_tiny_ridge_on_few_rows_gives_the_least_norm(rng):
    X, y = simulate(rng, 6, 9)
    expected = Reference(X, y, l1_ratio=0).solve(1e-20)[0]
    assert_allclose(jaxreg.fit(X, y, 1e-20, l1_ratio=0).coef, expected, atol=1e-9)
