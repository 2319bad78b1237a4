"""The accuracy promise, at default settings, on real data."""

import json
import os
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

import jaxreg
from tests.references import Reference, excess, worst_gap

# name: file, target, columns to drop, family
FILES = {
    "loan": ("personal_loan.csv", "Personal Loan", ["ID", "ZIP Code"], "binomial"),
    "diabetes": ("diabetes.csv", "Y", [], "gaussian"),
    "penguins": ("penguins.csv", "body_mass_g", [], "gaussian"),
    "boston": ("boston.csv", "MEDV", [], "gaussian"),
    "breast_cancer": ("breast_cancer.csv", "target", [], "binomial"),
    "prostate": ("prostate.csv", "lpsa", ["train"], "gaussian"),
    "riboflavin": ("riboflavin.csv.gz", "y", [], "gaussian"),
    "leukemia": ("leukemia.csv.gz", "Y", [], "binomial"),
    "spam": ("spam.csv.gz", "spam", [], "binomial"),
    "ames": ("ames.csv.gz", "Sale_Price", [], "gaussian"),
    "bikeshare": ("bikeshare.csv", "bikers", ["casual", "registered"], "gaussian"),
}
BUNDLED = {
    "diabetes": datasets.load_diabetes,
    "breast_cancer": datasets.load_breast_cancer,
}
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{k}" for k in range(1, 6)]


def data_file(name):
    if "JAXREG_DATA" not in os.environ:
        pytest.skip("JAXREG_DATA does not name a folder of real data")
    return Path(os.environ["JAXREG_DATA"], name)


def load(name):
    file, target, drop, family = FILES[name]
    if name in BUNDLED and "JAXREG_DATA" not in os.environ:
        return *BUNDLED[name](return_X_y=True), family
    table = pd.read_csv(data_file(file)).drop(columns=drop).dropna()
    y = table.pop(target).to_numpy()
    if family == "binomial":
        y = y == y.max()
    return pd.get_dummies(table).to_numpy(float), np.log(y) if name == "ames" else 1.0 * y, family


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_every_lambda_is_within_the_promise(name, standardize):
    X, y, family = load(name)
    for l1_ratio in (1, 0.5, 0):
        options = {"family": family, "l1_ratio": l1_ratio, "standardize": standardize}
        path = jaxreg.path(X, y, **options)
        assert worst_gap(Reference(X, y, **options), path) < 1e-6


@pytest.mark.parametrize("name", FILES)
def test_cv_and_fit_agree_with_refits_by_scikit_learn(name):
    X, y, family = load(name)
    folds, reference = np.arange(len(y)) % 10, Reference(X, y, family)
    result = jaxreg.cv(X, y, folds=folds, family=family)
    assert result.converged
    checked = [10, 40, min(result.index_min, 70)]
    pairs = [(folds != k, folds == k) for k in (0, 9)]
    expected = reference.fold_deviances(pairs, result.lambdas[checked])
    np.testing.assert_allclose(result.fold_scores[[0, 9]][:, checked], expected, rtol=1e-4)
    assert excess(reference, result.best) < 1e-6
    assert excess(reference, jaxreg.fit(X, y, result.lambda_min, family=family)) < 1e-10


@pytest.mark.parametrize("name", [name for name in FILES if FILES[name][3] == "gaussian"])
def test_leave_one_out_ridge_agrees_with_svd_refits(name):
    X, y, _ = load(name)
    options = {"l1_ratio": 0, "standardize": False}
    result = jaxreg.cv(X, y, folds="loo", **options)
    rows, checked = np.arange(len(y)), [0, 50, 99]
    sample = rows[:: len(y) // 4]
    pairs = [(rows != row, rows == row) for row in sample]
    expected = Reference(X, y, **options).fold_deviances(pairs, result.lambdas[checked])
    np.testing.assert_allclose(result.fold_scores[sample][:, checked], expected, rtol=1e-6)


def load_nist(name):
    problem = json.loads(data_file("nist_strd.json").read_text())[name]
    X = np.array(problem["x"], float)
    if X.shape[1] == 1:
        X = X ** np.arange(1, (problem.get("degree") or 1) + 1)
    return X, np.array(problem["y"], float), problem


@pytest.mark.parametrize("name", NIST)
def test_nist_least_squares_has_seven_digits(name):
    X, y, problem = load_nist(name)
    model = jaxreg.fit(X, y, 0, fit_intercept=problem["intercept"])
    ours = np.append(model.intercept, model.coef)[0 if problem["intercept"] else 1 :]
    np.testing.assert_allclose(ours, problem["certified"]["coef"], rtol=1e-7)


def exact_lasso_objective(reference, lam, signs):
    """Return the optimum in 60 digits, by an active-set method that starts from `signs`."""
    with mpmath.workdps(60):
        X, y = (np.vectorize(mpmath.mpf)(part) for part in (reference.X, reference.y))
        if reference.fit_intercept:
            X, y = X - X.mean(axis=0), y - y.mean()
        gram, xy, l1 = X.T @ X / len(y), X.T @ y / len(y), lam * reference.l1
        coef, signs = 0 * xy, signs.copy()
        for _ in range(500):
            on, goal = np.flatnonzero(signs), 0 * xy
            if len(on):
                system = mpmath.matrix(gram[np.ix_(on, on)].tolist())
                goal[on] = list(mpmath.lu_solve(system, list((xy - l1 * signs)[on])))
            stops = [(coef[j] / (coef[j] - goal[j]), j) for j in on if goal[j] * signs[j] < 0]
            if stops:
                share, j = min(stops)
                coef, signs[j] = coef + share * (goal - coef), 0
                continue
            coef, pull = goal, (xy - gram @ goal) / l1
            j = np.argmax(np.abs(pull) * (signs == 0))
            if signs[j] or abs(pull[j]) <= 1:
                return float(((y - X @ coef) ** 2).mean() / 2 + l1 @ np.abs(coef))
            signs[j] = np.sign(float(pull[j]))
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("name", NIST)
def test_nist_paths_are_within_the_promise(name, standardize):
    X, y, problem = load_nist(name)
    options = {"fit_intercept": problem["intercept"], "standardize": standardize}
    reference = Reference(X, y, **options)
    path = jaxreg.cv(X, y, folds=3, **options).path
    for model in [*list(path)[::9], path[-1]]:
        best = exact_lasso_objective(reference, model.lam, np.sign(model.coef))
        ours = reference.objective(model.coef, model.intercept, model.lam)
        assert ours - best < 1e-6 * reference.null()
    ridge = jaxreg.path(X, y, l1_ratio=0, **options)
    assert max(excess(Reference(X, y, l1_ratio=0, **options), model) for model in ridge) < 1e-6
