"""The metrics of cross-validation: from held-out errors to each fold's score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.special import log_softmax

from jaxreg.data.dataset import Dataset
from jaxreg.drivers import row_errors
from jaxreg.drivers.task import LeaveOneOut, Split
from jaxreg.errors import listing


@dataclass(frozen=True)
class Metric:
    """What the engine averages on held-out rows, and which way the score points."""

    error: row_errors.RowError | None  # None asks for the predictors themselves
    rising: bool = False  # higher is better, and 1 is perfect
    needs_classes: bool = False


METRICS = {
    "deviance": Metric(row_errors.compute_deviance),
    "mse": Metric(row_errors.compute_squared_error),
    "rmse": Metric(row_errors.compute_squared_error),
    "mae": Metric(row_errors.compute_absolute_error),
    "r2": Metric(row_errors.compute_squared_error, rising=True),
    "accuracy": Metric(row_errors.compute_misclassification, rising=True, needs_classes=True),
    "auc": Metric(None, rising=True, needs_classes=True),
}


def variance(y: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted variance."""
    y = y - y[weights.argmax()]  # exact zeros if y is constant
    return np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)


def _placements(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the share of the other class that each row (n,) is rightly ranked against."""
    levels = np.unique(eta, return_inverse=True)[1]
    below = []
    for label in (0, 1):
        at_level = np.bincount(levels, weights * (y == label))
        below.append(((np.cumsum(at_level) - at_level / 2) / at_level.sum())[levels])
    return np.where(y == 1, below[0], 1 - below[1])


def auc(score: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Return the area under the ROC curve, or NaN if there is one class."""
    if not variance(y, weights):
        return np.nan
    return float(np.average(_placements(score, y, weights), weights=weights))


class Scorer:
    """Scores folds by one metric. Making one checks that every fold can be scored."""

    def __init__(self, name: Any, data: Dataset, splits: Sequence[Split]) -> None:
        if not isinstance(name, str) or name not in METRICS:
            raise ValueError(f"metric must be one of {listing(list(METRICS))}, not {name!r}.")
        self.name, self.metric = name, METRICS[name]
        if self.metric.needs_classes and data.classes is None:
            raise ValueError(
                f'metric="{name}" needs classes: use family="binomial" or another metric.'
            )
        if name == "r2" and data.family.is_multiclass:
            raise ValueError(
                'metric="r2" is not defined for a multinomial; use "deviance" or "mse".'
            )
        self._n_classes = data.family.n_classes
        self.pooled = isinstance(splits, LeaveOneOut)
        pools = [Split("the data", splits.rows)] if isinstance(splits, LeaveOneOut) else splits
        # (K,) each fold's held-out weight
        own = (data.weights[pool.test] for pool in pools)
        self.weights = next(own) if self.pooled else np.array([each.sum() for each in own])
        if name in ("r2", "auc"):
            self._pools = [(data.y[pool.test], data.weights[pool.test]) for pool in pools]
            self._variances = np.array(
                [min(variance(own, w) for own in self._outcomes(y)) for y, w in self._pools]
            )
            if not self._variances.all():
                where = pools[int(self._variances.argmin())].name
                kind = "value of y" if data.classes is None else "class"
                fault = "lack a class" if self._n_classes > 2 else f"have only one {kind}"
                raise ValueError(
                    f"{name} is undefined in {where}, whose held-out rows {fault}. "
                    "Use fewer folds or another metric."
                )

    def _outcomes(self, y: np.ndarray) -> list[np.ndarray]:
        """Return y, or for a multinomial each class against the rest."""
        return [1.0 * (y == k) for k in range(self._n_classes)] or [y]

    def fold_scores(self, held_out: np.ndarray) -> np.ndarray:
        """Turn what the engine returns into scores (K, L).

        One row has no rmse, r2 or auc, so with leave-one-out these are each row's share in the
        pooled score: values whose weighted mean is that score and whose spread gives its error.
        """
        if self.name == "auc" and self._n_classes:
            logs = log_softmax(held_out.reshape(-1, self._n_classes, held_out.shape[1]), axis=1)
            return np.mean([self._auc(logs[:, k], k) for k in range(self._n_classes)], axis=0)
        if self.name == "auc":
            return self._auc(held_out, 1)
        if self.name == "r2":
            return 1 - held_out / self._variances[:, None]
        if self.name == "rmse" and self.pooled:
            root = np.sqrt(np.average(held_out, axis=0, weights=self.weights))
            return (root + held_out / np.where(root > 0, root, 1)) / 2
        if self.name == "rmse":
            return np.sqrt(held_out)
        return 1 - held_out if self.metric.rising else held_out

    def mean_and_se(self, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Average scores (K, L) by held-out weight, and return the standard error (L,) too."""
        shares = self.weights / self.weights.sum()
        mean = np.einsum("k,kl->l", shares, folds)
        size = np.where(mean != 0, np.abs(mean), 1)  # keeps the squares in range
        deviations = folds - mean
        deviations /= size
        spread = np.einsum("k,kl,kl->l", shares, deviations, deviations)
        return mean, size * np.sqrt(spread / (len(folds) - 1 or np.nan))

    def _auc(self, eta: np.ndarray, positive: int) -> np.ndarray:
        parts = np.split(eta, np.cumsum([len(y) for y, _ in self._pools])[:-1])
        areas = []
        for part, (labels, weights) in zip(parts, self._pools, strict=True):
            y = labels == positive
            placements = np.column_stack([_placements(column, y, weights) for column in part.T])
            areas.append(np.average(placements, axis=0, weights=weights))
        if not self.pooled:
            return np.array(areas)
        positive_share = np.average(y, weights=weights)
        class_share = np.where(y == 1, positive_share, 1 - positive_share)
        return areas[0] + (placements - areas[0]) / class_share[:, None]
