"""A sparse X on the host. It is never centered, so no column may have a mean far from 0."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxreg.matrices.base import DesignMatrix
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.runtime.arrays import Array

DENSE_BLOCK_ENTRIES = 2**22
# Above this share of nonzero entries, a dense product makes the Gram matrix faster.
MAX_GRAM_DENSITY = 0.03


def _multiply_sparse(matrix: Any, vectors: np.ndarray) -> np.ndarray:
    """Multiply a SciPy `matrix` (r, s) by `vectors` (K, A, s), all in one pass over it."""
    product = matrix @ vectors.reshape(-1, vectors.shape[2]).T
    return np.ascontiguousarray(product.T).reshape(*vectors.shape[:2], -1)


@dataclass(frozen=True)
class SparseMatrix(DesignMatrix):
    """X as a SciPy CSC array."""

    values: Any

    is_sparse: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        """(n, q)."""
        return self.values.shape

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        """All rows, since a block of compressed columns costs a pass over every entry."""
        return self.shape[0]

    @property
    def dense_block_rows(self) -> int:
        """The most rows of a block that is written out as an array."""
        return max(DENSE_BLOCK_ENTRIES // self.shape[1], 16)

    def matvec(self, coef: Array) -> Array:
        """Multiply by each vector of `coef` (K, A, q), giving (K, A, n)."""
        return _multiply_sparse(self.values, coef)

    def rmatvec(self, values: Array) -> Array:
        """Multiply the transpose by each vector of `values` (K, A, n), giving (K, A, q)."""
        return _multiply_sparse(self.values.T, values)

    def take_columns(self, indices: Array) -> SparseMatrix:
        """Keep the columns `indices` (1, m)."""
        return SparseMatrix(self.values[:, indices[0]])

    def take_rows(self, rows: Array) -> SparseMatrix:
        """Keep `rows` (R,)."""
        return SparseMatrix(self.values[rows])

    def slice_rows(self, start: Array, size: int) -> SparseMatrix:
        """Keep `size` consecutive rows."""
        return SparseMatrix(self.values[start : start + size])

    def astype(self, dtype: Any) -> SparseMatrix:
        """Round the entries to `dtype`."""
        return SparseMatrix(self._replace_entries(self.values.data.astype(dtype, copy=False)))

    def _replace_entries(self, entries: np.ndarray) -> Any:
        return type(self.values)((entries, self.values.indices, self.values.indptr), self.shape)

    def to_array(self) -> Array:
        """Return the entries (1, n, q)."""
        return self.values.toarray()[None]

    def to_dense(self) -> DenseMatrix:
        """Return a block as a `DenseMatrix`."""
        return DenseMatrix(self.to_array(), self.shape[0])

    def compute_gram(self, weights: Array, center: Array | None, dtype: Any) -> Array:
        """Return (X - center)' diag(weights) (X - center), as (K, q, q) of `dtype`."""
        row_count, column_count = self.shape
        is_dense = self.values.nnz > MAX_GRAM_DENSITY * row_count * column_count + row_count
        # Centering by a correction can cancel, which only a float32 model can afford.
        if is_dense or (center is not None and dtype == np.float64):
            return super().compute_gram(weights, center, dtype)
        entries = self.values.data * weights[:, self.values.indices]
        grams = np.stack(
            [(self._replace_entries(row).T @ self.values).toarray() for row in entries]
        )
        if center is not None:
            sums = grams[:, :1]  # the first column is constant
            grams = grams - center.mT * sums - (sums - sums[..., :1] * center).mT * center
        return grams.astype(dtype)

    def compute_square_sums(self, weights: Array, center: Array | None) -> Array:
        """Return the diagonal (K, A, q) of `compute_gram`, for `weights` (K, A, n)."""
        entries = self.values.data
        if center is None:
            return _multiply_sparse(self._replace_entries(entries**2).T, weights)
        pattern = self._replace_entries(np.ones_like(entries)).T
        zero_weight = weights.sum(axis=2, keepdims=True) - _multiply_sparse(pattern, weights)
        # Counts are exact, so a constant column gets no variance from the subtraction above.
        is_weighted = (weights > 0).astype(entries.dtype)
        has_zeros = _multiply_sparse(pattern, is_weighted) < is_weighted.sum(axis=2, keepdims=True)
        sums = center**2 * np.maximum(zero_weight, 0) * has_zeros
        for index, problem_weights in enumerate(weights):
            deviations = entries - np.repeat(center[index, 0], np.diff(self.values.indptr))
            sums[index] += _multiply_sparse(
                self._replace_entries(deviations**2).T, problem_weights[None]
            )[0]
        return sums
