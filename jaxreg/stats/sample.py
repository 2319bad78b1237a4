"""The rows that a classical model was fitted on, for what needs more than its coefficients."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows whose X is (values + origin) * unit. Those without weight are left out of results."""

    values: np.ndarray  # (n or more, p or more): the engine's own copy, which no caller can change
    columns: np.ndarray  # (p,) positions in `values`
    origin: np.ndarray  # (p,)
    unit: np.ndarray  # (p,)
    rows: np.ndarray  # (m,) positions of the rows that have weight
    y: np.ndarray  # (m,); 1 marks the positive class
    weights: np.ndarray  # (m,) as they were given
    index: Any  # (m,) labels

    def times(self, center: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return [1, X - center] @ matrix: (1 + p, k) -> (m, k)."""
        factor = np.zeros((self.values.shape[1], matrix.shape[1]))
        factor[self.columns] = self.unit[:, None] * matrix[1:]
        product = self.values[: self.rows[-1] + 1] @ factor
        product += matrix[0] + (self.origin * self.unit - center) @ matrix[1:]
        return product if len(product) == len(self.rows) else product[self.rows]

    def fingerprint(self) -> str:
        """Return a digest that tells whether two fits had the same response and weights."""
        return hashlib.sha256(np.concatenate([self.y + 0.0, self.weights]).data).hexdigest()
