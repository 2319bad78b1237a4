"""Formulas: their columns, their frozen state, and what they refuse."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import jaxreg
from tests.references import Reference


def dummies(column):
    return 1.0 * (column.to_numpy()[:, None] == np.array(sorted(set(column)), object))


def test_terms_and_their_names(table):
    table = table.rename(columns={"flag": "is it?"})
    formula = "log(y + 10) ~ x + C(colour) + x:size + colour:size + I(x**2 - 2*`is it?`) + {x > 0}"
    model = jaxreg.fit(formula, table, 0.05, l1_ratio=0, penalty_factor={"colour": 2, "x:size": 3})
    x, colour, size = table[["x"]].to_numpy(), dummies(table["colour"]), dummies(table["size"])
    square = x**2 - 2 * table[["is it?"]].to_numpy()
    X = np.hstack([x, colour, square, x > 0, x * size, colour * size[:, :1], colour * size[:, 1:]])
    factor = [1, 2, 2, 2, 1, 1, 3, 3, *[1] * 6]
    coef, intercept = Reference(
        X, np.log(table["y"] + 10), l1_ratio=0, penalty_factor=factor
    ).solve(0.05)
    assert_allclose(model.coef, coef, atol=1e-9)
    assert_allclose(model.predict(table.drop(columns="y")), X @ coef + intercept)
    assert model.feature_names[1] == "C(colour)[blue]"
    assert model.feature_names[6:10] == [
        "x:size[large]",
        "x:size[small]",
        "colour[blue]:size[large]",
        "colour[green]:size[large]",
    ]
    assert "Response log(y + 10)" in str(model)


@pytest.mark.parametrize(
    ("contrast", "matrix", "first"),
    [
        ("contr.treatment('green')", [[1, 0], [0, 0], [0, 1]], "T.blue"),
        ("Treatment(reference='red')", [[1, 0], [0, 1], [0, 0]], "T.blue"),
        ("contr.sum", [[1, 0], [0, 1], [-1, -1]], "S.blue"),
        ("contrasts=Sum()", [[1, 0], [0, 1], [-1, -1]], "S.blue"),
        ("[[-1], [0], [2]]", [[-1], [0], [2]], "1"),
    ],
)
def test_a_named_contrast_is_obeyed(table, contrast, matrix, first):
    model = jaxreg.fit(f"y ~ x * C(colour, {contrast})", table, 0.1, l1_ratio=0)
    x, coded = table[["x"]].to_numpy(), dummies(table["colour"]) @ matrix
    expected = Reference(np.hstack([x, coded, x * coded]), table["y"], l1_ratio=0).solve(0.1)[0]
    assert_allclose(model.coef, expected, atol=1e-9)
    assert model.feature_names[1].endswith(f"[{first}]")


def test_polynomials_and_splines_span_what_they_should(table):
    x, y, new = table["x"].to_numpy(), table["y"], np.array([-9.0, 0.2, 1.0])
    knots = np.r_[[x.min()] * 4, np.quantile(x, [1 / 3, 2 / 3]), [x.max()] * 4]
    natural = CubicSpline(np.quantile(x, np.linspace(0, 1, 4)), np.eye(4), bc_type="natural")
    for term, basis, rows in [
        ("poly(x, 3)", lambda at: np.vander(at, 4), new),
        ("poly(x, degree=3, raw=True)", lambda at: np.vander(at, 4), new),
        ("bs(x, df=5)", BSpline(knots, np.eye(6), 3), new),
        ("cr(x, df=4)", natural, new[1:]),
    ]:
        expected = basis(rows) @ np.linalg.lstsq(basis(x), y)[0]
        assert_allclose(
            jaxreg.fit(f"y ~ {term}", table, 0).predict({"x": rows}), expected, rtol=1e-7
        )


def test_stateful_transforms_are_frozen(table):
    formula = "scale(y) ~ scale(x):colour + poly(center(x), 2) + bs(x, df=4)"
    formula += " + cr(exp(x), df=3, constraints='center') + C(x > 0)"
    model = pickle.loads(pickle.dumps(jaxreg.fit(formula, table, 0.01, l1_ratio=0)))
    one_by_one = [model.predict(table.iloc[[row]])[0] for row in range(5)]
    assert_allclose(one_by_one, model.predict(table)[:5], rtol=1e-12)


def test_the_dot_the_intercept_many_responses_and_classes(table):
    weighted = table.assign(w=1)
    assert jaxreg.fit("y ~ . - colour", weighted, 0.1, weights="w").feature_names == [
        "x",
        "size[small]",
        "flag",
    ]
    model = jaxreg.fit("y ~ size - 1", table, 0)
    assert model.intercept == 0
    assert_allclose(model.coef, table.groupby("size")["y"].mean())
    assert jaxreg.fit("y + exp(x) ~ .", table, 0.1).target_names == ["y", "exp(x)"]
    model = jaxreg.fit("I(colour == 'red') ~ y", table, 0.01, family="binomial")
    assert np.mean(model.classify(table) == (table["colour"] == "red")) > 0.7
    model = jaxreg.fit("y ~ C(size, levels=['small', 'large', 'huge'])", table, 0.01)
    assert model.predict({"size": ["huge"]}) == model.intercept


def test_prediction_drops_no_row_and_takes_no_new_level(table):
    model = jaxreg.fit("y ~ np.where(x > 0, x, 0) + C(colour)", table, 0.1)
    with pytest.raises(ValueError, match=r"Column 'x' .* missing value .* row 4"):
        model.predict(table.assign(x=table["x"].mask(table.index == 4)))
    with pytest.raises(ValueError, match=r"C\(colour\) has the level.* 'pink'"):
        model.predict(table.assign(colour="pink"))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ colur", r"missing .* 'colur'.* nearest .* 'colour'"),
        ("y ~ I(x * formula)", "missing .* 'formula'"),  # the caller's variables are not seen
        ("y ~ log(x)", r"log\(x\) has a missing value"),
        ("log(y - y) ~ x", "infinite"),
        ("y ~ log(colour)", "Column 'colour' must be numeric"),
        ("y ~ I(x - x.mean())", r"uses x.mean\(\), which formulas do not support"),
        ("y ~ np.cumsum(x)", "do not support"),
        ("y ~ lag(x)", "do not support"),
        ("y ~ np.log(x, y)", "do not support"),
        ("y ~ I(x[::-1])", "do not support"),
        ("y ~ scale(x, _state={})", "do not support"),
        ("y ~ poly(x, 10**9)", "at most 200 columns"),
        ("y ~ I(9**9**9)", "one value for each row"),
        ("y ~ C(colour, contr.treatment('pink'))", "does not suit"),
        ("y ~ 2:x", "bare number"),
        ("y ~ . - X", "missing .* 'X'"),
        ("y ~ x + y", "among its predictors"),
        ("y ~ I(flag == 'True')", "compares text with a number"),
        ("y ~ 1", "no predictors"),
        ("x + colour", "response ~ terms"),
        ("y ~ x | colour", "response ~ terms"),
        ("y ~ x +", "cannot be read"),
        ("y ~ log(x", "cannot be read"),
        ("poly(y, 2) ~ x", "cannot be a response"),
    ],
)
def test_a_fault_in_a_formula_is_named(table, formula, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.fit(formula, table, 0.1)


def test_a_formula_needs_a_table(xy):
    with pytest.raises(ValueError, match="needs a table"):
        jaxreg.cv("y ~ x", xy[0])


def test_everyday_terms_and_names_survive_saving(table, tmp_path):
    x, micrograms = table["x"].to_numpy(), "\N{MICRO SIGN}g"
    table = table.assign(
        **{"Sepal.Length": x + 9, micrograms: x + 5, "far": np.where(x > 1, np.inf, 1.0)}
    )
    terms = f"np.clip(x, None, 0) + np.round(x, 1) + log(Sepal.Length) + sqrt({micrograms})"
    terms += " + np.where(x > 0, 'hi', 'lo') + poly(x, 2, raw=True) + C(far)"
    jaxreg.fit(f"y ~ {terms}", table, 0.1, l1_ratio=0).save(tmp_path / "model.json")
    X = np.c_[np.minimum(x, 0), x.round(1), np.log(x + 9), np.sqrt(x + 5), x <= 0, x, x**2, x > 1]
    reference = Reference(X, table["y"], l1_ratio=0)
    assert_allclose(
        jaxreg.load(tmp_path / "model.json").predict(table), reference.eta(*reference.solve(0.1))
    )
