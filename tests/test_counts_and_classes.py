"""The Poisson and multinomial families, against duality gaps and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import entr, kl_div, log_softmax, softmax, xlogy
from sklearn import linear_model, metrics
from sklearn.datasets import load_wine

import jaxreg
from tests.references import TEN_FOLDS, simulate


def classes(rng, n=100, p=6, count=3):
    X = simulate(rng, n, p)[0]
    scores = (X[:, :3] - X[:, :3].mean(axis=0)) @ rng.normal(size=(3, count))
    return X, np.argmax(scores / 2 + rng.gumbel(size=(n, count)), axis=1)


def lasso_gaps(X, y, path, offset=0.0):
    """Return each fit's duality gap, as a share of the intercept-only objective."""
    sd, centred, gaps = X.std(axis=0), X - X.mean(axis=0), []
    for coef, intercept, lam in zip(path.coef, path.intercept, path.lambdas, strict=True):
        eta = X @ coef.T + intercept + offset
        if path.family == "poisson":
            fitted = np.exp(eta)
            loss, residual = kl_div(y, fitted).mean(), y - fitted * y.sum() / fitted.sum()
            null = kl_div(y, np.exp(offset) * y.mean() / np.mean(np.exp(offset))).mean()
        else:
            truth, fitted = np.eye(eta.shape[1])[y], softmax(eta, axis=1)
            loss, null = (
                -np.sum(truth * log_softmax(eta, axis=1)) / len(y),
                entr(truth.mean(0)).sum(),
            )
            for _ in range(200):  # rescale until the residuals sum to 0 in each class
                fitted *= truth.mean(axis=0) / fitted.mean(axis=0)
                fitted /= fitted.sum(axis=1, keepdims=True)
            residual = truth - fitted
        pull = np.abs(residual.T @ centred)[..., sd > 0] / sd[sd > 0] / len(y)
        residual *= min(1, lam / pull.max())
        if path.family == "poisson":
            dual = np.mean(xlogy(y, y) - residual + entr(y - residual) - residual * offset)
        else:
            dual = entr(truth - residual).sum() / len(y)
        gaps.append((loss + lam * np.sum(np.abs(coef) * sd) - dual) / null)
    return np.array(gaps)


@pytest.mark.parametrize(("n", "p"), [(100, 6), (40, 300)])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_promise_with_a_rare_class_and_empty_rows_and_columns(rng, n, p, form):
    X, y = classes(rng, n, p)
    X[rng.random(X.shape) < 0.6], X[5], X[:, 4], y[:2] = 0, 0, 0, 3
    result = jaxreg.cv(form(X), y, 30, 2, family="multinomial")
    assert result.converged
    assert np.abs(lasso_gaps(X, y, result.path)).max() < 1e-6
    assert not result.path.coef[0].any()
    assert result.path.coef[1].any()
    assert not result.path.coef[..., 4].any()
    assert_allclose(result.path.intercept.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("level", [-4, 0, 14])
@pytest.mark.parametrize(("n", "p"), [(100, 6), (40, 300)])
def test_the_promise_from_mostly_zeros_to_millions(rng, n, p, level):
    X, offset = simulate(rng, n, p)[0], rng.normal(size=n)
    y = rng.poisson(np.exp(level + offset + X[:, 0] - X[:, 0].mean())) + (np.arange(n) < 2)
    result = jaxreg.cv(X, y, 30, 2, family="poisson", offset=offset)
    assert result.converged
    assert np.abs(lasso_gaps(X, y, result.path, offset)).max() < 1e-6


def test_an_outlier_cannot_overflow_a_step(rng):
    X = rng.standard_cauchy((100, 6))
    y = rng.poisson(2, 100) + 1e7 * (X[:, 0] == X[:, 0].max())
    for lam in (1e-3, 0):
        model = jaxreg.fit(X, y, lam, family="poisson")
        assert model.converged
        gradient = (model.predict(X) - y) @ X / X.std(axis=0) / 100
        assert_allclose(gradient, -lam * np.sign(model.coef), atol=2e-5)


def test_counts_that_cannot_be_fitted(xy):
    counts, X = np.arange(100) % 3, xy[0]
    with pytest.raises(ValueError, match="cannot be negative, but y is -1 in row 0"):
        jaxreg.fit(X, counts - 1, 0.1, family="poisson")
    with pytest.raises(ValueError, match="Every count is 0"):
        jaxreg.fit(X, 0 * counts, 0.1, family="poisson")
    with pytest.raises(ValueError, match="Every count is 0 in the training rows of fold 0"):
        jaxreg.cv(X, TEN_FOLDS == 0, folds=TEN_FOLDS, family="poisson")
    with pytest.raises(jaxreg.SeparationError, match="'x3'"):
        jaxreg.fit(np.c_[X, counts == 0], counts, 0, family="poisson")


def test_a_rate_from_a_formula(table, rng, tmp_path):
    table["hours"] = rng.uniform(1, 9, 100)
    table = table.assign(
        y=rng.poisson(table.hours * np.exp(table.x)), log_hours=np.log(table.hours)
    )
    jaxreg.fit("y ~ x + size", table, 0, family="poisson", offset="log_hours").save(tmp_path / "m")
    model, X = jaxreg.load(tmp_path / "m"), np.c_[table.x, table["size"] == "small"]
    peer = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(X, table.y / table.hours, table.hours).predict(X) * table.hours
    assert_allclose(model.predict(table), expected, rtol=1e-8)
    deviance = jaxreg.evaluate(model, table).metrics["deviance"]
    assert_allclose(deviance, metrics.mean_poisson_deviance(table.y, expected))


@pytest.mark.parametrize("metric", ["deviance", "accuracy", "auc", "mse", "mae"])
def test_multinomial_metrics_equal_explicit_refits(rng, metric):
    (X, y), folds = classes(rng), np.arange(100) % 3
    options = {"family": "multinomial", "l1_ratio": 0, "standardize": False}
    result = jaxreg.cv(X, y, [0.1, 0.01], folds, metric, tol=1e-10, keep=True, **options)
    for k, index in np.ndindex(3, 2):
        C = 1 / (result.lambdas[index] * np.sum(folds != k))
        peer = linear_model.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-12)
        chances, own = (
            peer.fit(X[folds != k], y[folds != k]).predict_proba(X[folds == k]),
            y[folds == k],
        )
        expected = {
            "deviance": 2 * metrics.log_loss(own, chances),
            "accuracy": np.mean(chances.argmax(axis=1) == own),
            "auc": metrics.roc_auc_score(own, chances, multi_class="ovr"),
            "mse": np.sum((chances - np.eye(3)[own]) ** 2) / len(own),
            "mae": np.abs(chances - np.eye(3)[own]).sum() / len(own),
        }
        assert_allclose(result.fold_scores[k, index], expected[metric], rtol=1e-6)
        if index == result.index_min:
            assert_allclose(
                result.held_out.predicted[folds[result.held_out.rows] == k], chances, atol=1e-6
            )
    ways = {"ridge": lambda X, y: jaxreg.fit(X, y, 0.1, **options)}
    found = jaxreg.compare(ways, X, y, folds, metric, family="multinomial")["mean"]
    assert_allclose(found, result.mean[0], rtol=1e-6)


def test_multinomial_results(table, tmp_path):
    result = jaxreg.cv("colour ~ x + y + size", table, 10, 4, family="multinomial", l1_ratio=[0, 1])
    result.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    assert repr(loaded) == repr(result)
    assert loaded.classes.tolist() == ["blue", "green", "red"]
    path, best = loaded.path, loaded.best
    assert (path.coef.shape[1:], best.coef.shape, best.intercept.shape) == ((3, 3), (3, 3), (3,))
    X = np.c_[table.x, table.y, table["size"] == "small"]
    assert_allclose(result.predict(table), softmax(X @ best.coef.T + best.intercept, axis=1))
    assert_allclose(path.predict(table)[:, result.index_min], result.predict(table))
    assert path.classify(table).shape == (100, len(path))
    accuracy = np.mean(loaded.classify(table) == table.colour)
    assert jaxreg.evaluate(loaded, table).metrics["accuracy"] == accuracy > 0.5
    assert best.to_frame().loc["y", "red"] == path.to_frame().loc[(best.lam, "red"), "y"] > 0
    assert "y (red)" in [label.get_text() for label in best.plot().get_yticklabels()]
    for drawn in (path.plot(), result.plot(), *jaxreg.evaluate(loaded, table).plot()):
        drawn.figure.canvas.draw()
    pyplot.close("all")


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_unpenalized_classes(rng, fit_intercept):
    X, y = classes(rng)
    peer = linear_model.LogisticRegression(
        C=np.inf, solver="newton-cholesky", tol=1e-12, fit_intercept=fit_intercept
    )
    options = {"family": "multinomial", "fit_intercept": fit_intercept}
    assert_allclose(jaxreg.fit(X, y, 0, **options).coef, peer.fit(X, y).coef_, atol=1e-8)
    free = jaxreg.path(X, y, 3, penalty_factor=[0, 0, 1, 1, 1, 1], **options)[0]
    assert_allclose(free.coef, np.pad(peer.fit(X[:, :2], y).coef_, ((0, 0), (0, 4))), atol=1e-7)
    with pytest.raises(jaxreg.SeparationError, match="'x6'"):
        jaxreg.fit(np.c_[X, (y == 1) & (X[:, 0] > 0)], y, 0, **options)


def test_two_classes_as_a_multinomial_are_the_binomial(rng):
    X, y = simulate(rng, 100, 6, "binomial")
    both, one = (jaxreg.fit(X + 1e6, y, 0.02, family=f) for f in ("multinomial", "binomial"))
    assert_allclose(both.predict(X + 1e6)[:, 1], one.predict(X + 1e6), atol=1e-7)


def test_stability_and_tune_take_classes(rng):
    X, y = classes(rng)
    y = np.digitize(X[:, 2] + rng.normal(size=100) / 2, np.quantile(X[:, 2], [0.3, 0.7]))
    found = jaxreg.stability(X, y, 5, 8, family="multinomial")
    assert (found.selected(), found.frequency.max()) == ([2], 1)
    tuned = jaxreg.tune(X, y, 3, steps=5, lambdas=5, family="multinomial", lower=-50)
    assert tuned.score < tuned.history[0]
    options = {"family": "multinomial", "penalty_factor": tuned.penalty_factor, "tol": 1e-10}
    assert_allclose(tuned.score, jaxreg.cv(X, y, [tuned.model.lam], 3, **options).mean)


def test_classes_that_cannot_be_fitted(xy):
    X, y = xy[0], pd.Series(np.arange(100) % 3).map({0: "a", 1: "b", 2: "c"})
    wrong = {
        "lack the class 'rare'": {"y": y.where(y.index > 0, "rare")},
        "does not look like classes": {"y": xy[1]},
        "only one class": {"y": ["a"] * 100},
        "takes none": {"offset": xy[1]},
        "not defined for a multinomial": {"metric": "r2"},
        "lack a class": {"metric": "auc", "folds": np.arange(100) // 2},
        'Use family="multinomial"': {"family": "binomial"},
    }
    for message, changes in wrong.items():
        with pytest.raises(ValueError, match=message):
            jaxreg.cv(**{"X": X, "y": y, "family": "multinomial"} | changes)


@pytest.mark.parametrize("shift", [-300, 250, 400])
def test_a_huge_offset_moves_only_the_intercept(xy, rng, shift):
    X, y = xy[0], rng.poisson(np.exp(xy[0][:, 0]))
    moved, plain = (jaxreg.fit(X, y, 0.05, family="poisson", offset=0 * y + s) for s in (shift, 0))
    assert_allclose(
        [*moved.coef, moved.intercept + shift], [*plain.coef, plain.intercept], atol=1e-8
    )


def test_an_offset_that_explains_everything(xy):
    result = jaxreg.cv(xy[0], np.exp(xy[0][:, 0]), 5, offset=xy[0][:, 0], family="poisson")
    assert result.converged
    assert not result.path.coef.any()


@pytest.mark.parametrize("seed", range(5))
def test_a_one_sided_bound_on_classes_is_no_separation(seed):
    X, y = classes(np.random.default_rng(seed))
    bounded, free = (jaxreg.fit(X, y, 0, family="multinomial", lower=low) for low in (0, None))
    assert_allclose(bounded.predict(X), free.predict(X), atol=1e-7)  # a shift makes room


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_nearly_separated_classes_on_unequal_scales(l1_ratio):
    X, y = load_wine(return_X_y=True)
    options = {"family": "multinomial", "l1_ratio": l1_ratio, "standardize": False}
    cold, warm = (
        jaxreg.fit(X, y, 1e-7, **options),
        jaxreg.path(X, y, np.geomspace(1, 1e-7, 30), **options),
    )
    assert_allclose(cold.predict(X), warm[-1].predict(X), atol=1e-5)
