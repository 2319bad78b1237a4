"""What any model predicts, ours or scikit-learn's, in one form."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import expit, kl_div

from jaxreg.errors import listing
from jaxreg.models.base import Predictor
from jaxreg.models.results import Path


class Forecast(NamedTuple):
    """Predictions for n rows."""

    values: np.ndarray  # (n,) means, or (n, C) scores whose largest marks the likeliest class
    classes: np.ndarray | None = None  # (C,)
    positive: int = 1  # the position of the modelled class, if there are two
    calibrated: bool = True  # the scores are probabilities
    answers: np.ndarray | None = None  # (n,) the positions of an estimator's own answers
    counts: bool = False  # the means are a Poisson model's

    def as_classes(self) -> Forecast:
        """Read a fit to the numbers 0 and 1 as a classifier."""
        if self.classes is not None:
            return self
        return Forecast(np.column_stack([1 - self.values, self.values]), np.arange(2), 1, False)

    def take(self, rows: np.ndarray) -> Forecast:
        """Keep the predictions for some `rows`."""
        answers = None if self.answers is None else self.answers[rows]
        return self._replace(values=self.values[rows], answers=answers)

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Return the positions of distinct `labels` among the classes."""
        assert self.classes is not None
        places = {label: place for place, label in enumerate(self.classes.tolist())}
        if new := [label for label in labels.tolist() if label not in places]:
            raise ValueError(
                f"y has the label(s) {listing(new)}, but the model's classes are "
                f"{listing(list(places))}."
            )
        return np.array([places[label] for label in labels.tolist()])

    def chosen(self, threshold: float = 0.5) -> np.ndarray:
        """Return each row's predicted class (n,), by position."""
        if self.answers is not None and threshold == 0.5:
            return self.answers
        if self.values.shape[1] > 2:
            return self.values.argmax(axis=1)
        return np.where(self.values[:, self.positive] > threshold, self.positive, 1 - self.positive)

    def deviances(self, counts: np.ndarray) -> np.ndarray:
        """Return each row's Poisson deviance."""
        if counts.min() < 0:
            raise ValueError(f"A count cannot be negative, but y has {counts.min():g}.")
        return 2 * kl_div(counts, self.values)

    def log_losses(self, codes: np.ndarray) -> np.ndarray:
        """Return minus the logarithm of each row's own class's probability, up to that of eps."""
        return -np.log(np.maximum(self.values[np.arange(len(codes)), codes], np.finfo(float).eps))


def from_means(model: Predictor, predicted: np.ndarray) -> Forecast:
    """Wrap what one of our results predicted."""
    if model.classes is None or predicted.ndim == 2:
        counts = model.schema.family.has_counts
        return Forecast(predicted.astype(float), model.classes, counts=counts)
    positive = model.classes.tolist().index(model.positive_class)
    both = np.column_stack([1 - predicted.astype(float), predicted])
    return Forecast(both if positive else both[:, ::-1], model.classes, positive)


def _from_estimator(model: Any, X: Any) -> Forecast:
    predicted = np.asarray(model.predict(X))
    if predicted.size != len(predicted):
        raise ValueError("The estimator predicts many targets, and only one can be judged.")
    if (classes := getattr(model, "classes_", None)) is None:
        return Forecast(predicted.ravel().astype(float))
    scores, calibrated = 1.0 * (predicted[:, None] == classes), hasattr(model, "predict_proba")
    answers = scores.argmax(axis=1)
    if calibrated:
        scores = np.asarray(model.predict_proba(X), float)
    elif hasattr(model, "decision_function"):
        scores = np.asarray(model.decision_function(X), float)
        scores = expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else scores
    return Forecast(scores, classes, 1, calibrated, answers)


def check_model(model: Any) -> None:
    """Refuse what does not make one prediction for each row."""
    if isinstance(model, Path):
        raise ValueError("A Path holds many models; pick one with path[i], or use jaxreg.cv.")
    if getattr(model, "target_names", None):
        raise ValueError("The model has many targets; pick one with .target(t).")
    if isinstance(model, type) or not hasattr(model, "predict"):
        raise ValueError(f"A fitted model is needed, not a {type(model).__name__}.")


def forecast(model: Any, X: Any, offset: Any = None) -> Forecast:
    """Predict with one of our results, or with any fitted estimator."""
    check_model(model)
    if isinstance(model, Predictor):
        return from_means(model, model.predict(X, offset))
    if offset is not None:
        raise ValueError("An estimator takes no offset.")
    return _from_estimator(model, X)
