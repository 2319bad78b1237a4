"""`stepwise`, against a loop over statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import jaxreg

TERMS = ["x", "a", "b", "mix", "colour", "size", "noise", "x:colour", "a:b"]


@pytest.fixture
def table(table, rng):
    """`mix` stands in for a + b, so it enters first and leaves later."""
    a, b, noise = rng.normal(size=(3, 100))
    y = table.y + 2 * (a + b) + table.x * (table.colour == "blue")
    table = table.assign(a=a, b=b, noise=noise, mix=a + b + rng.normal(size=100) / 2, y=y)
    return table.assign(hit=1 * (y + 3 * rng.logistic(size=100) > 1), w=rng.integers(1, 4, 100))


def search(table, family, direction, criterion, constant="1"):
    """Return the moves, and the last fit."""

    def fit(terms):
        right = " + ".join([constant, *(term for term in TERMS if term in terms)])
        if family == "gaussian":
            return smf.wls(f"y ~ {right}", table, weights=table.w).fit()
        return smf.logit(f"hit ~ {right}", table.loc[table.index.repeat(table.w)]).fit(disp=0)

    def p_value(small, large):
        if family == "gaussian":
            return large.compare_f_test(small)[1]
        return stats.chi2.sf(2 * (large.llf - small.llf), large.df_model - small.df_model)

    def allowed(terms):
        return all(set(term.split(":")) <= terms for term in terms)

    chosen, moves = set(TERMS * (direction == "backward")), []
    while True:
        now = fit(chosen)
        terms = [t for t in TERMS if direction != ("forward" if t in chosen else "backward")]
        fits = {term: fit(chosen ^ {term}) for term in terms if allowed(chosen ^ {term})}
        if criterion == "f":
            gains = {t: 1 + p for t in fits if t in chosen and (p := p_value(fits[t], now)) > 0.1}
            gains = gains or {
                t: -np.log(20 * p_value(now, fits[t])) for t in fits if t not in chosen
            }
        else:
            gains = {t: getattr(now, criterion) - getattr(fits[t], criterion) for t in fits}
        if max(gains.values(), default=0) <= 0:
            return moves, now
        term = max(gains, key=gains.get)
        chosen ^= {term}
        moves.append(("add" if term in chosen else "drop", term, fits[term].aic, fits[term].bic))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
@pytest.mark.parametrize("criterion", ["aic", "bic", "f"])
def test_every_step(table, family, direction, criterion):
    formula = ("y ~ " if family == "gaussian" else "hit ~ ") + " + ".join(TERMS)
    result = jaxreg.stepwise(formula, table, family, direction, criterion, weights="w")
    moves, last = search(table, family, direction, criterion)
    history = result.history[1:]
    assert history[["action", "term"]].to_numpy().tolist() == [list(move[:2]) for move in moves]
    assert_allclose(history[["aic", "bic"]], [move[2:] for move in moves], rtol=1e-9)
    assert_allclose(result.predict(table), last.predict(table), rtol=1e-6)
    assert_allclose(np.sort(result.model.table["std_err"]), np.sort(last.bse), rtol=1e-6)
    assert "optimistic" in result.summary()
    assert "optimistic" in result.model.summary()


def test_a_term_leaves_again(table):
    table = table.assign(
        y=table.y + 3 * (table.a + table.b), mix=table.a + table.b + table.noise / 2
    )
    result = jaxreg.stepwise("y ~ x + colour + a + b + mix", table, criterion="bic")
    assert result.history.query("term == 'mix'")["action"].tolist() == ["add", "drop"]
    assert result.history.set_index("term")["df"]["colour"] == 2
    assert "mix" not in result.model.inputs


@pytest.mark.parametrize("direction", ["forward", "backward", "both"])
@pytest.mark.parametrize(("family", "y"), [("gaussian", "y"), ("binomial", "hit")])
def test_aliased_terms_change_nothing(table, direction, family, y):
    X = table[["x", "a", "b", "colour", "noise"]]
    expected = jaxreg.stepwise(X, table[y], family, direction)
    padded = X.assign(twin=X.a + 2, flat=0.1, again=X.colour.str.upper())
    found = jaxreg.stepwise(padded, table[y], family, direction)
    assert found.selected == expected.selected
    assert_allclose(found.history["aic"].iloc[-1], expected.model.aic)


def test_a_category_that_overlaps_another(table):
    table = table.assign(warm=np.where(table.colour == "red", "warm", table["size"]))
    result = jaxreg.stepwise("y ~ a + b + colour + warm", table, direction="backward", keep="warm")
    formulas = ("y ~ a + b + I(colour == 'green') + warm", "y ~ a + b + warm")
    assert_allclose(result.history["aic"], [smf.ols(f, table).fit().aic for f in formulas])
    assert result.history["df"].tolist() == [0, 1]


def test_without_an_intercept_any_category_can_be_first(table):
    table = table.assign(y=table.noise + 5 + 2 * (table["size"] == "small"))
    result = jaxreg.stepwise("y ~ 0 + colour + size", table, "gaussian", "backward", "bic")
    assert result.selected == ["size"]
    assert_allclose(result.model.bic, smf.ols("y ~ size", table).fit().bic)


def test_arrays_and_an_empty_model(xy, rng):
    X, y = xy
    result = jaxreg.stepwise(X[:, ::-1], y, criterion="bic")
    assert (result.selected, result.feature_names) == ([1, 2], ["x1", "x2"])
    assert_allclose(result.predict(X[:, ::-1]), result.model.predict(X[:, [1, 0]]))
    assert jaxreg.stepwise(X, y, criterion="bic", keep=[2]).selected == [0, 1, 2]
    empty = jaxreg.stepwise(X[:, 2:], y, criterion="bic")
    assert empty.selected == []
    assert_allclose(empty.predict(X[:, 2:]), y.mean())
    assert jaxreg.stepwise(X, X[:, 0] - X[:, 1]).selected == [0, 1]  # an exact fit ends the search


def test_more_columns_than_rows(rng):
    X = rng.normal(size=(20, 30))
    y = 5 * X[:, 17] + rng.normal(size=20)
    assert jaxreg.stepwise(X, y, criterion="f", p_enter=1e-3).selected == [17]
    assert jaxreg.stepwise(X, y).model.df_resid >= 1
    with pytest.raises(ValueError, match='direction="forward"'):
        jaxreg.stepwise(X, y, direction="backward")


def test_separation(table):
    for direction in ("both", "backward"):
        with pytest.raises(jaxreg.SeparationError, match="'x'"):
            jaxreg.stepwise(table[["a", "x"]], table.x > 0, "binomial", direction)
    # One row's own dummy separates it, but gains too little to be chosen.
    rare = table[["a", "b"]].assign(rare=table.index == (table.a + table.b)[table.hit > 0].idxmax())
    assert jaxreg.stepwise(rare, table.hit, "binomial").selected == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "up"}, "direction must be"),
        ({"criterion": "cp"}, "criterion must be"),
        ({"family": "poisson"}, "family must be"),
        ({"keep": ["nope"]}, "keep names 'nope'"),
        ({"p_enter": 0.2}, "p_enter must not be above"),
    ],
)
def test_bad_settings(xy, options, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.stepwise(*xy, **options)


@pytest.mark.parametrize("seed", range(10, 14))
def test_ill_conditioned_terms_really_leave(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1990, 2021, 100)
    y = np.sin((x - 1990) / 31 * 5) + 0.1 * rng.normal(size=100)
    X = x[:, None] ** np.arange(1, 6)
    result = jaxreg.stepwise(X, y, direction="backward")
    assert_allclose(result.history["aic"].iloc[-1], result.model.aic, atol=0.01)
    assert jaxreg.anova(jaxreg.ols(X[:, :4], y), jaxreg.ols(X, y)).df == 1


def test_kept_terms_go_by_name(table):
    numbered = table[["noise", "a", "b"]].set_axis([2, 1, 0], axis=1)
    assert jaxreg.stepwise(numbered, table.a + table.x, criterion="bic", keep=[0]).selected == [
        "1",
        "0",
    ]
    assert "C(w)" in jaxreg.stepwise("y ~ a + C(w)", table, keep=["w"]).selected
