"""The benchmark's problems: the data, the grid and the folds that everyone gets."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse
from scipy.signal import lfilter
from scipy.special import expit
from sklearn import datasets
from sklearn.preprocessing import PolynomialFeatures

Data = tuple[np.ndarray, np.ndarray]


class MissingDataError(Exception):
    """A real data set is not in the folder that JAXREG_DATA names."""


def respond(
    X: np.ndarray, rng: Generator, signals: int = 20, log_odds: float | None = None
) -> Data:
    """Draw y from some of the columns: numbers, or two classes around the given `log_odds`."""
    n, p = X.shape
    support = rng.choice(p, min(signals, p // 2), replace=False)
    signal = X[:, support] @ rng.normal(size=support.size)
    signal *= 2 / signal.std()
    if log_odds is None:
        return X, signal + rng.normal(size=n)
    return X, (rng.random(n) < expit(signal + log_odds)) * 1.0


def simulated(
    n: int, p: int, binary: bool = False, correlation: float = 0.6, signals: int = 20
) -> Data:
    """Draw AR(1) columns."""
    rng = np.random.default_rng(0)
    X = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=(n, p)))
    return respond(X, rng, signals, 0 if binary else None)


def one_factor(n: int, p: int, log_odds: float | None = None) -> Data:
    """Draw columns of which any two have a correlation of 0.9."""
    rng = np.random.default_rng(0)
    return respond(3 * rng.normal(size=(n, 1)) + rng.normal(size=(n, p)), rng, 20, log_odds)


def one_hot(n: int, log_odds: float | None = None) -> Data:
    """Draw 12 categories of 20 levels with Zipf frequencies, and keep every level's dummy."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 21)
    levels = rng.choice(20, (n, 12), p=shares / shares.sum())
    return respond(np.eye(20)[levels].reshape(n, -1), rng, 60, log_odds)


def heavy_tailed(n: int, p: int, log_odds: float | None = None) -> Data:
    """Draw columns from Student's t with two degrees of freedom."""
    rng = np.random.default_rng(0)
    return respond(rng.standard_t(2, (n, p)), rng, 20, log_odds)


def rare_class(n: int, p: int) -> Data:
    """Draw two classes, of which one has about a hundredth of the rows."""
    rng = np.random.default_rng(0)
    return respond(rng.normal(size=(n, p)), rng, 20, -6.5)


def simulate_classes(n: int, p: int, class_count: int) -> Data:
    """Draw AR(1) columns, and shift the means of 20 of them in each class."""
    X, _ = simulated(n, p)
    rng = np.random.default_rng(1)
    y = np.arange(n) % class_count
    for label in range(class_count):
        X[np.ix_(y == label, rng.choice(p, 20, replace=False))] += rng.normal(size=20)
    return X, y


def diabetes_products() -> Data:
    """Give the diabetes data all products of up to three columns."""
    X, y = datasets.load_diabetes(return_X_y=True)
    return PolynomialFeatures(3, include_bias=False).fit_transform(X), y


def odd_digits() -> Data:
    X, y = datasets.load_digits(return_X_y=True)
    return X, y % 2


def simulated_sparse(n: int, p: int, binary: bool = False, density: float = 0.001) -> Data:
    """Draw independent sparse columns, of which one in a hundred carries signal."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=density, rng=rng, data_sampler=rng.standard_normal)
    signal = X @ (rng.normal(size=p) * (rng.random(p) < 0.01))
    signal *= 2 / signal.std()
    y = (rng.random(n) < expit(signal)) * 1.0 if binary else signal + rng.normal(size=n)
    return X.tocsc(), y


def bikeshare() -> Data:
    """Hourly counts, with the hour and the month as categories."""
    unused = ["casual", "registered", "day", "season", "weekday", "atemp"]
    return real(
        "bikeshare.csv", "bikers", tidy=lambda t: t.drop(columns=unused).astype({"hr": str})
    )


def real(
    file: str, target: str, transform: Callable = np.asarray, tidy: Callable = pd.DataFrame
) -> Data:
    """Read a real data set, with text columns as dummies."""
    folder = os.environ.get("JAXREG_DATA")
    if folder is None or not Path(folder, file).exists():
        raise MissingDataError(f"{file} is not in JAXREG_DATA")
    table = tidy(pd.read_csv(Path(folder, file)))
    y = transform(table.pop(target).to_numpy())
    return pd.get_dummies(table, drop_first=True).to_numpy(float), y


@dataclass(frozen=True)
class Case:
    """One cross-validation job: 100 lambdas for each l1 ratio, and 10 folds or leave-one-out."""

    load: Callable[[], Data]
    family: str = "gaussian"
    l1_ratios: tuple[float, ...] = (1.0,)
    leave_one_out: bool = False
    nonnegative: bool = False
    relax: bool = False
    only_glmnet: bool = False  # the other peers are not run

    def arrays(self) -> dict[str, np.ndarray]:
        """Return X (n, p), y (n,), lambdas (100,) and folds (n,).

        The peers disagree on what standardizing means, so X and a gaussian y are
        standardized here, once, and everyone solves the same objective without it.
        """
        X, y = self.load()
        if sparse.issparse(X):  # centring would fill it in
            X = X[:, np.diff(X.indptr) > 0]
            X = (X / np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2)).tocsc()
        else:
            X = X[:, X.std(axis=0) > 0]
            X = (X - X.mean(axis=0)) / X.std(axis=0)
        y = (y - y.mean()) / y.std() if self.family == "gaussian" else y * 1.0
        n, p = X.shape
        if max(self.l1_ratios) == 0:
            lambdas = np.geomspace(1e3, 1e-3, 100)
        else:
            targets = y[:, None] == np.unique(y) if self.family == "multinomial" else y
            largest = (
                np.abs(X.T @ (targets - targets.mean(axis=0))).max() / n / np.median(self.l1_ratios)
            )
            lambdas = largest * np.geomspace(1, 1e-3 if n > p else 1e-2, 100)
        order = np.random.default_rng(1).permutation(n)
        if self.family.endswith("nomial"):
            order = order[np.argsort(y[order], kind="stable")]
        folds = np.empty(n)
        folds[order] = np.arange(n) % 10
        return {"X": X, "y": y, "lambdas": lambdas, "folds": folds}


CASES = {
    "tall": Case(lambda: simulated(50_000, 500)),
    "square": Case(lambda: simulated(2_000, 1_000)),
    "wide": Case(lambda: simulated(200, 20_000)),
    "small": Case(lambda: datasets.load_diabetes(return_X_y=True)),
    "tall-logistic": Case(lambda: simulated(20_000, 200, True), "binomial"),
    "wide-logistic": Case(lambda: simulated(200, 10_000, True), "binomial"),
    "ridge-loo": Case(lambda: simulated(10_000, 500), l1_ratios=(0.0,), leave_one_out=True),
    "ames": Case(lambda: real("ames.csv.gz", "Sale_Price", np.log)),
    "spam": Case(lambda: real("spam.csv.gz", "spam", lambda label: label == "spam"), "binomial"),
    "riboflavin": Case(lambda: real("riboflavin.csv.gz", "y")),
    "breast-cancer": Case(lambda: datasets.load_breast_cancer(return_X_y=True), "binomial"),
    "leukemia": Case(lambda: real("leukemia.csv.gz", "Y"), "binomial"),
    "elastic-net": Case(lambda: simulated(5_000, 300), l1_ratios=(0.1, 0.3, 0.5, 0.7, 0.9)),
    "wide-logistic-ridge": Case(lambda: simulated(200, 10_000, True), "binomial", (0.0,)),
    "correlated": Case(lambda: one_factor(1_000, 400)),
    "correlated-wide": Case(lambda: simulated(300, 5_000, correlation=0.95)),
    "correlated-logistic": Case(lambda: one_factor(3_000, 150, 0), "binomial"),
    "one-hot": Case(lambda: one_hot(10_000)),
    "one-hot-logistic": Case(lambda: one_hot(5_000, 0), "binomial"),
    "heavy-tails": Case(lambda: heavy_tailed(700, 1_500)),
    "heavy-tails-logistic": Case(lambda: heavy_tailed(4_000, 80, 0), "binomial"),
    "rare-class": Case(lambda: rare_class(15_000, 60), "binomial"),
    "dense-solution": Case(lambda: simulated(600, 700, signals=350)),
    "small-l1-ratio": Case(lambda: simulated(150, 3_000), l1_ratios=(0.05,)),
    "diabetes-products": Case(diabetes_products),
    "odd-digits": Case(odd_digits, "binomial"),
    "poisson": Case(bikeshare, "poisson", only_glmnet=True),
    "multinomial": Case(
        lambda: datasets.load_digits(return_X_y=True), "multinomial", only_glmnet=True
    ),
    "wide-multinomial": Case(
        lambda: simulate_classes(63, 2_308, 4), "multinomial", only_glmnet=True
    ),
    "nonnegative": Case(lambda: simulated(5_000, 300), nonnegative=True, only_glmnet=True),
    "relaxed": Case(lambda: simulated(2_000, 100), relax=True, only_glmnet=True),
    "sparse": Case(lambda: simulated_sparse(20_000, 50_000), only_glmnet=True),
    "sparse-logistic": Case(
        lambda: simulated_sparse(20_000, 50_000, True), "binomial", only_glmnet=True
    ),
}
DENSE_CASES = [name for name, case in CASES.items() if not case.only_glmnet]
