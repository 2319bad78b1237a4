"""Score the folds' fits as scikit-learn's scorers would."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import get_scorer

from jaxreg.drivers.task import Split
from jaxreg.estimators.common import Sample


def _mean(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.average(values, axis=-1, weights=weights)


def _r2(y: np.ndarray, eta: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    error = _mean((y - eta) ** 2, weights)
    total = _mean((y - _mean(y, weights)[..., None]) ** 2, weights)
    score = np.where(total > 0, 1 - error / np.where(total > 0, total, 1), error == 0)
    return score if y.shape[-1] > 1 else score * np.nan


def _log_loss(y: np.ndarray, eta: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    losses = np.logaddexp(0, np.where(y, -eta, eta))
    if len(eta) > 1:
        losses = -np.take_along_axis(log_softmax(eta, axis=0), y, axis=0)
    # scikit-learn clips probabilities at the rounding error of 1.
    return -_mean(np.minimum(losses, -np.log(np.finfo(float).eps)), weights)


def _accuracy(y: np.ndarray, eta: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return _mean((eta.argmax(axis=0) if len(eta) > 1 else eta > 0) == y, weights)


# A scorer takes a millisecond for each fit, so the usual ones are computed for all fits at once.
# They map y (T, 1, m), predictors (T or classes, L, m) and weights (m,) to scores (T, L).
_QUICK: dict[str, Callable] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda y, eta, weights: -_mean((y - eta) ** 2, weights),
    "accuracy": _accuracy,
    "neg_log_loss": _log_loss,
}
_FOR_CLASSES = ("accuracy", "neg_log_loss")


def _takes_weights(scorer: Any) -> bool:
    return "sample_weight" in signature(getattr(scorer, "_score_func", scorer)).parameters


def _needs_a_positive_class(scorer: Any) -> bool:
    """Tell a scorer that would take the label 1 as positive, where a search means the later one."""
    function = getattr(scorer, "_score_func", None)
    return (
        function is not None
        and "pos_label" in signature(function).parameters.keys() - scorer._kwargs.keys()
    )


def score_folds(
    models: Sequence[Any],
    scoring: Any,
    sample: Sample,
    splits: Sequence[Split],
    coef: np.ndarray,
    intercept: np.ndarray,
) -> np.ndarray:
    """Return the scores (K, L) of `coef` (T, K, L, p) and `intercept` (T, K, L) on held-out rows.

    A multinomial's classes take the place of T. `models` (L,) are the estimators that a scorer
    is handed, once they have been given those.
    """
    classes = getattr(models[0], "classes_", None)
    quick = (
        isinstance(scoring, str)
        and scoring in _QUICK
        and (scoring in _FOR_CLASSES) == (classes is not None)
    )
    scorer, scores, labels = get_scorer(scoring), np.empty(intercept.shape[1:]), sample.y
    if classes is not None and (quick or _needs_a_positive_class(scorer)):
        labels, classes = np.searchsorted(classes, labels), np.arange(len(classes))
    weighted = sample.weights is not None and _takes_weights(scorer)
    for k, test in enumerate(split.test for split in splits):
        X, y = sample.X[test], labels[test]
        weights = sample.weights[test] if weighted and sample.weights is not None else None
        if quick:
            eta = (coef[:, k].reshape(-1, X.shape[1]) @ X.T).reshape(len(coef), -1, len(test))
            eta += intercept[:, k, :, None]
            scores[k] = _QUICK[scoring](np.atleast_2d(y.T)[:, None], eta, weights).mean(axis=0)
            continue
        own = 0 if y.ndim == 1 and classes is None else slice(None)
        for index, model in enumerate(models):
            model.coef_, model.intercept_ = coef[own, k, index], intercept[own, k, index]
            if classes is not None:
                model.classes_ = classes
            scores[k, index] = scorer(model, X, y, **{"sample_weight": weights} if weighted else {})
    return scores


def first_best(scores: np.ndarray) -> Any:
    """Return the first position of the highest score along the last axis; NaN never wins."""
    return np.argmax(np.where(np.isnan(scores), -np.inf, scores), axis=-1)
