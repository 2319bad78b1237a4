"""From the engine's mean loss to deviances and log-likelihoods."""

from typing import Any

import numpy as np
lazy from scipy.special import entr

from jaxreg.models.job import Job


class Likelihood:
    """Turns the engine's mean loss into the statistics of a job's rows."""

    def __init__(self, job: Job) -> None:
        data, self.linear = job.data, job.task.family.is_quadratic
        self.rows = np.flatnonzero(data.weights)
        self.weights = data.weights[self.rows] * data.weight_unit
        self.total = float(self.weights.sum())
        self.n = float(len(self.rows)) if self.linear else self.total
        if self.n < len(self.rows) / 2:
            raise ValueError(
                f"The weights of a logit are frequencies, but these sum to {self.n:g} over "
                f"{len(self.rows):,} rows. Rescale them to sum to the number of observations."
            )
        self._log_weights = float(np.log(self.weights).sum()) if self.linear else 0.0

    def deviance(self, loss: Any) -> Any:
        """Return the weighted sum of squares, or minus twice the log-likelihood."""
        return 2 * self.total * loss

    def loglik(self, loss: Any) -> Any:
        """Return the log-likelihood."""
        deviance, n = self.deviance(loss), self.n
        if not self.linear:
            return -deviance / 2
        with np.errstate(divide="ignore"):
            return (self._log_weights - n * (np.log(2 * np.pi * deviance / n) + 1)) / 2

    def null_deviance(self, y: np.ndarray, constant: bool) -> float:
        """Return the deviance of the best constant, or else of eta = 0."""
        if self.linear:
            y = y - constant * y[0]
            return float(self.weights @ (y - constant * np.average(y, weights=self.weights)) ** 2)
        share = np.average(y, weights=self.weights) if constant else 0.5
        return float(self.deviance(entr(share) + entr(1 - share)))
