"""`solve`, `solve_path`, `lambda_max` and `objective`: values, batches and invalid lanes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.references import Reference, simulate
from tests.solver_support import configure_solver

pytestmark = pytest.mark.usefixtures("x64")
FAMILIES = ["gaussian", "binomial"]


def worst_gap(reference, solution, lambdas):
    fits = zip(np.asarray(solution.coef), np.asarray(solution.intercept), lambdas, strict=True)
    return max(reference.duality_gap(*fit) for fit in fits) / reference.null()


def lane(solution, index):
    return jax.tree.map(lambda part: part[index], solution)


@pytest.mark.parametrize("family", FAMILIES)
def test_solve_is_fit(rng, family):
    X, y = simulate(rng, 100, 6, family)
    X[:, 4] = 0.1
    rows = {"weights": rng.integers(0, 4, 100), "offset": rng.normal(size=100)}
    solve = jax.jit(partial(jaxreg.solve, family=family))
    for lam, l1_ratio in [(0.05, 1.0), (0.05, 0.4), (0.3, 0.0), (0.0, 1.0), (50.0, 1.0)]:
        for factor in ([1.0] * 6, [0, 2, 0.5, np.inf, 1, 1]):
            for standardize, fit_intercept in np.ndindex(2, 2):
                flags = {"standardize": standardize > 0, "fit_intercept": fit_intercept > 0}
                options = {
                    "l1_ratio": l1_ratio,
                    "penalty_factor": np.array(factor),
                    **rows,
                    **flags,
                }
                solution, reference = (
                    solve(X, y, lam, **options),
                    Reference(X, y, family, **options),
                )
                coef, intercept = reference.solve(lam)
                assert solution.converged
                assert_allclose(solution.coef, coef, atol=1e-6)
                assert_allclose(solution.intercept, intercept, atol=1e-6)
                model = jaxreg.fit(X, y, lam, family=family, **options)
                assert_allclose(solution.coef, model.coef, rtol=1e-8, atol=1e-9)
                assert_array_equal(solution.coef == 0, model.coef == 0)
                value = jaxreg.objective(coef, intercept, X, y, lam, family=family, **options)
                assert_allclose(value, reference.objective(coef, intercept, lam), rtol=1e-12)


@pytest.mark.parametrize(
    ("n", "p", "family", "l1_ratio"),
    [
        pytest.param(401, 260, "gaussian", 1.0, id="working sets on a Gram matrix"),
        pytest.param(40, 400, "binomial", 0.5, id="working sets on rows"),
        pytest.param(3001, 105, "binomial", 1.0, id="one Hessian for all folds"),
        pytest.param(40, 500, "gaussian", 0.0, id="closed form"),
        pytest.param(40, 500, "binomial", 0.0, id="rotated ridge"),
    ],
)
def test_folds_as_a_vmap_over_weights(rng, n, p, family, l1_ratio):
    X, y = simulate(rng, n, p, family)
    X += 1e6
    options = {"family": family, "l1_ratio": l1_ratio}
    lambdas = rng.permutation(np.geomspace(3, 3e-3, 33))

    @jax.jit
    def paths(weights):
        return jax.vmap(lambda w: jaxreg.solve_path(X, y, lambdas, weights=w, **options))(weights)

    folds = (np.arange(n) % 3 != np.arange(4)[:, None]) * rng.uniform(0.5, 2, n)
    resamples = rng.poisson(1.0, (4, n)) * 1.0
    resamples[2, 5] = np.nan
    for weights, valid in ((folds, [0, 1, 2, 3]), (resamples, [0, 1, 3])):
        found = paths(weights)
        assert np.flatnonzero(found.converged.all(axis=1)).tolist() == valid
        for k in valid:
            reference = Reference(X, y, weights=weights[k], **options)
            assert worst_gap(reference, lane(found, k), lambdas) < 1e-6
    assert np.isnan(found.coef[2]).all()


@configure_solver(max_traced_batch_size=4)  # several batches
def test_nested_maps_over_data_targets_and_lambdas(rng):
    Xs, ys = rng.normal(size=(2, 50, 5)), rng.normal(size=(50, 3))
    lambdas = np.array([0.01, 0.0, 0.2, -1.0, 0.01, np.nan, *np.geomspace(1, 1e-3, 40)])
    solve = jax.vmap(jaxreg.solve, (None, 1, None))
    found = jax.vmap(jax.vmap(solve, (None, None, 0)), (0, None, None))(Xs, ys, lambdas)
    assert found.coef.shape == (2, 46, 3, 5)
    for i, j, k in np.ndindex(2, 8, 3):
        assert found.converged[i, j, k] == (lambdas[j] >= 0)
        expected = Reference(Xs[i], ys[:, k]).solve(lambdas[j])[0] if lambdas[j] >= 0 else np.nan
        assert_allclose(found.coef[i, j, k], expected, atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_invalid_value_spoils_its_own_lane_alone(rng, family):
    X, y = simulate(rng, 60, 4, family)
    good = {"X": X, "y": y, "lam": 0.05, "l1_ratio": 0.8, "weights": np.ones(60)}
    good |= {"offset": np.zeros(60), "penalty_factor": np.ones(4)}
    faults = [(name, value) for name in good for value in (np.nan, -np.inf)]
    faults += [(name, -0.5) for name in ("lam", "l1_ratio", "weights", "penalty_factor")]
    faults += [("lam", np.inf), ("l1_ratio", 1.5), ("weights", np.inf), ("weights", np.zeros(60))]
    if family == "binomial":
        faults += [("y", 2.0), ("y", -1.0), ("y", np.ones(60)), ("weights", y)]
    batch = {name: np.array([value] * (len(faults) + 1), float) for name, value in good.items()}
    for k, (name, value) in enumerate(faults):
        batch[name][(k, *[1] * (np.ndim(good[name]) - np.ndim(value)))] = value

    def total(shift, batch):
        def one(own):
            return jaxreg.solve(**own | {"y": own["y"] * shift}, family=family)

        found = jax.vmap(one)(batch)
        return jnp.sum(jnp.where(found.converged[:, None], found.coef, 0)), found

    (_, slopes), found = jax.grad(total, (0, 1), has_aux=True)(1.0, batch)
    assert found.converged.tolist() == [False] * len(faults) + [True]
    assert np.isnan(np.c_[found.coef, found.intercept, found.kkt][:-1]).all()
    options = {name: value for name, value in good.items() if name != "lam"}
    assert_allclose(found.coef[-1], Reference(family=family, **options).solve(0.05)[0], atol=1e-7)
    for name, slope in slopes.items():  # lanes that the sum leaves out do not spoil its gradient
        assert not slope[:-1].any(), name
        assert np.isfinite(slope[-1]).all(), name


def test_separated_classes_have_no_solution(xy):
    X, y = xy[0], xy[0][:, 0] > 0
    factors = np.array([[0.0, 1, 1], [1, 0, 1]])
    path = partial(jaxreg.solve_path, X, y, np.array([0.1, 0]), family="binomial")
    found = jax.vmap(lambda factor: path(penalty_factor=factor))(factors)
    assert found.converged.tolist() == [[False, False], [True, False]]
    assert_array_equal(np.isnan(found.intercept), ~found.converged)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("enabled", [False, True], ids=["x32", "x64"])
def test_float32_stays_float32(rng, family, enabled):
    X, y = simulate(rng, 300, 60, family)
    X, y, lambdas = np.float32(X + 100), np.float32(y), np.append(np.geomspace(1, 0.005, 11), 0)
    lambdas = lambdas[: 12 if family == "gaussian" else 11]
    with jax.enable_x64(enabled):
        found = jaxreg.solve_path(X, y, lambdas, family=family)
    assert found.coef.dtype == found.intercept.dtype == found.kkt.dtype == np.float32
    assert found.converged.all()
    for coef, lam in zip(found.coef, lambdas, strict=True):
        assert_allclose(coef, Reference(X, y, family).solve(lam)[0], atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_warm_start_changes_only_the_work(rng, family):
    X, y = simulate(rng, 100, 6, family, correlation=0.9)
    solve = partial(jaxreg.solve, X + 50, y, family=family)
    cold = solve(0.01)
    assert solve(0.01, init=cold).n_iter == 0
    assert solve(0.01, init=solve(0.011)).n_iter < cold.n_iter
    for wild in (np.nan, 1e30, -40.0):
        again = solve(0.01, init=cold._replace(coef=jnp.full(6, wild)))
        assert_allclose(again.coef, cold.coef, atol=1e-8)
    assert not solve(0.01, max_iter=1).converged


def test_warm_starts_of_a_wide_path(rng):
    X, y = simulate(rng, 20, 150)
    lambdas, reference = np.geomspace(0.01, 1, 12), Reference(X, y)
    null = jaxreg.Solution(np.zeros((12, 150)), np.zeros(12), None, None, None)
    cold = jaxreg.solve_path(X, y, lambdas, init=null)
    warm = jaxreg.solve_path(X, y, lambdas, init=cold)
    assert cold.n_iter.any()
    assert not warm.n_iter.any()
    assert max(worst_gap(reference, found, lambdas) for found in (cold, warm)) < 1e-6


def test_a_path_can_start_from_one_solution(xy):
    start, lambdas = jaxreg.solve(*xy, 0.1), np.array([0.01, 0.1])
    found = jaxreg.solve_path(*xy, lambdas, init=start)
    assert found.n_iter[1] == 0
    assert worst_gap(Reference(*xy), found, lambdas) < 1e-6


@configure_solver(max_proximal_steps=3, max_newton_steps=1, max_failure_count=1)
def test_the_exact_method_finishes_what_the_path_loop_cannot(rng):
    X, y = simulate(rng, 101, 50, correlation=0.999)
    lambdas = np.geomspace(1, 1e-4, 7)
    found = jaxreg.solve_path(X, y, lambdas)
    assert found.converged.all()
    assert worst_gap(Reference(X, y), found, lambdas) < 1e-6


def test_rows_without_weight_may_hold_anything(xy):
    X, y = (
        np.vstack([np.full((300, 3), 1e200), xy[0] * 1e-9]),
        np.append(np.full(300, -1e200), xy[1]),
    )
    found = jaxreg.solve(X, y, 0.1, weights=np.arange(400) >= 300)
    assert_allclose(found.coef * 1e-9, Reference(*xy).solve(0.1)[0], atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_lambda_max_is_where_the_first_column_enters(rng, family):
    X, y = simulate(rng, 100, 6, family)
    options = {
        "family": family,
        "l1_ratio": 0.5,
        "penalty_factor": np.array([0, 1, 2, np.inf, 1, 1]),
    }
    options |= {"weights": rng.uniform(0, 3, 100), "offset": rng.normal(size=100)}
    top, reference = float(jaxreg.lambda_max(X, y, **options)), Reference(X, y, **options)
    counts = [np.count_nonzero(reference.solve(top * share)[0]) for share in (1.00001, 0.99999)]
    assert counts == [1, 2]
    assert np.count_nonzero(jaxreg.solve(X, y, top, **options).coef) == 1
    ridge = options | {"l1_ratio": 0.0}
    ends = [
        Reference(X, y, **ridge).solve(lam)[0][1]
        for lam in (float(jaxreg.lambda_max(X, y, **ridge)), 1e-3)
    ]
    assert 1e-5 < ends[0] / ends[1] < 2e-3
    assert np.isnan(jaxreg.lambda_max(X, y, **options | {"l1_ratio": 2.0}))


def test_objective_of_what_cannot_be(xy):
    value = partial(jaxreg.objective, np.ones(3), 0.0, *xy)
    assert value(0.1, penalty_factor=np.array([1, np.inf, 1])) == np.inf
    assert np.isnan(value(-0.1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.ones(100)}, "X must be a matrix"),
        ({"X": np.ones((0, 3))}, "X must be a matrix"),
        ({"y": np.ones((100, 2))}, r"y must have the shape \(100,\).*vmap"),
        ({"y": ["a"] * 100}, "y must hold real numbers"),
        ({"lam": [0.1, 0.2]}, "solve_path"),
        ({"weights": np.ones(99)}, "weights must have the shape"),
        ({"penalty_factor": 1.0}, "penalty_factor must have the shape"),
        ({"l1_ratio": [0, 1]}, "l1_ratio must be a single number"),
        ({"family": "gamma"}, "family must be one of"),
        ({"init": np.ones(3)}, "init must be an earlier Solution"),
        ({"init": jaxreg.Solution(np.ones(4), 0.0, True, 0.0, 0)}, "init.coef must have the shape"),
    ],
)
def test_what_tracing_can_see_is_an_error(xy, changes, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.solve(**{"X": xy[0], "y": xy[1], "lam": 0.1} | changes)


def test_a_count_is_no_grid_and_a_keyword_must_be_known(xy):
    with pytest.raises(ValueError, match="lambda_max"):
        jaxreg.solve_path(*xy, 100)
    with pytest.raises(TypeError, match="'alpha'"):
        jaxreg.solve(*xy, 0.1, alpha=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_rows_that_only_other_lanes_use_cost_a_lane_no_digits(rng, family):
    X, y = simulate(rng, 100, 3, family)
    expected = Reference(X[60:], y[60:], family).solve(0.02)[0]
    X[:60, 0] += 1e7
    y[:60] += 1e7 * (family == "gaussian")
    weights = np.arange(100) >= np.array([[0], [60]])
    with jax.enable_x64(False):  # plain NumPy input must not warn either
        solve = jax.vmap(lambda X, w: jaxreg.solve(X, y, 0.02, family=family, weights=w), (None, 0))
        assert_allclose(solve(X, weights).coef[1], expected, atol=1e-4)
        X[0, 1] = 1e25  # beyond what float32 can hold on one scale
        assert np.isnan(solve(X, weights).coef[1]).all()
