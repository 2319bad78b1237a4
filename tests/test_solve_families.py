"""Bounds, counts and classes in `solve`, with their derivatives."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.references import simulate

pytestmark = pytest.mark.usefixtures("x64")


def problem(rng, family, n=60, p=5):
    X, y = simulate(rng, n, p)
    responses = {
        "poisson": 1.0 + rng.poisson(np.exp(y / 3)),
        "multinomial": np.digitize(y + 2 * rng.normal(size=n), [-1, 1]),
    }
    return X, responses.get(family, y)


@pytest.mark.parametrize(
    ("family", "bounded"),
    [("gaussian", True), ("poisson", True), ("multinomial", False), ("multinomial", True)],
)
def test_values_and_derivatives(rng, family, bounded):
    X, y = problem(rng, family)
    given = {"X": X, "lam": 0.02, "l1_ratio": 0.7, "weights": rng.uniform(0.5, 2, 60)}
    given["penalty_factor"] = rng.uniform(0.5, 2, 5)
    if bounded:
        given |= {"lower": np.full(5, -0.1), "upper": 0.08}

    def solve(arguments):
        return jaxreg.solve(y=y, family=family, tol=1e-13, **arguments)

    expected, found = jaxreg.fit(y=y, family=family, **given), solve(given)
    assert found.converged
    assert_allclose(found.coef, expected.coef, atol=1e-8)
    assert_allclose(found.intercept, expected.intercept, atol=1e-8)
    assert (found.coef.min() == -0.1) == bounded
    mix = rng.normal(size=found.coef.shape), rng.normal(size=found.intercept.shape)

    def total(arguments):
        coef, intercept = solve(arguments)[:2]
        return (coef * mix[0]).sum() + (intercept * mix[1]).sum()

    gradient = jax.grad(total)(given)
    for name, value in given.items():
        step = 1e-6 * rng.normal(size=np.shape(value))
        ends = [total(given | {name: value + sign * step}) for sign in (1, -1)]
        assert_allclose(
            np.sum(gradient[name] * step), (ends[0] - ends[1]) / 2, rtol=1e-4, atol=1e-13
        )

    options = {k: v for k, v in given.items() if k not in ("X", "lam")} | {"family": family}
    top = jaxreg.lambda_max(X, y, **options)
    assert_allclose(top, jaxreg.path(X, y, 2, **options).lambdas[0])
    least = jaxreg.objective(*found[:2], X, y, 0.02, **options)
    assert (
        least < jaxreg.objective(0.99 * found.coef, found.intercept, X, y, 0.02, **options) < np.inf
    )
    assert (
        np.isinf(jaxreg.objective(2 * found.coef, found.intercept, X, y, 0.02, **options))
        == bounded
    )


def test_a_batch_of_multinomial_paths(rng):
    (X, y), lambdas = problem(rng, "multinomial", 100, 30), np.array([0.1, 0.03, 0.01])
    weights = np.array([np.arange(100) % 3 != 0, np.ones(100), y != 2], float)

    def path(y, own, init=None):
        return jaxreg.solve_path(
            X, y, lambdas, family="multinomial", n_classes=3, weights=own, init=init
        )

    found = jax.jit(jax.vmap(path, (None, 0)))(y, weights)
    assert found.converged.all(axis=1).tolist() == [True, True, False]  # the last lacks a class
    for k in range(2):
        expected = jaxreg.path(X, y, lambdas, family="multinomial", weights=weights[k])
        assert_allclose(found.coef[k], expected.coef, atol=1e-4)
    with pytest.raises(ValueError, match="n_classes"):
        jax.jit(lambda y: jaxreg.solve(X, y, 0.1, family="multinomial"))(y)


def test_no_penalty_invalid_values_and_second_derivatives(rng):
    X, y = problem(rng, "poisson")

    def solve(lam, upper, y):
        return jaxreg.solve(X, y, lam, family="poisson", upper=upper, tol=1e-13)

    ys = np.array([y, y, y - 2, 0 * y])
    found = jax.vmap(solve, (None, 0, 0))(0.0, np.array([0.05, -1, 0.05, 0.05]), ys)
    assert found.converged.tolist() == [True, False, False, False]
    assert_allclose(
        found.coef[0], jaxreg.fit(X, y, 0, family="poisson", upper=0.05).coef, atol=1e-10
    )
    slope = jax.jit(jax.grad(lambda upper: solve(0.01, upper, y).intercept))
    assert_allclose(jax.jacfwd(slope)(0.05), (slope(0.05001) - slope(0.04999)) / 2e-5, rtol=1e-5)
