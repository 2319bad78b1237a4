"""Memory maps and `memory_limit` give the same results, without a copy of X."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.matrices.streamed import StreamedMatrix
from tests.references import simulate
from tests.test_devices import assert_same


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.fixture
def reads(monkeypatch):
    """Record the number of rows in each block that is read."""
    sizes, take_rows = [], StreamedMatrix.take_rows

    def take_and_record(matrix, rows):
        block = take_rows(matrix, rows)
        sizes.append(block.shape[0])
        return block

    monkeypatch.setattr(StreamedMatrix, "take_rows", take_and_record)
    return sizes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"family": "binomial", "metric": "auc"},
        {"l1_ratio": 0, "lambdas": [1, 0], "penalty_factor": {"x0": 0}},
    ],
    ids=["gaussian", "binomial", "ridge"],
)
def test_a_memory_map(rng, tmp_path, reads, options):
    X, y = simulate(rng, 9001, 30, options.get("family", "gaussian"))
    X, weights = (X + 100).astype(np.float32), rng.integers(0, 3, 9001)
    X[5, 3], X[weights == 0, 7] = np.nan, 1e30
    options = {
        "lambdas": 12,
        "folds": 3,
        "weights": weights,
        "missing": "drop",
        "tol": 1e-9,
    } | options
    assert_same(jaxreg.cv(mapped(X, tmp_path), y, **options), jaxreg.cv(X, y, **options))
    assert reads
    with pytest.raises(ValueError, match=r"Column 3 .* row 5"):
        jaxreg.fit(mapped(X, tmp_path), y, 0.1)


@pytest.mark.parametrize(("n", "p", "family"), [(9001, 30, "binomial"), (100, 3000, "gaussian")])
def test_a_limit_cuts_the_work(rng, reads, n, p, family):
    X, y = simulate(rng, n, p, family)
    options = {"family": family, "tol": 1e-9}
    ours = jaxreg.cv(X, y, [0.5, 0.1], 3, memory_limit=0.8 * X.nbytes + 8e6 * (p > n), **options)
    assert_same(ours, jaxreg.cv(X, y, [0.5, 0.1], 3, **options))
    assert (p > n) or max(reads) < 200


def test_the_host_never_holds_a_copy(rng, tmp_path):
    X = mapped(rng.integers(0, 9, (40_000, 200), np.int8), tmp_path)
    y, weights = X[:, 0] + rng.normal(size=len(X)), np.arange(len(X)) % 7
    jaxreg.fit(X, y, 0.1, memory_limit=2e7)  # compiles
    tracemalloc.start()
    model = jaxreg.fit(X, y, 0.1, weights=weights, missing="drop", memory_limit=2e7)
    predicted, peak = model.predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes
    assert_allclose(predicted, X @ model.coef + model.intercept)


def test_what_cannot_fit_is_refused_with_its_need(rng):
    X, y = simulate(rng, 9001, 30)
    with pytest.raises(ValueError, match=r"needs about [\d.]+ MB .* limit is 0.1 MB"):
        jaxreg.cv(X, y, memory_limit=1e5)
    with pytest.raises(ValueError, match="one device's memory"):
        jaxreg.tune(X, y, memory_limit=2e6)
