"""`evaluate`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy import pandas

from jaxreg.data.dataset import read_weights
from jaxreg.data.design import as_matrix
from jaxreg.data.reader import RowReader
from jaxreg.data.sources import drop_incomplete
from jaxreg.data.tables import as_table, has_index, select
from jaxreg.data.values import one_of, scalar
from jaxreg.models import summaries
from jaxreg.models.summaries import Summarized, Summary
from jaxreg.plots import performance
from jaxreg.plots.axes import draw_panels
from jaxreg.stats.forecasts import Forecast, check_model, forecast, from_means
from jaxreg.stats.measures import (
    class_metrics,
    confusion_counts,
    judged_classes,
    number_metrics,
    rates_above,
)

THRESHOLDS = np.arange(1, 20) / 20
MOST_CURVE_POINTS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Summarized):
    """Predictions beside what happened.

    Attributes
    ----------
    metrics : dict
        For numbers `mse`, `rmse`, `mae` and `r2`, and for a Poisson model `deviance`. For classes
        `accuracy`, `baseline_accuracy` (of always saying the commonest class), `precision`,
        `recall`, `f1`, `auc` and, if the model gives probabilities, `log_loss`. With more than two
        classes, the four before it are plain means over the classes. An undefined one is NaN.
    threshold : float
    """

    metrics: dict[str, float]
    threshold: float
    _forecast: Forecast
    _y: np.ndarray  # (n,) numbers, or positions among the classes
    _weights: np.ndarray  # (n,)

    def _classes(self, what: str) -> list:
        if self._forecast.classes is None:
            raise AttributeError(
                f'{what} is for classes; task="classification" gives it for 0 and 1.'
            )
        return self._forecast.classes.tolist()

    @property
    def confusion(self) -> pandas.DataFrame:
        """The rows' count or weight, with actual classes down and predicted ones across."""
        classes = self._classes("confusion")
        counts = confusion_counts(self._forecast, self._y, self._weights, self.threshold)
        counts = counts.astype(int) if np.all(self._weights == 1) else counts
        axes = (pandas.Index(classes, name=name) for name in ("actual", "predicted"))
        return pandas.DataFrame(counts, *axes)

    def _by_class(self, cuts: np.ndarray | None) -> dict[Any, pandas.DataFrame]:
        """Tabulate `rates_above` at `cuts`, or along the whole curve."""
        tables, classes = {}, self._classes("thresholds")
        for k in judged_classes(self._forecast):
            score, own = self._forecast.values[:, k], cuts
            if own is None:
                levels = np.append(-np.inf, np.unique(score))[::-1]
                shown = np.linspace(0, len(levels) - 1, MOST_CURVE_POINTS).astype(int)
                own = levels[np.unique(shown)]
            rates = rates_above(score, self._y == k, self._weights, own)
            tables[classes[k]] = pandas.DataFrame(rates, pandas.Index(own, name="threshold"))
        return tables

    @property
    def thresholds(self) -> pandas.DataFrame:
        """The metrics at thresholds from 0.05 to 0.95; with many classes, each against the rest."""
        tables = self._by_class(THRESHOLDS)
        return pandas.concat(tables, names=["class"]) if len(tables) > 1 else tables.popitem()[1]

    def plot(self, ax: Any = None, kind: str | None = None) -> Any:
        """Draw predicted against actual values, or for classes three panels.

        Parameters
        ----------
        ax : matplotlib Axes, or one for each panel, optional
            By default those of a new figure.
        kind : {"predicted", "roc", "precision_recall", "confusion"}, optional
            One panel alone. The first is for numbers, and the rest are for classes.

        Returns
        -------
        matplotlib Axes, or an array of them
        """
        if self._forecast.classes is None:
            rows: dict[str, Any] = {"actual": self._y, "predicted": self._forecast.values}
            return draw_panels({"predicted": partial(performance.plot_predicted, **rows)}, ax, kind)
        curves = {f"class {label}": table for label, table in self._by_class(None).items()}
        panels = {
            "roc": partial(performance.plot_roc, curves=curves),
            "precision_recall": partial(performance.plot_precision_recall, curves=curves),
            "confusion": partial(performance.plot_confusion, confusion=self.confusion),
        }
        return draw_panels(panels, ax, kind)

    def _summary(self) -> Summary:
        title, found = f"Evaluation on {len(self._y):,} rows", self._forecast
        rows: summaries.Table = [(name, f"{value:.4g}") for name, value in self.metrics.items()]
        if found.classes is None:
            return [title, rows]
        if len(found.classes) == 2:
            title += f"; class {found.classes.tolist()[found.positive]!r} above {self.threshold:g}"
        counts = summaries.frame(self.confusion, 7)
        return [title, rows, "Actual classes down, and predicted ones across:", counts]


def _evaluation(
    found: Forecast, reader: RowReader, y: Any, weights: np.ndarray, threshold: float, task: Any
) -> Evaluation:
    found = found.as_classes() if task == "classification" else found
    if found.classes is None:
        y = reader.numbers(y, "y")
    else:
        labels, y = reader.labels(y, "y")
        y = found.codes(labels)[y]
    if found.classes is not None and task == "regression":
        if len(found.classes) > 2:
            raise ValueError('task="regression" needs numbers, or two classes.')
        found, y = Forecast(found.values[:, found.positive]), 1.0 * (y == found.positive)
    weighted = weights > 0
    found, y, weights = found.take(weighted), y[weighted], weights[weighted]
    if found.classes is None:
        metrics = number_metrics(found, y, weights)
    else:
        metrics = class_metrics(found, y, weights, threshold)
    return Evaluation({k: float(v) for k, v in metrics.items()}, threshold, found, y, weights)


def _used_columns(model: Any, table: Any, y: Any, others: tuple) -> Any:
    """Return the part of a table that the model and its response read."""
    if hasattr(model, "schema") and model.schema.named:
        response = model.schema.response_source().variables if y is None else []
        return select(table, list(dict.fromkeys([*model.inputs, *response])))
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        claimed = [name for name in (y, *others) if isinstance(name, str)]
        return table.drop(columns=claimed, errors="ignore")
    return select(table, list(names))


def evaluate(
    model: Any,
    X: Any = None,
    y: Any = None,
    threshold: float = 0.5,
    task: str | None = None,
    *,
    weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
) -> Evaluation:
    """Measure a model's predictions, best on rows that it has not seen.

    Parameters
    ----------
    model
        Any of our fitted results that predicts one target, or a fitted estimator.
    X : array or table
        As for `predict`. Leave it out to judge the out-of-fold predictions of ``cv(keep=True)``.
    y : array of shape (n,), or the name of a column of X, optional
        By default the table's column that the model was fitted to, or the left side of its formula.
        A y that is given must be on that scale, such as ``log(price)``.
    threshold : float, default 0.5
        Of two classes, a row gets the modelled one if its prediction is above this. At 0.5, an
        estimator gives its own answers.
    task : {"regression", "classification"}, optional
        By default the model's own. "classification" judges a linear fit to 0 and 1 as a classifier.
    weights, offset : array of shape (n,), or the name of a column of X, optional
    missing : {"raise", "drop"}, default "raise"

    Returns
    -------
    Evaluation
        `metrics` and `plot()`; for classes also `confusion` and `thresholds`.

    Examples
    --------
    >>> import jaxreg
    >>> model = jaxreg.ols("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 4]})
    >>> round(jaxreg.evaluate(model, {"x": [3, 4], "y": [5, 9]}).metrics["rmse"], 6)
    1.0
    """
    check_model(model)
    threshold = scalar(threshold, "threshold", 0, 1)
    if task is not None:
        one_of(task, "task", ("regression", "classification"))
    if X is None:
        if (kept := getattr(model, "held_out", None)) is None:
            raise ValueError("evaluate needs X, unless the model is from cv(..., keep=True).")
        if any(given is not None for given in (y, weights, offset)):
            raise ValueError("Without X, the y, weights and offset are those that cv was given.")
        found, reader = from_means(model, kept.predicted), RowReader(None, len(kept.y), False)
        return _evaluation(found, reader, kept.y, kept.weights, threshold, task)
    table = as_table(X)
    if y is None and (table is None or getattr(model, "response_name", None) is None):
        raise ValueError("evaluate needs y, unless X is a table and the model knows y by its name.")
    used = as_matrix(X) if table is None else _used_columns(model, table, y, (weights, offset))
    reader = RowReader(table, used.shape[0], has_index(X))
    if not reader.n:
        raise ValueError("X has no rows.")
    per_row = offset if np.ndim(offset) or isinstance(offset, str) else None
    if one_of(missing, "missing", ("raise", "drop")) == "drop":
        drop_incomplete(reader, used, {"y": y, "weights": weights, "offset": per_row})
    used, (shares, unit) = reader.keep(used), read_weights(reader, weights)
    found = forecast(model, used, offset if per_row is None else reader.numbers(offset, "offset"))
    if y is None:
        y, reader = model.schema.read_response(used), RowReader(used, len(used), True)
    return _evaluation(found, reader, y, shares * unit, threshold, task)
