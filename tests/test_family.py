"""`Family`: a loss of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import xlogy
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import GammaRegressor, PoissonRegressor

import jaxreg
from jaxreg.families.registry import FAMILIES
from tests.references import TEN_FOLDS, Reference, simulate


def huber_loss(y, eta, delta, xp=jnp):
    miss = xp.abs(y - eta)
    return xp.where(miss < delta, (y - eta) ** 2 / 2, delta * (miss - delta / 2))


def huber(delta):
    return jaxreg.Family(huber_loss, parameters=(delta,))


POISSON = jaxreg.Family(lambda y, eta: jnp.exp(eta) - y * eta, mean=jnp.exp, name="counts")
TEXTBOOK_LOGISTIC = jaxreg.Family(
    lambda y, eta: jnp.maximum(eta, 0) - y * eta + jnp.log1p(jnp.exp(-jnp.abs(eta)))
)
SQUARED_HINGE = jaxreg.Family(lambda y, eta: jnp.maximum(0, 1 - (2 * y - 1) * eta) ** 2)


def huber_reference(X, y, delta, lam):
    """Minimize over the coefficients' positive and negative parts, in which the lasso is smooth."""
    p, sd = X.shape[1], X.std(axis=0)

    def objective(parts):
        eta = X @ (parts[:p] - parts[p:-1]) + parts[-1]
        slope = np.clip(eta - y, -delta, delta) / len(y)
        value = huber_loss(y, eta, delta, np).mean() + lam * np.tile(sd, 2) @ parts[:-1]
        return value, np.r_[slope @ X + lam * sd, lam * sd - slope @ X, slope.sum()]

    bounds = [(0, None)] * (2 * p) + [(None, None)]
    options = {"ftol": 0, "gtol": 1e-13, "maxiter": 10**5}
    best = minimize(objective, np.zeros(2 * p + 1), jac=True, bounds=bounds, options=options).x
    return best[:p] - best[p:-1]


@pytest.mark.parametrize(("scale", "shift"), [(1.0, 0.0), (1e8, -1e9), (1e-8, 0.0)])
def test_a_copy_of_the_squared_loss_on_any_scale(rng, scale, shift):
    X, y = simulate(rng, 100, 5)
    family = jaxreg.Family(scaled_squares, parameters=(scale, shift))
    result, lambdas = jaxreg.cv(X, y, 20, TEN_FOLDS, family=family), jaxreg.path(X, y, 20).lambdas
    assert_allclose(result.lambdas, scale * lambdas, rtol=1e-9)
    expected = Reference(X, y).fold_deviances(TEN_FOLDS, lambdas[::6])
    assert_allclose(result.fold_scores[:, ::6], scale * expected, rtol=1e-4)
    assert_allclose(result.predict(X), X @ result.best.coef + result.best.intercept)


def scaled_squares(y, eta, scale, shift):
    return scale * (y - eta) ** 2 / 2 + shift


@pytest.mark.parametrize("delta", [1.35, 0.05])
@pytest.mark.parametrize("unit", [1.0, 1e9, 1e-6])
def test_huber(rng, delta, unit):
    X, y = simulate(rng, 100, 5)
    y[:10] += 50
    for lam in (0.1 * delta, 0):
        model = jaxreg.fit(X, unit * (y + 100), unit * lam, family=huber(unit * delta))
        assert_allclose(model.coef / unit, huber_reference(X, y, delta, lam), atol=1e-5)


@pytest.mark.parametrize("level", [-1, 9])
def test_poisson(rng, level):
    X = rng.normal(size=(100, 4))
    y, weights = rng.poisson(np.exp(level + X @ [0.5, -0.5, 0, 0])), rng.integers(0, 3, 100)
    options = {"family": POISSON, "l1_ratio": 0, "standardize": False, "weights": weights}
    result = jaxreg.cv(X, y, [1.0, 0.01, 0.0], np.arange(100) % 2, **options)
    assert result.family == "counts"
    for index, lam in enumerate(result.lambdas):
        peer = PoissonRegressor(alpha=lam, solver="newton-cholesky", tol=1e-10)
        assert_allclose(
            result.path[index].predict(X), peer.fit(X, y, weights).predict(X), rtol=1e-5
        )
        mean, held = peer.fit(X[1::2], y[1::2], weights[1::2]).predict(X[::2]), y[::2]
        deviance = np.average(2 * (xlogy(held, held / mean) - held + mean), weights=weights[::2])
        assert_allclose(result.fold_scores[0, index], deviance, rtol=1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_logistic_loss_whose_autodiff_is_wrong_at_zero(rng, fit_intercept):
    X, y = simulate(rng, 100, 5, "binomial")
    model = jaxreg.fit(X, y, 0.01, family=TEXTBOOK_LOGISTIC, fit_intercept=fit_intercept)
    expected = Reference(X, y, "binomial", fit_intercept=fit_intercept).solve(0.01)[0]
    assert_allclose(model.coef, expected, atol=1e-6)


def test_a_squared_hinge_on_separable_classes(xy):
    X, y = load_breast_cancer(return_X_y=True)
    assert jaxreg.cv(X, y, 30, 5, family=SQUARED_HINGE).converged
    for column in xy[0].T:
        model = jaxreg.fit(xy[0], column > 0, 0, family=SQUARED_HINGE)
        assert np.min(np.sign(column) * model.predict(xy[0])) > 1 - 1e-6


def test_a_loss_that_falls_for_ever_has_no_fit(rng):
    X, y = np.c_[np.arange(100) < 10, rng.normal(size=100)], rng.poisson(3, 100)
    with pytest.raises(jaxreg.SeparationError, match=r"keeps falling along .* 'x0',"):
        jaxreg.fit(X, np.where(X[:, 0], 0, y), 0, family=POISSON)


def test_a_variable_that_the_loss_reads_may_change(xy):
    def loss(y, eta):
        return huber_loss(y, eta, delta)

    for delta in (2.0, 0.2):
        model = jaxreg.fit(*xy, 0.01, family=jaxreg.Family(loss))
        assert_allclose(model.coef, huber_reference(*xy, delta, 0.01), atol=1e-5)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "make", [huber, lambda delta: jaxreg.Family(lambda y, eta: huber_loss(y, eta, delta))]
)
def test_solve_maps_and_differentiates_what_the_loss_uses(xy, make):
    def first(delta):
        return jaxreg.solve(*xy, 0.05, family=make(delta)).coef[0]

    deltas = np.array([0.5, 1.5])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(first)))(deltas)
    for delta, value, slope in zip(deltas, values, slopes, strict=True):
        below, at, above = (huber_reference(*xy, delta + h, 0.05)[0] for h in (-1e-3, 0, 1e-3))
        assert_allclose(value, at, atol=1e-7)
        assert_allclose(slope, (above - below) / 2e-3, atol=1e-3)


@pytest.mark.usefixtures("x64")
def test_a_y_outside_the_loss_is_an_invalid_lane(xy):
    ys = np.array([np.arange(100) % 4, np.arange(100) % 4 - 1.0])
    found = jax.vmap(lambda y: jaxreg.solve(xy[0], y, 0.01, family=POISSON))(ys)
    assert found.converged.tolist() == [True, False]
    assert np.isnan(found.coef).any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (jaxreg.Family(lambda y, eta: jnp.mean((y - eta) ** 2)), "one value per row"),
        (jaxreg.Family(lambda y, eta: np.square(y - eta)), "written with jax.numpy"),
        (jaxreg.Family(huber_loss), "calling it failed"),
        (jaxreg.Family(huber_loss, parameters=1.0), "must be a tuple"),
        (jaxreg.Family(huber_loss, jnp.sum, parameters=(1.0,)), "mean must return one value"),
        (jaxreg.Family(lambda y, eta: jnp.log1p((y - eta) ** 2)), "not convex"),
        (jaxreg.Family(lambda y, eta: eta - y * jnp.log(eta)), "row 0 .* not finite"),
        (POISSON, r"y = -.* no lower bound"),
        (huber_loss, "or a jaxreg.Family"),
    ],
)
def test_a_loss_that_cannot_work_is_named(xy, family, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(*xy, 0.1, family=family)


def test_a_named_family_takes_one_entry(rng, monkeypatch, tmp_path):
    gamma = jaxreg.Family(lambda y, eta: y * jnp.exp(-eta) + eta, jnp.exp, name="gamma")
    monkeypatch.setitem(FAMILIES, "gamma", gamma)
    X = rng.normal(size=(100, 3))
    y = rng.gamma(4, np.exp(X[:, 0]) / 4)
    jaxreg.fit(X, y, 0.1, family="gamma", l1_ratio=0, standardize=False).save(tmp_path / "m.json")
    expected = GammaRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y).predict(X)
    assert_allclose(jaxreg.load(tmp_path / "m.json").predict(X), expected, rtol=1e-7)
