"""An X that is never copied whole, and is converted one block of rows at a time on the host."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxreg.matrices.base import DesignMatrix, add_trees
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.runtime.arrays import Array

SCAN_BLOCK_ENTRIES = 2**18


def is_memory_mapped(X: Any) -> bool:
    """Return whether the memory of an array is a file."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


@dataclass(frozen=True)
class OutOfCoreArray:
    """The `kept_rows` of the caller's array, with zeros in the rows that `is_zeroed` marks."""

    base: np.ndarray
    kept_rows: np.ndarray | None = None  # (n,) indices
    is_zeroed: np.ndarray | None = None  # (n,)

    @property
    def shape(self) -> tuple[int, int]:
        """(n, p)."""
        return len(self.base if self.kept_rows is None else self.kept_rows), self.base.shape[1]

    @property
    def size(self) -> int:
        """The number of entries."""
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The type of the entries."""
        return self.base.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        block = self.base[rows if self.kept_rows is None else self.kept_rows[rows]]
        return block if self.is_zeroed is None else np.where(self.is_zeroed[rows, None], 0, block)

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield the rows in order, one block at a time."""
        size = max(SCAN_BLOCK_ENTRIES // self.shape[1], 1)
        return (self[start : start + size] for start in range(0, self.shape[0], size))


@dataclass(frozen=True)
class StreamedMatrix(DesignMatrix):
    """[1, source * factor - origin]."""

    source: OutOfCoreArray
    factor: np.ndarray  # (p,)
    origin: np.ndarray  # (p,)
    block_rows: int
    dtype: Any = np.float64
    selected: np.ndarray | None = None  # (m,) the columns that `take_columns` kept

    @property
    def shape(self) -> tuple[int, int]:
        """(n, q)."""
        row_count, column_count = self.source.shape
        return row_count, column_count + 1 if self.selected is None else len(self.selected)

    def take_rows(self, rows: Any) -> DenseMatrix:
        """Read `rows`, an index array or a slice."""
        block = self.source[rows]
        values = np.empty((1, len(block), block.shape[1] + 1))
        values[..., 0] = 1
        np.multiply(block, self.factor, out=values[0, :, 1:])
        values[0, :, 1:] -= self.origin
        values = values if self.selected is None else values.take(self.selected, axis=2)
        return DenseMatrix(values.astype(self.dtype, copy=False), min(self.block_rows, 1024))

    def _iterate_slices(self) -> Iterator[slice]:
        starts = range(0, self.shape[0], self.block_rows)
        return (slice(start, start + self.block_rows) for start in starts)

    def reduce_partitions[Tree](
        self, function: Callable[..., Tree], *row_arrays: Any, combine: Callable = add_trees
    ) -> Tree:
        """Reduce over blocks of rows, in one sequential pass over the source."""
        leaves, structure = jax.tree.flatten(row_arrays)
        total = None
        for rows in self._iterate_slices():
            arrays = jax.tree.unflatten(structure, [leaf[..., rows] for leaf in leaves])
            result = function(self.take_rows(rows), *arrays)
            total = result if total is None else combine(total, result)
        return total  # type: ignore[return-value]

    def matvec(self, coef: Array) -> Array:
        """Multiply by each vector of `coef` (K, A, q), giving (K, A, n)."""
        products = [self.take_rows(rows).matvec(coef) for rows in self._iterate_slices()]
        return np.concatenate(products, axis=2)

    def rmatvec(self, values: Array) -> Array:
        """Multiply the transpose by each vector of `values` (K, A, n), giving (K, A, q)."""
        return self.reduce_partitions(DenseMatrix.rmatvec, values)

    def take_columns(self, indices: Array) -> StreamedMatrix:
        """Keep the columns `indices` (1, m)."""
        selected = indices[0] if self.selected is None else self.selected[indices[0]]
        return replace(self, selected=selected)

    def astype(self, dtype: Any) -> StreamedMatrix:
        """Round the entries to `dtype`."""
        return replace(self, dtype=dtype)
