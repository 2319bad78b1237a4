"""One, two and three devices give the same results."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxreg
from jaxreg.drivers import path_solver
from jaxreg.runtime import compilation
from tests.references import Reference, simulate, worst_gap

CPUS = jax.devices("cpu")


def assert_same(ours, expected):
    assert ours.converged
    assert_allclose(ours.lambdas, expected.lambdas, rtol=1e-9)
    assert_allclose(ours.fold_scores, expected.fold_scores, rtol=1e-6)
    assert_allclose(ours.path.coef, expected.path.coef, atol=1e-6)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(("n", "p"), [(301, 7), (31, 90)], ids=["rows", "folds"])
def test_cv(rng, n, p, family, count):
    X, y = simulate(rng, n, p, family)
    options = {"family": family, "weights": rng.integers(0, 4, n), "tol": 1e-9}
    ours, expected = (
        jaxreg.cv(X, y, 12, 4, devices=own, **options) for own in (CPUS[:count], None)
    )
    assert_same(ours, expected)
    assert worst_gap(Reference(X, y, family, weights=options["weights"]), ours.path) < 1e-6


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 0, "folds": "loo", "standardize": False},
        {"l1_ratio": 0, "penalty_factor": [0, 1, 1, 1, 1, 1, 1, 1], "lambdas": [1, 0]},
        {"family": "multinomial", "metric": "auc", "lambdas": [0.1, 0.01]},
    ],
    ids=["leverages", "qr", "classes"],
)
def test_every_route_over_shared_rows(rng, options):
    X, y = simulate(rng, 301, 7)
    X, y = np.c_[X, X[:, 1]], np.digitize(y, [-1, 1]) if "family" in options else y
    options = {"folds": 4, "tol": 1e-9} | options | {"l1_ratio": options.get("l1_ratio", 0.5)}
    assert_same(*(jaxreg.cv(X, y, devices=own, **options) for own in (CPUS, None)))


def test_folds_targets_and_resamples_reach_every_device(rng, monkeypatch):
    X, y = simulate(rng, 31, 90)
    used, run_iteration = set(), path_solver.run_iteration

    def watched(*arguments):
        state, result = run_iteration(*arguments)
        used.update(result.kkt.devices())
        return state, result

    watched.function = run_iteration.function
    monkeypatch.setattr(path_solver, "run_iteration", watched)
    targets = y[:, None] + rng.normal(size=(31, 24))
    calls = [
        lambda **own: jaxreg.cv(sparse.csr_array(X), y, [1, 0.3], 5, **own).mean,
        lambda **own: jaxreg.fit(X, targets, 0.3, **own).coef,
        lambda **own: jaxreg.stability(X, y, [1, 0.5], 12, **own).frequency,
    ]
    for call in calls:
        expected = call()
        used.clear()
        assert_allclose(call(devices=CPUS), expected, atol=1e-5)
        assert used == set(CPUS)


def test_only_small_sums_cross_between_devices(rng, monkeypatch):
    monkeypatch.setattr(compilation, "_programs", {})
    # Late in a run, the programs could be released before they are read.
    monkeypatch.setattr(compilation, "release_programs_near_map_limit", lambda: None)
    X, y = simulate(rng, 30_000, 7, "binomial")
    for family in ("gaussian", "binomial"):
        jaxreg.cv(X, y, [0.1, 0.01], 2, family=family, devices=CPUS)
    text = "\n".join(program.compiled.as_text() for program in compilation._programs.values())
    moved = re.findall(r"= (.*?) (?:all-\w+|all-to-all|collective-permute)(?:-start)?\(", text)
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(moved))
    assert len(shapes) > 10
    assert max(np.prod([int(size) for size in shape.split(",")]) for shape in shapes) < 1000


def test_bad_devices_and_running_out_of_memory(xy, monkeypatch):
    for devices in ([], "gpu", [CPUS[0]] * 2):
        with pytest.raises(ValueError, match="devices must"):
            jaxreg.fit(*xy, 0.1, devices=devices)
    assert jaxreg.fit(*xy, 0.1, devices=CPUS[1]).converged

    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(path_solver.PathSolver, "solve", exhausted)
    with pytest.raises(MemoryError, match="Pass a memory_limit"):
        jaxreg.cv(*xy)
