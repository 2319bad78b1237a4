"""Folds, metrics, the choice of lambda and the grid."""

import logging

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, model_selection

import jaxreg
from jaxreg.data.folds import make_folds
from jaxreg.models.job import Job
from tests.references import TEN_FOLDS, Reference, simulate

LAMBDAS = np.geomspace(0.3, 0.003, 5)
ROWS = np.arange(100)
METRICS = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "auc": metrics.roc_auc_score,
    "accuracy": lambda y, fitted, **weights: metrics.accuracy_score(y, fitted > 0.5, **weights),
    "deviance": lambda y, fitted, **weights: 2 * metrics.log_loss(y, fitted, **weights),
}
SCORED = [("gaussian", name) for name in ("mse", "rmse", "mae", "r2")]
SCORED += [("binomial", name) for name in METRICS]


def weighted_problem(rng, family):
    X, y = simulate(rng, 100, 4, family)
    order = np.argsort(y, kind="stable")  # so that every fold has both classes
    options = {
        "family": family,
        "weights": rng.uniform(0.5, 2, 100),
        "offset": rng.normal(size=100),
    }
    return X[order], y[order], options


@pytest.mark.parametrize(("family", "metric"), SCORED)
def test_metrics_and_the_chosen_lambdas(rng, family, metric):
    X, y, options = weighted_problem(rng, family)
    result = jaxreg.cv(X, y, LAMBDAS, TEN_FOLDS, metric, tol=1e-10, **options)
    scores = []
    for k in range(10):
        held, etas = Reference(X, y, **options).held_out(k != TEN_FOLDS, k == TEN_FOLDS, LAMBDAS)
        scores.append(
            [METRICS[metric](held.y, f, sample_weight=held.w) for f in held.response(etas)]
        )
    assert_allclose(result.fold_scores, scores, atol=1e-7)

    weights = np.bincount(TEN_FOLDS, options["weights"])
    mean = np.average(scores, axis=0, weights=weights)
    se = np.sqrt(np.average((scores - mean) ** 2, axis=0, weights=weights) / 9)
    assert_allclose([result.mean, result.se], [mean, se], atol=1e-7)
    error = (-mean if metric in ("r2", "auc", "accuracy") else mean).round(10)
    best = error.argmin()
    assert result.lambda_min == result.best.lam == LAMBDAS[best]
    assert result.lambda_1se == result.best_1se.lam == LAMBDAS[error <= error[best] + se[best]][0]


@pytest.mark.parametrize(
    ("family", "metric", "extra"),
    [
        ("gaussian", "r2", {}),
        ("gaussian", "rmse", {"l1_ratio": 0}),
        ("gaussian", "mae", {"l1_ratio": 0, "standardize": False}),
        ("gaussian", "r2", {"l1_ratio": 0, "standardize": False, "fit_intercept": False}),
        ("binomial", "auc", {"l1_ratio": 0}),
    ],
)
def test_leave_one_out_pools_its_predictions(rng, family, metric, extra):
    X, y, options = weighted_problem(rng, family)
    result = jaxreg.cv(X, y, LAMBDAS, "loo", metric, tol=1e-10, **options, **extra)
    reference = Reference(X, y, **options, **extra)
    etas = np.hstack([reference.held_out(i != ROWS, i == ROWS, LAMBDAS)[1] for i in ROWS])
    pooled = [METRICS[metric](y, f, sample_weight=reference.w) for f in reference.response(etas)]
    assert_allclose(result.mean, pooled, atol=1e-7)
    assert result.fold_scores.shape == (100, 5)
    assert (result.se > 0).all()


def test_a_long_leave_one_out_says_so_only_if_it_refits(xy, caplog, monkeypatch):
    monkeypatch.setattr("jaxreg.drivers.leave_one_out.MIN_ANNOUNCED_REFITS", 100)
    with caplog.at_level(logging.WARNING, "jaxreg"):
        jaxreg.cv(*xy, LAMBDAS, "loo", l1_ratio=0, standardize=False)
        assert not caplog.records
        jaxreg.cv(*xy, LAMBDAS, "loo", l1_ratio=[1, 0.5])
    assert ["needs 100 refits" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(10),
        model_selection.TimeSeriesSplit(10),
        model_selection.ShuffleSplit(10, test_size=0.1, train_size=0.6, random_state=0),
        model_selection.RepeatedKFold(n_splits=10, n_repeats=3, random_state=0),
    ],
)
def test_splitters_and_their_pairs(xy, splitter):
    X, y = xy
    expected = Reference(X, y).fold_deviances(list(splitter.split(X)), LAMBDAS)
    for folds in (splitter, splitter.split(X), list(splitter.split(X))):
        assert_allclose(jaxreg.cv(X, y, LAMBDAS, folds).fold_scores, expected, rtol=1e-5)


def test_fold_ids_of_any_type(xy):
    expected = Reference(*xy).fold_deviances(TEN_FOLDS, LAMBDAS)
    for ids in (TEN_FOLDS.tolist(), 0.5 * TEN_FOLDS - 1, pd.Series(TEN_FOLDS).astype(str)):
        assert_allclose(jaxreg.cv(*xy, LAMBDAS, ids).fold_scores, expected, rtol=1e-5)


def test_one_hold_out_with_repeated_training_rows(xy, rng):
    pairs = [(rng.integers(0, 70, 70), ROWS[70:])]
    result = jaxreg.cv(*xy, LAMBDAS, pairs)
    assert_allclose(result.fold_scores, Reference(*xy).fold_deviances(pairs, LAMBDAS), rtol=1e-5)
    assert np.isnan(result.se).all()
    assert result.lambda_1se == result.lambda_min


def test_the_seed_fixes_the_folds(xy):
    first, again, other = (jaxreg.cv(*xy, seed=seed).fold_scores for seed in (1, 1, 2))
    assert_allclose(first, again, rtol=1e-6)
    assert not np.allclose(first[:, 0], other[:, 0])


@pytest.mark.parametrize("folds", [5, model_selection.GroupKFold(5)])
def test_groups_stay_whole(xy, rng, folds):
    groups = rng.choice(list("abcdefghijklmnopqrst"), 100)
    data = Job(*xy, 0).data
    tests = [split.test for split in make_folds(data, folds, groups, 0)]
    assert_array_equal(np.sort(np.concatenate(tests)), ROWS)
    assert sum(len(set(groups[test])) for test in tests) == len(set(groups))
    assert max(map(len, tests)) <= 24
    expected = Reference(*xy).fold_deviances([(~np.isin(ROWS, t), t) for t in tests], LAMBDAS)
    assert_allclose(jaxreg.cv(*xy, LAMBDAS, folds, groups=groups).fold_scores, expected, rtol=1e-5)


def test_grouped_folds_share_out_a_rare_class(xy):
    y = ROWS < 25
    data = Job(xy[0], y, 0, family="binomial").data
    splits = make_folds(data, 5, ROWS // 5, 0)
    assert [(len(split.test), y[split.test].sum()) for split in splits] == [(20, 5)] * 5


def test_the_best_l1_ratio_wins(xy):
    ratios = [0, 0.5, 1]
    result = jaxreg.cv(*xy, l1_ratio=ratios)
    alone = [jaxreg.cv(*xy, l1_ratio=ratio) for ratio in ratios]
    winner = min(alone, key=lambda each: each.mean.min())
    assert result.l1_ratio == result.best.l1_ratio == winner.l1_ratio
    assert_allclose(result.best.coef, winner.best.coef, atol=1e-6)
    frame = result.to_frame()
    assert list(frame) == ["l1_ratio", "lambda", "mean", "se", "n_nonzero"]
    for ratio, each in zip(ratios, alone, strict=True):
        assert_allclose(frame[frame.l1_ratio == ratio]["mean"], each.mean, rtol=1e-6)


def test_given_lambdas_keep_their_order_and_ties_go_to_the_larger(xy):
    lambdas = [0.1, 0, 50, 0.5, 0.1, 100]
    result = jaxreg.cv(*xy, lambdas, TEN_FOLDS)
    assert result.lambdas.tolist() == lambdas
    assert_allclose(
        result.fold_scores, Reference(*xy).fold_deviances(TEN_FOLDS, lambdas), rtol=1e-5
    )
    assert jaxreg.cv(*xy, [50, 100, 70]).lambda_min == 100


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(("n", "p", "ratio"), [(100, 3, 1e-4), (20, 100, 1e-2)])
def test_the_automatic_grid(rng, n, p, ratio, l1_ratio):
    X, y = simulate(rng, n, p)
    largest = np.abs((y - y.mean()) @ X / X.std(axis=0)).max() / n / l1_ratio
    assert_allclose(
        jaxreg.path(X, y, l1_ratio=l1_ratio).lambdas, largest * np.geomspace(1, ratio, 100)
    )
    path = jaxreg.path(X, y, 7, l1_ratio=l1_ratio, lambda_min_ratio=0.3)
    assert_allclose(path.lambdas, largest * np.geomspace(1, 0.3, 7))


def test_the_grid_is_extended_only_when_automatic_and_improving(xy):
    X, y = xy
    assert len(jaxreg.cv(X, y).lambdas) == 100
    y = y + 1e5 * X[:, 0]
    assert len(jaxreg.cv(X, y, lambda_min_ratio=1e-4).lambdas) == 100
    result = jaxreg.cv(X, y, folds=TEN_FOLDS)
    assert 100 < len(result.lambdas) == len(result.path) == len(result.se)
    assert_allclose(np.diff(np.log(result.lambdas)), np.log(1e-4) / 99)
    expected = Reference(X, y).fold_deviances(TEN_FOLDS, result.lambdas[95::10])
    assert_allclose(result.fold_scores[:, 95::10], expected, rtol=1e-3)


def test_extension_ends_on_noise_free_data(xy):
    X = xy[0]
    assert_allclose(jaxreg.cv(X, X @ [1, 2, 0]).best.coef, [1, 2, 0], atol=1e-8)
