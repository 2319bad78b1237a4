"""Fit one of `compare`'s candidates, a function or an estimator, on a fold."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import pandas
lazy from sklearn.base import clone

from jaxreg.data.dataset import Dataset
from jaxreg.data.folds import takes_groups
from jaxreg.data.formulas import frozen_response
from jaxreg.data.freezing import known_levels
from jaxreg.data.sources import Sources
from jaxreg.data.tables import as_table, column_names, select
from jaxreg.data.values import is_integer
from jaxreg.drivers.task import Split
from jaxreg.matrices.base import is_sparse
from jaxreg.models.base import Result
from jaxreg.stats.forecasts import Forecast, forecast

# An estimator that holds one of these reads a table's columns for itself.
_ENCODERS = {"ColumnTransformer", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}


def _take(values: Any, rows: np.ndarray) -> Any:
    return values.iloc[rows] if hasattr(values, "iloc") else values[rows]


@dataclass(frozen=True)
class Contest:
    """The rows that every candidate gets."""

    data: Dataset
    formula: str | None
    response: str | None
    raw: Any  # a table that has not been coded, or X
    y: Any
    weights: np.ndarray | None
    groups: np.ndarray | None

    def _keywords(self, function: Any, train: np.ndarray) -> dict[str, Any]:
        """Return what `function` is told besides its rows."""
        known = inspect.signature(function).parameters
        base, fixed = getattr(function, "func", function), getattr(function, "keywords", {})
        ours = getattr(base, "__module__", "").startswith("jaxreg.")
        is_open = any(each.kind == each.VAR_KEYWORD for each in known.values()) and not ours
        options: dict[str, Any] = {} if self.weights is None else {"weights": self.weights[train]}
        folds = known["folds"].default if "folds" in known else 0
        can_group = is_integer(folds) or (hasattr(folds, "get_n_splits") and takes_groups(folds))
        if self.groups is not None and ("groups" in known or is_open) and can_group:
            options["groups"] = self.groups[train]
        if ours and base.__name__ not in ("ols", "logit") and "family" not in fixed:
            options["family"] = self.data.family.name
        return options

    def _by_function(self, function: Any, train: np.ndarray, test: np.ndarray) -> Forecast:
        coding, own = self.data.design.coding, _take(self.raw, train)
        arguments = (own, _take(self.y, train)) if self.formula is None else (self.formula, own)
        factors = [] if coding is None else coding.factors
        levels = {f.source.category_column or f.source.text: f.levels for f in factors if f.levels}
        with known_levels(levels):
            model = function(*arguments, **self._keywords(function, train))
        if isinstance(model, Result) and model.schema.coding and model.schema.coding.formula:
            source = model.schema.response_source()
            if (self.formula or not source.is_column) and source.text != self.response:
                raise ValueError(
                    f"It models {source.text}, but is scored on {self.response or 'y'}."
                )
        return forecast(model, _take(self.raw, test))

    def _by_estimator(self, estimator: Any, train: np.ndarray, test: np.ndarray) -> Forecast:
        estimator, coding = clone(estimator), self.data.design.coding
        parts, settings = [_take(self.raw, rows) for rows in (train, test)], estimator.get_params()
        encodes = any(
            type(value).__name__ in _ENCODERS
            or (name.endswith("categorical_features") and isinstance(value, list))
            for name, value in settings.items()
        )
        if coding is not None and encodes:
            parts = [select(part, list(coding.inputs())) for part in parts]
        elif coding is not None:
            # The training rows come first, and so fix the transforms' states.
            fresh = replace(coding, factors=[replace(f, states=[]) for f in coding.factors])
            parts = [fresh.matrix(part) for part in parts]
        y, options = np.asarray(self.y)[train], {}
        if self.weights is not None:
            step = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
            options[f"{step}sample_weight"] = self.weights[train]
        for name, value in settings.items():
            splits = name.split("__")[-1] == "cv" and hasattr(value, "get_n_splits")
            if splits and self.groups is not None and takes_groups(value):
                estimator.set_params(**{name: list(value.split(y, y, self.groups[train]))})
        estimator.fit(parts[0], y, **options)
        return forecast(estimator, parts[1])

    def predict(self, candidate: Any, split: Split) -> Forecast:
        """Fit on a fold's training rows, and predict its held-out ones."""
        counts = split.count_training_rows(len(self.data.y)) * (self.data.weights > 0)
        fit = self._by_estimator if hasattr(candidate, "fit") else self._by_function
        return fit(candidate, np.repeat(np.arange(len(counts)), counts), split.test)

    def errors(self, found: Forecast, rows: np.ndarray, metric: str) -> np.ndarray:
        """Return what `Scorer` averages for each of `rows`; for AUC, the scores themselves."""
        data, y, power = self.data, self.data.y[rows], 1 if metric == "mae" else 2
        if data.classes is None and found.classes is not None:
            raise ValueError("It predicts classes, but y is numbers.")
        if data.classes is None:
            if metric == "deviance" and data.family.has_counts:
                return found.deviances(y)
            return np.abs(found.values - y) ** power
        if found.classes is None and data.classes.tolist() != [0, 1]:
            raise ValueError(
                'It predicts numbers, but y is taken for classes; see family="gaussian".'
            )
        found = found.as_classes()
        places = found.codes(data.classes)
        codes, chances = places[y.astype(int)], found.values[:, places]
        if metric == "accuracy":
            return 1.0 * (found.chosen() != codes)
        if metric == "deviance":
            if not found.calibrated:
                raise ValueError('It gives no probabilities; use metric="accuracy" or "auc".')
            return 2 * found.log_losses(codes)
        if metric == "auc" and data.family.is_multiclass:
            return (np.log(np.maximum(chances, 1e-300)) if found.calibrated else chances).ravel()
        if metric == "auc":
            return chances[:, 1]
        gaps = np.abs(chances - (y[:, None] == np.arange(len(places))))
        gaps = gaps if data.family.is_multiclass else gaps[:, 1:]
        return np.sum(gaps**power, axis=1)


def make_contest(
    sources: Sources, data: Dataset, X: Any, y: Any, weights: Any, groups: Any
) -> Contest:
    """Cut the arguments of `compare` down to the kept rows, in the form that they were given."""
    formula, reader = X if isinstance(X, str) else None, data.reader
    raw = data.design.values
    response: Any = data.labels()
    if (table := as_table(y if formula else X)) is not None:
        claimed = {name for name in (y, weights, groups) if isinstance(name, str)}
        if formula and data.design.coding is not None:
            claimed -= {*data.design.coding.inputs(), *frozen_response(formula).variables}
        raw = reader.keep(select(table, [n for n in column_names(table) if n not in claimed]))
        response = pandas.Series(response, raw.index, name=sources.response)
    elif not is_sparse(raw):
        raw = np.asarray(raw)
    return Contest(
        data=data,
        formula=formula,
        response=sources.response,
        raw=raw,
        y=response,
        weights=None if weights is None else data.weights * data.weight_unit,
        groups=None if groups is None else reader.labels(groups, "groups")[1],
    )
