"""A sparse X inside a compiled program."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg.matrices.base import DesignMatrix
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.runtime.arrays import Array

DENSE_BLOCK_ENTRIES = 2**26
MAX_PRODUCT_TERMS = 2**27  # entries times vectors, in one segment sum


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceSparseMatrix(DesignMatrix):
    """X in coordinate form. Products are segment sums, which cannot be rounded to TF32."""

    entries: Array  # (nonzeros,), padded with zeros
    rows: Array
    columns: Array
    full_shape: tuple[int, int] = field(metadata={"static": True})
    selected: Array | None = None  # (m,) the columns that `take_columns` kept

    is_sparse: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        """(n, q)."""
        row_count, column_count = self.full_shape
        return row_count, column_count if self.selected is None else len(self.selected)

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        """All rows, since any block costs a pass over every entry."""
        return self.full_shape[0]

    @property
    def dense_block_rows(self) -> int:
        """The most rows of a block that is written out as an array."""
        return max(DENSE_BLOCK_ENTRIES // self.full_shape[1], 16)

    def _multiply_entries(self, vectors: Array, sources: Array, targets: Array, size: int) -> Array:
        def multiply_one(vector: Array) -> Array:
            return jax.ops.segment_sum(self.entries * vector[sources], targets, size)

        flat = vectors.reshape(-1, vectors.shape[2])
        batch_size = min(max(MAX_PRODUCT_TERMS // len(self.entries), 1), len(flat))
        return lax.map(multiply_one, flat, batch_size=batch_size).reshape(*vectors.shape[:2], size)

    def matvec(self, coef: Array) -> Array:
        """Multiply by each vector of `coef` (K, A, q), giving (K, A, n)."""
        if self.selected is not None:
            zeros = jnp.zeros((*coef.shape[:2], self.full_shape[1]), coef.dtype)
            coef = zeros.at[..., self.selected].add(coef)
        return self._multiply_entries(coef, self.columns, self.rows, self.full_shape[0])

    def rmatvec(self, values: Array) -> Array:
        """Multiply the transpose by each vector of `values` (K, A, n), giving (K, A, q)."""
        product = self._multiply_entries(values, self.rows, self.columns, self.full_shape[1])
        return product if self.selected is None else product[..., self.selected]

    def take_columns(self, indices: Array) -> DeviceSparseMatrix:
        """Keep the columns `indices` (1, m)."""
        selected = indices[0] if self.selected is None else self.selected[indices[0]]
        return replace(self, selected=selected)

    def take_rows(self, rows: Array) -> DenseMatrix:
        """Write out `rows` (R,) as a dense matrix."""
        size = len(rows)
        positions = jnp.full(self.full_shape[0], size).at[rows].min(jnp.arange(size))
        block = jnp.zeros((size, self.full_shape[1]), self.entries.dtype)
        block = block.at[positions[self.rows], self.columns].add(self.entries, mode="drop")
        block = block[positions[rows]]  # a row may repeat
        return DenseMatrix(
            (block if self.selected is None else block[:, self.selected])[None], size
        )

    def astype(self, dtype: Any) -> DeviceSparseMatrix:
        """Round the entries to `dtype`."""
        return replace(self, entries=self.entries.astype(dtype))

    def compute_square_sums(self, weights: Array, center: Array | None) -> Array:
        """Return the diagonal (K, A, q) of `compute_gram`, for `weights` (K, A, n)."""
        if center is None:
            return replace(self, entries=self.entries**2).rmatvec(weights)
        return super().compute_square_sums(weights, center)
