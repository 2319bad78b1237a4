"""The estimators, against scikit-learn's checks and against their namesakes."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.metrics import f1_score, make_scorer, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxreg
from tests.references import Reference, simulate
from tests.solver_support import record_compilations

NAMES = [name for name in jaxreg.__all__ if hasattr(linear_model, name)]
TIGHT = {"tol": 1e-12, "max_iter": 100_000}
NEWTON = {"solver": "newton-cholesky"}
ALPHAS = [30.0, 0.1, 3.0, 300.0]


def failures(estimator):
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", jaxreg.ConvergenceWarning)
        results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    return {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}


@pytest.mark.parametrize("name", NAMES)
def test_scikit_learns_checks(name):
    assert len(NAMES) == 9
    assert failures(getattr(jaxreg, name)()) == {}


CASES = [
    ("LinearRegression", {}, 1),
    ("LinearRegression", {"fit_intercept": False}, 3),
    ("Ridge", {"alpha": 7.0}, 1),
    ("Ridge", {"alpha": np.array([1.0, 50.0, 0.0])}, 3),
    ("Ridge", {}, "column"),
    ("Lasso", {"alpha": 0.1}, 1),
    ("Lasso", {"alpha": 0.1}, "column"),
    ("ElasticNet", {"alpha": 0.3, "fit_intercept": False}, 3),
    ("RidgeCV", {"alphas": ALPHAS, "store_cv_results": True}, 1),
    ("RidgeCV", {"alphas": ALPHAS, "alpha_per_target": True, "store_cv_results": True}, 3),
    ("RidgeCV", {"alphas": ALPHAS, "scoring": "r2", "store_cv_results": True}, 3),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 3}, 3),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 3, "scoring": "neg_mean_squared_error"}, 1),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 3, "scoring": "neg_mean_absolute_error"}, 1),
    ("LassoCV", {}, 1),
    ("LassoCV", {"alphas": [0.01, 1, 0.1], "fit_intercept": False}, 1),
    ("ElasticNetCV", {"l1_ratio": [0.2, 0.9], "alphas": 20, "eps": 0.01}, 1),
    ("LogisticRegression", NEWTON | {"C": 0.3, "class_weight": "balanced"}, "classes"),
    ("LogisticRegression", NEWTON | {"penalty": None}, "classes"),
    ("LogisticRegression", NEWTON | {"C": np.inf, "fit_intercept": False}, "classes"),
    ("LogisticRegression", {"solver": "saga", "l1_ratio": 0.5, "C": 0.1}, "classes"),
    ("LogisticRegression", {"solver": "saga", "penalty": "l1", "C": 0.1}, "classes"),
    (
        "LogisticRegression",
        {"solver": "liblinear", "l1_ratio": 1, "intercept_scaling": 3},
        "classes",
    ),
    ("LogisticRegressionCV", NEWTON, "classes"),
    ("LogisticRegressionCV", NEWTON | {"class_weight": {"no": 3, "yes": 1}}, "classes"),
    ("LogisticRegressionCV", NEWTON | {"scoring": "roc_auc", "refit": False, "Cs": 4}, "classes"),
    (
        "LogisticRegressionCV",
        {"solver": "saga", "Cs": [1, 0.05], "l1_ratios": [0.2, 1], "scoring": "neg_log_loss"},
        "classes",
    ),
    ("LogisticRegressionCV", NEWTON | {"use_legacy_attributes": False, "Cs": 3}, "classes"),
    ("LogisticRegressionCV", NEWTON | {"use_legacy_attributes": True, "l1_ratios": [0]}, "classes"),
    ("LinearRegression", {"positive": True}, 1),
    ("Ridge", {"positive": True, "alpha": 5}, 1),
    ("Lasso", {"positive": True, "alpha": 0.05}, 1),
    ("ElasticNetCV", {"positive": True, "alphas": 20}, 1),
    ("LogisticRegression", NEWTON | {"C": 0.3, "class_weight": "balanced"}, "three"),
    ("LogisticRegression", NEWTON | {"C": np.inf}, "three"),
    ("LogisticRegression", {"solver": "saga", "l1_ratio": 0.5, "C": 0.1}, "three"),
    ("LogisticRegressionCV", NEWTON | {"Cs": [0.01, 1], "scoring": "neg_log_loss"}, "three"),
    (
        "LogisticRegressionCV",
        NEWTON | {"Cs": [0.01, 1], "scoring": "f1_macro", "refit": False},
        "three",
    ),
    ("LogisticRegressionCV", NEWTON | {"Cs": [0.01, 1], "use_legacy_attributes": False}, "three"),
]
ATTRIBUTES = "coef_ intercept_ alpha_ alphas_ mse_path_ best_score_ cv_results_ rank_ singular_"
ATTRIBUTES += " C_ Cs_ l1_ratio_ scores_ coefs_paths_"


def namesake(name, parameters):
    """Make scikit-learn's estimator, which has `alpha` for `C` and no `penalty`."""
    peer, own = getattr(linear_model, name)(), dict(parameters)
    if name.startswith("Logistic"):
        own |= {None: {"C": np.inf}, "l1": {"l1_ratio": 1}, "": {}}[own.pop("penalty", "")]
        if "C" in own:
            own["alpha"] = 1 / own.pop("C")
        if "Cs" in own:
            Cs = own.pop("Cs")
            own["alphas"] = Cs if isinstance(Cs, int) else 1 / np.array(Cs)
    return peer.set_params(**own)


@pytest.mark.parametrize("name", NAMES)
def test_each_takes_its_namesakes_parameters(xy, name):
    ours, theirs = (getattr(library, name)().get_params() for library in (jaxreg, linear_model))
    logistic = name.startswith("Logistic")
    # Ours also take the spellings that scikit-learn has deprecated or dropped.
    respelled = {"C", "Cs", "alpha", "alphas", "l1_ratios", "penalty", "n_jobs", "dual"}
    respelled = respelled | {"intercept_scaling"} if logistic else set()
    assert ours.keys() - theirs.keys() - respelled == {"standardize"}
    assert {key for key in theirs if str(ours[key]) != str(theirs[key])} <= respelled
    X, y = xy[0], xy[1] > 0 if logistic else xy[1]
    fits = (getattr(jaxreg, name)(**each).fit(X, y).coef_ for each in (ours, theirs))
    assert_allclose(*fits)


def test_alpha_is_the_inverse_of_C(xy):
    X, y = xy[0], xy[1] > 0
    by_C, by_alpha = (jaxreg.LogisticRegression(**own) for own in ({"C": 0.25}, {"alpha": 4}))
    assert_allclose(by_alpha.fit(X, y).coef_, by_C.fit(X, y).coef_)
    by_C, by_alpha = (
        jaxreg.LogisticRegressionCV(**own) for own in ({"Cs": [0.25, 2]}, {"alphas": [4, 0.5]})
    )
    assert_allclose(by_alpha.fit(X, y).coef_, by_C.fit(X, y).coef_)
    assert_allclose(by_alpha.alpha_ * by_C.C_, 1)
    for model, message in [
        (jaxreg.LogisticRegression(C=2, alpha=2), "not both"),
        (jaxreg.LogisticRegression(alpha=-1), "alpha must be"),
        (jaxreg.LogisticRegression(penalty="l3"), "penalty"),
        (jaxreg.LogisticRegressionCV(Cs=3, alphas=4), "not both"),
        (jaxreg.LogisticRegressionCV(alphas=[-1]), "positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "parameters", "response"), CASES)
def test_each_matches_its_namesake(rng, name, parameters, response, weighted):
    X, y = simulate(rng, 101, 6, "binomial" if response == "classes" else "gaussian")
    responses = {"classes": np.where(y > 0, "yes", "no"), "column": y[:, None], 1: y}
    if response == "three":
        responses[response] = np.array(["no", "maybe", "yes"])[np.digitize(y, [-1, 1])]
    y = responses.get(response, np.c_[y, rng.normal(size=101), 5 * X[:, 4] + y])
    weights = rng.uniform(0.2, 1.4, 101) if weighted else None  # larger ones make saga diverge
    ours, theirs = getattr(jaxreg, name)(**parameters), namesake(name, parameters)
    if "max_iter" in theirs.get_params():
        theirs.set_params(**TIGHT)
    ours.fit(X, y, sample_weight=weights)
    with warnings.catch_warnings(action="ignore"):
        theirs.fit(X, y, sample_weight=weights)
    for attribute in filter(vars(theirs).__contains__, ATTRIBUTES.split()):
        found, expected = (getattr(each, attribute) for each in (ours, theirs))
        if isinstance(expected, dict):
            found, expected = found["yes"], expected["yes"]
        assert np.shape(found) == np.shape(expected), attribute
        tolerance = 2e-5 if name.endswith("CV") else 1e-7
        assert_allclose(
            *np.array([found, expected], float), tolerance, tolerance, err_msg=attribute
        )
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-6)


@pytest.mark.parametrize("n", [100, 5])
def test_least_squares_on_aliased_columns_has_the_least_norm(rng, n):
    X, y = simulate(rng, n, 6)
    X = np.c_[X, 100 * X[:, 0] + 2, X[:, 1] - X[:, 2], np.ones(n)]
    ours = jaxreg.LinearRegression().fit(X, y)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-12)
    assert ours.rank_ == expected[2]
    assert_allclose(ours.coef_, expected[0], atol=1e-10)
    assert_allclose(ours.intercept_, y.mean() - X.mean(axis=0) @ expected[0], atol=1e-9)


def test_least_squares_drops_no_real_direction(rng):
    x = 1e4 + rng.normal(size=100)
    y = (x - 1e4) ** 2 + rng.normal(size=100)
    ours = jaxreg.LinearRegression().fit(np.c_[x, x**2], y)
    assert ours.rank_ == 2
    assert_allclose(ours.coef_[1], np.polyfit(x - 1e4, y, 2)[0], rtol=1e-6)


def test_standardize_and_any_solver_with_any_penalty(rng):
    X, y = simulate(rng, 100, 6, "binomial")
    expected = Reference(X, y, "binomial").solve(1 / (0.2 * 100))[0]
    for spelling in ({"penalty": "l1"}, {"l1_ratio": 1}):
        model = jaxreg.LogisticRegression(C=0.2, standardize=True, **spelling).fit(X, y)
        assert_allclose(model.coef_[0], expected, atol=1e-6)
    model = jaxreg.RidgeCV([20.0], standardize=True, store_cv_results=True).fit(X, y)
    refit = Reference(X[1:], y[1:], l1_ratio=0).solve(20 / 99)
    assert_allclose(model.cv_results_[0, 0], (X[0] @ refit[0] + refit[1] - y[0]) ** 2)


def test_a_script_runs_with_only_its_import_changed(rng):
    X, y = simulate(rng, 100, 6)
    X = pd.DataFrame(X, columns=[*"abcdef"])

    def script(library):
        pipeline = make_pipeline(StandardScaler(), library.ElasticNet(**TIGHT))
        search = GridSearchCV(pipeline, {"elasticnet__alpha": [1, 0.1, 0.01]}).fit(X, y)
        best = pickle.loads(pickle.dumps(search.best_estimator_))
        with sklearn.config_context(enable_metadata_routing=True):
            grouped = library.LassoCV(cv=GroupKFold(3), **TIGHT).fit(
                X, y, groups=np.arange(100) % 7
            )
        return np.r_[best.predict(X), cross_val_score(clone(best), X, y), grouped.predict(X)]

    assert_allclose(script(jaxreg), script(linear_model), atol=1e-7)


def test_a_grid_search_over_alpha_compiles_once(rng, monkeypatch):
    X, y = simulate(rng, 100, 6)
    jaxreg.Lasso(0.5).fit(X, y)
    compiled = record_compilations(monkeypatch)
    search = GridSearchCV(jaxreg.Lasso(), {"alpha": np.geomspace(10, 1e-4, 8)}, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.5
    assert compiled == []


def test_separation_is_refused(xy):
    with pytest.raises(jaxreg.SeparationError):
        jaxreg.LogisticRegression(penalty=None).fit(xy[0], xy[0][:, 0] > 0)


def test_float32_shares_that_sum_to_one_are_aliased(rng):
    X, y = np.exp(rng.normal(size=(100, 6))), rng.normal(size=100)
    X /= X.sum(axis=1, keepdims=True)
    ours = jaxreg.LinearRegression().fit(X.astype(np.float32), y)
    assert ours.rank_ == 5
    assert_allclose(ours.coef_, np.linalg.lstsq(X - X.mean(axis=0), y, rcond=1e-10)[0], atol=1e-4)


def weighted_and_shy(model, X, y, sample_weight=None):
    return model.score(X, y, sample_weight=sample_weight) - 1e-3 * getattr(model, "C", 0)


@pytest.mark.parametrize("scoring", ["recall", make_scorer(f1_score), weighted_and_shy])
def test_scorers_get_the_same_classes_weights_and_candidates(rng, scoring):
    (X, y), weights = simulate(rng, 101, 6, "binomial"), rng.uniform(0.2, 4, 101)
    options = NEWTON | TIGHT | {"scoring": scoring, "Cs": 10, "l1_ratios": [0]}
    options["use_legacy_attributes"] = False
    ours = jaxreg.LogisticRegressionCV(**options).fit(X, y + 1, weights)
    with warnings.catch_warnings(action="ignore"):
        theirs = linear_model.LogisticRegressionCV(**options).fit(X, y + 1, sample_weight=weights)
    assert_allclose(ours.scores_, theirs.scores_)


def test_under_routing_a_scorer_may_decline_the_weights(rng):
    (X, y), weights = simulate(rng, 101, 6), rng.uniform(0.2, 4, 101)
    with sklearn.config_context(enable_metadata_routing=True):
        scoring = make_scorer(r2_score).set_score_request(sample_weight=False)
        fits = [
            each.RidgeCV(cv=3, scoring=scoring).fit(X, y, weights)
            for each in (jaxreg, linear_model)
        ]
    assert_allclose(fits[0].best_score_, fits[1].best_score_)
