"""Batched factorizations for NumPy and JAX arrays. One that fails gives NaN."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.runtime import lapack
from jaxreg.runtime.arrays import Array, is_eager
from jaxreg.runtime.interpreter import call_concurrently

# Up to this size NumPy's routines are as fast as SciPy's, whose import takes 0.2 s.
MAX_NUMPY_SIZE = 64
# XLA has no symmetric product. From this size, skipping one quadrant repays the copies.
MIN_SPLIT_SIZE = 256


def _map_on_cpu(function: Callable[..., Array], *batches: Array) -> Array:
    """Apply a JAX factorization to a batch, one matrix at a time on a CPU.

    jaxlib's batched LAPACK calls block a pool thread while other pool threads do the work, so as
    many concurrent calls as there are cores deadlock.
    """
    if len(batches[0]) == 1:
        return function(*batches)

    def map_sequentially(*arrays: Array) -> Array:
        return lax.map(lambda matrices: function(*matrices), arrays)

    return lax.platform_dependent(*batches, cpu=map_sequentially, default=function)


def _apply_numpy(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([_apply_numpy(function, matrix[None]) for matrix in matrices])


def get_diagonal(matrices: Array) -> Array:
    """Return the diagonals (K, 1, m) of `matrices` (K, m, m)."""
    return matrices.diagonal(axis1=1, axis2=2)[:, None]


def add_diagonal(matrices: Array, diagonal: Array) -> Array:
    """Add `diagonal` (K, 1, m) to `matrices` (K, m, m). A NumPy array is changed in place."""
    if is_eager(matrices):
        np.einsum("kii->ki", matrices)[:] += diagonal[:, 0]
        return matrices
    is_diagonal = jnp.eye(matrices.shape[1], dtype=bool)
    return jnp.where(is_diagonal, matrices + diagonal.astype(matrices.dtype), matrices)


def compute_gram(rows: Array) -> Array:
    """Return rows' @ rows (K, m, m) for `rows` (K, n, m)."""
    if is_eager(rows):
        return rows.mT @ rows
    # XLA would fold the transpose into the product, at half the speed on a CPU.
    columns = lax.optimization_barrier(rows.mT)
    if rows.shape[2] < MIN_SPLIT_SIZE:
        return columns @ columns.mT
    half = rows.shape[2] // 2
    lower = columns[:, half:] @ rows
    upper = jnp.concatenate([columns[:, :half] @ rows[..., :half], lower[..., :half].mT], axis=2)
    return jnp.concatenate([upper, lower], axis=1)


def _compute_traced_cholesky(matrices: Array) -> Array:
    return lax.linalg.cholesky(matrices, symmetrize_input=False)


def compute_cholesky(matrices: Array, clears_upper: bool = True) -> Array:
    """Return the lower Cholesky factors of `matrices` (K, m, m), which may be overwritten.

    `solve_triangular` reads only the lower triangle, so it does not need `clears_upper`.
    """
    if not is_eager(matrices):
        return _map_on_cpu(_compute_traced_cholesky, matrices)
    if matrices.shape[1] <= MAX_NUMPY_SIZE:
        return _apply_numpy(np.linalg.cholesky, matrices)
    factors = np.ascontiguousarray(matrices).mT
    for factor in factors:
        if not lapack.factor_in_place(factor):
            factor[:] = np.nan
    if clears_upper:
        factors *= ~np.tri(factors.shape[1], k=-1, dtype=bool).T
    return factors


def _invert_traced_triangle(lower: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


def invert_triangle(lower: Array) -> Array:
    """Invert lower triangular matrices (K, m, m)."""
    if not is_eager(lower):
        return _map_on_cpu(_invert_traced_triangle, lower)
    if lower.shape[1] <= MAX_NUMPY_SIZE:
        return _apply_numpy(np.linalg.inv, lower)
    inverses = lower.mT.copy().mT
    for inverse in inverses:
        if not lapack.invert_in_place(inverse):
            inverse[:] = np.nan
    return inverses


def invert_positive_definite(matrices: Array) -> Array:
    """Invert symmetric positive definite `matrices` (K, m, m), which may be overwritten."""
    if not is_eager(matrices):

        def invert_matrix(matrix: Array) -> Array:
            inverse_factor = _invert_traced_triangle(_compute_traced_cholesky(matrix))
            return inverse_factor.mT @ inverse_factor

        return _map_on_cpu(invert_matrix, matrices)
    if matrices.shape[1] <= MAX_NUMPY_SIZE:
        return _apply_numpy(np.linalg.inv, matrices)
    return compute_gram(invert_triangle(compute_cholesky(matrices)))


def solve_triangular(lower: Array, rows: Array, transpose: bool = False) -> Array:
    """Solve lower @ x = row, or lower' @ x = row, for `lower` (K, m, m) and `rows` (K, A, m)."""
    if not is_eager(lower):

        def solve(factor: Array, right_side: Array) -> Array:
            return lax.linalg.triangular_solve(
                factor, right_side, left_side=False, lower=True, transpose_a=not transpose
            )

        return _map_on_cpu(solve, jnp.broadcast_to(lower, (len(rows), *lower.shape[1:])), rows)
    solutions = np.array(rows, lower.dtype, order="C")

    def solve_all() -> None:
        for index, solution in enumerate(solutions):
            lapack.solve_in_place(np.asfortranarray(lower[index % len(lower)]), solution, transpose)

    call_concurrently(2 * solutions.size * lower.shape[1], solve_all)
    return solutions


class TriangularFactor(NamedTuple):
    """Lower triangular matrices L (K, m, m), prepared for repeated solves."""

    matrices: Array
    is_inverted: bool

    def solve(self, rows: Array, transpose: bool = False) -> Array:
        """Solve L x = row, or L' x = row, for `rows` (K, A, m)."""
        if self.is_inverted:
            return rows @ (self.matrices if transpose else self.matrices.mT)
        return solve_triangular(self.matrices, rows, transpose)


def factor_for_solves(matrices: Array, prefers_products: bool) -> TriangularFactor:
    """Return the Cholesky factors of `matrices` (K, m, m), which may be overwritten."""
    if prefers_products or matrices.shape[1] <= MAX_NUMPY_SIZE:
        return TriangularFactor(invert_triangle(compute_cholesky(matrices)), True)
    return TriangularFactor(compute_cholesky(matrices, clears_upper=False), False)


def compute_svd(matrix: Array) -> tuple[Array, ...]:
    """Return the thin singular value decomposition of one `matrix` (r, m)."""
    if not is_eager(matrix):
        return tuple(jnp.linalg.svd(matrix, full_matrices=False))
    if np.isfinite(matrix).all():
        return tuple(np.linalg.svd(matrix, full_matrices=False))
    size = min(matrix.shape)
    return matrix[:, :size] * np.nan, np.full(size, np.nan), matrix[:size] * np.nan
