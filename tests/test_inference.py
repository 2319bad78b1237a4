"""`ols`, `logit`, `anova`, `vif` and diagnostics, against statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.outliers_influence import OLSInfluence, variance_inflation_factor

import jaxreg
from tests.references import simulate

FORMULAS = [
    "y ~ x + colour + size",
    "y ~ x * colour + colour * size",
    "y ~ 0 + colour + size + x",
    "y ~ 0 + x + z",
    "y ~ colour + colour:x + I(z ** 3)",
    "y ~ 1",
]


@pytest.fixture
def table(table, rng):
    table = table.assign(z=rng.normal(size=100), w=rng.uniform(0.2, 5, 100))
    return table.assign(count=rng.integers(1, 5, 100), hit=1 * (table.y + 3 * table.z > 1))


def close(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-7, atol=1e-11)


def assert_same_table(ours, theirs):
    parts = (theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int())
    expected = pd.concat(parts, axis=1)
    expected.index = [frozenset(name.split(":")) for name in expected.index]
    assert len(ours.table) == len(expected)
    close(ours.table, expected.loc[[frozenset(name.split(":")) for name in ours.table.index]])


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cov", ["classical", "hc3"])
def test_ols(table, formula, weights, cov):
    ours = jaxreg.ols(formula, table, weights=weights, cov=cov)
    theirs = smf.wls(formula, table, weights=table.get(weights, 1.0))
    theirs = theirs.fit(cov_type={"hc3": "HC3"}.get(cov, "nonrobust"))
    assert_same_table(ours, theirs)
    close([ours.loglik, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic])
    close(
        [ours.r2, ours.adj_r2, ours.sigma**2], [theirs.rsquared, theirs.rsquared_adj, theirs.scale]
    )
    if formula != "y ~ 1" and (cov, formula) != ("hc3", FORMULAS[2]):  # statsmodels has none there
        close(ours.overall[:3], [theirs.fvalue, theirs.f_pvalue, theirs.df_model])
    new = table[:20]
    frame = theirs.get_prediction(new, weights=new.w.to_numpy()).summary_frame(0.1)
    close(ours.intervals(new, level=0.9), frame[["mean", "mean_ci_lower", "mean_ci_upper"]])
    wide = ours.intervals(new, "prediction", 0.9, weights="w")
    close(wide, frame[["mean", "obs_ci_lower", "obs_ci_upper"]])


@pytest.mark.parametrize("formula", [f.replace("y ~", "hit ~") for f in FORMULAS[:3]])
@pytest.mark.parametrize("weights", [None, "count"])
def test_logit(table, formula, weights):
    ours = jaxreg.logit(formula, table, weights=weights)
    repeated = table.loc[table.index.repeat(table.get(weights, 1))].reset_index()
    theirs = smf.logit(formula, repeated).fit(disp=0, tol=1e-14)
    assert_same_table(ours, theirs)
    close([ours.loglik, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic])
    expected = [theirs.prsquared, theirs.llr, theirs.llr_pvalue]
    assert_allclose([ours.pseudo_r2, *ours.overall[:2]], expected, rtol=1e-6)
    close(ours.odds_ratios.loc["x"], np.exp([theirs.params["x"], *theirs.conf_int().loc["x"]]))
    frame = theirs.get_prediction(table[:7]).summary_frame()
    close(ours.intervals(table[:7]), frame[["predicted", "ci_lower", "ci_upper"]])

    # statsmodels' "HC3" for a logit has no leverage in it, so the formula is written out.
    X, bread = theirs.model.exog, theirs.cov_params().to_numpy()
    scores = (
        X * (theirs.resid_response / (1 - theirs.get_influence().hat_matrix_diag)).values[:, None]
    )
    robust = jaxreg.logit(formula, table, weights=weights, cov="hc3").table["std_err"]
    close(np.sort(robust), np.sort(np.diag(bread @ scores.T @ scores @ bread)) ** 0.5)


def test_labels_and_the_positive_class(table):
    large, small = (jaxreg.logit("size ~ y", table, positive_class=c) for c in ("large", None))
    close(large.coef, -small.coef)
    assert large.classify(table).tolist() == small.classify(table).tolist()
    assert "'large'" in large.summary()


def test_rows_without_weight_do_not_count(table):
    weights = table.w * (table.index % 3 > 0)
    ours = jaxreg.ols(
        FORMULAS[0], table.assign(y=table.y.where(weights > 0, 1e30)), weights=weights
    )
    expected = jaxreg.ols(FORMULAS[0], table[weights > 0], weights="w")
    close(ours.table, expected.table)
    close(ours.bic, expected.bic)
    pd.testing.assert_frame_equal(ours.diagnostics().table, expected.diagnostics().table)


@pytest.mark.parametrize(("fit", "y"), [(jaxreg.ols, "y"), (jaxreg.logit, "hit")])
def test_the_later_of_aliased_columns_is_left_out(table, fit, y):
    dummies = pd.get_dummies(table.colour)
    X = (
        table[["x", "z"]]
        .assign(twin=table.x + 2, flat=0.1)
        .join(dummies)
        .assign(sum=table.x - table.z)
    )
    ours, expected = fit(X, table[y]), fit(X[["x", "z", "blue", "green"]], table[y])
    assert ours.aliased == ["twin", "flat", "red", "sum"]
    assert ours.table.loc[ours.aliased].drop(columns="coef").isna().all(axis=None)
    close(ours.table.drop(ours.aliased), expected.table)
    close([ours.aic, ours.df_resid, *ours.overall[:3]], [expected.aic, 95, *expected.overall[:3]])
    close(ours.intervals(X), expected.intervals(X))
    assert "'twin'" in ours.summary()


def test_as_many_columns_as_rows(rng):
    X, y = rng.normal(size=(10, 14)), rng.normal(size=10)
    model = jaxreg.ols(X, y)
    close(model.predict(X), y)
    assert model.aliased == ["x9", "x10", "x11", "x12", "x13"]
    assert model.table["p_value"].isna().all()
    assert "nothing can be tested" in model.summary()
    assert model.diagnostics().table["cooks_distance"].isna().all()


def test_a_constant_y(xy):
    model = jaxreg.ols(xy[0], np.full(100, 0.1))
    assert (model.intercept, model.coef.tolist(), np.isnan(model.r2)) == (0.1, [0, 0, 0], True)
    assert "Least squares" in repr(model)


@pytest.mark.parametrize("scale", [1e-150, 1e-8, 1e8, 1e150])
def test_bad_scaling_is_not_separation(table, scale):
    expected = jaxreg.logit("hit ~ x + z", table).table
    moved = jaxreg.logit("hit ~ x + z", table.assign(x=table.x * scale, z=table.z + 1e6)).table
    assert_allclose(moved["statistic"][1:], expected["statistic"][1:], rtol=1e-7)
    assert_allclose(moved.loc["x", "std_err"] * scale, expected.loc["x", "std_err"], rtol=1e-7)


def test_separation_names_its_columns(table):
    with pytest.raises(jaxreg.SeparationError, match=r"\(s\) 'x',"):
        jaxreg.logit(table[["x", "z"]], table.x > 0)
    with pytest.raises(jaxreg.SeparationError, match=r"\(s\) 'colour\[T.red\]',"):
        jaxreg.logit("hit ~ x + colour", table.assign(hit=table.hit | (table.colour == "red")))


def test_ill_conditioned_errors(rng):
    x = 1e4 + rng.normal(size=100)
    y = (x - 1e4) ** 2 + rng.normal(size=100)
    expected = sm.OLS(y, np.vander(x - 1e4, 3)).fit()
    found = jaxreg.ols(np.c_[x, x**2], y).table.loc["x1", ["coef", "std_err"]]
    assert_allclose(found, [expected.params[0], expected.bse[0]], rtol=1e-6)


def test_anova(table):
    small, large = "y ~ x + size", "y ~ poly(x, 2) * colour + size"
    ours = [jaxreg.ols(f, table, weights="w") for f in (small, large)]
    large = "y ~ (x + I(x**2)) * colour + size"
    theirs = [smf.wls(f, table, weights=table.w) for f in (small, large)]
    close(jaxreg.anova(*ours)[:3], theirs[1].fit().compare_f_test(theirs[0].fit()))
    robust = theirs[1].fit(cov_type="HC3")
    test = robust.f_test(np.eye(10)[~robust.params.index.isin(theirs[0].exog_names)])
    found = jaxreg.anova(ours[0], jaxreg.ols(large, table, weights="w", cov="hc3"))
    close(found[:3], [test.fvalue, test.pvalue, 7])

    formulas = ("hit ~ 1", "hit ~ x + colour")
    ratio = 2 * np.diff([smf.logit(f, table).fit(disp=0).llf for f in formulas])[0]
    found = jaxreg.anova(*(jaxreg.logit(f, table) for f in formulas))
    close(found[:3], [ratio, stats.chi2.sf(ratio, 3), 3])


def test_anova_refuses_what_is_not_nested(table):
    full = jaxreg.ols("y ~ x + colour", table)
    wrong = {
        "not nested: the full": jaxreg.ols(table[["z"]].set_axis(["x"], axis=1), table.y),
        "same rows": jaxreg.ols("y ~ x", table[1:]),
        "same rows, response": jaxreg.ols("z ~ x", table),
        "and weights": jaxreg.ols("y ~ x", table, weights="w"),
        "comes first": jaxreg.ols("y ~ x * colour", table),
        "from logit": jaxreg.logit("hit ~ x", table),
        "Penalized": jaxreg.fit("y ~ x", table, 0),
    }
    for message, reduced in wrong.items():
        with pytest.raises(ValueError, match=message):
            jaxreg.anova(reduced, full)


def test_vif(table):
    X = table[["x", "y", "colour"]]
    coded = sm.add_constant(pd.get_dummies(X, drop_first=True).to_numpy(float))
    expected = [variance_inflation_factor(coded, j) for j in range(1, 5)]
    found = jaxreg.vif(X)
    assert found.index.tolist() == ["x", "y", "colour[T.green]", "colour[T.red]"]
    close(found, expected)
    close(jaxreg.vif("size ~ x + y + colour", table), expected)
    close(jaxreg.vif(coded), [np.inf, *expected])
    close(jaxreg.vif(X.assign(twin=2 * X.x)), [np.inf, *expected[1:], np.inf])


@pytest.mark.parametrize("weights", [None, "w"])
def test_linear_diagnostics(table, weights):
    table = table.set_axis(table.index[::-1] * 2)
    found = jaxreg.ols(FORMULAS[1], table, weights=weights).diagnostics()
    weighted = smf.wls(FORMULAS[1], table, weights=table.get(weights, 1.0)).fit()
    whitened = sm.OLS(weighted.model.wendog, weighted.model.wexog).fit()
    influence, errors = OLSInfluence(whitened), whitened.resid
    expected = [weighted.fittedvalues, weighted.resid, influence.resid_studentized_internal]
    expected += [influence.resid_studentized_external, influence.hat_matrix_diag]
    close(found.table, np.column_stack([*expected, influence.cooks_distance[0]]))
    assert found.table.index.equals(table.index)
    tests = {
        "jarque_bera": sm.stats.jarque_bera(errors)[:2],
        "shapiro_wilk": stats.shapiro(errors),
        "breusch_pagan": sm.stats.het_breuschpagan(errors, weighted.model.exog)[:2],
        "durbin_watson": (sm.stats.durbin_watson(errors), np.nan),
        "ljung_box": sm.stats.acorr_ljungbox(errors, [10]).iloc[0],
    }
    close(found.tests.loc[list(tests), ["statistic", "p_value"]], list(map(list, tests.values())))
    assert "breusch_pagan" in repr(found)


def test_logistic_diagnostics(table):
    found = jaxreg.logit("hit ~ x * size", table, weights="count").diagnostics().table
    theirs = smf.glm(
        "hit ~ x * size", table, family=sm.families.Binomial(), var_weights=table["count"]
    )
    theirs = theirs.fit(tol=1e-14)
    influence = theirs.get_influence()
    expected = [theirs.fittedvalues, theirs.resid_response, influence.resid_studentized]
    expected += [theirs.resid_deviance, influence.hat_matrix_diag, influence.cooks_distance[0]]
    close(found, np.column_stack(expected))


def test_diagnostics_do_not_follow_the_callers_arrays(xy):
    model = jaxreg.ols(*xy)
    expected = model.diagnostics().table
    xy[0][:], xy[1][:] = 0, 0
    close(pickle.loads(pickle.dumps(model)).diagnostics().table, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda table: jaxreg.ols("y ~ x * colour + I(2 * x)", table, cov="hc3"),
        lambda table: jaxreg.logit("size ~ 1", table),
        lambda table: jaxreg.stepwise(table.drop(columns="hit"), "y"),
    ],
)
def test_saving(table, make, tmp_path):
    model = make(table)
    model.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    assert loaded.summary() == model.summary()
    close(loaded.predict(table), model.predict(table))
    loaded, model = (getattr(each, "model", each) for each in (loaded, model))
    close(loaded.intervals(table), model.intervals(table))
    with pytest.raises(ValueError, match="holds no rows"):
        loaded.diagnostics()


def test_anova_of_a_saved_model(table, tmp_path):
    small, large = jaxreg.ols("y ~ x", table), jaxreg.ols("y ~ x + colour", table)
    small.save(tmp_path / "small.json")
    assert jaxreg.anova(jaxreg.load(tmp_path / "small.json"), large) == jaxreg.anova(small, large)
    with pytest.raises(ValueError, match="nested"):
        jaxreg.anova(jaxreg.load(tmp_path / "small.json"), jaxreg.ols("y ~ z + colour", table))


def test_bad_input(table):
    rare = table.assign(colour=table.colour.where(table.index != 7, "pink"))
    with pytest.raises(ValueError, match="row 7 alone"):
        jaxreg.ols("y ~ colour", rare, cov="hc3")
    with pytest.raises(ValueError, match='cov must be "classical" or "hc3"'):
        jaxreg.ols("y ~ x", table, cov="hc0")
    with pytest.raises(TypeError, match="'l1_ratio'"):
        jaxreg.ols("y ~ x", table, l1_ratio=0)
    with pytest.raises(ValueError, match="one target"):
        jaxreg.ols("y + z ~ x", table)
    with pytest.raises(ValueError, match="limit without a penalty is 5,000"):
        jaxreg.ols(np.ones((3, 5001)), [1, 2, 3])
    assert not hasattr(jaxreg.fit("y ~ x", table, 0.1), "table")


def test_a_logit_that_keeps_its_factor(rng):
    X, y = simulate(rng, 6000, 30, "binomial")
    expected = sm.Logit(y, sm.add_constant(X)).fit(disp=0, tol=1e-14)
    close(jaxreg.logit(X, y).table.iloc[:, :2].T, [expected.params, expected.bse])
    X[:, 4] = y * (X[:, 4] > 2)
    with pytest.raises(jaxreg.SeparationError, match=r"\(s\) 'x4',"):
        jaxreg.logit(X, y)


def test_rounding_is_never_significant(rng):
    X = rng.normal(size=(100, 6))
    for cov in ("classical", "hc3"):
        model = jaxreg.ols(X, 1 + 2 * X[:, 0], cov=cov)
        assert model.table["p_value"].isna().all()
        assert model.diagnostics().tests["p_value"].isna().all()
    assert not jaxreg.ols(X, 1 + 2 * X[:, 0] + 1e-12 * rng.normal(size=100)).exact
    single = X[:, :2].astype(np.float32)
    assert jaxreg.ols(np.c_[single, single.sum(axis=1)], X[:, 3]).aliased == ["x2"]


def test_logit_weights_are_not_shares(table):
    with pytest.raises(ValueError, match="frequencies, but these sum to 1 "):
        jaxreg.logit("hit ~ x", table, weights=np.full(100, 0.01))
