"""`evaluate` and `compare`, against scikit-learn's metrics and explicit loops."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics
from sklearn.compose import make_column_transformer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import jaxreg
from tests.references import TEN_FOLDS, Reference


def test_numbers(table, rng):
    model, weights = jaxreg.ols("log(y + 9) ~ x + colour", table[:60]), rng.random(40)
    found = jaxreg.evaluate(model, table[60:], weights=weights).metrics
    pair = np.log(table.y[60:] + 9), model.predict(table[60:])
    names = ("mean_squared_error", "root_mean_squared_error", "mean_absolute_error", "r2_score")
    expected = [getattr(metrics, name)(*pair, sample_weight=weights) for name in names]
    assert_allclose([found[name] for name in ("mse", "rmse", "mae", "r2")], expected)


@pytest.mark.parametrize("positive", ["large", "small"])
@pytest.mark.parametrize("threshold", [0.5, 0.35])
def test_classes(table, rng, positive, threshold):
    model, weights = jaxreg.logit("size ~ y + x", table, positive_class=positive), rng.random(100)
    found = jaxreg.evaluate(model, table, threshold=threshold, weights=weights)
    y, chance, labels = table["size"], model.predict(table), model.classify(table, threshold)
    weighted, own = {"sample_weight": weights}, y == positive
    expected = {
        "accuracy": metrics.accuracy_score(y, labels, **weighted),
        "baseline_accuracy": max(np.average(own == k, weights=weights) for k in (0, 1)),
        "precision": metrics.precision_score(y, labels, pos_label=positive, **weighted),
        "recall": metrics.recall_score(y, labels, pos_label=positive, **weighted),
        "f1": metrics.f1_score(y, labels, pos_label=positive, **weighted),
        "auc": metrics.roc_auc_score(own, chance, **weighted),
        "log_loss": metrics.log_loss(own, chance, **weighted),
    }
    assert found.metrics == pytest.approx(expected)
    assert_allclose(found.confusion, metrics.confusion_matrix(y, labels, **weighted))
    for name in ("accuracy", "precision", "recall", "f1"):
        assert_allclose(found.thresholds.loc[threshold, name], expected[name])
    assert repr(positive) in repr(found)


def test_many_classes_from_an_estimator(table):
    X, y = table[["x", "y"]], table.colour
    model = linear_model.LogisticRegression().fit(X, y)
    found = jaxreg.evaluate(model, table, "colour")
    assert_allclose(found.confusion, metrics.confusion_matrix(y, model.predict(X)))
    assert_allclose(found.metrics["f1"], metrics.f1_score(y, model.predict(X), average="macro"))
    area = metrics.roc_auc_score(y, model.predict_proba(X), multi_class="ovr")
    assert_allclose(found.metrics["auc"], area)
    assert found.thresholds.shape == (3 * 19, 5)


def test_tasks(xy):
    X, y = xy[0], xy[1] > 0
    linear, logistic = jaxreg.fit(X, y, 0.01), jaxreg.logit(X, y)
    found = jaxreg.evaluate(linear, X, y, task="classification")
    assert found.metrics["accuracy"] == np.mean((linear.predict(X) > 0.5) == y)
    assert "log_loss" not in found.metrics
    brier = jaxreg.evaluate(logistic, X, y, task="regression").metrics["mse"]
    assert_allclose(brier, metrics.brier_score_loss(y, logistic.predict(X)))
    assert np.isnan(jaxreg.evaluate(logistic, X[y], y[y]).metrics["auc"])


def test_missing_values_and_offsets(table):
    model = jaxreg.fit("y ~ colour", table, 0.01, offset="x")
    holed = table.assign(
        y=table.y.where(table.index > 3), x=table.x.where(table.index < 90), flag=None
    )
    expected = np.mean((model.predict(table) - table.y)[4:90] ** 2)
    assert_allclose(jaxreg.evaluate(model, holed, missing="drop").metrics["mse"], expected)
    with pytest.raises(ValueError, match="missing value"):
        jaxreg.evaluate(model, holed)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_out_of_fold_predictions(xy, family, rng):
    X, y = xy[0], xy[1] + 50 if family == "gaussian" else 1.0 * (xy[1] > 0)
    options = {"family": family, "offset": rng.normal(size=100) / 3}
    result = jaxreg.cv(X, y, 20, TEN_FOLDS, keep=True, **options)
    reference, expected = Reference(X, y, **options), np.empty(100)
    for k in range(10):
        eta = reference.held_out(k != TEN_FOLDS, k == TEN_FOLDS, [result.lambda_min])[1][0]
        expected[k == TEN_FOLDS] = reference.response(eta)
    assert_allclose(result.held_out.predicted, expected[result.held_out.rows], atol=1e-4)
    found = jaxreg.evaluate(result).metrics
    assert_allclose(found.get("mse") or 2 * found["log_loss"], result.mean.min(), rtol=1e-5)


def test_out_of_fold_predictions_from_leverages(xy):
    result = jaxreg.cv(*xy, folds="loo", l1_ratio=0, standardize=False, keep=True)
    assert_allclose(jaxreg.evaluate(result).metrics["mse"], result.mean.min())


def test_what_cannot_be_evaluated(table, xy):
    model = jaxreg.logit("size ~ x", table)
    wrong = {
        "needs X": (model,),
        "needs y": (jaxreg.ols(*xy), xy[0]),
        r"path\[i\]": (jaxreg.path(*xy, 3), *xy),
        r"label\(s\) 'huge'": (model, table.assign(size="huge")),
        "missing the column": (model, table[["x"]]),
        "indexes": (model, table, table["size"][::-1]),
        "so pass y": (jaxreg.ols("scale(y) ~ x", table), table),
        "classes are 0, 1": (jaxreg.ols(*xy), *xy, 0.5, "classification"),
    }
    for message, arguments in wrong.items():
        with pytest.raises(ValueError, match=message):
            jaxreg.evaluate(*arguments)


@pytest.mark.parametrize("metric", ["mse", "rmse", "mae", "r2"])
def test_compare_equals_cross_val_score(xy, metric):
    scaled = make_pipeline(StandardScaler(), linear_model.Ridge(90 * 0.3))
    tree = DecisionTreeRegressor(max_depth=3, random_state=0)
    ways = {"ols": jaxreg.ols, "ridge": partial(jaxreg.fit, lam=0.3, l1_ratio=0), "tree": tree}
    found = jaxreg.compare(ways, *xy, KFold(10), metric)
    names = {"mse": "mean_squared", "rmse": "root_mean_squared", "mae": "mean_absolute"}
    scoring = f"neg_{names[metric]}_error" if metric in names else metric
    peers = (linear_model.LinearRegression(), scaled, tree)
    scores = np.array([cross_val_score(peer, *xy, cv=10, scoring=scoring) for peer in peers])
    assert_allclose(found["mean"], scores.mean(axis=1) * (-1 if metric in names else 1))
    assert_allclose(found["se"], scores.std(axis=1, ddof=1) / 10**0.5)
    assert_allclose(found["behind"], (scores[0] - scores).mean(axis=1))
    assert_allclose(found["behind_se"], (scores[0] - scores).std(axis=1, ddof=1) / 10**0.5)
    assert not hasattr(tree, "tree_")


@pytest.mark.parametrize("metric", ["accuracy", "auc", "deviance", "mse"])
def test_compare_scores_classes_as_cv_does(table, rng, metric):
    shared = {"metric": metric, "seed": 3, "folds": 5, "weights": rng.uniform(0.5, 2, 100)}
    lasso = partial(jaxreg.fit, lam=0.02, family="binomial", positive_class="large")
    found = jaxreg.compare({"lasso": lasso}, table, "size", **shared)
    expected = jaxreg.cv(table, "size", [0.02], family="binomial", tol=1e-10, **shared)
    assert_allclose(found[["mean", "se"]].iloc[0], [expected.mean[0], expected.se[0]], rtol=1e-6)


def test_compare_takes_any_classifier(xy):
    X, y = xy[0], 1 * (xy[1] > 0)
    ways = {"svm": LinearSVC(), "tree": DecisionTreeClassifier(random_state=0)}
    found = jaxreg.compare(ways | {"linear": jaxreg.ols}, X, y, KFold(5))
    assert_allclose(
        found["mean"][:2], [cross_val_score(w, X, y, cv=KFold(5)).mean() for w in ways.values()]
    )
    linear = cross_val_predict(linear_model.LinearRegression(), X, y) > 0.5
    assert_allclose(found["mean"]["linear"], np.mean(linear == y))
    with pytest.raises(ValueError, match=r"'svm' failed in fold 0: .* no probabilities"):
        jaxreg.compare(ways, X, y, metric="deviance")


def test_transforms_are_fitted_inside_the_folds(table):
    table.loc[0, "x"] = 40
    ways = {
        "estimator": linear_model.Ridge(45),
        "function": partial(jaxreg.fit, lam=0.5, l1_ratio=0, standardize=False),
    }
    found = jaxreg.compare(ways, "y ~ scale(x, ddof=0)", table, KFold(10))
    peer = make_pipeline(StandardScaler(), linear_model.Ridge(45))
    scores = cross_val_score(peer, table[["x"]], table.y, cv=10, scoring="neg_mean_squared_error")
    assert_allclose(found["mean"], -scores.mean())


def test_selection_happens_inside_the_folds(rng):
    X, y = rng.normal(size=(40, 30)), rng.normal(size=40)
    assert jaxreg.stepwise(X, y).model.r2 > 0.4
    assert jaxreg.compare({"stepwise": jaxreg.stepwise}, X, y, 4, "r2")["mean"].item() < 0


def test_a_level_that_one_fold_has_never_seen(table):
    table.loc[5, "colour"] = "pink"
    table["site"] = table.index // 5
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["colour", "size"]), remainder="passthrough"
    )
    seen = []

    def spy(X, y, groups):
        seen.append((set(X.columns), len(set(groups))))
        return jaxreg.ols(X, y)

    ways = {
        "ols": spy,
        "cv": partial(jaxreg.cv, lambdas=5, folds=3),
        "plain": linear_model.Ridge(1e-9),
    }
    ways["encoded"] = make_pipeline(encoder, linear_model.Ridge(1e-9))
    found = jaxreg.compare(ways, table, "y", 4, groups="site")["mean"]
    assert seen == [({"x", "colour", "size", "flag"}, 15)] * 4
    assert_allclose(found["plain"], found["encoded"], rtol=1e-5)
    assert found.between(0.5, 2).all()


def test_what_cannot_be_compared(xy):
    wrong = {"dict": [jaxreg.ols], "fitted already": {"a": jaxreg.ols(*xy)}, "estimator": {"a": 3}}
    for message, candidates in wrong.items():
        with pytest.raises(ValueError, match=message):
            jaxreg.compare(candidates, *xy)
    with pytest.raises(jaxreg.SeparationError, match="'logit' failed in fold 0"):
        jaxreg.compare({"logit": jaxreg.logit}, pd.DataFrame(xy[0]), xy[0][:, 0] > 0)


def test_groups_and_the_family_reach_the_candidates(xy):
    X, y, groups = xy[0], np.where(xy[1] > 0, "yes", "no"), np.arange(100) // 5
    short = partial(jaxreg.cv, lambdas=5, folds=GroupKFold(3))
    ways = {
        "ours": short,
        "wrapped": lambda X, y, **keywords: short(X, y, family="binomial", **keywords),
        "search": GridSearchCV(linear_model.LogisticRegression(), {"C": [1]}, cv=GroupKFold(3)),
    }
    found = jaxreg.compare(ways, X, y, 3, groups=groups)["mean"]
    assert found["ours"] == found["wrapped"] > 0.7 < found["search"]


def test_all_candidates_are_scored_on_one_response(table):
    with pytest.raises(ValueError, match="cannot be made again"):
        jaxreg.compare({"ols": jaxreg.ols}, "center(y) ~ x", table)
    with pytest.raises(ValueError, match=r"models exp\(y\), but is scored on y"):
        jaxreg.compare({"exp": lambda _, rows: jaxreg.ols("exp(y) ~ x", rows)}, "y ~ x", table)
    table["w"] = 1 + table.x**2
    assert (
        jaxreg.compare({"ols": jaxreg.ols}, "y ~ x + w", table, 3, weights="w")["mean"].item() < 5
    )


def test_an_estimator_gives_its_own_answers(xy):
    X, y = xy[0], xy[1] > 0
    shy = FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.9).fit(X, y)
    assert jaxreg.evaluate(shy, X, y).metrics["accuracy"] == shy.score(X, y)
