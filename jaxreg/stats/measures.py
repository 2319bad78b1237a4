"""The metrics of `evaluate`, from a forecast and what happened."""

import numpy as np

from jaxreg.models.metrics import auc, variance
from jaxreg.stats.forecasts import Forecast


def rates_above(
    score: np.ndarray, actual: np.ndarray, weights: np.ndarray, cuts: np.ndarray
) -> dict:
    """Return the metrics of calling the rows positive whose `score` is above each of `cuts`."""
    order = np.argsort(score)
    below = np.searchsorted(score[order], cuts, side="right")
    hits, alarms = (
        np.append(np.cumsum((weights * own)[order][::-1])[::-1], 0) for own in (actual, ~actual)
    )
    positives, negatives, hits, alarms = hits[0], alarms[0], hits[below], alarms[below]
    with np.errstate(invalid="ignore"):
        return {
            "accuracy": (hits + negatives - alarms) / (positives + negatives),
            "precision": hits / (hits + alarms),
            "recall": hits / positives,
            "false_positive_rate": alarms / negatives,
            "f1": 2 * hits / (hits + alarms + positives),
        }


def judged_classes(found: Forecast) -> list[int]:
    """Return the positions of the classes that get metrics: of two, only the modelled one."""
    count = found.values.shape[1]
    return [found.positive] if count == 2 else list(range(count))


def confusion_counts(
    found: Forecast, y: np.ndarray, weights: np.ndarray, threshold: float
) -> np.ndarray:
    """Return the rows' weight (C, C), by actual and then by predicted class."""
    count = found.values.shape[1]
    return np.bincount(y * count + found.chosen(threshold), weights, count**2).reshape(count, count)


def class_metrics(found: Forecast, y: np.ndarray, weights: np.ndarray, threshold: float) -> dict:
    """Judge predicted classes against `y` (n,), which holds positions among the classes."""
    counts, judged = confusion_counts(found, y, weights, threshold), judged_classes(found)
    hits, actual, called = np.diagonal(counts), counts.sum(axis=1), counts.sum(axis=0)
    metrics = {
        "accuracy": hits.sum() / counts.sum(),
        "baseline_accuracy": actual.max() / actual.sum(),
    }
    with np.errstate(invalid="ignore"):
        each = {
            "precision": hits / called,
            "recall": hits / actual,
            "f1": 2 * hits / (actual + called),
        }
    if len(judged) > 1:  # a class that occurs but is never predicted counts as 0
        judged = np.flatnonzero(actual + called).tolist()
        each = {name: np.nan_to_num(values) for name, values in each.items()}
    metrics |= {name: values[judged].mean() for name, values in each.items()}
    areas = [auc(found.values[:, k], 1.0 * (y == k), weights) for k in judged if actual[k]]
    metrics["auc"] = np.mean(areas or np.nan)
    if found.calibrated:
        metrics["log_loss"] = np.average(found.log_losses(y), weights=weights)
    return metrics


def number_metrics(found: Forecast, y: np.ndarray, weights: np.ndarray) -> dict:
    """Judge predicted means against `y` (n,)."""
    mse, mae = (np.average(np.abs(found.values - y) ** k, weights=weights) for k in (2, 1))
    r2 = 1 - mse / (variance(y, weights) or np.nan)
    metrics = {"mse": mse, "rmse": mse**0.5, "mae": mae, "r2": r2}
    if found.counts:
        metrics["deviance"] = np.average(found.deviances(y), weights=weights)
    return metrics
