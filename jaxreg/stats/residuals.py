"""Each training row's residual, and its place among the model's columns."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import expit

from jaxreg.stats.sample import Sample

FULL_LEVERAGE = 1 - 1e-9  # above this, a row has a coefficient to itself


class Residuals(NamedTuple):
    """What inference needs of n rows."""

    index: Any
    weights: np.ndarray  # (n,)
    y: np.ndarray  # (n,)
    eta: np.ndarray  # (n,)
    fitted: np.ndarray  # (n,)
    errors: np.ndarray  # (n,) y - fitted
    variance: np.ndarray  # (n,) the family's, at the fit; 1 for least squares
    columns: np.ndarray  # (n, k) the model's, orthonormal under weights * variance

    @property
    def leverage(self) -> np.ndarray:
        """The diagonal (n,) of the hat matrix."""
        return self.weights * self.variance * np.vecdot(self.columns, self.columns)

    def coordinates(self, vectors: np.ndarray) -> np.ndarray:
        """Project `vectors` (n, j) on `columns`: (k, j)."""
        return self.columns.T @ ((self.weights * self.variance)[:, None] * vectors)

    def spans(self, vectors: np.ndarray) -> bool:
        """Tell whether the model's columns can make all `vectors` (n, j)."""
        # Ill-conditioned columns are less than orthonormal, and as far from their true span.
        gram = self.coordinates(self.columns)
        blur = max(1e-5, 100 * np.abs(gram - np.eye(len(gram))).max())
        left = vectors - self.columns @ np.linalg.solve(gram, self.coordinates(vectors))
        weights = self.weights * self.variance
        return bool(np.all(weights @ left**2 <= min(blur, 0.1) ** 2 * (weights @ vectors**2)))


def residuals_of(
    sample: Sample, center: np.ndarray, level: np.ndarray, whitener: np.ndarray, linear: bool
) -> Residuals:
    """Evaluate the model whose coefficients for [1, X - center] are `level` (1 + p,)."""
    both = sample.times(center, np.column_stack([level, whitener]))
    eta, y = both[:, 0], sample.y
    fitted, errors, variance = eta, y - eta, np.ones_like(eta)
    if not linear:
        fitted, rest = expit(eta), expit(-eta)
        errors, variance = np.where(y > 0, rest, -fitted), fitted * rest
    return Residuals(sample.index, sample.weights, y, eta, fitted, errors, variance, both[:, 1:])


def hc3_noise(rows: Residuals, frequencies: bool) -> np.ndarray:
    """Return the root (k, k) of the HC3 covariance, for the coefficients of `rows.columns`."""
    leverage = rows.leverage / (rows.weights if frequencies else 1)
    if leverage.max() > FULL_LEVERAGE:
        raise ValueError(
            f"HC3 errors are undefined, because row {rows.index[leverage.argmax()]} alone decides "
            'a coefficient. Merge its rare level, leave the row out, or use cov="classical".'
        )
    scores = (np.sqrt(rows.weights) if frequencies else rows.weights) * rows.errors / (1 - leverage)
    scaled = scores[:, None] * rows.columns
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    return vectors * np.sqrt(np.maximum(values, 0))
