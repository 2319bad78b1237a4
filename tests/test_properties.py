"""Properties that hold for any problem. Two fixed shapes keep compilation short."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxreg
from tests.references import Reference, simulate


@st.composite
def problems(draw, **fixed):
    """Draw a generator, X, y, lam and the other keywords of a problem with one optimum."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, p = draw(st.sampled_from([(100, 8), (20, 100)]))
    family = draw(st.sampled_from(["gaussian", "binomial"]))
    X, y = simulate(rng, n, p, family, draw(st.sampled_from([0, 0.5, 0.95])))
    y[:2] = 0, 1
    options = {
        "family": family,
        "l1_ratio": draw(st.sampled_from([1, 0.9, 0.1, 0])),
        "standardize": draw(st.booleans()),
        "fit_intercept": draw(st.booleans()),
        "weights": rng.uniform(0.1, 3, n) if draw(st.booleans()) else np.ones(n),
        "offset": rng.normal(size=n) * draw(st.sampled_from([0, 1])),
        "penalty_factor": rng.uniform(0.3, 3, p),
    }
    if n > p:
        options["penalty_factor"][-1] = draw(st.sampled_from([0, 1, np.inf]))
    return rng, X, y, 10 ** draw(st.floats(-3, 0)), options | fixed


@given(problems())
def test_the_optimality_conditions_hold(problem):
    _, X, y, lam, options = problem
    model, reference = jaxreg.fit(X, y, lam, **options), Reference(X, y, **options)
    smooth = reference.gradient(model.coef, model.intercept) + lam * reference.l2 * model.coef
    active, idle = model.coef != 0, (model.coef == 0) & reference.kept
    assert_allclose(smooth[active], -(lam * reference.l1 * np.sign(model.coef))[active], atol=1e-9)
    assert (np.abs(smooth[idle]) <= lam * reference.l1[idle] + 1e-9).all()
    assert not model.coef[~reference.kept].any()
    residual = reference.response(reference.eta(model.coef, model.intercept)) - y
    assert abs(reference.w @ residual if options["fit_intercept"] else model.intercept) < 1e-9
    assert model.converged
    assert model.kkt <= 1e-10


@given(problems())
def test_weights_are_repeated_rows(problem):
    rng, X, y, lam, options = problem
    rows = np.append([0, 1], rng.integers(0, len(y), len(y) - 2))
    if options["family"] == "binomial":
        options["penalty_factor"][-1] = 1  # fewer distinct rows could be separated
    weighted = jaxreg.fit(X, y, lam, **options | {"weights": np.bincount(rows, minlength=len(y))})
    options |= {"weights": None, "offset": options["offset"][rows]}
    assert_allclose(jaxreg.fit(X[rows], y[rows], lam, **options).coef, weighted.coef, atol=1e-6)


@given(problems(standardize=True, fit_intercept=True))
def test_scale_and_shift_change_only_the_units(problem):
    rng, X, y, lam, options = problem
    p = X.shape[1]
    scale, shift = rng.choice([-1, 1], p) * 10 ** rng.uniform(-8, 8, p), rng.normal(size=p) * 1e3
    model, moved = (jaxreg.fit(each, y, lam, **options) for each in (X, (X + shift) * scale))
    assert_allclose(moved.coef * scale, model.coef, atol=1e-6)
    assert_allclose(moved.predict((X + shift) * scale, 0), model.predict(X, 0), atol=1e-6)


@given(problems())
def test_column_order_does_not_matter(problem):
    rng, X, y, lam, options = problem
    order, model = rng.permutation(X.shape[1]), jaxreg.fit(X, y, lam, **options)
    options["penalty_factor"] = options["penalty_factor"][order]
    assert_allclose(jaxreg.fit(X[:, order], y, lam, **options).coef, model.coef[order], atol=1e-6)
