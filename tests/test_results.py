"""Prediction, labels, tables and printed summaries."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxreg
from tests.references import Reference


@pytest.fixture
def table(xy):
    return pd.DataFrame(xy[0], columns=["a", "b", "c"], index=np.arange(100)[::-1])


def test_columns_are_matched_by_name(table, xy):
    X, y = xy
    model = jaxreg.fit(table, y, 0.1)
    expected = X @ model.coef + model.intercept
    assert model.feature_names == ["a", "b", "c"]
    assert_allclose(model.predict(table[["c", "a", "b"]].assign(note="text")), expected)
    assert_allclose(model.predict(table.iloc[:1]), expected[:1])
    assert_allclose(model.predict(X), expected)
    assert model.predict(table.iloc[:0]).shape == (0,)
    for wrong, message in [
        (table[["a", "c"]], "missing the column.* 'b'"),
        (table[["a", "b", "b", "c"]], "duplicate columns named 'b'"),
        (table.assign(c=np.nan), r"Column 'c' .* row 0 \(index 99\)"),
        (X[:, :2], "2 columns, but the model was fitted on 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(wrong)


def test_arguments_may_name_columns(table, xy, rng):
    X, y = xy
    weights, offset = rng.uniform(1, 2, 100), rng.normal(size=100)
    full = table.assign(y=y, w=weights, o=offset, site=list("abcdefghij") * 10)
    reference = Reference(X, y, weights=weights, offset=offset, penalty_factor=[1, 0, 3])
    for factor in ({"c": 3, "b": 0}, pd.Series({"c": 3, "a": 1, "b": 0})):
        result = jaxreg.cv(
            full, "y", [0.1], weights="w", offset="o", groups="site", penalty_factor=factor
        )
        assert result.feature_names == ["a", "b", "c"]
        assert_allclose(result.predict(full), reference.eta(*reference.solve(0.1)), atol=1e-5)


def test_a_model_with_an_offset_needs_one_to_predict(xy):
    X, y = xy
    path = jaxreg.path(X, y, offset=X[:, 2])
    assert_allclose(path.predict(X, X[:, 2]), X @ path.coef.T + path.intercept + X[:, 2:])
    with pytest.raises(ValueError, match="pass offset="):
        path.predict(X)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1], [2.5, 7.0]])
@pytest.mark.parametrize("positive", [None, 0])
def test_any_two_labels(xy, labels, positive):
    X, codes = xy[0], (xy[1] > 0).astype(int)
    y, modelled = np.array(labels)[codes], labels[1 if positive is None else 0]
    positive_class = None if positive is None else modelled
    result = jaxreg.cv(
        X, pd.Series(y), [0.1, 0.01], family="binomial", positive_class=positive_class
    )
    reference = Reference(X, y == modelled, "binomial")
    probability = expit(reference.eta(*reference.solve(result.lambda_min)))
    assert result.classes.tolist() == labels
    assert_allclose(result.predict(X), probability, atol=1e-5)
    assert_array_equal(result.classify(X, threshold=0.8) == modelled, probability > 0.8)
    assert_array_equal(result.path.classify(X)[:, result.index_min], result.best.classify(X))
    for each in (result, result.path, result.best):
        assert f"probability of class {modelled!r}" in str(each)


def test_a_gaussian_model_does_not_classify(xy):
    with pytest.raises(ValueError, match="classify needs"):
        jaxreg.fit(*xy, 0.1).classify(xy[0])


def test_paths_hold_models(table, xy):
    path = jaxreg.path(table, xy[1])
    assert (path.coef.shape, path.kkt.shape, len(list(path))) == ((100, 3), (100,), 100)
    assert_array_equal(path.n_nonzero, (path.coef != 0).sum(axis=1))
    assert_allclose(path[-1].predict(table), path.predict(table)[:, -1])
    assert_array_equal(path.to_frame().loc[path.lambdas[30]], path[30].to_frame()["coef"])
    assert path[30].to_frame().index.tolist() == ["Intercept", "a", "b", "c"]


def test_summaries_are_short_and_name_the_survivors(table, xy, rng):
    text = str(jaxreg.fit(table, xy[1], 0.5))
    assert [line.split()[0] for line in text.splitlines()[4:]] == ["Intercept", "a", "b"]
    result = jaxreg.cv(rng.normal(size=(20, 100)), rng.normal(size=20), l1_ratio=0)
    assert f"{result.lambda_min:.4g}" in repr(result)
    assert all(len(repr(each).splitlines()) < 30 for each in (result, result.path, result.best))


def test_dtype_sets_the_type_of_the_answer(xy):
    X, y = (part.astype(np.float32) for part in xy)
    double, single = jaxreg.fit(X, y, 0.1), jaxreg.fit(X, y, 0.1, dtype="float32")
    assert double.coef.dtype == double.predict(X).dtype == np.float64
    assert single.coef.dtype == single.predict(X).dtype == np.float32
    assert_allclose(single.coef, double.coef, rtol=1e-6)


def test_results_pickle(xy):
    result = jaxreg.cv(*xy)
    assert_array_equal(pickle.loads(pickle.dumps(result)).predict(xy[0]), result.predict(xy[0]))


def test_a_series_of_penalty_factors_is_matched_to_numbered_columns(xy):
    factor = pd.Series([np.inf, 1, 1], index=[1, 2, 0])
    model = jaxreg.fit(pd.DataFrame(xy[0]), xy[1], 0.5, penalty_factor=factor)
    assert np.flatnonzero(model.coef).tolist() == [0]
