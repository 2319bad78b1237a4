"""A formula computes what it says, or is refused."""

import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import jaxreg
from jaxreg.data.formulas import parse_formula

TIED_COLUMNS = {
    "minimum": np.r_[np.ones(50), np.linspace(1.1, 10, 100)],
    "maximum": np.r_[np.linspace(1, 9.9, 100), np.full(50, 10.0)],
    "both": np.r_[np.ones(200), np.linspace(1.1, 9.9, 30), np.full(200, 10.0)],
}


def save_modified(model, path, modify_factor):
    """Save `model` after applying `modify_factor` to the record of its first factor."""
    model.save(path)
    document = json.loads(path.read_text())
    modify_factor(document["schema"]["coding"]["factors"][0])
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("tie", TIED_COLUMNS)
@pytest.mark.parametrize(
    "arguments", ["df=6", "df=5, degree=1", "df=9, lower_bound=3, upper_bound=8"]
)
def test_spline_reproduces_a_line_across_a_tied_boundary(tie, arguments):
    x, new_x = TIED_COLUMNS[tie], np.array([0, 0.999, 1, 5, 10, 10.001, 11])
    model = jaxreg.ols(f"y ~ bs(x, {arguments})", {"x": x, "y": 100 + 20 * x})
    assert_allclose(model.predict({"x": new_x}), 100 + 20 * new_x, rtol=1e-6)


def test_explicit_knots_are_sorted():
    x = np.linspace(0, 10, 60)
    basis = BSpline(np.r_[[0] * 4, 3, 7, [10] * 4], np.eye(6), 3)(x)
    y = basis @ [1, -2, 4, 0, 3, 1]
    model = jaxreg.ols("y ~ bs(x, knots=[7, 3])", {"x": x, "y": y})
    assert_allclose(model.predict({"x": x}), y, atol=1e-9)


def test_poly_is_orthonormal(table):
    basis = formulaic.model_matrix("poly(x, 3)", table)
    expected = np.linalg.lstsq(basis, table["y"])[0][1:]
    assert_allclose(jaxreg.ols("y ~ poly(x, 3)", table).coef, expected, rtol=1e-8)


@pytest.mark.parametrize(
    "left_side",
    ["y - x", "y - 1", "-y", "y ** 2", "y ^ 2", "y * y", "y / x", "y + y", "y + 1", "(y - x)", "."],
)
def test_arithmetic_on_the_left_side_is_refused(table, left_side):
    with pytest.raises(ValueError, match=r"left side .* inside I\(\)"):
        jaxreg.ols(f"{left_side} ~ colour", table)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("bs(count, knots=[0, 2])", "strictly between the bounds 0 and 3; got 0"),
        ("bs(count, knots=[9])", "strictly between the bounds 0 and 3; got 9"),
        ("poly(count, 4)", "degree=4 .* distinct values, which is 4"),
        ("I(count & 1)", "count & 1 is logical.* got 2"),
        ("I(flag | count)", "is logical.* got 2"),
        ("I(~count)", "is logical.* got 2"),
        ("x + x**2", r"write I\(x \*\* 2\)"),
        ("log(count + 1)^3", "no effect on the single term"),
        ("(x + count)**0.5", "positive integer"),
    ],
)
def test_term_that_would_compute_something_else_is_refused(table, term, message):
    with pytest.raises(ValueError, match=message):
        jaxreg.ols(f"y ~ {term}", table.assign(count=np.arange(len(table)) % 4))


def test_logical_operators_take_zero_and_one_only(tmp_path):
    a, b = np.resize([0, 1], 8), np.resize([0, 0, 1, 1], 8)
    model = jaxreg.ols("y ~ I(a & ~b)", {"a": a, "b": b, "y": 5.0 * a * (1 - b)})
    assert_allclose(model.coef, [5])
    model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="got 2"):
        jaxreg.load(tmp_path / "model.json").predict({"a": [2], "b": [0]})
    old_path = save_modified(model, tmp_path / "old.json", lambda each: each.pop("strict_logic"))
    assert_allclose(jaxreg.load(old_path).predict({"a": [2], "b": [0]}), [5])


def test_backticks_do_not_change_the_rest_of_an_expression():
    kind, first, second = np.resize(["cat", "dog", "dog"], 12), np.arange(12), np.arange(12) ** 2
    table = {"a": kind, "p q": first, "p q r": second, "y": 3 * (kind == "cat") + second + first}
    model = jaxreg.ols("y ~ I(`a`=='cat') + I(`p q r`+`p q`)", table)
    assert model.feature_names == ["I(`a` == 'cat')", "I(`p q r` + `p q`)"]
    assert_allclose(model.coef, [3, 1])


@pytest.mark.parametrize(
    ("key", "indices"),
    [
        ("I(x**2)", [0]),
        ("{x**2}", None),
        ("poly(x,2)", [1, 2]),
        ("poly( x,2 )[2]", [2]),
        ("x : size", [3, 4]),
        ("size:x", [3, 4]),
        ("x + size", None),
        ("I(x**", None),
    ],
)
def test_penalty_factor_keys_may_have_any_spacing(table, key, indices):
    formula = "y ~ I(x**2) + poly(x,2) + x:size"
    if indices is None:
        with pytest.raises(ValueError, match="no such column"):
            jaxreg.fit(formula, table, 0.1, penalty_factor={key: 9})
        return
    actual, expected = (
        jaxreg.fit(formula, table, 0.1, l1_ratio=0, penalty_factor=factor).coef
        for factor in ({key: 9}, np.where(np.isin(range(5), indices), 9, 1))
    )
    assert_allclose(actual, expected)


def test_two_spellings_of_one_term_are_refused(table):
    with pytest.raises(ValueError, match="twice"):
        jaxreg.fit("y ~ I(x**2)", table, 0.1, penalty_factor={"I(x**2)": 1, "I(x ** 2)": 2})


@pytest.mark.parametrize(
    "right_side", [".**3", ".^999999999", "(.):(.):(.)", "*".join(f"x{j}" for j in range(25))]
)
def test_too_many_terms_are_refused_before_expansion(right_side, monkeypatch):
    monkeypatch.delattr("formulaic.parser.types.Term.__mul__")
    table = pd.DataFrame(np.eye(10, 300)).add_prefix("x").assign(y=range(10))
    with pytest.raises(ValueError, match="more than 200,000 terms"):
        jaxreg.cv(f"y ~ {right_side}", table)


@pytest.mark.parametrize(
    "right_side",
    [
        "(a + b + c:d)**3 - a:b",
        ".^2",
        "a / (b + c) * d",
        "(c + a)**5 - 1",
        "b %in% a",
        "0 + a + 0",
    ],
)
def test_terms_equal_those_of_formulaic(right_side):
    context = {"__formulaic_variables_available__": [*"abcd"]}
    expected = formulaic.Formula(f"y ~ {right_side}", _context=context).rhs
    terms = parse_formula(f"y ~ {right_side}", [*"abcdy"]).terms
    actual = [":".join(source.text for source in term) for term in terms]
    assert actual == [str(term) for term in expected if term.degree]


def test_high_power_of_few_columns_is_expanded():
    assert len(parse_formula("y ~ .**9", [*"abcdefghiy"]).terms) == 2**9 - 1


@pytest.mark.parametrize(
    ("term", "keys"),
    [
        ("scale(x)", ["center", "scale"]),
        ("scale(x, center=False)", ["scale"]),
        ("standardize(x, rescale=False)", ["center"]),
        ("center(x)", ["center"]),
        ("poly(x, 2)", ["alpha", "norms2"]),
        ("bs(x, df=5)", ["knots", "lower_bound", "upper_bound"]),
        ("cr(x, df=4, constraints='center')", ["knots", "constraints"]),
        ("cc(x, df=4)", ["knots", "cyclic"]),
    ],
)
def test_saved_model_with_incomplete_transform_state_is_refused(table, tmp_path, term, keys):
    model = jaxreg.ols(f"y ~ {term}", table)
    for key in keys:
        for modify_factor in (
            lambda factor, key=key: factor["states"][0].pop(key),
            lambda factor, key=key: factor["states"][0].update({key: None}),
            lambda factor: factor.update(states=[{"raw": True}]),
        ):
            with pytest.raises(ValueError, match=f"damaged: the state of .* lacks .*{key}"):
                jaxreg.load(save_modified(model, tmp_path / "model.json", modify_factor))
