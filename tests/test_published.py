"""Published results, reproduced through the estimators and from tables."""

import json
import os
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler

import jaxreg
from tests.references import Reference

FOLDER = Path(os.environ.get("JAXREG_DATA", ""))
pytestmark = pytest.mark.skipif(
    not (FOLDER / "published.json").exists(), reason="JAXREG_DATA has no published.json"
)


@cache
def published(name):
    """Return a case, and its table."""
    case = json.loads((FOLDER / "published.json").read_text())["cases"][name]
    return case, pd.read_csv(FOLDER / case["file"])


def computed(case, start):
    (found,) = (
        entry["computed"]
        for key, entry in case["reproduced"].items()
        if key.partition("[")[0] == start
    )
    return found


def split(case, X, y):
    return [(X.iloc[case[rows]], y.iloc[case[rows]]) for rows in ("train_idx", "test_idx")]


def test_personal_loan():
    case, table = published("personal_loan")
    train, (X, y) = split(case, table[case["columns"]], table[case["target"]])
    lasso, ridge, reference = (
        jaxreg.Lasso(0.01).fit(*train),
        jaxreg.Ridge(0.01).fit(*train),
        case["reference"],
    )
    assert_allclose(lasso.coef_, reference["lasso_0.01_converged"]["coef"], atol=1e-8)
    assert_allclose(lasso.intercept_, reference["lasso_0.01_converged"]["intercept"], atol=1e-8)
    assert_allclose(ridge.coef_, computed(case, "ridge_0.01.coef"), atol=1e-9)
    assert_allclose(ridge.intercept_, reference["ridge_0.01.intercept"], atol=1e-8)
    for name, model in (("lasso", lasso), ("ridge", ridge)):
        assert_allclose(
            np.mean((model.predict(X) > 0.5) == y), computed(case, f"{name}_0.01.accuracy")
        )
    zeros = X.columns[jaxreg.Lasso(0.01, standardize=True).fit(*train).coef_ == 0]
    assert zeros.tolist() == reference["lasso_0.01_zeros_when_standardised"]


def test_diabetes():
    case, table = published("diabetes")
    reference, alphas = case["reference"], case["alphas"]
    (X, y), test = split(case, pd.get_dummies(table, columns=["SEX"])[case["columns"]], table["Y"])
    plain = jaxreg.LinearRegression().fit(X, y)
    assert_allclose(plain.coef_, reference["ols.coef"], rtol=1e-7)
    scaler = MinMaxScaler().fit(X)
    X, test = scaler.transform(X), (scaler.transform(test[0]), test[1])
    scores = [jaxreg.Ridge(alpha).fit(X, y).score(*test) for alpha in alphas]
    assert_allclose(scores, reference["ridge.valid_r2_by_alpha"], rtol=1e-8)
    assert_allclose(jaxreg.Ridge(0.01).fit(X, y).coef_, reference["ridge_0.01"]["coef"], rtol=1e-7)
    search = jaxreg.RidgeCV(alphas, cv=5).fit(X, y)
    expected = computed(case, "ridgecv.alpha") + computed(case, "ridgecv.best_r2")
    assert_allclose([search.alpha_, search.best_score_], expected, rtol=1e-8)
    by_error = jaxreg.RidgeCV(alphas, cv=5, scoring="neg_mean_squared_error").fit(X, y)
    assert by_error.alpha_ == reference["ridgecv.alpha_by_mse"]
    assert jaxreg.RidgeCV(alphas).fit(X, y).alpha_ == reference["ridgecv.alpha_loo"]


def test_boston():
    case, table = published("boston")
    X, y, reference = table[case["columns"]], table[case["target"]], case["reference"]

    def rmse(make, X, alphas):
        scores = partial(cross_val_score, X=X, y=y, scoring="neg_root_mean_squared_error")
        return [-scores(make(alpha)).mean() for alpha in alphas]

    alphas, squares = [0.07, 0.1, 0.5, 1, 3], PolynomialFeatures(include_bias=False)
    assert_allclose(rmse(jaxreg.Lasso, X, alphas), reference["lasso.cv_rmse_converged"], rtol=1e-7)
    net = partial(jaxreg.ElasticNet, l1_ratio=0.7)
    assert_allclose(rmse(net, X, alphas), reference["enet.cv_rmse_converged"], rtol=1e-7)
    for alpha, zeros in reference["lasso.zeros_by_alpha"].items():
        assert X.columns[jaxreg.Lasso(float(alpha)).fit(X, y).coef_ == 0].tolist() == zeros
    designs = {"raw": X, "log1p": np.log1p(X)}
    for name, scaler in (("standard", StandardScaler()), ("minmax", MinMaxScaler())):
        designs[name] = scaler.fit_transform(X)
        designs[f"{name}_poly2"] = squares.fit_transform(designs[name])
    for name, design in designs.items():
        expected = computed(case, f"ridge_{name}.cv_rmse")
        assert_allclose(rmse(jaxreg.Ridge, design, [0.1, 1, 10, 100]), expected, rtol=1e-7)
    inside = rmse(
        lambda alpha: make_pipeline(StandardScaler(), squares, jaxreg.Ridge(alpha)), X, [100]
    )
    assert_allclose(
        inside, reference["ridge_standard_poly2_100.cv_rmse_scaler_inside_folds"], rtol=1e-7
    )


def test_breast_cancer():
    case, table = published("breast_cancer")
    X, y = StandardScaler().fit_transform(table[case["columns"]]), table[case["target"]]
    grid = {"penalty": ["l2", "l1"], "C": [0.01, 0.1, 1, 1, 5, 10]}
    search = GridSearchCV(jaxreg.LogisticRegression(), grid, scoring="accuracy", cv=3).fit(X, y)
    # The published search could not fit its six lasso candidates; here all twelve have a score.
    scores = pd.DataFrame(search.cv_results_).query("param_penalty == 'l2'")
    best = scores.loc[scores["mean_test_score"].idxmax()]
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert_allclose(
        [best["param_C"], best["mean_test_score"]], computed(case, "grid.best_C,accuracy")
    )
    assert search.best_params_ == case["reference"]["grid.best_params"]
    for C, norm in case["reference"]["l2.coef_norm_by_C"].items():
        assert_allclose(
            np.linalg.norm(jaxreg.LogisticRegression(C=float(C)).fit(X, y).coef_), norm, rtol=1e-5
        )


def test_ames_and_penguins_from_read_csv_in_one_call():
    table = pd.read_csv(FOLDER / "ames.csv.gz")
    ames = jaxreg.cv("log(Sale_Price) ~ .", table, metric="r2")
    y, X = np.log(table.pop("Sale_Price")), pd.get_dummies(table)
    # Both of two levels, or one alone, give a lasso the same objective.
    best, reference = ames.best, Reference(X, y)
    fitted = reference.eta(*reference.solve(best.lam))
    assert_allclose(best.predict(table), fitted, atol=1e-4)
    penguins = jaxreg.cv(
        pd.read_csv(FOLDER / "penguins.csv"), "body_mass_g", metric="r2", missing="drop"
    )
    assert penguins.mean.max() > 0.85
