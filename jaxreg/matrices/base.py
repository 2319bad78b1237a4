"""The interface through which the solver reads X."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.runtime.arrays import Array, get_namespace, is_eager


def add_trees[Tree](first: Tree, second: Tree) -> Tree:
    """Add two pytrees leaf by leaf."""
    return jax.tree.map(lambda left, right: left + right, first, second)


def _create_zeros[Tree](function: Callable[[Any], Tree]) -> Tree:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, 0))


class DesignMatrix(ABC):
    """X (n, q), whose first column is constant 1. Its entries are at most 2 in magnitude.

    A row array has n as its last axis. The reductions pass a function one block of rows at a time,
    as `function(block, weights, *row_arrays)`, and combine the results. A row of weight 0 must not
    change a result, because blocks are padded with such rows.
    """

    is_sparse: ClassVar[bool] = False
    # One device holds all rows as a dense array, so each problem may gather columns of its own.
    is_contiguous: ClassVar[bool] = False
    block_rows: int  # the most rows in one block

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """(n, q)."""

    @abstractmethod
    def matvec(self, coef: Array) -> Array:
        """Multiply by each vector of `coef` (K, A, q), giving (K, A, n)."""

    @abstractmethod
    def rmatvec(self, values: Array) -> Array:
        """Multiply the transpose by each vector of `values` (K, A, n), giving (K, A, q)."""

    @abstractmethod
    def take_columns(self, indices: Array) -> DesignMatrix:
        """Keep the columns `indices` (1, m), or (K, m) if `is_contiguous`. They may repeat."""

    @abstractmethod
    def take_rows(self, rows: Array) -> DesignMatrix:
        """Keep `rows` (R,)."""

    @abstractmethod
    def astype(self, dtype: Any) -> DesignMatrix:
        """Round the entries to `dtype`."""

    def to_array(self) -> Array:
        """Return the entries (K or 1, n, q). Call it on a dense block only."""
        return self.take_rows(np.arange(self.shape[0])).to_array()

    def slice_rows(self, start: Array, size: int) -> DesignMatrix:
        """Keep `size` consecutive rows."""
        return self.take_rows(start + np.arange(size))

    @property
    def dense_block_rows(self) -> int:
        """The most rows of a block that is written out as an array."""
        return self.block_rows

    def reduce_partitions[Tree](
        self, function: Callable[..., Tree], *row_arrays: Any, combine: Callable = add_trees
    ) -> Tree:
        """Reduce over the parts of X that are stored apart, each of which fits in memory."""
        return function(self, *row_arrays)

    def reduce_row_blocks[Tree](
        self,
        function: Callable[..., Tree],
        weights: Array,
        *row_arrays: Any,
        block_rows: int | None = None,
        combine: Callable = add_trees,
    ) -> Tree:
        """Reduce over blocks of consecutive rows, which bounds the working memory."""

        def reduce_partition(partition: DesignMatrix, *arrays: Any) -> Tree:
            size = block_rows or partition.block_rows
            return _reduce_blocks(partition, function, arrays, size, combine)

        return self.reduce_partitions(reduce_partition, weights, *row_arrays, combine=combine)

    def reduce_weighted_rows[Tree](
        self, function: Callable[..., Tree], weights: Array, *row_arrays: Any
    ) -> Tree:
        """Sum over blocks of the rows with nonzero `weights` (1, n). Call it on a partition."""
        size = min(self.block_rows, self.shape[0])

        def apply_to_rows(rows: Array, is_real: Array) -> Tree:
            arrays = jax.tree.map(lambda values: values[..., rows], row_arrays)
            return function(self.take_rows(rows), weights[:, rows] * is_real, *arrays)

        if is_eager(weights):
            rows: Array = np.flatnonzero(weights[0]) if weights.any() else np.zeros(1, int)
            total = apply_to_rows(rows[:size], True)
            for start in range(size, len(rows), size):
                total = add_trees(total, apply_to_rows(rows[start : start + size], True))
            return total

        size = min(size, -(-self.shape[0] // 8))  # a tenth of the rows is typical
        count = jnp.count_nonzero(weights)
        rows = jnp.flatnonzero(weights[0], size=self.shape[0] + size)

        def apply_to_block(index: Array) -> Tree:
            is_real = index * size + jnp.arange(size) < count
            return apply_to_rows(lax.dynamic_slice_in_dim(rows, index * size, size), is_real)

        def add_block(index: Array, total: Tree) -> Tree:
            return add_trees(total, apply_to_block(index))

        return lax.fori_loop(0, -(-count // size), add_block, _create_zeros(apply_to_block))

    def compute_gram(self, weights: Array, center: Array | None, dtype: Any) -> Array:
        """Return (X - center)' diag(weights) (X - center), as (K, q, q) of `dtype`.

        `weights` is (K, n), and `center` (K, 1, q).
        """

        def compute_block(block: DesignMatrix, block_weights: Array) -> Array:
            return block.to_dense().compute_gram(block_weights, center, dtype)

        return self.reduce_row_blocks(compute_block, weights, block_rows=self.dense_block_rows)

    def compute_square_sums(self, weights: Array, center: Array | None) -> Array:
        """Return the diagonal (K, A, q) of `compute_gram`, for `weights` (K, A, n)."""

        def compute_block(block: DesignMatrix, block_weights: Array) -> Array:
            values = block.to_array()
            values = values if center is None else values - center
            return block_weights @ (values * values)

        # Small blocks keep the squares in the processor's cache.
        cached_rows = max(2**17 // self.shape[1], 16) if is_eager(weights) else self.shape[0]
        block_rows = min(self.dense_block_rows, cached_rows)
        return self.reduce_row_blocks(compute_block, weights, block_rows=block_rows)

    @property
    def is_shared(self) -> bool:
        """Whether all problems have the same X."""
        return not self.is_contiguous or len(self.to_array()) == 1

    def to_dense(self) -> DesignMatrix:
        """Return a block as a `DenseMatrix`."""
        return self.take_rows(np.arange(self.shape[0]))


def _reduce_blocks[Tree](
    X: DesignMatrix, function: Callable[..., Tree], arrays: tuple, size: int, combine: Callable
) -> Tree:
    row_count = X.shape[0]
    if row_count <= size:
        return function(X, *arrays)
    if get_namespace(arrays[0]) is np:
        leaves, structure = jax.tree.flatten(arrays)
        total = None
        for start in range(0, row_count, size):
            block = X.slice_rows(start, min(size, row_count - start))
            sliced = [leaf[..., start : start + size] for leaf in leaves]
            result = function(block, *jax.tree.unflatten(structure, sliced))
            total = result if total is None else combine(total, result)
        return total  # type: ignore[return-value]

    block_count = -(-row_count // size)
    size = -(-row_count // block_count)

    def apply_to_block(index: Array) -> Tree:
        # The last block overlaps the one before it, and the repeated rows get no weight.
        start = jnp.minimum(index * size, row_count - size)
        weights, *others = jax.tree.map(
            lambda values: lax.dynamic_slice_in_dim(values, start, size, values.ndim - 1), arrays
        )
        if block_count * size > row_count:
            weights = weights * (start + jnp.arange(size) >= index * size)
        return function(X.slice_rows(start, size), weights, *others)

    def add_block(index: Array, total: Tree) -> Tree:
        return combine(total, apply_to_block(index))

    return lax.fori_loop(0, block_count, add_block, _create_zeros(apply_to_block))


def is_sparse(X: Any) -> bool:
    """Return whether X is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(X, "tocsr")
