"""`tune`."""

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.references import Reference, simulate


def test_two_groups_beat_cross_validated_ridge(rng):
    X = rng.normal(size=(2150, 220))
    y = X[:, :20] @ rng.normal(size=20) + 2 * rng.normal(size=2150)
    tuned = jaxreg.tune(X[:150], y[:150], feature_groups=np.arange(220) < 20, l1_ratio=0)
    ridge = jaxreg.cv(X[:150], y[:150], l1_ratio=0)
    errors = [np.mean((each.predict(X[150:]) - y[150:]) ** 2) for each in (tuned, ridge)]
    assert errors[0] < 0.7 * errors[1]
    assert len(set(tuned.penalty_factor)) == 2


@pytest.mark.parametrize(
    ("family", "l1_ratio", "optimizer"),
    [("gaussian", 1, None), ("binomial", 0.5, optax.sgd(1e6)), ("gaussian", 0, optax.lbfgs())],
    ids=["adam", "a wild rate", "a line search"],
)
def test_the_history_is_the_cross_validated_deviance(rng, family, l1_ratio, optimizer):
    X, y = simulate(rng, 100, 6, family)
    folds, given = np.arange(100) % 3, np.array([1, 0, 2, np.inf, 1, 1])
    options = {"family": family, "l1_ratio": l1_ratio, "weights": rng.integers(0, 4, 100)}
    options["offset"] = rng.normal(size=100) / 3
    table, groups = pd.DataFrame(X, columns=[*"abcdef"]), {"a": "first", "c": "first"}
    tuned = jaxreg.tune(table, y, folds, groups, optimizer, 15, penalty_factor=given, **options)
    lam, factor = tuned.model.lam, tuned.penalty_factor

    def deviance(factor):
        scores = Reference(X, y, penalty_factor=factor, **options).fold_deviances(folds, [lam])
        return np.average(scores[:, 0], weights=np.bincount(folds, options["weights"]))

    start = jaxreg.cv(X, y, folds=folds, penalty_factor=given, **options)
    assert lam == start.lambda_min
    assert_allclose([tuned.history[0], tuned.score], [deviance(given), deviance(factor)], rtol=1e-6)
    assert tuned.score <= tuned.history[0]
    assert tuned.score < 0.999 * tuned.history[0] or family == "binomial"
    assert (factor[1], factor[3], factor[2], factor[4]) == (0, np.inf, 2 * factor[0], factor[5])
    expected = Reference(X, y, penalty_factor=factor, **options).solve(lam)[0]
    assert_allclose(tuned.model.coef, expected, atol=1e-6)
    assert tuned.to_frame().loc["c", "penalty_factor"] == factor[2]
    assert "Tuned penalty factors" in str(tuned)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"feature_groups": [0, 1]}, "each of the 3 columns"),
        ({"feature_groups": [[0], [1], [2]]}, "one label for each"),
        ({"feature_groups": [0, None, 1]}, "no label for 'x1'"),
        ({"feature_groups": {"z": 1}}, "names 'z'"),
        ({"optimizer": optax.adam}, "optax optimizer"),
        ({"steps": -1}, "steps must be an integer"),
        ({"lambdas": [0.0]}, "above 0"),
        ({"y": np.ones((100, 2))}, "one target"),
        ({"X": np.eye(1001), "y": np.arange(1001), "folds": "loo"}, "at most 1,000 folds"),
    ],
)
def test_bad_input(xy, changes, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.tune(**{"X": xy[0], "y": xy[1]} | changes)
