"""Bad input gets a ValueError that names the cause, before any solve."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.model_selection import KFold

import jaxreg
from tests.references import TEN_FOLDS

ROWS = np.arange(100)
X = np.random.default_rng(0).normal(size=(100, 3))
TABLE = pd.DataFrame(X, columns=["a", "b", "c"])
CLASSES = {"y": ROWS % 2, "family": "binomial"}


def spoilt(values, place, value):
    values = np.array(values, float if isinstance(value, float) else object)
    values[place] = value
    return values


@pytest.fixture(autouse=True)
def no_solving(monkeypatch):
    monkeypatch.setattr("jaxreg.models.job.prepare_data", lambda *_: pytest.fail("a solve began"))


BAD_DATA = [
    ({"X": spoilt(X, (slice(7, 9), 1), np.nan)}, "Column 1 of X .* missing .* row 7"),
    ({"X": spoilt(X, (7, 1), -np.inf)}, "Column 1 of X .* infinite .* row 7"),
    ({"X": TABLE.assign(b=spoilt(X[:, 0], 7, np.nan))}, "Column 'b' .* row 7"),
    ({"X": TABLE.assign(b=pd.array([1, None] * 50, "Int64"))}, "Column 'b' .* row 1"),
    ({"X": np.ma.masked_greater(X, X.max() - 1e-9)}, "missing value"),
    ({"X": spoilt(X, (7, 1), None)}, "Column 1 .* row 7"),
    ({"X": TABLE.assign(b=(ROWS % 20).astype(str))}, "Column 'b' of X holds numbers as text"),
    ({"X": TABLE.assign(b=pd.Timestamp(2020, 1, 1))}, "Column 'b' of X holds dates"),
    ({"missing": "fill"}, "missing must be"),
    ({"X": TABLE.set_axis(["a", "b", "a"], axis=1)}, "duplicate columns named 'a'"),
    ({"X": X + 1j}, "X must be numeric"),
    ({"X": X[:, 0]}, "two dimensions"),
    ({"X": [[1, 2], [3]]}, "rectangular"),
    ({"X": X[:0], "y": []}, "no rows"),
    ({"X": X[:, :0]}, "no columns"),
    ({"X": scipy.sparse.csr_array(X * 1j)}, "numeric"),
    ({"y": spoilt(ROWS, 3, np.nan)}, "y has a missing .* row 3"),
    ({"y": ROWS[:99]}, "X has 100 rows but y has 99"),
    ({"y": X[:, :, None]}, "y must have one value per row"),
    ({"y": X[:99]}, "X has 100 rows but y has 99"),
    ({"y": X[:, :0]}, "y has no columns"),
    ({"y": TABLE.assign(b=spoilt(X[:, 0], 7, np.nan))}, "Column 'b' of y .* row 7"),
    ({"y": X > 0, "family": "binomial"}, "many targets need"),
    ({"y": ["yes", "no"] * 50}, "binomial"),
    ({"y": ROWS * 1e200}, "Rescale y"),
    ({"y": "target"}, "'target' is not a column"),
    ({"X": TABLE, "y": pd.Series(ROWS)[::-1]}, "indexes of X and y differ"),
    ({"y": pd.Series(ROWS), "weights": pd.Series(ROWS)[::-1]}, "indexes of .* differ"),
    ({"weights": spoilt(ROWS, 3, np.inf)}, "weights has an infinite .* row 3"),
    ({"weights": spoilt(ROWS, 3, -1.0)}, "weights must not be negative, but row 3"),
    ({"weights": 0 * ROWS}, "all zero"),
    ({"offset": spoilt(ROWS, 3, np.nan)}, "offset has a missing .* row 3"),
    ({"offset": ROWS[:5]}, "offset has 5"),
    ({"penalty_factor": [1, 1]}, "each of the 3 columns"),
    ({"penalty_factor": [1, -1, 1]}, "must not be negative or NaN, but 'x1'"),
    ({"penalty_factor": [1, np.nan, 1]}, "must not be negative or NaN"),
    ({"X": TABLE, "penalty_factor": {"z": 0}}, "names 'z'"),
    ({"family": "gamma"}, "family must be one of"),
    ({"positive_class": 1}, "positive_class goes with"),
    ({**CLASSES, "positive_class": "yes"}, "'yes' is not one of the labels"),
    ({**CLASSES, "y": 0 * ROWS}, "only one class"),
    ({**CLASSES, "weights": ROWS % 2}, "only one class among"),
    ({**CLASSES, "y": ROWS % 3}, "needs two classes, but y has 3"),
    ({**CLASSES, "y": ["a", np.nan] * 50}, "y has a missing .* row 1"),
    ({**CLASSES, "y": ["a", 1] * 50}, "mixes labels"),
    ({"l1_ratio": 1.5}, "l1_ratio must be between 0 and 1"),
    ({"l1_ratio": np.nan}, "l1_ratio must be between 0 and 1"),
    ({"tol": -1}, "tol must be"),
    ({"max_iter": 0}, "max_iter must be"),
    ({"dtype": int}, "dtype must be"),
    ({"standardize": "no"}, "standardize must be True or False"),
]
BAD_GRIDS = [
    ({"lambdas": 0}, "number of lambdas"),
    ({"lambdas": 10**9}, "number of lambdas"),
    ({"lambdas": []}, "number of lambdas"),
    ({"lambdas": 0.1}, "count or a list"),
    ({"lambdas": [1, -1]}, "lambdas must be finite and not negative"),
    ({"lambda_min_ratio": 0}, "above 0 and below 1"),
    ({"lambdas": [1.0], "lambda_min_ratio": 0.1}, "cannot go with"),
]
BAD_FOLDS = [
    ({"folds": 1}, "at least 2"),
    ({"folds": 101}, r"more folds \(101\) than rows \(100\)"),
    ({"folds": 2.5}, "folds must be a count"),
    ({"folds": "all"}, "folds must be a count"),
    ({"folds": TEN_FOLDS[:50]}, "folds has 50"),
    ({"folds": 0 * ROWS}, "only one fold id"),
    ({"folds": spoilt(TEN_FOLDS, 3, np.nan)}, "folds has a missing"),
    ({"folds": []}, "empty"),
    ({"folds": [(ROWS[:60], ROWS[50:])]}, "fold 0 the training and test rows overlap"),
    ({"folds": [(ROWS[:60], [100])]}, "out of range"),
    ({"folds": [(ROWS[:60], [70.5])]}, "integer row positions"),
    ({"folds": [(ROWS[:60], [])]}, "no weight on the held-out rows of fold 0"),
    ({"folds": TEN_FOLDS, "weights": TEN_FOLDS != 4}, "no weight on the held-out rows of fold 4"),
    ({"groups": ROWS % 4}, r"more folds \(10\) than groups"),
    ({"groups": ROWS, "folds": TEN_FOLDS}, "groups would go unused"),
    ({"groups": ROWS, "folds": "loo"}, "groups would go unused"),
    ({"groups": ROWS, "folds": KFold()}, "groups would go unused"),
    ({**CLASSES, "y": ROWS == 5, "folds": "loo"}, "without row 5 hold only one class"),
    ({**CLASSES, "y": ROWS < 5, "metric": "auc"}, "auc is undefined in fold"),
    ({"folds": 100, "metric": "r2"}, "r2 is undefined in fold 0"),
    ({"metric": "auc"}, "needs classes"),
    ({"metric": "f1"}, "metric must be one of"),
    ({"l1_ratio": []}, "l1_ratio must be a number or a list"),
    ({"seed": -1}, "seed must be"),
]


def assert_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(**{"X": X, "y": X[:, 0], **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *BAD_DATA,
        ({"lam": -1}, "lam must be finite and not negative"),
        ({"lam": np.inf}, "lam must be finite"),
        ({"lam": 1e308}, "lam must be between 0 and 1e"),
        ({"lam": None}, "lam is None"),
        ({"lam": [1, 2]}, "lam must be a single number"),
        ({"l1_ratio": [0, 1]}, "l1_ratio must be a single number"),
    ],
)
def test_fit(arguments, message):
    assert_refused(jaxreg.fit, {"lam": 0.1, **arguments}, message)


@pytest.mark.parametrize(("arguments", "message"), BAD_DATA + BAD_GRIDS)
def test_path(arguments, message):
    assert_refused(jaxreg.path, arguments, message)


@pytest.mark.parametrize(("arguments", "message"), BAD_DATA + BAD_GRIDS + BAD_FOLDS)
def test_cv(arguments, message):
    assert_refused(jaxreg.cv, arguments, message)


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="Unknown keyword 'alpha'"):
        jaxreg.cv(X, X[:, 0], alpha=1)
