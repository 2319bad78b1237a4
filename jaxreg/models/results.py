"""`Model` and `Path`, the results of `fit` and `path`."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas
lazy from matplotlib.axes import Axes

from jaxreg.models import summaries
from jaxreg.models.base import Predictor
from jaxreg.models.schema import Schema
from jaxreg.models.storage import stored
from jaxreg.models.summaries import Summary
from jaxreg.plots.coefficients import plot_coefficients
from jaxreg.plots.paths import plot_path


def _plain(values: Any) -> Any:
    """Return one value as a Python number, and one for each target as they are."""
    return values if np.ndim(values) else np.asarray(values).item()


def columns_in_use(schema: Schema, coef: np.ndarray) -> np.ndarray:
    """Count the columns that have a coefficient, in any class."""
    return np.count_nonzero(coef.any(axis=-2) if schema.family.is_multiclass else coef, axis=-1)


def at_lambda(values: np.ndarray, index: Any, many: bool) -> Any:
    """Copy from `values` (L, ...) or, for `many` targets, (T, L, ...) at an index or one each."""
    return values[np.arange(len(values)), index] if many else values[index].copy()


@stored(
    coef="float TCp",
    intercept="float TC",
    lam="float T",
    l1_ratio="ratio",
    converged="bool T",
    kkt="float T",
    gamma="optional float",
)
@dataclass(frozen=True, eq=False, repr=False)
class Model(Predictor):
    """A fit at one lambda. With many targets, all but a common `l1_ratio` gain a leading T axis.

    Attributes
    ----------
    coef : ndarray, shape (p,), or (classes, p) for a multinomial
        In the data's own units. Zeros are exact.
    intercept : float, or for a multinomial (classes,) that sum to 0
    lam, l1_ratio : float
    converged : bool
        Whether `kkt` is within `tol`, or at the rounding floor.
    kkt : float
        The largest violation of the optimality conditions, free of units.
    gamma : float or None
        In a relaxed fit, the share of the penalized coefficients; the rest is their refit.
    """

    coef: np.ndarray
    intercept: Any
    lam: Any
    l1_ratio: Any
    converged: Any
    kkt: Any
    gamma: float | None = None

    @property
    def n_nonzero(self) -> Any:
        """The number of columns in use."""
        return _plain(columns_in_use(self.schema, self.coef))

    def _parameters(self) -> tuple[np.ndarray, Any]:
        return self.coef, self.intercept

    def to_frame(self) -> pandas.DataFrame:
        """Return the column `coef`, or one for each class, by name with "Intercept" first."""
        if self.target_names:
            return self._each_target()
        index = pandas.Index(["Intercept", *self.feature_names], name="feature")
        if self.schema.family.is_multiclass:
            return pandas.DataFrame(np.vstack([self.intercept, self.coef.T]), index, self.classes)
        return pandas.DataFrame({"coef": np.append(self.intercept, self.coef)}, index)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the nonzero coefficients as bars; the 30 largest, if there are more.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        self._need_one_target()
        title = summaries.title(self.schema, self.l1_ratio, self.gamma)
        title += f" at lambda {self.lam:.3g}"
        return plot_coefficients(ax, self._coefficient_names(), self.coef.ravel(), title)

    def _summary(self) -> Summary:
        title = summaries.title(self.schema, self.l1_ratio, self.gamma)
        if names := self.target_names:
            body = summaries.targets(names, {"lambda": self.lam, "nonzero": self.n_nonzero})
        else:
            title += f" at lambda {self.lam:.4g}"
            body = summaries.coefficients(self.schema, self.coef, self.intercept)
        return [title, *summaries.status(self.schema, self.converged, self.kkt), *body]


@stored(
    lambdas="float TL",
    coef="float TLCp",
    intercept="float TLC",
    l1_ratio="ratio",
    converged="bool TL",
    kkt="float TL",
    gamma="optional float",
)
@dataclass(frozen=True, eq=False, repr=False)
class Path(Predictor):
    """Fits at L lambdas. `path[i]` is the `Model` at `lambdas[i]`.

    With many targets the arrays gain a leading T axis, and `path[i]` still picks a lambda.

    Attributes
    ----------
    lambdas, intercept, converged, kkt : ndarray, shape (L,)
    coef : ndarray, shape (L, p)
        For a multinomial it is (L, classes, p), and `intercept` is (L, classes).
    l1_ratio : float
    gamma : float or None
        As for `Model`.
    """

    lambdas: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    l1_ratio: Any
    converged: np.ndarray
    kkt: np.ndarray
    gamma: float | None = None

    @property
    def n_nonzero(self) -> np.ndarray:
        """The number of columns in use at each lambda (L,)."""
        return columns_in_use(self.schema, self.coef)

    def _parameters(self) -> tuple[np.ndarray, Any]:
        return self.coef, self.intercept

    def __len__(self) -> int:
        return self.lambdas.shape[-1]

    def __iter__(self) -> Iterator[Model]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Model:
        return self._model(operator.index(index))

    def _model(self, index: Any) -> Model:
        """Return the model at `index`, which may differ between targets."""
        parts = (self.coef, self.intercept, self.lambdas, self.converged, self.kkt)
        coef, intercept, *rest = (at_lambda(part, index, self.lambdas.ndim > 1) for part in parts)
        lam, converged, kkt = map(_plain, rest)
        return Model(self.schema, coef, intercept, lam, self.l1_ratio, converged, kkt, self.gamma)

    def to_frame(self) -> pandas.DataFrame:
        """Return a row for each lambda and any class, with the intercept and every coefficient."""
        if self.target_names:
            return self._each_target()
        coef = self.coef.reshape(self.intercept.size, -1)
        values = np.column_stack([self.intercept.ravel(), coef])
        index = pandas.Index(self.lambdas, name="lambda")
        if self.classes is not None and self.schema.family.is_multiclass:
            index = pandas.MultiIndex.from_product([index, self.classes], names=["lambda", "class"])
        return pandas.DataFrame(values, index, ["Intercept", *self.feature_names])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each coefficient against lambda, and name the largest.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        self._need_one_target()
        title = summaries.title(self.schema, self.l1_ratio, self.gamma)
        coef, names = self.coef.reshape(len(self), -1), self._coefficient_names()
        return plot_path(ax, self.lambdas, coef, names, "coefficient", title)

    def _summary(self) -> Summary:
        if names := self.target_names:
            ends = {"first lambda": self.lambdas[:, 0], "last lambda": self.lambdas[:, -1]}
            body = summaries.targets(names, ends | {"nonzero there": self[-1].n_nonzero})
        else:
            shown = np.unique(np.linspace(0, len(self) - 1, summaries.MOST_LAMBDAS).astype(int))
            rows = [(str(i), f"{self.lambdas[i]:.4g}", str(self[i].n_nonzero)) for i in shown]
            body = [[("", "lambda", "nonzero"), *rows]]
        title = summaries.title(self.schema, self.l1_ratio, self.gamma)
        title += f": a path of {len(self)} lambdas"
        return [title, *summaries.status(self.schema, self.converged, self.kkt), *body]
