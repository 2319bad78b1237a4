"""Published tables and searches, and NIST's certified values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.test_published import FOLDER, computed, published, pytestmark, split  # noqa: F401
from tests.test_real_data import load_nist

COLUMNS = ("coef", "se", "stat", "p", "ci_low", "ci_high")
NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"


def table_of(case, model):
    return np.transpose([computed(case, f"{model}.{column}") for column in COLUMNS])


def test_personal_loan():
    case, table = published("personal_loan")
    (X, y), test = split(case, table[case["columns"]], table[case["target"]])
    full, reduced = jaxreg.logit(X, y), jaxreg.logit(X.drop(columns=["Experience", "Mortgage"]), y)
    for name, model in (("logit_full", full), ("logit_reduced", reduced)):
        assert_allclose(np.roll(model.table, -1, axis=0), table_of(case, name), rtol=1e-7)
    assert_allclose(full.aic, 482.69329, atol=5e-6)
    found = [full.loglik, -full.null_deviance / 2, full.pseudo_r2, full.overall.p_value]
    assert_allclose(found, computed(case, "logit_full.llf,llnull,pseudo_r2,llr_p"), rtol=1e-6)
    judged, reference = jaxreg.evaluate(full, *test), case["reference"]
    assert judged.confusion.to_numpy().tolist() == [[661, 12], [28, 49]]
    found = [judged.metrics[name] for name in ("accuracy", "auc", "baseline_accuracy")]
    expected = [*reference["logit_full.accuracy,auc"], reference["majority_class_accuracy"]]
    assert_allclose(found, expected)
    for name, direction in (("forward",) * 2, ("backward",) * 2, ("stepwise", "both")):
        search, (moves, aics) = (
            jaxreg.stepwise(X, y, "binomial", direction),
            zip(*reference[name]["path"], strict=True),
        )
        assert search.selected == reference[name]["selected"]
        assert search.history["term"][1:].tolist() == [move[1:] for move in moves]
        assert_allclose(search.history["aic"][1:], aics, rtol=1e-9)
        accuracy = jaxreg.evaluate(search, *test).metrics["accuracy"]
        assert_allclose(accuracy, computed(case, f"{name}.accuracy"))
    linear = jaxreg.evaluate(jaxreg.Lasso(0.01).fit(X, y), *test, task="classification")
    assert_allclose(linear.metrics["accuracy"], computed(case, "lasso_0.01.accuracy"))


def test_diabetes():
    case, table = published("diabetes")
    reference = case["reference"]["correct_ols_train_dropping_SEX_1"]
    (X, y), test = split(case, pd.get_dummies(table, columns=["SEX"]), table["Y"])
    model = jaxreg.ols(X[[*reference["names"][1:], "SEX_1"]], y)
    assert model.aliased == ["SEX_1"]
    expected = np.transpose([reference[name] for name in ("coef", "se", "p")])
    assert_allclose(model.table[["coef", "std_err", "p_value"]][:-1], expected, rtol=1e-8)
    assert_allclose(jaxreg.evaluate(model, *test).metrics["r2"], case["reference"]["ols.valid_r2"])


def test_penguins():
    case, table = published("penguins")
    table = table.rename(columns={"sex": "gender"})
    table = table[["body_mass_g", "bill_length_mm", "gender", "species"]].dropna()
    train = table.sort_values("species", kind="stable").iloc[case["train_idx"]]
    model = jaxreg.ols("body_mass_g ~ C(gender) + C(species) + bill_length_mm", train)
    assert model.table.index.tolist() == case["columns"]
    assert_allclose(model.table, table_of(case, "ols"), rtol=1e-8)
    found = [model.r2, model.adj_r2, model.overall.statistic, model.loglik, model.aic, model.bic]
    assert_allclose(found, computed(case, "ols.r2,adj_r2,F,llf,aic,bic"))


def test_prostate():
    case, table = published("prostate")
    X, y, train = table[case["columns"][1:]], table["lpsa"], table["train"] == 1
    X = (X - X.mean()) / X.std()
    full = jaxreg.ols(X[train], y[train])
    expected = [computed(case, f"table3.2.{name}") for name in ("coef", "se", "z")]
    assert_allclose(full.table.iloc[:, :3].T, expected, rtol=1e-8)
    subset = jaxreg.ols(X[train][["lcavol", "lweight"]], y[train])
    for name, model in (("ls", full), ("best_subset", subset)):
        error = jaxreg.evaluate(model, X[~train], y[~train]).metrics["mse"]
        assert_allclose(error, computed(case, f"table3.3.{name}.test_error,se")[0])
    reduced = jaxreg.ols(X[train].drop(columns=["age", "lcp", "gleason", "pgg45"]), y[train])
    expected = computed(case, "F,p_dropping_age_lcp_gleason_pgg45")
    assert_allclose(jaxreg.anova(reduced, full)[:2], expected)


@pytest.mark.parametrize("name", NIST.split())
def test_nist(name):
    X, y, problem = load_nist(name)
    model, certified = jaxreg.ols(X, y, fit_intercept=problem["intercept"]), problem["certified"]
    assert_allclose(model.table["coef"], certified["coef"], rtol=1e-7)
    assert_allclose(model.r2, certified["r2"], rtol=1e-7)
    assert model.exact == (not any(certified["se"]))
    assert_allclose(model.table["std_err"].fillna(0), certified["se"], rtol=1e-6)
