"""Derivatives through the fit, against finite differences and closed forms."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, jacfwd, jacrev, jit, vmap
from numpy.testing import assert_allclose

import jaxreg
from tests.references import Reference, simulate
from tests.solver_support import configure_solver

pytestmark = pytest.mark.usefixtures("x64")
STEP = 1e-5


def arguments_for(rng, n, p, family, l1_ratio):
    X, y = simulate(rng, n, p, family)
    return {
        "X": X,
        "y": 0.1 + 0.8 * y,  # a proportion can move both ways
        "lam": 0.05,
        "l1_ratio": l1_ratio,
        "weights": rng.uniform(0.5, 2, n),
        "offset": rng.normal(size=n) / 3,
        "penalty_factor": rng.uniform(0.5, 2, p),
    }


def difference(function, arguments, name, direction):
    """Differentiate numerically along `direction`, from inside the range of l1_ratio."""

    def at(steps):
        return np.asarray(function(arguments | {name: arguments[name] + steps * STEP * direction}))

    if name == "l1_ratio":
        side = -np.sign(direction) if arguments[name] == 1 else np.sign(direction)
        return side * (4 * at(side) - 3 * at(0) - at(2 * side)) / (2 * STEP)
    return (at(1) - at(-1)) / (2 * STEP)


def check_gradient(rng, function, gradient, arguments):
    for name, value in arguments.items():
        direction = rng.normal(size=np.shape(value))
        expected = difference(function, arguments, name, direction)
        assert_allclose(
            np.sum(gradient[name] * direction), expected, rtol=2e-5, atol=1e-8, err_msg=name
        )


def summary(family, arguments, **fixed):
    fit = jaxreg.solve(family=family, tol=0.0, **arguments, **fixed)
    return jnp.sin(fit.coef + jnp.arange(len(fit.coef))).sum() + fit.intercept**2


@cache
def with_gradient(family):
    return jit(jax.value_and_grad(partial(summary, family)))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_every_argument(rng, family):
    for l1_ratio in (1.0, 0.5, 0.0):
        for standardize, fit_intercept in np.ndindex(2, 2):
            run = partial(
                with_gradient(family), standardize=standardize > 0, fit_intercept=fit_intercept > 0
            )
            arguments = arguments_for(rng, 60, 6, family, l1_ratio)
            check_gradient(rng, lambda moved, run=run: run(moved)[0], run(arguments)[1], arguments)


@pytest.mark.parametrize(
    ("n", "p", "family", "l1_ratio"),
    [
        pytest.param(60, 110, "binomial", 1.0, id="a small system among many columns"),
        pytest.param(20, 100, "gaussian", 0.0, id="conjugate gradients"),
    ],
)
def test_wide_problems(rng, n, p, family, l1_ratio):
    arguments = arguments_for(rng, n, p, family, l1_ratio)
    run = partial(with_gradient(family), l1_ratio=arguments.pop("l1_ratio"))
    check_gradient(rng, lambda moved: run(moved)[0], run(arguments)[1], arguments)
    free = arguments.pop("penalty_factor") * (np.arange(p) > 1)
    gradient = run(arguments | {"penalty_factor": free})[1]
    check_gradient(rng, lambda moved: run(moved | {"penalty_factor": free})[0], gradient, arguments)


@configure_solver(max_hessian_size=2)
def test_conjugate_gradients_without_a_kernel(rng):
    arguments = arguments_for(rng, 61, 6, "binomial", 0.5)
    run = with_gradient("binomial")
    check_gradient(rng, lambda moved: run(moved)[0], run(arguments)[1], arguments)


def test_free_excluded_and_constant_columns_and_rows_without_weight(rng):
    arguments = arguments_for(rng, 60, 6, "binomial", 0.5)
    arguments["X"][:, 5], arguments["weights"][0] = 0.1, 0
    arguments["penalty_factor"][:2] = 0, np.inf
    run = partial(with_gradient("binomial"), standardize=True, fit_intercept=True)
    for lam in (0.05, 0.0):
        value, gradient = run(arguments | {"lam": lam})
        assert all(np.isfinite(part).all() for part in gradient.values())
        for name, place in (("weights", 0), ("penalty_factor", 0), ("lam", ())):
            moved = np.array((arguments | {"lam": lam})[name])
            moved[place] += 1e-9
            expected = (run(arguments | {"lam": lam, name: moved})[0] - value) / 1e-9
            assert_allclose(gradient[name][place], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("function", ["lambda_max", "objective"])
def test_lambda_max_and_objective(rng, function):
    arguments = arguments_for(rng, 60, 6, "binomial", 0.5)
    fixed = {"family": "binomial"}
    if function == "objective":
        arguments |= {"coef": rng.normal(size=6), "intercept": 0.3}
    else:
        del arguments["lam"]
        fixed["penalty_factor"] = arguments.pop("penalty_factor") * [0, 1, 1, np.inf, 1, 1]
    run = jit(jax.value_and_grad(lambda given: getattr(jaxreg, function)(**given, **fixed)))
    check_gradient(rng, lambda moved: run(moved)[0], run(arguments)[1], arguments)


# Ridge on one column has a closed form, which JAX can differentiate by itself.
COLUMN, RESPONSE = np.int32([0, 1, 2, 4, 7]), np.int32([1, 0, 3, 2, 9])


def tilted(t):
    return jnp.exp(t * jnp.arange(5) / 9)


def closed_form(t):
    weights = tilted(t)
    x, y = (v - jnp.average(v, weights=weights) for v in (COLUMN, RESPONSE))
    return jnp.sum(weights * x * y) / jnp.sum(weights * x**2) / (1 + t)


def solved(t):
    return jaxreg.solve(COLUMN[:, None], RESPONSE, t, l1_ratio=0, weights=tilted(t)).coef[0]


def summed(function):
    return lambda t: function(t).sum()


def scanned(function):
    return lambda t: jax.lax.scan(lambda at, _: (function(at), None), t, length=2)[0]


ONE, MANY = 0.3, np.array([0.3, 0.1, 2.0])
COMPOSITIONS = {
    "jit": (jit, ONE),
    "vmap": (vmap, MANY),
    "grad": (grad, ONE),
    "jacfwd": (jacfwd, ONE),
    "jit(vmap)": (lambda f: jit(vmap(f)), MANY),
    "vmap(jit)": (lambda f: vmap(jit(f)), MANY),
    "jit(grad)": (lambda f: jit(grad(f)), ONE),
    "grad(jit)": (lambda f: grad(jit(f)), ONE),
    "jit(jacfwd)": (lambda f: jit(jacfwd(f)), ONE),
    "jacfwd(jit)": (lambda f: jacfwd(jit(f)), ONE),
    "vmap(grad)": (lambda f: vmap(grad(f)), MANY),
    "grad(vmap)": (lambda f: grad(summed(vmap(f))), MANY),
    "vmap(jacfwd)": (lambda f: vmap(jacfwd(f)), MANY),
    "jacfwd(vmap)": (lambda f: jacfwd(vmap(f)), MANY),
    "vmap(vmap)": (lambda f: vmap(vmap(f)), np.outer([1, 2], MANY)),
    "grad(grad)": (lambda f: grad(grad(f)), ONE),
    "jacfwd(grad)": (lambda f: jacfwd(grad(f)), ONE),
    "grad(jacfwd)": (lambda f: grad(jacfwd(f)), ONE),
    "jacfwd(jacfwd)": (lambda f: jacfwd(jacfwd(f)), ONE),
    "jit(vmap(jacfwd(grad(jit))))": (lambda f: jit(vmap(jacfwd(grad(jit(f))))), MANY),
    "jacrev(vmap(grad))": (lambda f: jacrev(vmap(grad(f))), MANY),
    "grad(scan(checkpoint))": (lambda f: grad(scanned(jax.checkpoint(f))), ONE),
}


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_compositions(name):
    transform, at = COMPOSITIONS[name]
    assert_allclose(transform(solved)(at), transform(closed_form)(at), rtol=1e-9, atol=1e-12)


def test_float32_second_derivatives():
    with jax.enable_x64(False):
        found = grad(grad(solved))(ONE)
    assert found.dtype == np.float32
    assert_allclose(found, grad(grad(closed_form))(ONE), rtol=1e-4)


def test_second_derivatives_of_a_logistic_path_in_every_argument(rng):
    arguments = arguments_for(rng, 60, 6, "binomial", 0.7)
    arguments["lambdas"] = arguments.pop("lam") * np.array([0.3, 1.0])

    def total(given):
        return jnp.sin(jaxreg.solve_path(family="binomial", tol=0.0, **given).coef).sum()

    run = jit(lambda given, direction: jax.jvp(grad(total), (given,), (direction,)))
    direction = {name: rng.normal(size=np.shape(value)) / 10 for name, value in arguments.items()}
    ahead, behind = (
        run({name: arguments[name] + step * direction[name] for name in arguments}, direction)[0]
        for step in (STEP / 10, -STEP / 10)
    )
    for name, found in run(arguments, direction)[1].items():
        assert_allclose(found, (ahead[name] - behind[name]) / (STEP / 5), rtol=1e-4, atol=1e-7)


def test_kinks_duplicates_and_invalid_lanes(xy):
    X, y = xy
    twins = np.c_[X[:, 0], X]

    @jit
    def slopes(lam, start):
        def coef(lam):
            init = jaxreg.Solution(start, 0.0, None, None, None)
            return jaxreg.solve(twins, y, lam, init=init).coef

        return coef(lam), jacfwd(coef)(lam), jacrev(coef)(lam)

    reference = Reference(X, y)
    expected = (reference.solve(0.2 + STEP)[0] - reference.solve(0.2 - STEP)[0]) / (2 * STEP)
    coef, forward, reverse = slopes(0.2, np.array([0.4, 0.4, 1.8, 0]))
    assert coef[:2].all()
    assert_allclose(forward, [expected[0] / 2, expected[0] / 2, *expected[1:]], atol=1e-7)
    assert_allclose(reverse, forward, atol=1e-12)
    for lam in np.array([1, 2]) * float(jaxreg.lambda_max(X, y)):
        assert not np.any(slopes(float(lam), np.zeros(4)))
    assert np.isnan(slopes(-1.0, np.zeros(4))).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-3), (np.float32, 3e-2)])
def test_wide_ridge_down_to_no_penalty(rng, dtype, tolerance):
    X, y, row = (rng.normal(size=shape).astype(dtype) for shape in ((20, 100), 20, 100))
    slope = jit(grad(lambda y, lam: row @ jaxreg.solve(X, y, lam, l1_ratio=0).coef))
    for lam in (1.0, 1e-2, 1e-5, 1e-11, 0.0):
        # Ridge is linear in y.
        expected = [
            row @ Reference(X, unit, l1_ratio=0).solve(lam or 1e-14)[0] for unit in np.eye(20)
        ]
        assert_allclose(slope(y, lam), expected, atol=tolerance * np.abs(expected).max())
