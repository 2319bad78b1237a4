"""A dense X on one device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.matrices.base import DesignMatrix
from jaxreg.runtime.arrays import IN_BOUNDS, Array, get_namespace, is_eager, multiply_vectors
from jaxreg.runtime.linalg import compute_gram


def _take_axis_1(values: Array, indices: Array) -> Array:
    """Gather `indices` (K, m) along axis 1 of `values` (K or 1, r, s)."""
    if is_eager(values) and len(values) == 1:
        return values[0].take(indices, axis=0)
    problems = np.arange(len(values))[:, None]
    if is_eager(values):
        return values[problems, indices]
    return values.at[problems, indices].get(**IN_BOUNDS)


def _take_axis_2(values: Array, indices: Array) -> Array:
    """Gather `indices` (K, m) along axis 2 of `values` (K or 1, r, s)."""
    if not is_eager(values):  # for a gather of whole columns, XLA transposes all of `values`
        problems = jnp.arange(len(values))[:, None, None]
        rows = jnp.arange(values.shape[1])[None, :, None]
        return values.at[problems, rows, indices[:, None]].get(**IN_BOUNDS)
    if len(indices) == 1:
        return values.take(indices[0], axis=2)
    pairs = enumerate(indices)
    return np.stack([values[index % len(values)].take(columns, axis=1) for index, columns in pairs])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DenseMatrix(DesignMatrix):
    """X as an array, for all problems or for each."""

    values: Array  # (K or 1, n, q), or (K or 1, q, n) if `is_transposed`
    block_rows: int = field(metadata={"static": True})
    # A wide X is stored by columns, so that gathering a working set copies contiguous memory.
    is_transposed: bool = field(default=False, metadata={"static": True})
    float32_values: Array | None = None  # a rounded copy of `values`

    is_contiguous: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        """(n, q)."""
        shape = self.values.shape[-2:]
        return shape[::-1] if self.is_transposed else shape

    def _replace_values(self, values: Array, float32_values: Array | None = None) -> Self:
        return type(self)(values, self.block_rows, self.is_transposed, float32_values)

    def _map_values(self, function: Callable[[Array], Array]) -> Self:
        rounded = self.float32_values
        return self._replace_values(
            function(self.values), None if rounded is None else function(rounded)
        )

    def to_array(self) -> Array:
        """Return the entries (K or 1, n, q)."""
        return self.values.mT if self.is_transposed else self.values

    def to_dense(self) -> Self:
        """Return the matrix itself."""
        return self

    def matvec(self, coef: Array) -> Array:
        """Multiply by each vector of `coef` (K, A, q), giving (K, A, n)."""
        return multiply_vectors(coef, self.values if self.is_transposed else self.values.mT)

    def rmatvec(self, values: Array) -> Array:
        """Multiply the transpose by each vector of `values` (K, A, n), giving (K, A, q)."""
        return multiply_vectors(values, self.to_array())

    def take_columns(self, indices: Array) -> Self:
        """Keep the columns `indices` (K or 1, m)."""
        if self.is_transposed:
            return self._replace_values(_take_axis_1(self.values, indices))
        return self._map_values(lambda values: _take_axis_2(values, indices))

    def take_rows(self, rows: Array) -> DesignMatrix:
        """Keep `rows` (R,)."""
        take = _take_axis_2 if self.is_transposed else _take_axis_1
        return DenseMatrix(take(self.values, rows[None]), self.block_rows, self.is_transposed)

    def slice_rows(self, start: Array, size: int) -> Self:
        """Keep `size` consecutive rows."""
        axis = 2 if self.is_transposed else 1
        if is_eager(self.values):
            index = (slice(None),) * axis + (slice(start, start + size),)
            return self._map_values(lambda values: values[index])
        return self._map_values(lambda values: lax.dynamic_slice_in_dim(values, start, size, axis))

    def astype(self, dtype: Any) -> Self:
        """Round the entries to `dtype`."""
        if self.values.dtype == dtype:
            return self
        if dtype == np.float32 and self.float32_values is not None:
            return self._replace_values(self.float32_values)
        return self._replace_values(self.values.astype(dtype))

    def compute_gram(self, weights: Array, center: Array | None, dtype: Any) -> Array:
        """Return (X - center)' diag(weights) (X - center), as (K, q, q) of `dtype`."""
        if self.shape[0] > self.block_rows or not self.is_contiguous:
            return super().compute_gram(weights, center, dtype)
        roots = get_namespace(weights).sqrt(weights).astype(dtype)[..., None]
        values = self.astype(dtype).to_array()
        if center is not None:
            values = values - center.astype(dtype)
        return compute_gram(values * roots)
